"""A report for a person. What is left out for brevity is counted, and is in the JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from tpuguard.slice.causes import Weight
from tpuguard.slice.names import some_of
from tpuguard.slice.report import Ending, Report
from tpuguard.slice.suspects import Order, Suspect
from tpuguard.slice.timeline import Line

MOST_SUSPECTS = 10
MOST_LINES = 30
MOST_ATTEMPTS = 10
# Of more hosts than this with the same finding, only the first is shown in full.
_MOST_ALIKE = 3
_ORDERS = {Order.FIRST: "failed first", Order.TIED: "failed first, at the same moment as others"}
_WEIGHTS = {Weight.SILENT: "is silent", Weight.SLOW: "is out of step", Weight.UNSEEN: "cannot be seen"}
_WEIGHTS |= {Weight.FAULT: "has a fault", Weight.EARLY: "ended early", Weight.PAST: "had a fault"}
_FOLDED = {"job_start": "The job started.", "job_end": "The job ended, or closed its chips."}


def lines(report: Report) -> Iterator[str]:
    survey = report.survey
    hosts = f"{len(survey.hosts):,} host{'s' * (len(survey.hosts) != 1)}"
    heard = f"the logs of {hosts}" if survey.from_logs else f"{report.answered:,} of {hosts} answered"
    yield from (report.verdict.summary, "")
    yield (
        f"{survey.scope}: {heard}. "
        f"Last {_span(survey.since_seconds)}, up to {survey.time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC."
    )
    yield from (f"Note: {note}" for note in report.notes)
    yield ""
    if report.suspects:
        yield from _suspects(report)
    else:
        yield "No suspect."
        for fact in report.verdict.facts[:1]:
            yield f"  {_when(fact.onset, survey.time)}{fact.text}"
    for name, nodes in report.affected.items():
        what = "a pod that failed or was stopped" if name == "PodFailed" else name
        meaning = "They show no fault of their own." if report.suspects else "No host stands out."
        yield f"{'Followed' if report.suspects else 'But'}: {some_of(nodes)} had {what}. {meaning}"
    yield from _attempts(report.attempts, survey.time)
    yield from _timeline([line for line in report.timeline if not line.routine], survey.time)
    if step := report.next_step:
        yield from ("", f"Next: {step}")


def _suspects(report: Report) -> Iterator[str]:
    suspects, physical_hosts = (
        report.suspects,
        {host.node: host.physical_host for host in report.survey.hosts},
    )
    alike: dict[object, list[Suspect]] = defaultdict(list)
    for suspect in suspects:
        alike[suspect.order, suspect.weight, suspect.facts[0].sign.kind].append(suspect)
    folded = {group[0].node: group[1:] for group in alike.values() if len(group) > _MOST_ALIKE}
    hidden = {each.node for rest in folded.values() for each in rest}
    shown = [suspect for suspect in suspects if suspect.node not in hidden]
    several_slices = len({suspect.slice for suspect in suspects}) > 1
    yield "Suspects"
    for number, suspect in enumerate(shown[:MOST_SUSPECTS], 1):
        where = f" ({suspect.slice})" if several_slices and suspect.slice != suspect.node else ""
        yield f"  {number}. {suspect.node}{where} {_standing(suspect)}"
        times = Counter(fact.sign.kind for fact in suspect.facts)
        for kind, count in times.items():
            fact = next(each for each in suspect.facts if each.sign.kind == kind)
            again = f" This happened {count} times." if count > 1 else ""
            yield f"     {_when(fact.onset, report.survey.time)}{kind}: {fact.text}{again}"
        if physical_host := physical_hosts[suspect.node]:
            yield f"     Physical host, for Google's support: {physical_host}"
        if rest := folded.get(suspect.node):
            yield f"     The same finding: {some_of([each.node for each in rest])}."
    if more := sum(1 + len(folded.get(each.node, ())) for each in shown[MOST_SUSPECTS:]):
        yield f"  {more:,} more are in --output json."


def _attempts(attempts: Sequence[Ending], now: datetime) -> Iterator[str]:
    if len(attempts) < 2:
        return
    yield from ("", "Attempts")
    if (hidden := len(attempts) - MOST_ATTEMPTS) > 0:
        yield f"  {hidden:,} earlier ones are in --output json."
    for number, each in list(enumerate(attempts, 1))[-MOST_ATTEMPTS:]:
        yield f"  {number}. {_when(each.start, now)}{each.summary[0].upper()}{each.summary[1:]}."


def _when(time: datetime | None, now: datetime) -> str:
    return f"{_clock(time, now)} " if time else ""


def _standing(suspect: Suspect) -> str:
    if suspect.after:
        words = f"followed {suspect.after[0]} by {_span(suspect.after[1])}"
    else:
        words = _ORDERS.get(suspect.order) or _WEIGHTS[suspect.weight]
    return f"{words}, and its slice has run again since" if suspect.weight is Weight.PAST else words


def _timeline(timeline: Sequence[Line], now: datetime) -> Iterator[str]:
    if not timeline:
        return
    yield from ("", "Timeline (UTC)")
    for number, line in enumerate(timeline):
        if MOST_LINES // 2 <= number < len(timeline) - MOST_LINES // 2:
            if number == MOST_LINES // 2:
                yield f"  ...       {len(timeline) - MOST_LINES:,} more lines are in --output json."
            continue
        who, message = some_of(list(line.nodes)) or "no host", line.message
        if len(line.nodes) > 1 and line.kind in _FOLDED and not line.found_running:
            message = _FOLDED[line.kind]
        elif line.varied:
            message += " (the first one's text)"
        if line.kind == "alert":
            message = f"{line.subject}: {message}"
        took = (line.until - line.time).total_seconds()
        often = f", {line.count:,} times" if line.count > max(1, len(line.nodes)) else ""
        over = f", over {_span(took)}" if took >= 1 else ""
        yield f"  {_clock(line.time, now)}  {who}{often}{over}: {message}"


def _clock(time: datetime, now: datetime) -> str:
    """The date is left out if it is that of the report's first line."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}".removeprefix(f"{now.astimezone(UTC):%Y-%m-%d} ")


def _span(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 3600 else ("m", 60) if seconds >= 120 else ("s", 1)
    return f"{round(seconds / size, 1 if unit == 'h' else None):g}{unit}"
