"""Which hosts work together, so that one's failure can explain another's. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tpuguard.model.job import JOBSET, JobId
from tpuguard.slice.survey import Host, Survey


def name_of(job: JobId) -> str:
    return f"{job.namespace}/{job.name}" if job.kind == JOBSET else str(job)


def slices(survey: Survey) -> dict[str, list[Host]]:
    """By a name for each: a job, or else a pool that is one slice, or else the one host."""
    if survey.job:
        return {name_of(survey.job): survey.hosts}
    pools: dict[str, list[Host]] = defaultdict(list)
    for host in survey.hosts:
        pools[_slice_of(host) if (host.slice_hosts or 1) > 1 and host.pool else host.node].append(host)
    found: dict[str, list[Host]] = defaultdict(list)
    for name, hosts in pools.items():
        latest = {host.node: jobs[0] for host in hosts if (jobs := host.jobs)}
        # A silent host cannot name its job, but the rest of its pool can, unless jobs share the pool.
        usual = next((job for job, n in Counter(latest.values()).most_common(1) if n > len(latest) / 2), None)
        for host in hosts:
            job = latest.get(host.node) if not usual or (host.status and host.status.recent_use) else usual
            found[name_of(job) if job else name].append(host)
    return found


def _slice_of(host: Host) -> str:
    return f"slice {host.slice}" if host.slice else f"pool {host.pool}"


def in_step(hosts: Sequence[Host]) -> dict[str, str]:
    """By node, a key that hosts of one job share if they run in step. A job's replicas may be independent.

    Slices of two hosts are too small to be judged alone, so they are taken together. So are the parts of a
    slice that spans pools.
    """
    parts = {name for name, _, _ in _short(hosts)}

    def key(host: Host) -> str:
        if not host.has_chips or (host.slice_hosts == 1 and not host.slice):
            return host.node
        whole = host.slice or ((host.slice_hosts or 0) > 2 and host.pool not in parts)
        return _slice_of(host) if whole else ""

    return {host.node: key(host) for host in hosts}


def short_pools(hosts: Sequence[Host]) -> list[tuple[str, int, int]]:
    """Each pool that lacks nodes, with how many it has and how many its slice needs."""
    short, totals = list(_short(hosts)), Counter[int]()
    for _, size, wanted in short:
        totals[wanted] += size
    # Pools that add up to a slice are the parts of one.
    return [(pool, size, wanted) for pool, size, wanted in short if totals[wanted] % wanted]


def _short(hosts: Sequence[Host]) -> Iterator[tuple[str, int, int]]:
    sizes = Counter(host.slice or host.pool for host in hosts)
    for name, host in {host.slice or host.pool: host for host in hosts if host.pool}.items():
        if (size := host.slice_nodes or sizes[name]) < (host.slice_hosts or 0):
            yield name, size, host.slice_hosts or 0
