"""One run of `tpuguard headroom`: the plan, the resizes under --apply, and the exit code."""

import contextlib
import json
from pathlib import Path

import click

from tpuguard.agents.access import Access
from tpuguard.headroom import report, survey
from tpuguard.headroom.plan import Targets
from tpuguard.headroom.resize import SETTLED, Outcome, Result, Rollout
from tpuguard.process.text import printable


def run(
    *,
    kubeconfig: Path | None,
    context: str | None,
    pools: tuple[str, ...],
    names: tuple[str, ...],
    targets: Targets,
    apply: bool,
    watch_first: float,
    parallel: int,
    timeout: float,
    output: str,
) -> int:
    def say(line: str) -> None:
        click.echo(printable(line), err=output == "json")

    access = Access(kubeconfig, context)
    nodes = survey.find_nodes(access, pools, names)
    steps, peaks = survey.plan_nodes(access, nodes, targets), survey.find_peaks(access, nodes)
    if output == "text":
        for line in (f"Cluster: {access.server}", *report.plan_lines(steps, peaks, targets)):
            say(line)

    results: dict[str, Result] = {}
    if apply:
        results = {s.node: Result(s, SETTLED[s.action], s.reason) for s in steps if s.action in SETTLED}
        rollout = Rollout(access, targets, timeout=timeout, watch_first=watch_first)
        with contextlib.closing(rollout.run(steps, parallel)) as finished:
            for result in finished:
                results[result.step.node] = result
                if result.outcome is not Outcome.NOT_TRIED:
                    say(report.result_line(result))

    if output == "json":
        click.echo(json.dumps(report.as_json(access.server, targets, steps, peaks, results)))
    else:
        if apply:
            say(report.apply_summary(results))
        else:
            say(report.preview_summary(steps, nodes_named=bool(pools or names)))
        for line in report.risk_lines([each.step for each in results.values()] or steps):
            say(line)
    return int(any(each.outcome not in (Outcome.RAISED, Outcome.UNCHANGED) for each in results.values()))
