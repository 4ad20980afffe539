"""Which of the hosts that were asked are a job's: those that ran it, and those that should have. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from tpuguard.model.job import JOB, POD, JobId
from tpuguard.slice.names import choose, fits, is_named_after
from tpuguard.slice.slices import short_pools
from tpuguard.slice.survey import Host


def recall(hosts: Sequence[Host], wanted: JobId) -> JobId | None:
    """The job as the hosts remember it. An agent of 0.2 names only JobSets, so pods' names count too."""
    if found := choose({job for host in hosts for job in host.jobs if fits(wanted, job)}):
        return found
    events = [e for host in hosts for e in host.events if e.pod and wanted.namespace in ("", e.namespace)]
    by_pod = {e.job for e in events if e.job and e.pod == wanted.name and wanted.kind in ("", POD)}
    guess = wanted._replace(kind=wanted.kind or JOB)
    by_name = {
        guess._replace(namespace=e.namespace) for e in events if not e.job and is_named_after(e.pod, guess)
    }
    return choose(by_pod or by_name)


def claim(hosts: Sequence[Host], job: JobId, pods: Collection[str]) -> None:
    """Marks as the job's what an agent of 0.2 says of its pods."""

    def is_ours(namespace: str, pod: str) -> bool:
        return namespace == job.namespace and (pod in pods or is_named_after(pod, job))

    for host in hosts:
        for event in host.events:
            if event.pod and not event.job and is_ours(event.namespace, event.pod):
                event.about(job)
        for each in host.status.workloads if host.status else ():
            if not each.job and is_ours(each.workload_namespace, each.workload_pod):
                each.workload_kind, each.workload_name = job.kind, job.name


def hosts_of(
    hosts: Sequence[Host], job: JobId, placed: Collection[str], *, sub_sliced: bool, waiting: bool
) -> list[Host]:
    """`placed` has the nodes of its pods. `waiting` says that one of them has no node."""
    slices: dict[str, list[Host]] = defaultdict(list)
    for host in hosts:
        slices[host.slice or (host.pool if (host.slice_hosts or 1) > 1 else "") or host.node].append(host)
    kept = []
    for mates in slices.values():
        own = {host.node for host in mates if host.node in placed or job in host.jobs}
        rest = [host for host in mates if host.node not in own]
        # A part of a pool is half of it at most, so a job that has more has all of it.
        if not own or (len(own) <= len(rest) and (sub_sliced or any(_has_other_work(h) for h in rest))):
            rest = []
        elif len(own) <= len(rest) and not waiting:
            # A host that answers, and remembers nothing of the job, had no part in it.
            rest = [host for host in rest if not host.status or host.gap or host.not_ready_since]
        kept += [*(host for host in mates if host.node in own), *rest]
    return sorted(kept, key=lambda host: host.node)


def missing_mates(hosts: Sequence[Host], nodes: Iterable[str]) -> Iterator[tuple[str, Host]]:
    """Those of `nodes`, whose pools are unknown, that make a short pool whole. Each with a host of that pool.

    GKE gives the nodes of one pool the same name but for its last part.
    """
    strays: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        strays[node.rpartition("-")[0]].append(node)
    mates = {host.slice or host.pool: host for host in hosts}
    for pool, size, wanted in short_pools(hosts):
        prefix = mates[pool].node.rpartition("-")[0]
        if prefix and size + len(strays[prefix]) == wanted:
            yield from ((node, mates[pool]) for node in strays[prefix])


def _has_other_work(host: Host) -> bool:
    return bool(host.status and host.status.workloads) or any(event.pod for event in host.events)
