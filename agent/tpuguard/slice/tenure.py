"""When each host stopped being a job's. What befalls it afterwards says nothing about that job. Pure."""

from collections.abc import Sequence
from datetime import datetime

from tpuguard.model.events import Kind
from tpuguard.model.job import JobId
from tpuguard.slice.survey import Host

_ARRIVALS = (Kind.JOB_START, Kind.POD_STARTED, Kind.POD_BLOCKED)


def given_up_at(hosts: Sequence[Host], job: JobId) -> dict[str, datetime]:
    """By node: when another job got it, or this job came to another pool, once the job had left it."""
    came: dict[str, datetime] = {}
    for host in (each for each in hosts if each.has_chips and each.pool):
        for event in (e for e in host.events if e.job == job and (e.is_start or e.kind == Kind.POD_STARTED)):
            came[host.pool] = min(came.get(host.pool, event.time), event.time)
    found = {}
    for host in hosts:
        last = next(
            (e for e in reversed(host.events) if e.pod and e.job == job and e.kind != Kind.ALERT), None
        )
        if not last or last.kind in _ARRIVALS:
            continue
        taken = (e.time for e in host.events if e.kind in _ARRIVALS and e.job not in (None, job))
        moved = (time for pool, time in came.items() if pool != host.pool)
        if later := [time for time in (*taken, *moved) if time >= last.time]:
            found[host.node] = min(later)
    return found
