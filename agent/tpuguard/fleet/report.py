"""The nodes and the cost, summed up, with the one thing to do next. Pure."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tpuguard.fleet.cost import SECONDS, Cost, Spending, Team
from tpuguard.fleet.protection import Gap, Protection, Unguarded
from tpuguard.model.events import KEPT_SECONDS
from tpuguard.model.job import JobId

VERSION = 1


@dataclass(frozen=True)
class Report:
    nodes: Sequence[Protection]
    since: float
    # Jobs of other namespaces are not listed. A node's gaps are the same whoever's job causes them.
    namespace: str
    # What a command needs to reach the same cluster, and the same agents.
    cluster_flags: Sequence[str]
    agent_flags: Sequence[str]
    cost: Cost | None = None
    # Why there is no cost, though it was asked for.
    cost_problem: str = ""

    def having(self, gap: Gap) -> list[Protection]:
        return [node for node in self.nodes if gap in node.gaps]

    def _is_listed(self, job: JobId | None) -> bool:
        return self.namespace in ("", job.namespace if job else "")

    @cached_property
    def collectors(self) -> dict[Unguarded, list[str]]:
        """The nodes of each unguarded collector. The most widespread come first."""
        nodes = defaultdict[Unguarded, list[str]](list)
        for node in self.nodes:
            for collector in node.unguarded:
                if self._is_listed(collector.job):
                    nodes[collector].append(node.node)
        return dict(sorted(nodes.items(), key=lambda item: -len(item[1])))

    @cached_property
    def announcing(self) -> list[bool | None]:
        """For each running job: whether it will announce its close on every host, if we can tell."""
        hosts = defaultdict[JobId, set[bool | None]](set)
        for job, announces in (pair for node in self.nodes for pair in node.announcing):
            if self._is_listed(job):
                hosts[job].add(announces)
        return [False if False in each else None if None in each else True for each in hosts.values()]

    @cached_property
    def crashed(self) -> list[Protection]:
        return sorted((node for node in self.nodes if node.crashes), key=lambda node: -(node.crashes or 0))

    @property
    def notes(self) -> list[str]:
        answered = [node for node in self.nodes if node.version]
        counts = {
            "Crashes are not known, or not for the whole time, on": sum(
                node.crashes is None or node.history_is_short for node in self.nodes
            ),
            "The vBAR agent's memory limit cannot be seen on": sum(not node.sees_memory for node in answered),
            "Collectors of other namespaces are unguarded on": sum(
                not all(self._is_listed(each.job) for each in node.unguarded) for node in answered
            ),
            "Jobs' time is not counted by the agents older than 0.3 on": bool(self.cost)
            and sum(not node.counts_jobs for node in answered),
            "The backend is fake, so the values are made up, on": sum(
                node.backend == "fake" for node in answered
            ),
        }
        notes = ["Agents remember a day, so crashes are those of the last 24h."] * (self.since > KEPT_SECONDS)
        notes += (f"{text} {counted(count, 'node')}." for text, count in counts.items() if count)
        return [*notes, *(self._doubts_about(self.cost) if self.cost else ())]

    def _doubts_about(self, cost: Cost) -> Iterator[str]:
        if cost.agents < (counting := sum(node.counts_jobs for node in self.nodes)):
            yield (
                f"Prometheus has lately scraped only {cost.agents:,} of the {counted(counting, 'agent')}, "
                "so chip-hours may be missing."
            )
        elif counting and self.announcing and not cost.jobs:
            yield f"Jobs are running, but Prometheus has no {SECONDS} for them. Check its relabelling."
        yield from (f"Prometheus warns: {each[:300]}" for each in cost.warnings[:2])

    @property
    def next_step(self) -> str | None:
        """What can crash a vBAR agent now comes first, then what we cannot watch, and last the advice."""
        for collector in self.collectors:
            return f"Guard {collector.kind} in {place_of(collector)}. {collector.fix}"
        for gap, advice, command in _STEPS:
            if nodes := self.having(gap):
                return f"{advice}: {self._command(command, nodes[0])}" if command else f"{advice}."
        if self.crashed:
            command = "kubectl tpuguard doctor {node}"
            return (
                f"Look at the node whose vBAR agent crashed most: {self._command(command, self.crashed[0])}"
            )
        if False in self.announcing:
            return "Install tpuguard-job in the jobs' images, so that they announce their close."
        return None

    def _command(self, form: str, node: Protection) -> str:
        place = ["--pool", node.pool] if node.pool else ["--node", node.node]
        pod = shlex.join(["--namespace", *node.pod])
        words = shlex.split(form.format(node=shlex.quote(node.node), place=shlex.join(place), pod=pod))
        asks_an_agent = words[:2] == ["kubectl", "tpuguard"]
        return shlex.join([*words, *self.cluster_flags, *(self.agent_flags if asks_an_agent else ())])


_STEPS = (
    (Gap.UNGUARDED_COLLECTOR, "See whose collector is unguarded", "kubectl tpuguard status {node}"),
    (
        Gap.NO_AGENT,
        "Install the chart, or let its affinity and tolerations cover this node",
        "kubectl describe node {node}",
    ),
    (Gap.SILENT, "See why the agent does not answer", "kubectl describe pod {pod}"),
    (Gap.BLIND, "See why the agent is blind", "kubectl tpuguard doctor {node}"),
    (
        Gap.OBSERVE_ONLY,
        "Once the agents' logs follow your jobs, upgrade the chart with observeOnly=false",
        "",
    ),
    (Gap.PAUSED, "Remove the label or annotation tpuguard/pause", "kubectl describe node {node}"),
    (Gap.LOW_MEMORY_LIMIT, "See the plan to raise the vBAR agents' memory", "tpuguard headroom {place}"),
    (Gap.CANNOT_SEE_COLLECTORS, "See why collectors cannot be seen", "kubectl tpuguard doctor {node}"),
)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}s" if number != 1 else f"1 {noun}"


def place_of(collector: Unguarded) -> str:
    return str(collector.job) if collector.job else "a process outside any job"


def as_json(report: Report) -> dict[str, Any]:
    """Keys may be added within a version, and never change or go."""
    announcing = report.announcing
    return {
        "version": VERSION,
        "since_seconds": report.since,
        "protected": sum(node.protected for node in report.nodes),
        "nodes": [
            {
                "node": node.node,
                "pool": node.pool or None,
                "protected": node.protected,
                "gaps": node.gaps,
                "problem": node.problem or None,
                "crashes": node.crashes,
                "crashes_complete": node.crashes is not None
                and not node.history_is_short
                and report.since <= KEPT_SECONDS,
                "agent_version": node.version,
                "vbar_agent_memory_limit_bytes": node.memory_limit,
            }
            for node in report.nodes
        ],
        "unguarded_collectors": [
            {"job": each.job and each.job._asdict(), "kind": each.kind, "fix": each.fix, "nodes": nodes}
            for each, nodes in report.collectors.items()
        ],
        "running_jobs": {
            "announce_close": announcing.count(True),
            "do_not": announcing.count(False),
            "unknown": announcing.count(None),
        },
        "cost": report.cost and _cost(report.cost),
        "cost_problem": report.cost_problem or None,
        "notes": report.notes,
        "next_step": report.next_step,
    }


def _cost(cost: Cost) -> dict[str, Any]:
    return {
        "coverage": round(cost.coverage, 4),
        "total": _spending(cost.total),
        "teams": [_team(team) | _spending(each) for team, each in cost.teams.items()],
        "jobs": [
            _team(cost.team_of[job]) | job.id._asdict() | _spending(each) for job, each in cost.jobs.items()
        ],
    }


def _team(team: Team) -> dict[str, Any]:
    return {"cluster": team.cluster or None, "namespace": team.namespace, "labels": dict(team.labels)}


def _spending(spending: Spending) -> dict[str, Any]:
    return {
        "chip_hours": round(spending.total, 6),
        "busy_share": round(spending.busy_share, 4),
        "wasted_chip_hours": round(spending.wasted, 6),
        "phases": {phase: round(hours, 6) for phase, hours in spending.hours.items()},
        "restarts": spending.restarts,
        "restarts_exact": spending.restarts_exact,
    }
