"""Diagnoses -> the report, as the data of `--output json`. The other outputs are drawn from it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tpuguard.diagnose.case import Sighting, Source, Span
from tpuguard.diagnose.crashes import order
from tpuguard.diagnose.verdict import Diagnosis, Verdict
from tpuguard.logs.entry import iso
from tpuguard.logs.signs import Kind

Json = dict[str, Any]

VERSION = 1
SHOWN_OF_EACH_KIND = 10
LINES_OF_EACH_EVENT = 5

SUMMARIES = {
    Verdict.RACE: "vbar_control_agent crashed while a metrics collector ran.",
    Verdict.CRASH_COLLECTOR_UNKNOWN: "vbar_control_agent crashed. Whether a collector ran is not known.",
    Verdict.CRASH_WITHOUT_COLLECTOR: "vbar_control_agent crashed, and no collector ran.",
    Verdict.CORRUPTION_ONLY: "Metrics reads were corrupt, but no crash was found.",
    Verdict.INCONCLUSIVE: "Nothing was found, but the logs cannot rule the race out.",
    Verdict.NO_EVIDENCE: "The logs show no crash of vbar_control_agent and no corrupt read.",
}
_HINTS = {
    Kind.DEVICE_BUSY: "A job could not open a chip that was in use. A process left over from an earlier job "
    "probably still has it. `tpuguard status` on the node names that process.",
    Kind.AGENT_UNREACHABLE: "A job could not connect to the vBAR agent, which may be missing or stopped. On "
    "GKE, check the node's tpu-device-plugin pod. On a TPU VM, run `systemctl status vbarcontrolagent`.",
}
_GATEWAY = "Move the collector to tpuguard's gateway, where it causes no vBAR read (docs/collectors.md)."
_NEXT_STEPS = {
    Verdict.RACE: (
        _GATEWAY,
        "Or disable the collector. HIGH RISK: others may depend on it. Get its owner's approval first.",
        "Upgrade GKE once a fix ships. No fixed version is known.",
    ),
    Verdict.CRASH_COLLECTOR_UNKNOWN: (
        "Find out whether anything polled TPU metrics on the node: a script, tpu-info, or Weights & Biases. "
        "`tpuguard doctor` lists what runs there now.",
        "Run this again with --collector yes or --collector no.",
    ),
    Verdict.CRASH_WITHOUT_COLLECTOR: (
        "Open a case with Google Cloud support. Send this report (--output markdown), the project, "
        "cluster, node and GKE version, the slice's topology, and the logs of the serial console and of "
        "vbar-control-agent.",
    ),
    Verdict.CORRUPTION_ONLY: (
        "Reads are meeting device resets. Look for pollers with `tpuguard doctor`, before a crash.",
        "If the slice failed, check that the node's kernel log was among those searched.",
    ),
    Verdict.INCONCLUSIVE: (
        "Get the missing logs and run this again. --print-queries gives the commands. On the node itself, "
        "`journalctl -o short-iso` has the logs of the kernel and of the vBAR agent's unit.",
    ),
    Verdict.NO_EVIDENCE: (
        "Check that the logs cover the time of the failure. If they do, look at the slice's other nodes and "
        "for other causes.",
    ),
}


def report(diagnoses: Sequence[Diagnosis], notes: Sequence[str] = ()) -> Json:
    """The gravest node's report with the counts of all, and under `nodes` that of each."""
    nodes = [_node(each, notes) for each in sorted(diagnoses, key=lambda d: list(Verdict).index(d.verdict))]
    counts = {name: sum(node["counts"][name] for node in nodes) for name in nodes[0]["counts"]}
    return {"version": VERSION, **nodes[0], "counts": counts, "nodes": nodes}


def _node(diagnosis: Diagnosis, notes: Sequence[str]) -> Json:
    window, evidence = diagnosis.scope.window, diagnosis.evidence
    timeline, more = _timeline(diagnosis)
    return {
        "verdict": diagnosis.verdict,
        "summary": SUMMARIES[diagnosis.verdict],
        "confidence": diagnosis.confidence[0],
        "confidence_reason": diagnosis.confidence[1],
        "node": diagnosis.scope.node or evidence.node or None,
        "window": window and {"from": iso(window.start), "to": iso(window.end)},
        "counts": diagnosis.counts,
        "collector": diagnosis.collector[0],
        "collector_basis": diagnosis.collector[1],
        "timeline": timeline,
        "hints": [
            f"{hint} See {each.source.name}, {each.where}."
            for kind, hint in _HINTS.items()
            for each in evidence.sightings[kind][:1]
        ],
        "searched": [
            _source(each, spans) for each, spans in evidence.spans.items() if each.size or not each.problems
        ],
        "not_searched": list(diagnosis.gaps),
        "notes": [*notes, *diagnosis.notes, *more],
        "next_steps": list(_NEXT_STEPS[diagnosis.verdict]),
    }


def _timeline(diagnosis: Diagnosis) -> tuple[list[Json], list[str]]:
    seen = diagnosis.evidence.sightings
    others = [*seen[Kind.CHECKSUM_ERROR], *seen[Kind.STACK_FRAME][:1], *diagnosis.collectors_seen]
    events = [(crash.kind, crash.sightings) for crash in diagnosis.evidence.crashes]
    events += [(each.sign.kind, [each]) for each in others]
    shown, count = [], Counter[Kind]()
    for kind, sightings in sorted(events, key=lambda event: order(event[1][0])):
        count[kind] += 1
        if count[kind] <= SHOWN_OF_EACH_KIND:
            shown.append(_event(kind, sightings))
    more = max(count.values(), default=0) > SHOWN_OF_EACH_KIND
    return shown, [f"The timeline shows the first {SHOWN_OF_EACH_KIND} events of each kind."] if more else []


def _event(kind: Kind, sightings: Sequence[Sighting]) -> Json:
    time = sightings[0].entry.time
    return {
        "time": time and iso(time),
        "kind": kind,
        "node": next((each.entry.node for each in sightings if each.entry.node), None),
        "lines": [
            {"source": each.source.name, "where": each.where, "text": each.sign.quote}
            for each in sightings[:LINES_OF_EACH_EVENT]
        ],
    }


def _source(source: Source, spans: Sequence[Span]) -> Json:
    times = [time for span in spans for time in (span.first, span.last) if time]
    return {
        "source": source.name,
        "form": source.form,
        "entries": source.size,
        "from": iso(min(times)) if times else None,
        "to": iso(max(times)) if times else None,
        "in_scope": any(span.covers or span.kinds_kept for span in spans),
    }
