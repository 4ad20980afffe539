"""Which hosts work together, and when, so that one's failure can explain another's. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from tpuguard.slice.survey import Host, Survey


def slices(survey: Survey) -> dict[str, list[Host]]:
    """By a name for each: a JobSet, or else a pool that is one slice, or else the one host."""
    if survey.jobset:
        return {survey.jobset: survey.hosts}
    pools: dict[str, list[Host]] = defaultdict(list)
    for host in survey.hosts:
        pools[f"pool {host.pool}" if host.pool and (host.slice_hosts or 1) > 1 else host.node].append(host)
    found: dict[str, list[Host]] = defaultdict(list)
    for name, hosts in pools.items():
        # A silent host cannot name its JobSet, but the rest of its pool can.
        jobsets = Counter(filter(None, (host.jobset for host in hosts)))
        found[jobsets.most_common(1)[0][0] if jobsets else name] += hosts
    return found


def in_step(host: Host) -> str:
    """A key that hosts of one JobSet share if they run in step. Its replicas may be independent.

    Pools of two hosts are too small to be judged alone, so they are taken together.
    """
    if host.slice_hosts == 1:
        return host.node
    return f"pool {host.pool}" if (host.slice_hosts or 0) > 2 else ""


def short_pools(hosts: Sequence[Host]) -> Iterator[tuple[str, int, int]]:
    """Each pool that lacks nodes, with how many it has and how many its slice needs."""
    sizes = Counter(host.pool for host in hosts)
    for pool, wanted in {host.pool: host.slice_hosts for host in hosts if host.pool}.items():
        if wanted and sizes[pool] < wanted:
            yield pool, sizes[pool], wanted


def restarts(hosts: Sequence[Host]) -> Iterator[datetime]:
    """Each time that a job started after one had ended on most of these hosts."""
    marks = ((e, host.node) for host in hosts for e in host.events if e.is_start or e.kind == "job_end")
    ended: set[str] = set()
    for event, node in sorted(marks, key=lambda mark: mark[0].time):
        if not event.is_start:
            ended.add(node)
        elif node in ended and len(ended) > len(hosts) / 2:
            yield event.time
            ended.clear()
        else:
            ended.discard(node)
