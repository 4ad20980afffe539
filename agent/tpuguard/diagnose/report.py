"""Diagnoses -> the report, as the data of `--output json`. The other outputs are drawn from it."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from tpuguard.diagnose.case import Source
from tpuguard.diagnose.entry import iso
from tpuguard.diagnose.signs import Kind, Sign
from tpuguard.diagnose.verdict import Diagnosis, Verdict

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
        "`journalctl -k -o short-iso` has the kernel's log.",
    ),
    Verdict.NO_EVIDENCE: (
        "Check that the node's kernel log was among those searched. If it was, look at the slice's "
        "other nodes and for other causes.",
    ),
}


def report(diagnoses: Sequence[Diagnosis], notes: Sequence[str] = ()) -> Json:
    """The gravest node's report with the counts of all, and under `nodes` that of each."""
    nodes = [_node(each, notes) for each in sorted(diagnoses, key=lambda d: list(Verdict).index(d.verdict))]
    counts = {name: sum(node["counts"][name] for node in nodes) for name in nodes[0]["counts"]}
    return {"version": VERSION, **nodes[0], "counts": counts, "nodes": nodes}


def _node(diagnosis: Diagnosis, notes: Sequence[str]) -> Json:
    window = diagnosis.scope.window
    timeline, more = _timeline(diagnosis)
    return {
        "verdict": diagnosis.verdict,
        "summary": SUMMARIES[diagnosis.verdict],
        "confidence": diagnosis.confidence,
        "confidence_reason": diagnosis.why,
        "node": diagnosis.scope.node or None,
        "window": window and {"from": iso(window.start), "to": iso(window.end)},
        "counts": diagnosis.counts,
        "collector": diagnosis.collector,
        "collector_basis": diagnosis.collector_basis,
        "timeline": timeline,
        "searched": [_source(source) for source in diagnosis.sources if source.size or not source.problem],
        "not_searched": list(diagnosis.gaps),
        "notes": [*notes, *diagnosis.notes, *more],
        "next_steps": list(_NEXT_STEPS[diagnosis.verdict]),
    }


def _timeline(diagnosis: Diagnosis) -> tuple[list[Json], list[str]]:
    events = [(crash.kind, crash.signs) for crash in diagnosis.crashes]
    events += [(sign.kind, [sign]) for sign in diagnosis.other_signs]
    events.sort(key=lambda event: _order(event[1]))
    shown, seen = [], Counter[Kind]()
    for kind, signs in events:
        seen[kind] += 1
        if seen[kind] <= SHOWN_OF_EACH_KIND:
            shown.append(_event(kind, signs))
    more = max(seen.values(), default=0) > SHOWN_OF_EACH_KIND
    return shown, [f"The timeline shows {SHOWN_OF_EACH_KIND} events of each kind."] if more else []


def _time(signs: Sequence[Sign]) -> datetime | None:
    return min((sign.entry.time for sign in signs if sign.entry.time), default=None)


def _order(signs: Sequence[Sign]) -> tuple[datetime, str, int]:
    return _time(signs) or datetime.max.replace(tzinfo=UTC), signs[0].source, signs[0].entry.position


def _event(kind: Kind, signs: Sequence[Sign]) -> Json:
    time = _time(signs)
    return {
        "time": time and iso(time),
        "kind": kind,
        "node": next((sign.entry.node for sign in signs if sign.entry.node), None),
        "lines": [
            {"source": sign.source, "where": sign.where, "text": sign.entry.text}
            for sign in signs[:LINES_OF_EACH_EVENT]
        ],
    }


def _source(source: Source) -> Json:
    return {
        "source": source.name,
        "form": source.form,
        "entries": source.size,
        "from": source.first and iso(source.first),
        "to": source.last and iso(source.last),
        "in_scope": source.covers,
    }
