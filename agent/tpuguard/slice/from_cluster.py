"""A survey of a live cluster: what the API server says, merged with what the agents say."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from tpuguard.agents.access import Access, ClusterError
from tpuguard.kube.pod_events import DELETED, RESTARTING, UNDATED
from tpuguard.model.events import KEPT_SECONDS, SIDECAR, Kind
from tpuguard.model.job import POD, JobId
from tpuguard.slice import kube_events, members, names
from tpuguard.slice.gather import gather, host_of
from tpuguard.slice.scope import Scope, find_scope
from tpuguard.slice.survey import ENDS, Event, Host, Survey

USUAL_SINCE = 3600.0


def survey(
    access: Access,
    wanted: JobId | None,
    *,
    pool: str,
    agent_namespace: str,
    since: float | None,
    timeout: float,
) -> Survey:
    scope = find_scope(access, wanted, pool, agent_namespace)
    job, listing = scope.found.job, scope.found.listing
    if not scope.agents and not job:
        job = scope.found.job = wanted and _job_in_events(scope, wanted)
        if not job and not (wanted and scope.found.listed):
            where = (
                f"the namespace {agent_namespace}" if agent_namespace else "any namespace that you may list"
            )
            advice = "Install the chart, or pass --agent-namespace."
            if wanted and not wanted.namespace:
                advice = "You may not list pods everywhere, so give the job's namespace with --namespace."
            raise ClusterError(f"no tpuguard pod runs on those nodes, in {where}. {advice}")
    hosts, now = gather(
        access, scope, min(KEPT_SECONDS, since or _since_its_end(scope, time.time())), timeout
    )
    # A TPU job whose pods have gone matters more than a namesake that has no chips.
    ran = members.recall(hosts, wanted) if wanted and job and not listing.has_chips else None
    if ran and ran not in (job, wanted):
        return survey(access, ran, pool=pool, agent_namespace=agent_namespace, since=since, timeout=timeout)
    since = since or _since_its_end(scope, now.timestamp())
    if wanted and not (job := job or members.recall(hosts, wanted) or _job_in_events(scope, wanted)):
        others = (*scope.found.others, *(each for host in hosts for each in host.jobs))
        advice = "Check the name and --namespace. Or look further back, with --since or --from-logs."
        raise names.not_found(wanted, others, "in that time, and no pod belongs to one", advice)

    sizes = Counter(node.slice or node.pool for node in scope.nodes.values())
    for host in hosts:
        host.slice_nodes = sizes[host.slice or host.pool] or None
    live = {pod.name: pod.node for pod in listing.pods}
    if job:
        members.claim(hosts, job, live)
    told = _told_by_kubernetes(scope, job, hosts, now, since)
    if job and not pool:
        # An Event may name a node that was not asked, because it has been deleted.
        absent = {node for node, events in told.items() if any(e.pod for e in events)} - {
            h.node for h in hosts
        }
        scope.gone |= absent if scope.nodes else set()
        hosts += [host_of(scope, node) for node in sorted(absent - {""})]
    for host in hosts:
        host.events = _merged(host, told[host.node], now - timedelta(seconds=since))
    _mark_late_histories(hosts, job)
    if job:
        waiting = any(not pod.node for pod in listing.pods)
        # A job whose pods all run lacks no host, so the rest of its pool is somebody else's.
        is_whole = len(listing.pods) > 1 and all(pod.running for pod in listing.pods)
        hosts = members.hosts_of(
            hosts,
            job,
            set(live.values()),
            sub_sliced=listing.sub_sliced or is_whole,
            waiting=waiting,
        )
        # Of a Node that was deleted with its pod, only the Node's own Events may be left.
        unlisted = () if pool or scope.gone else told.keys() - scope.nodes.keys() - scope.agents.keys()
        for node, _ in list(members.missing_mates(hosts, unlisted)):
            hosts.append(lost := Host(node, gone=True))
            lost.events = _merged(lost, told[node], now - timedelta(seconds=since))
    found = Survey.of(job, pool, now, since, hosts)
    found.events = _merged(Host(""), told[""], found.start)
    found.pods, found.notes = listing.pods if scope.found.listed else None, scope.notes
    if since > KEPT_SECONDS:
        found.notes.append(
            "The job ended longer ago than hosts remember, so a fault of a host may be missing."
        )
    return found


def _mark_late_histories(hosts: Sequence[Host], job: JobId | None) -> None:
    """A new node's agent is young too. That is a gap only if a pod in its pool had already ended."""
    first_end: dict[str, datetime] = {}
    for host in hosts:
        for event in (e for e in host.events if e.kind in ENDS and job in (None, e.job)):
            first_end[host.pool] = min(first_end.get(host.pool, event.time), event.time)
    for host in hosts:
        if host.history_since:
            host.history_since -= timedelta(seconds=host.clock_offset)
            if host.history_since > first_end.get(host.pool, host.history_since):
                host.gap = host.gap or "tpuguard's pod started only after a job's pod in that pool had ended."


