"""A host whose job ended or complained before the rest of its slice did. Pure.

Jobs that finish well also end at different times, so an early end counts only if the others then failed, or
are still running without it, or if the job keeps restarting and it is always the same host.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from tpuguard.model.alerts import Role, has_role
from tpuguard.slice.findings import Finding, Weight
from tpuguard.slice.slices import in_step, restarts
from tpuguard.slice.survey import Event, Host

# Events further apart than this belong to different incidents.
INCIDENT_GAP = timedelta(minutes=5)
# An end is seen within a second, but processes that were all killed at once take some seconds to go.
_CLEAR_LEAD = timedelta(seconds=10)
# One host may go on for a while to write the last checkpoint. Most of a slice does not.
_LEFT_BEHIND = timedelta(seconds=60)
# A JobSet deletes its failed pods as it restarts. A host that led this often needs no exit code against it.
_FEWEST_LEADS = 3

_Sign = tuple[Event, Host]


def is_symptom(event: Event) -> bool:
    return event.kind == "pod_failed" or (event.kind == "alert" and has_role(event.subject, Role.SYMPTOM))


def early_hosts(hosts: Sequence[Host], now: datetime) -> Iterator[tuple[Host, Finding]]:
    if len(hosts) < 2:
        return
    endings = [signs for signs in _endings(hosts) if signs]
    leads = [(signs, rest) for signs in endings if (rest := _lead(signs, hosts, now))]
    often = Counter(signs[0][1].node for signs, _ in leads)
    for signs, rest in leads:
        first, leader = signs[0]
        # Another replica's failure is no evidence against one that finished before it.
        peers = {host.node for host in _peers(leader, hosts)}
        failed = any(is_symptom(event) and host.node in peers for event, host in signs)
        alone = all(host is leader for _, host in signs)
        habit = len(peers) > 1 and often[leader.node] >= max(_FEWEST_LEADS, len(endings) / 2)
        # Hosts that only wait report a hang, so the first to do so is no more likely to be its cause.
        if (failed or alone or habit) and first.subject != "JobHung":
            yield leader, _finding(signs, rest)


def _endings(hosts: Sequence[Host]) -> Iterator[list[_Sign]]:
    """The ends and symptoms of each run of the job, in order."""
    marks = [
        (e, host) for host in hosts for e in host.events if e.is_start or e.kind == "job_end" or is_symptom(e)
    ]
    again, signs = set(restarts(hosts)), list[_Sign]()
    # When the latest restart was, and the hosts that have started since.
    restarted_at, started = None, set[str]()
    for event, host in sorted(marks, key=lambda mark: mark[0].time):
        restart = event.is_start and event.time in again and event.time != restarted_at
        if restart or (signs and event.time - signs[-1][0].time > INCIDENT_GAP):
            yield signs
            signs = []
        if restart:
            restarted_at, started = event.time, set()
        if event.is_start:
            started.add(host.node)
            # It came back before any other host was affected, as in a rolling restart.
            while signs and signs[-1][1] is host and signs[-1][0].kind == "job_end":
                signs.pop()
        # The last host to leave one run is not the first to leave the next.
        elif not restarted_at or host.node in started or event.time - restarted_at > _LEFT_BEHIND:
            signs.append((event, host))
    yield signs


def _peers(leader: Host, hosts: Sequence[Host]) -> list[Host]:
    return [host for host in hosts if in_step(host) == in_step(leader)]


def _lead(signs: Sequence[_Sign], hosts: Sequence[Host], now: datetime) -> str | None:
    """What the other hosts did, in words, if the first was clearly ahead of them."""
    first, leader = signs[0]
    if second := next((event for event, host in signs if host is not leader), None):
        # The runtime's errors are asked for once an interval, so the second may have been there first.
        interval = leader.status.agent.interval_seconds if leader.status and second.kind == "alert" else 0
        lead = second.time - first.time
        clear = lead >= _CLEAR_LEAD + timedelta(seconds=interval)
        return f"The next host followed {lead.total_seconds():.0f}s later." if clear else None
    peers = hosts if any(is_symptom(event) for event, _ in signs) else _peers(leader, hosts)
    running = sum(_ran_through(host, first.time) for host in peers if host is not leader)
    if now - first.time < _LEFT_BEHIND or running < max(2, len(peers) / 2):
        return None
    return f"The job went on running on {running} other hosts."


def _finding(signs: Sequence[_Sign], rest: str) -> Finding:
    first, leader = signs[0]
    own = next((event for event, host in signs if host is leader and is_symptom(event)), first)
    pod = next((event.subject for event, host in signs if host is leader and event.jobset), "")
    namespace, _, name = pod.partition(",")[0].partition("/")
    step = (
        f"Read its log: kubectl logs --namespace {namespace} {name}" if name else "Read the job's log there."
    )
    return Finding("FailedFirst", Weight.EARLY, f"{own.message} {rest}", step, first.time, signs[-1][0].time)


def _ran_through(host: Host, moment: datetime) -> bool:
    later = (event for event in host.events if event.kind in ("job_start", "job_end") and event.time > moment)
    if event := next(later, None):
        return event.kind == "job_end"
    return bool(host.status and host.status.jobs)
