"""A case -> what it means for each node. Pure."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from tpuguard.diagnose.case import SIGNS_COMPARED, SIGNS_KEPT, Case, Sighting
from tpuguard.diagnose.nodes import Evidence, by_node
from tpuguard.logs.entry import RESTART, Scope
from tpuguard.logs.signs import AFTERMATH, CRASHES, Kind

# tpuguard may take this long to notice a collector.
SCAN_LAG = timedelta(minutes=5)
# What is further from a crash than this says nothing about it.
RELATED = timedelta(minutes=30)
MOST_LISTED = 20


class Verdict(StrEnum):
    """The gravest first."""

    RACE = "race"
    CRASH_COLLECTOR_UNKNOWN = "crash-collector-unknown"
    CRASH_WITHOUT_COLLECTOR = "crash-without-collector"
    CORRUPTION_ONLY = "corruption-only"
    INCONCLUSIVE = "inconclusive"
    NO_EVIDENCE = "no-evidence"

    @property
    def exit_code(self) -> int:
        return {Verdict.NO_EVIDENCE: 0, Verdict.INCONCLUSIVE: 3}.get(self, 1)


_WITH_CRASH = {"yes": Verdict.RACE, "no": Verdict.CRASH_WITHOUT_COLLECTOR}
_FINDINGS = (Kind.CHECKSUM_ERROR, Kind.NOT_UNDERSTOOD, Kind.STACK_FRAME)


@dataclass(frozen=True)
class Diagnosis:
    scope: Scope
    evidence: Evidence
    verdict: Verdict
    # How sure the verdict is, and whether a collector ran, each with its reason.
    confidence: tuple[str, str]
    collector: tuple[str, str]
    collectors_seen: Sequence[Sighting]
    counts: dict[str, int]
    # What may hide evidence, and what else the reader should know.
    gaps: Sequence[str]
    notes: Sequence[str]


def diagnose(case: Case, stated: str | None, ask: Callable[[str], str | None]) -> list[Diagnosis]:
    """`ask` is given a node's name, and is called only if the answer would change its verdict."""
    nodes = by_node(case)
    unread = _listed([f"{source.name}: {problem}." for source in case.sources for problem in source.problems])
    stray = any(
        not each.node and (each.crashes or any(each.sightings[k] for k in _FINDINGS)) for each in nodes
    )
    diagnoses = []
    for evidence in nodes:
        gaps = [*unread, *_gaps(case.scope, evidence, bool(unread))]
        if stray and evidence.node and not evidence.crashes:
            gaps.append("Some evidence does not name its node, and may be from this one.")
        pollers = _collectors(case.scope, evidence)
        collector = _collector(evidence, pollers, stated, ask)
        if evidence.crashes:
            verdict = _WITH_CRASH.get(collector[0], Verdict.CRASH_COLLECTOR_UNKNOWN)
        elif evidence.sightings[Kind.CHECKSUM_ERROR]:
            verdict = Verdict.CORRUPTION_ONLY
        else:
            verdict = Verdict.INCONCLUSIVE if gaps else Verdict.NO_EVIDENCE
        confidence = _confidence(verdict, case, evidence, bool(gaps))
        notes = _notes(case, evidence, collector[0] == "no" and bool(pollers))
        diagnoses.append(
            Diagnosis(
                case.scope, evidence, verdict, confidence, collector, pollers, _counts(evidence), gaps, notes
            )
        )
    return diagnoses


def _counts(evidence: Evidence) -> dict[str, int]:
    kinds = [crash.kind for crash in evidence.crashes]
    errors = sum(span.checksum_errors for spans in evidence.spans.values() for span in spans)
    # In a crash loop tpuguard writes few lines, and each says how many crashes it stands for.
    seen = [(each, each.entry.notice) for crash in evidence.crashes for each in crash.sightings]
    told = sum(notice.repeats for _, notice in seen if notice)
    told += sum("alert" in crash.witnesses for crash in evidence.crashes)
    told = max([told, *(notice.total for each, notice in seen if notice and each.sign.witness == AFTERMATH)])
    return {
        "oom_kills": kinds.count(Kind.OOM_KILL),
        "segfaults": kinds.count(Kind.SEGFAULT),
        "checksum_errors": errors or int(bool(evidence.sightings[Kind.CHECKSUM_ERROR])),
        "other_crashes": kinds.count(Kind.OTHER_CRASH) + max(0, told - len(kinds)),
    }


def _collector(
    evidence: Evidence, pollers: list[Sighting], stated: str | None, ask: Callable[[str], str | None]
) -> tuple[str, str]:
    if stated:
        return stated, "--collector"
    if any(each.entry.notice and not each.entry.notice.may_not_poll for each in pollers):
        return "yes", "tpuguard's alerts"
    answer = ask(evidence.node) if evidence.crashes else None
    if pollers and answer in (None, "unknown"):
        return "possible", "a process had the SDK loaded, which is no proof that it polled"
    return (answer, "your answer") if answer else ("unknown", "nobody said")


def _collectors(scope: Scope, evidence: Evidence) -> list[Sighting]:
    """The alerts for collectors that ran at the time of a crash, or else inside the window."""
    starts, ends = [], defaultdict[str, list[datetime]](list)
    for each in evidence.sightings[Kind.COLLECTOR]:
        if each.entry.notice and each.entry.notice.firing:
            starts.append(each)
        elif each.entry.time:
            ends[_subject(each)].append(each.entry.time)
    times, window = _crash_times(evidence), scope.window
    periods = [(time, time) for time in times] or ([(window.start, window.end)] if window else [])

    def ran(start: Sighting) -> bool:
        if not periods or not (began := start.entry.since or start.entry.time):
            return True
        stop = min((end for end in ends[_subject(start)] + ends[RESTART] if end > began), default=None)
        return any(began <= last + SCAN_LAG and not (stop and stop < first) for first, last in periods)

    return list(filter(ran, starts))