def _job_in_events(scope: Scope, wanted: JobId) -> JobId | None:
    return names.choose([job for job in kube_events.jobs_in(scope.kube_events) if names.fits(wanted, job)])


def _since_its_end(scope: Scope, now: float) -> float:
    """By default, the last hour. For a job that ended before that, the hour before its end too."""
    listing = scope.found.listing
    times = (e.time.timestamp() for events in listing.events.values() for e in events if not _is_a_state(e))
    ago = now - (max(times, default=UNDATED) or now)
    is_over = not any(pod.running for pod in listing.pods)
    return min(1e9, USUAL_SINCE + (round(ago) if is_over and ago > USUAL_SINCE / 2 else 0))


def _is_a_state(event: Event) -> bool:
    """It says how a pod is now, so it counts however long ago it began."""
    return event.kind in (Kind.POD_STARTED, Kind.POD_BLOCKED)


def _told_by_kubernetes(
    scope: Scope, job: JobId | None, hosts: Sequence[Host], now: datetime, since: float
) -> dict[str, list[Event]]:
    told = defaultdict(list, scope.found.listing.events)
    of_pods = [event for events in told.values() for event in events]
    own = (*of_pods, *(event for host in hosts for event in host.events if job and event.job == job))
    first = min((event.time for event in own if event.time.timestamp() != UNDATED), default=now)
    first = max(first, now - timedelta(seconds=since))
    for event in (each for each in of_pods if each.time.timestamp() == UNDATED):
        # With no time on record, what kept a pod from running is taken to have come first.
        is_an_end = event.exit_code is not None or event.reason in (RESTARTING, DELETED)
        event.time = now if is_an_end else first
    placed = list(kube_events.of_nodes(scope.kube_events))
    if job:
        known = {event.pod for host in hosts for event in host.events if event.pod and event.job == job}
        live = {pod.name: pod.node for pod in scope.found.listing.pods}
        # The pods of llama-eval are named as if they were llama's too.
        theirs = {e.pod for host in hosts for e in host.events if e.job and e.namespace == job.namespace}
        theirs -= known | live.keys()
        rest = [e for e in scope.kube_events if e.object.kind != POD or e.object.name not in theirs]
        placed += kube_events.of_a_job(rest, job, live, known, scope.found.others)
    sidecars = scope.found.listing.sidecars
    for node, event in placed:
        event.role = SIDECAR if event.container in sidecars else event.role
        told[node].append(event)
    return told


def _merged(host: Host, told: Iterable[Event], start: datetime) -> list[Event]:
    """The agent has recorded much of what Kubernetes still says. The latter has more detail."""
    merged: dict[object, Event] = {}
    for number, event in enumerate((*host.events, *told)):
        is_of_pod = event.kind.startswith("pod_")
        key = (event.kind, event.pod, event.container, event.reason, round(event.time.timestamp()))
        merged[key if is_of_pod else number] = event
        # The kubelet has the same clock as the agent. A deletion is dated by the API server.
        if event.reason != DELETED:
            event.time -= timedelta(seconds=host.clock_offset)
    return sorted(
        (e for e in merged.values() if e.time >= start or _is_a_state(e)), key=lambda event: event.time
    )
