"""Asks each host of a scope for its status and its history."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from statistics import median

import msgspec

from tpuguard import __version__
from tpuguard.agents.access import Access, ClusterError
from tpuguard.agents.fan_out import MOST_AT_ONCE, fan_out
from tpuguard.agents.proxy import Proxy, not_understood
from tpuguard.process.errors import SetupError
from tpuguard.slice.scope import Scope
from tpuguard.slice.survey import Event, History, Host, Status, Survey, jobset_of
from tpuguard.slice.timeline import is_routine

# Of all hosts together, which bounds the memory when a large slice is in a crash loop.
MOST_EVENTS = 300_000
# A clock that is off by less than this cannot be told from the time that a request takes.
CLOCK_TOLERANCE = 2.0
# Kubernetes gives a node up after this long without a heartbeat.
_LOST_AFTER = timedelta(seconds=50)


@dataclass(frozen=True)
class _Visit:
    host: Host
    forbidden: bool = False
    blocked: bool = False
    # The least and the most that its clock can be ahead of ours.
    ahead: tuple[float, float] | None = None


def gather(
    access: Access, scope: Scope, *, jobset: str, namespace: str, pool: str, since: float, timeout: float
) -> Survey:
    proxy, names = Proxy(access, timeout), sorted(scope.nodes.keys() | scope.agents.keys())
    most_events = MOST_EVENTS // len(names)
    visits: list[_Visit] = []
    asking = fan_out(
        lambda name: _visit(proxy, scope, name, since, most_events),
        _interleaved(names),
        at_once=MOST_AT_ONCE,
        progress="Asking the agents",
    )
    with contextlib.closing(asking):
        for visit in asking:
            if visit.forbidden:
                advice = "The chart's value sliceRole gives it."
                raise ClusterError(f"{visit.host.problem} {advice}", HTTPStatus.FORBIDDEN, "")
            visits.append(visit)
            # Where the way is blocked, each further batch would only add its time-out.
            if len(visits) == 2 * MOST_AT_ONCE:
                _require_an_answer(visits)
    _require_an_answer(visits)

    now = _align_clocks(visits)
    hosts = sorted((visit.host for visit in visits), key=lambda host: host.node)
    for host in hosts:
        for event in scope.failures.get(host.node, ()):
            # The kubelet timed it by the same clock as the agent's.
            event.time -= timedelta(seconds=host.clock_offset)
            if (now - event.time).total_seconds() <= since:
                host.events.append(event)
        host.events.sort(key=lambda event: event.time)
    full_name = scope.jobset
    if jobset and not full_name:
        full_name, hosts = _hosts_that_ran(hosts, jobset, namespace)
    words = ", ".join(filter(None, (full_name and f"JobSet {full_name}", pool and f"Pool {pool}")))
    return Survey(
        "tpuguard-slice-bundle",
        1,
        __version__,
        words or "Whole cluster",
        full_name,
        now,
        since,
        scope.notes,
        hosts,
    )


def _interleaved(names: list[str]) -> list[str]:
    """The first to be asked come from all over, so that one dead pool does not look like a blocked proxy."""
    stride = max(1, len(names) // MOST_AT_ONCE)
    return [name for start in range(stride) for name in names[start::stride]]


def _visit(proxy: Proxy, scope: Scope, name: str, since: float, most_events: int) -> _Visit:
    host = Host(name)
    if node := scope.nodes.get(name):
        host.pool, host.slice_hosts = node.pool, node.slice_hosts
        if not node.ready and node.changed_at:
            host.not_ready_since = datetime.fromisoformat(node.changed_at) - node.lost * _LOST_AFTER
    if not (agent := scope.agents.get(name)):
        host.problem = "tpuguard has no pod there."
        return _Visit(host)
    host.agent_pod = f"{agent.namespace}/{agent.pod}"

    answer = proxy.ask(agent, "/status")
    try:
        host.status = msgspec.convert(answer.document, Status)
    except msgspec.ValidationError:
        host.problem = answer.problem or not_understood("/status")
        return _Visit(host, forbidden=answer.status == HTTPStatus.FORBIDDEN, blocked=answer.blocked)

    asked_at = time.time()
    answer = proxy.ask(agent, "/history", since=f"{since:f}")
    try:
        history = msgspec.convert(answer.document, History)
    except msgspec.ValidationError:
        host.gap = answer.problem or not_understood("/history")
        return _Visit(host)
    host.events = _most_telling(history.events, most_events)
    if history.incomplete or len(host.events) < len(history.events):
        host.gap = "there were more events than are kept, so some in the middle are left out."
    elif any(event.kind == "job_start" and not event.is_start for event in history.events):
        host.gap = "tpuguard's pod is newer than the job, so a fault there may be older than it seems."
    its_time = history.time.timestamp()
    return _Visit(host, ahead=(its_time - time.time(), its_time - asked_at))


def _most_telling(events: list[Event], most: int) -> list[Event]:
    """Routine events go first. Of the rest, the earliest and the latest stay."""
    places = sorted(range(len(events)), key=lambda n: (is_routine(events[n]), min(n, len(events) - n)))
    return [events[n] for n in sorted(places[:most])]


def _require_an_answer(visits: Sequence[_Visit]) -> None:
    """A dead node is a finding. Silence from every healthy one means that we cannot get through."""
    problems = Counter(
        (v.host.problem, v.blocked) for v in visits if v.host.agent_pod and not v.host.not_ready_since
    )
    if problems and not any(visit.host.status for visit in visits):
        problem, blocked = problems.most_common(1)[0][0]
        advice = " If the chart's NetworkPolicy is on, set networkPolicy.apiProxy.enabled=true." * blocked
        raise ClusterError(f"no agent answered through the API server's proxy: {problem}{advice}", 0, "")


def _align_clocks(visits: Sequence[_Visit]) -> datetime:
    """Most hosts' clocks are taken to be right, since ours may not be. Returns the time by them."""
    usual = median([sum(visit.ahead) / 2 for visit in visits if visit.ahead] or [0.0])
    for visit in visits:
        least, most = visit.ahead or (usual, usual)
        if CLOCK_TOLERANCE < abs(offset := min(max(usual, least), most) - usual) < 1e9:
            visit.host.clock_offset = round(offset, 3)
            for event in visit.host.events:
                event.time -= timedelta(seconds=offset)
    return datetime.fromtimestamp(time.time() + usual, UTC)


def _hosts_that_ran(hosts: list[Host], jobset: str, namespace: str) -> tuple[str, list[Host]]:
    """The JobSet as namespace/name, and the hosts that remember it, with the rest of their slices."""

    def names(host: Host) -> set[str]:
        ran = (each.partition("/") for each in {host.jobset, *map(jobset_of, host.events)})
        return {f"{space}/{name}" for space, _, name in ran if name == jobset and namespace in ("", space)}

    members = {host.node: found for host in hosts if (found := names(host))}
    full_names = sorted(set().union(*members.values()))
    if not full_names:
        raise SetupError(
            f"no host has run a JobSet named {jobset} in that time. Check the name and --namespace, "
            "or look further back with --since."
        )
    if len(full_names) > 1:
        raise SetupError(f"hosts have run {' and '.join(full_names)}. Choose one with --namespace.")
    pools = {host.pool for host in hosts if host.node in members and (host.slice_hosts or 1) > 1} - {""}
    return full_names[0], [host for host in hosts if host.node in members or host.pool in pools]
