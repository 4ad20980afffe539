"""The plan and its results, as text and as JSON. Keys may be added within a version, but never change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tpuguard.headroom.plan import Action, Step, size
from tpuguard.headroom.resize import Outcome, Result
from tpuguard.headroom.survey import Peak

VERSION = 1


def plan_lines(steps: Sequence[Step], peaks: Mapping[str, Peak], target: int) -> Iterator[str]:
    rows = [("NODE", "POD", "LIMIT", "PEAK", "PLAN")]
    for step in steps:
        pod, peak = step.pod, peaks[step.node].bytes
        limit = size(pod.limit) if pod and pod.limit else "-"
        rows.append(
            (step.node, _pod_name(step) or "-", limit, size(peak) if peak else "-", _plan(step, target))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield ""
    problems = Counter(peaks[step.node].problem for step in steps if step.pod and peaks[step.node].problem)
    for problem, count in problems.most_common():
        yield f"No peak for {_nodes(count)}: {problem}"


def _plan(step: Step, target: int) -> str:
    words = {
        Action.RAISE: f"raise to {size(target)}",
        Action.WAIT: "wait for an earlier resize",
        Action.NONE: "nothing",
        Action.SKIP: "skip",
    }
    return ": ".join(filter(None, (words[step.action], step.reason)))


def preview_summary(steps: Sequence[Step], *, nodes_named: bool) -> str:
    due = sum(step.action in (Action.RAISE, Action.WAIT) for step in steps)
    if not due:
        return "Nothing was changed, and --apply would change nothing."
    return (
        f"Nothing was changed. Add --apply{'' if nodes_named else ', with --pool or --node,'} to raise "
        f"the limit on {_nodes(due)}. That changes pods that Google manages."
    )


def apply_summary(results: Mapping[str, Result]) -> str:
    counts = Counter(result.outcome for result in results.values())
    words = (Outcome.UNCHANGED, Outcome.SKIPPED, Outcome.FAILED, Outcome.NOT_TRIED)
    others = "".join(f", {counts[each]} {each.replace('_', ' ')}" for each in words if counts[each])
    summary = f"{_nodes(counts[Outcome.RAISED])} raised{others}."
    if counts[Outcome.FAILED]:
        return f"Stopped at the first failure: {summary}"
    if counts[Outcome.RAISED]:
        return f"{summary} A replaced pod gets the old limit back, unless admission.headroom is on."
    return summary


def as_json(
    server: str, target: int, steps: Sequence[Step], peaks: Mapping[str, Peak], results: Mapping[str, Result]
) -> dict[str, Any]:
    nodes = [
        {
            "node": step.node,
            "pod": _pod_name(step),
            "limit_bytes": step.pod and step.pod.limit,
            "peak_bytes": peaks[step.node].bytes,
            "peak_problem": peaks[step.node].problem or None,
            "plan": step.action,
            "reason": step.reason or None,
            "outcome": (result := results.get(step.node)) and result.outcome,
            "detail": (result and result.detail) or None,
        }
        for step in steps
    ]
    return {"version": VERSION, "server": server, "memory_bytes": target, "nodes": nodes}


def _pod_name(step: Step) -> str | None:
    return f"{step.pod.namespace}/{step.pod.name}" if step.pod else None


def _nodes(count: int) -> str:
    return f"{count} node{'' if count == 1 else 's'}"