def _subject(alert: Sighting) -> str:
    """The collector that an alert is about."""
    notice = alert.entry.notice
    assert notice
    return RESTART if notice.name == RESTART else notice.collector


def _crash_times(evidence: Evidence) -> list[datetime]:
    """In order. There are none if any crash has no absolute time, as it could then be at any."""
    times = [crash.sightings[0].entry.time for crash in evidence.crashes]
    return [] if None in times else sorted(filter(None, times))


def _near_a_crash(evidence: Evidence, kind: Kind) -> list[Sighting]:
    times = _crash_times(evidence)

    def near(time: datetime | None) -> bool:
        if not (time and times):
            return True
        return bisect_right(times, time - RELATED) < bisect_right(times, time + RELATED)

    return [each for each in evidence.sightings[kind] if evidence.crashes and near(each.entry.time)]


def _gaps(scope: Scope, evidence: Evidence, explained: bool) -> list[str]:
    # Many lines surround a crash that was understood, and they add nothing to it.
    beside = set(map(id, _near_a_crash(evidence, Kind.NOT_UNDERSTOOD)))
    gaps = _listed(
        [
            f"{each.source.name}, {each.where} may tell of a failure of the vBAR agent. Read it yourself: "
            f"{each.sign.quote}"
            for each in evidence.sightings[Kind.NOT_UNDERSTOOD]
            if id(each) not in beside
        ]
    )
    if evidence.crashes:
        return gaps
    if frames := evidence.sightings[Kind.STACK_FRAME]:
        gaps.append(
            f"{frames[0].source.name}, {frames[0].where} is a stack frame of the vBAR agent, but the line "
            "that says how it ended is missing."
        )
    spans = [span for spans in evidence.spans.values() for span in spans]
    asked = [*[f"from {scope.node}"] * bool(scope.node), *["inside the window"] * bool(scope.window)]
    if explained or any(span.sees_crashes for span in spans):
        return gaps
    if asked and not any(span.covers for span in spans):
        return [*gaps, f"No entry is {' and '.join(asked)}."]
    return [
        *gaps,
        f"{' '.join(['No log', *asked])} could have shown a crash. That takes the kernel's log, the vBAR "
        "agent's unit in the journal, the status of its pod, or tpuguard's own log.",
    ]


def _listed(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LISTED
    return [*lines[:MOST_LISTED], *[f"There are {more:,} more like these."] * (more > 0)]


def _notes(case: Case, evidence: Evidence, contradicted: bool) -> list[str]:
    tied = {id(each.entry) for crash in evidence.crashes for each in crash.sightings}
    untied = sum(id(each.entry) not in tied for each in evidence.sightings[Kind.ANYONES_SEGFAULT])
    crash_lines = sum(case.dropped[kind] for kind in CRASHES)
    others = case.dropped.total() - crash_lines - case.dropped[Kind.CHECKSUM_ERROR]
    limit = f"Only the first {SIGNS_KEPT:,} lines of each kind are kept"
    applies = {
        "Lines with no absolute time were kept, and may be from outside the window.": case.kept_without_time,
        "Lines that do not name this node were kept, and may be from another.": evidence.assumed,
        f"Lines of evidence from another node or time were left out: {case.left_out:,}.": case.left_out,
        f"SIGSEGV banners that cannot be tied to the vBAR agent were not counted: {untied}.": untied,
        "You said that no collector ran, but tpuguard's alerts name one.": contradicted,
        f"{limit}, so {crash_lines:,} lines about crashes were not counted. Narrow the window.": crash_lines,
        f"{limit}, so {others:,} alerts, stack frames or other lines were not weighed.": others,
        f"Past {SIGNS_COMPARED:,} errors, one that is in two logs counts twice.": case.overlap_unchecked,
    }
    return [note for note, applying in applies.items() if applying]


def _confidence(verdict: Verdict, case: Case, evidence: Evidence, gaps: bool) -> tuple[str, str]:
    unsure = case.kept_without_time or (evidence.assumed and bool(case.scope.node))
    if verdict is Verdict.INCONCLUSIVE:
        return "low", "A crash may be in what is missing or was not understood."
    if verdict is Verdict.NO_EVIDENCE:
        window = case.scope.window
        ends = [span.last for spans in evidence.spans.values() for span in spans if span.sees_crashes]
        if unsure:
            return "low", "Some of the logs may not be of this node and time."
        if window and all(end and end < window.start + (window.end - window.start) / 2 for end in ends):
            return "low", "The logs end in the first half of the window."
        return "medium", "Only the logs that are listed here were searched."
    if verdict is Verdict.CORRUPTION_ONLY:
        if gaps:
            return "medium", "A crash may be in the logs that are missing."
        return "high", "The log names the checksum error."
    if {crash.kind for crash in evidence.crashes} == {Kind.OTHER_CRASH}:
        return "low", (
            "The race is known to cause a segfault or a kill for memory, and these logs show neither. "
            "It may even have been stopped on purpose."
        )
    if verdict is not Verdict.RACE:
        return "medium" if unsure else "high", "The crash is certain. These logs do not show what caused it."
    if any("MetricsReadFromVBAR" in each.sign.quote for each in _near_a_crash(evidence, Kind.STACK_FRAME)):
        return "high", "Its stack shows that it was reading metrics from vBAR."
    if _near_a_crash(evidence, Kind.CHECKSUM_ERROR):
        return "medium", "Reads were corrupt too, but no stack trace shows a metrics read."
    return "low", (
        "No stack trace or corrupt read ties the crash to the collector. On large slices the vBAR agent "
        "also runs out of memory by itself."
    )
