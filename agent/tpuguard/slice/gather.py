"""Asks each host of a scope for its status and its history."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from statistics import median

import msgspec

from tpuguard.agents.access import Access, ClusterError
from tpuguard.agents.proxy import Proxy, not_understood
from tpuguard.agents.rounds import Visit, visit_all
from tpuguard.model.events import Kind
from tpuguard.slice.causes import LOST_AFTER
from tpuguard.slice.scope import Scope
from tpuguard.slice.survey import Event, History, Host, Status, Trouble
from tpuguard.slice.timeline import is_routine

# Of all hosts together, which bounds the memory when a large slice is in a crash loop.
MOST_EVENTS = 300_000
# A clock that is off by less than this cannot be told from the time that a request takes.
CLOCK_TOLERANCE = 2.0


@dataclass(frozen=True)
class _Visit(Visit):
    host: Host
    # The least and the most that its clock can be ahead of ours.
    ahead: tuple[float, float] | None = None


def gather(access: Access, scope: Scope, since: float, timeout: float) -> tuple[list[Host], datetime]:
    """The hosts, and the time by their clocks. Each host's events are still by its own clock."""
    names = sorted({*scope.nodes, *scope.agents, *scope.gone})
    proxy, most_events = Proxy(access, timeout), MOST_EVENTS // max(1, len(names))
    try:
        visits = visit_all(lambda name: _visit(proxy, scope, name, since, most_events), names)
    except ClusterError as error:
        scope.do_without("The agents are", error)
        visits = [_Visit(host_of(scope, name)) for name in names]
        for visit in (each for each in visits if each.host.node in scope.agents):
            visit.host.problem = "its agent could not be asked."
    return sorted((visit.host for visit in visits), key=lambda host: host.node), _compare_clocks(visits)


def host_of(scope: Scope, name: str) -> Host:
    host = Host(name, gone=name in scope.gone, problem="tpuguard has no pod there.")
    if node := scope.nodes.get(name):
        host.pool, host.slice_hosts, host.slice = node.pool, node.slice_hosts, node.slice
        host.physical_host, host.has_chips = node.physical_host, node.has_chips or name in scope.agents
        host.troubles = [Trouble(r, m, datetime.fromisoformat(t) if t else None) for r, m, t in node.troubles]
        if not node.ready and node.changed_at:
            host.not_ready_since = datetime.fromisoformat(node.changed_at) - node.lost * LOST_AFTER
        elif node.changed_at:
            host.ready_since = datetime.fromisoformat(node.changed_at)
    return host


def _visit(proxy: Proxy, scope: Scope, name: str, since: float, most_events: int) -> _Visit:
    host = host_of(scope, name)
    if not (agent := scope.agents.get(name)):
        return _Visit(host)
    host.agent_pod, host.problem = f"{agent.namespace}/{agent.pod}", ""

    answer = proxy.ask(agent, "/status")
    try:
        host.status = msgspec.convert(answer.document, Status)
    except ValueError:
        host.problem = answer.problem or not_understood("/status")
        host.turned_away = answer.port_closed or not answer.blocked
        failure = replace(answer, document=None, problem=host.problem)
        return _Visit(host, failure=failure if answer.forbidden or not host.not_ready_since else None)

    asked_at = time.time()
    answer = proxy.ask(agent, "/history", since=f"{since:f}")
    try:
        history = msgspec.convert(answer.document, History)
    except ValueError:
        host.gap = answer.problem or not_understood("/history")
        return _Visit(host, answered=True)
    host.events, host.history_since = _most_telling(history.events, most_events), history.began
    if gaps := [event for event in history.events if event.kind == Kind.GAP]:
        host.gap = gaps[0].message
    elif history.incomplete or len(host.events) < len(history.events):
        host.gap = "there were more events than are kept, so some in the middle are left out."
    elif any(event.kind == Kind.JOB_START and not event.is_start for event in history.events):
        host.gap = "tpuguard's pod is newer than the job, so a fault there may be older than it seems."
    its_time = history.time.timestamp()
    return _Visit(host, answered=True, ahead=(its_time - time.time(), its_time - asked_at))


def _most_telling(events: list[Event], most: int) -> list[Event]:
    """Routine events go first. Of the rest, the earliest and the latest stay."""
    if len(events) <= most:
        return events
    places = sorted(range(len(events)), key=lambda n: (is_routine(events[n]), min(n, len(events) - n)))
    return [events[n] for n in sorted(places[:most])]


def _compare_clocks(visits: Sequence[_Visit]) -> datetime:
    """Most hosts' clocks are taken to be right, since ours may not be. Returns the time by them."""
    usual = median([sum(visit.ahead) / 2 for visit in visits if visit.ahead] or [0.0])
    for visit in visits:
        least, most = visit.ahead or (usual, usual)
        if CLOCK_TOLERANCE < abs(offset := min(max(usual, least), most) - usual) < 1e9:
            visit.host.clock_offset = round(offset, 3)
    return datetime.fromtimestamp(time.time() + usual, UTC)
