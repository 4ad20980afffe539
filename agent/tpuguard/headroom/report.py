"""The plan and its results, as text and as JSON. Keys may be added within a version, but never change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tpuguard.headroom import MOST_MEMORY
from tpuguard.headroom.plan import Action, Container, Step, Targets, size, why_enough
from tpuguard.headroom.resize import Outcome, Result
from tpuguard.headroom.survey import Peak
from tpuguard.kube.cluster import VBAR_CONTAINER

VERSION = 1


def plan_lines(steps: Sequence[Step], peaks: Mapping[str, Peak], targets: Targets) -> Iterator[str]:
    rows: list[tuple[str, ...]] = [("NODE", "POD", "CONTAINER", "LIMIT", "PEAK", "LAST OOM KILL", "PLAN")]
    for step in steps:
        rows += _rows(step, peaks[step.node], targets)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield ""
    problems = Counter(peaks[step.node].problem for step in steps if step.pod and peaks[step.node].problem)
    for problem, count in problems.most_common():
        yield f"No peak for {_nodes(count)}: {problem}"
    for name, count in Counter(name for step in steps for name in _absent(step, targets)).items():
        yield f"On {_nodes(count)} the pod has no container {name}, so that limit is left out."


def _rows(step: Step, peak: Peak, targets: Targets) -> Iterator[tuple[str, ...]]:
    if not step.pod:
        yield step.node, "-", "-", "-", "-", "-", _action(step, targets[VBAR_CONTAINER])
    for each in step.containers:
        limit = size(each.limit) if each.limit else "-"
        used = size(peak.bytes) if peak.bytes and each.name == VBAR_CONTAINER else "-"
        plan = _plan(step, each, targets)
        yield step.node, _pod_name(step) or "-", each.name, limit, used, each.oom_kill or "-", plan


def _plan(step: Step, container: Container, targets: Targets) -> str:
    if target := dict(step.short).get(container.name):
        return _action(step, target)
    if any(risk.container == container.name for risk in step.risks):
        return "nothing: at risk"
    return f"nothing: {why_enough(container)}" if container.name in targets else "nothing"


def _action(step: Step, target: int) -> str:
    words = {
        Action.RAISE: f"raise to {size(target)}",
        Action.WAIT: "wait for an earlier resize",
        Action.NONE: "nothing",
        Action.SKIP: "skip",
    }
    return ": ".join(filter(None, (words[step.action], step.reason)))


def _absent(step: Step, targets: Targets) -> list[str]:
    return [name for name in targets if step.pod and name not in step.pod.containers]


def result_line(result: Result) -> str:
    node, risks = result.step.node, result.step.risks
    if result.outcome is Outcome.RAISED and risks:
        reasons = " and ".join(f"{risk.container} {risk.reason}" for risk in risks)
        return f"{node}: raised, but still at risk: {result.detail}. But {reasons}."
    return f"{node}: {result.outcome}: {result.detail}"


def risk_lines(steps: Sequence[Step]) -> Iterator[str]:
    risks = [risk for step in steps for risk in step.risks]
    if not risks:
        return
    names = " or ".join(sorted({risk.container for risk in risks}))
    count = sum(bool(step.risks) for step in steps)
    yield f"On {_nodes(count)} a job can still be lost if {names} runs out of memory."
    # Of the figures for one name the highest comes last, and so is kept.
    remedies = dict(sorted((risk.container, min(risk.remedy, MOST_MEMORY)) for risk in risks if risk.remedy))
    if remedies:
        flags = " ".join(f"--container {name}={size(limit)}" for name, limit in remedies.items())
        yield f"For more room, add: {flags}"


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
    at_risk = sum(each.outcome is Outcome.RAISED and bool(each.step.risks) for each in results.values())
    caveat = f" ({at_risk} still at risk)" if at_risk else ""
    summary = f"{_nodes(counts[Outcome.RAISED])} raised{caveat}{others}."
    if counts[Outcome.FAILED]:
        return f"Stopped at the first failure: {summary}"
    if counts[Outcome.RAISED]:
        return f"{summary} A replaced pod gets the old limit back, unless admission.headroom is on."
    return summary


def as_json(
    server: str,
    targets: Targets,
    steps: Sequence[Step],
    peaks: Mapping[str, Peak],
    results: Mapping[str, Result],
) -> dict[str, Any]:
    nodes = [
        {
            "node": step.node,
            "pod": _pod_name(step),
            "limit_bytes": step.pod and step.pod.containers[VBAR_CONTAINER].limit,
            "peak_bytes": peaks[step.node].bytes,
            "peak_problem": peaks[step.node].problem or None,
            "plan": step.action,
            "reason": step.reason or None,
            "outcome": (result := results.get(step.node)) and result.outcome,
            "detail": (result and result.detail) or None,
            "containers": [
                {
                    "name": each.name,
                    "limit_bytes": each.limit,
                    "target_bytes": targets.get(each.name),
                    "last_oom_kill": each.oom_kill or None,
                }
                for each in step.containers
            ],
            "absent_containers": _absent(step, targets),
            "at_risk": [
                {"container": risk.container, "reason": risk.reason}
                for risk in (result.step if result else step).risks
            ],
        }
        for step in steps
    ]
    return {"version": VERSION, "server": server, "memory_bytes": targets[VBAR_CONTAINER], "nodes": nodes}


def _pod_name(step: Step) -> str | None:
    return f"{step.pod.namespace}/{step.pod.name}" if step.pod else None


def _nodes(count: int) -> str:
    return f"{count} node{'' if count == 1 else 's'}"
