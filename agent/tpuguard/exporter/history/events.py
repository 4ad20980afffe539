"""The events of /history, from the difference between two judgements. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tpuguard.exporter.alerts.book import Book
from tpuguard.exporter.crashes import End
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.kube.pod_events import DELETED, PENDING, UNDATED
from tpuguard.model.alerts import ALERTS, UNGUARDED_COLLECTOR
from tpuguard.model.events import Event, Kind, about
from tpuguard.model.job import JobId
from tpuguard.model.state import Hold
from tpuguard.process.text import printable

MAX_TEXT_BYTES = 640
# Looks are a second apart. An end that is known less closely than this has its earliest time stated.
_EXACT_SECONDS = 3.0
# A collector often ends with the job that its crash killed, before that crash has been judged.
_COLLECTOR_REMEMBERED = 60.0


@dataclass(frozen=True)
class Seen:
    """What the last judgement showed. It is saved, so that a new exporter carries on from it."""

    # The count of resets is that of the sensor that started at this time.
    sensor: float | None = None
    resets: int = 0
    holds: str = ""
    # By a holder's key: its job's name and JobSet.
    holders: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # By a job's name: its identity and its pod.
    jobs: Mapping[str, tuple[JobId, str]] = field(default_factory=dict)
    # A key for each event of the node's pods that has been recorded.
    pod_events: frozenset[str] = frozenset()
    # By the alert's name, a space and its subject: that name, and its first message.
    alerts: Mapping[str, str] = field(default_factory=dict)
    messages: Mapping[str, str] = field(default_factory=dict)
    collectors: frozenset[str] = frozenset()
    # The last look that was judged with the jobs in sight. That it moves on is no news.
    watched_at: float | None = field(default=None, compare=False)
    # By the alert's message: when each collector was last seen unguarded.
    unguarded: Mapping[str, float] = field(default_factory=dict, compare=False)


def gap(earliest: float, time: float, why: str = "tpuguard was not watching") -> Event:
    return Event(time, Kind.GAP, "", f"{why}, so events may be missing.", earliest=earliest)


def events(
    last: Seen, snapshot: Snapshot, book: Book, crashes: Sequence[End], booted: float
) -> tuple[Seen, list[Event]]:
    """`booted` is by the wall clock, by which Kubernetes dates what happens to pods."""
    seen = last = replace(last, unguarded=_unguarded(last, snapshot, book))
    found = [_crash(each, last) for each in crashes]
    if snapshot.sees_jobs:
        report, time = snapshot.sensor.report, snapshot.look.time
        if last.sensor != report.started_at:
            found.append(Event(report.started_at, Kind.STARTED, "sensor", "The sensor started."))
            last = replace(last, resets=0)
        holds = " ".join(sorted(snapshot.holds - {Hold.SETTLING} or snapshot.holds))
        seen = replace(last, sensor=report.started_at, resets=snapshot.tally.resets, holds=holds)
        # The look may be older than this watch, and must not pass for the start of another gap.
        seen = replace(seen, holders=_holders(last, snapshot), watched_at=max(time, snapshot.watched_since))
        seen = replace(seen, jobs=_identities(last, seen, snapshot))
        changes = [*_jobs(last, seen, time), *_host(last, seen, time)]
        if last.watched_at is not None and last.watched_at < snapshot.watched_since:
            found.append(gap(last.watched_at, snapshot.now))
            # What the very first look finds may be older than the gap.
            earliest = None if last.sensor is None else last.watched_at
            changes = [replace(each, time=snapshot.now, earliest=earliest) for each in changes]
        found += changes
    seen, of_collectors = _collectors(seen, snapshot)
    seen, of_alerts = _alerts(seen, snapshot, book)
    seen, of_pods = _pods(seen, snapshot, booted)
    return seen, [_bounded(event) for event in (*found, *of_pods, *of_collectors, *of_alerts)]


def _unguarded(last: Seen, snapshot: Snapshot, book: Book) -> Mapping[str, float]:
    recent = {
        text: time for text, time in last.unguarded.items() if snapshot.now - time < _COLLECTOR_REMEMBERED
    }
    entries = (entry for (check, _), entry in book.entries.items() if check.alert is UNGUARDED_COLLECTOR)
    now = {_cut(entry.message): snapshot.now for entry in entries if entry.message and entry.applies}
    return dict(list((recent | now).items())[-3:])


def _pods(last: Seen, snapshot: Snapshot, booted: float) -> tuple[Seen, list[Event]]:
    cluster = snapshot.cluster
    if cluster.pods is None:
        return last, []
    now = {
        f"{pod.uid} {_key(event)}": event
        for pod in (*cluster.deleted_pods, *cluster.pods)
        for event in pod.events
        if event.reason != PENDING and (event.time == UNDATED or event.time > booted)
    }
    return replace(last, pod_events=frozenset(now)), [
        replace(event, time=snapshot.now if event.time == UNDATED else event.time - booted, detail=None)
        for key, event in now.items()
        if key not in last.pod_events
    ]


def _key(event: Event) -> str:
    """A pod that cannot pull its image changes its reason at every try, and that is no news."""
    # The kubelet confirms a deletion by deleting the pod again, which moves its timestamp.
    if event.reason == DELETED:
        return DELETED
    reason = "" if event.kind is Kind.POD_BLOCKED else event.reason
    return f"{event.kind} {event.container} {reason} {event.time:.0f}"


def _identities(last: Seen, seen: Seen, snapshot: Snapshot) -> Mapping[str, tuple[JobId, str]]:
    workloads = {result.job.name: result.job.workload for result in snapshot.jobs}
    known = {**last.jobs, **{name: (each.job, each.pod) for name, each in workloads.items() if each.job}}
    return {name: known[name] for name, _ in seen.holders.values() if name in known}


def _holders(last: Seen, snapshot: Snapshot) -> Mapping[str, tuple[str, str]]:
    found = {}
    for job in (result.job for result in snapshot.jobs):
        for part in job.parts:
            # A job that is opening its chips one by one is the same job all along.
            key = str(part.holder.identity if part.holder else part.key)
            name = (job.name, job.workload.jobset)
            if not (part.holder and part.holder.exiting):
                # A name that has been lost with the API server, or with the pod, is still the job's.
                found[key] = name if job.workload.named else last.holders.get(key, name)
    return found


def _jobs(last: Seen, seen: Seen, time: float) -> Iterator[Event]:
    for name, jobset in dict.fromkeys(last.holders[key] for key in last.holders if key not in seen.holders):
        end = Event(time, Kind.JOB_END, name, f"{name} ended, or closed its chips.", jobset=jobset)
        yield about(end, *last.jobs.get(name, (None, "")))
    older = last.sensor is None
    for name, jobset in dict.fromkeys(seen.holders[key] for key in seen.holders if key not in last.holders):
        message = f"{name} was already running." if older else f"{name} started."
        start = Event(time, Kind.JOB_START, name, message, jobset=jobset, already_running=older)
        yield about(start, *seen.jobs.get(name, (None, "")))


def _host(last: Seen, seen: Seen, time: float) -> Iterator[Event]:
    if seen.resets > last.resets:
        yield Event(time, Kind.RESET, "", "Devices were reset.", seen.resets - last.resets)
    if seen.holds != last.holds:
        yield Event(time, Kind.HOLD, seen.holds, f"Not reading: {seen.holds}." if seen.holds else "Reading.")


def _crash(end: End, last: Seen) -> Event:
    used, limit = (end.memory.working_set, end.memory.limit) if end.memory else (None, None)
    figure = "" if used is None else f" It last used {used >> 20}{f' of {limit >> 20}' if limit else ''} MiB."
    return Event(
        end.time,
        Kind.VBAR_AGENT_CRASH,
        "vbar_control_agent",
        f"vbar_control_agent crashed{f' ({end.reason})' if end.reason else ''}.{figure}",
        memory_bytes=used,
        memory_limit_bytes=limit,
        earliest=end.earliest if end.time - end.earliest > _EXACT_SECONDS else None,
        reason=end.reason or None,
        detail=" ".join(last.unguarded) or None,
    )


def _collectors(last: Seen, snapshot: Snapshot) -> tuple[Seen, list[Event]]:
    if not snapshot.scan:
        return last, []
    now = {f"{each.kind} {each.name} {snapshot.guard_of(each)}": each for each in snapshot.scan.collectors}
    found = []
    for each in (now[key] for key in sorted(now.keys() - last.collectors)):
        guard = f"guarded by {by}" if (by := snapshot.guard_of(each)) else "not guarded"
        found.append(
            Event(snapshot.now, Kind.COLLECTOR, each.kind, f"Process {each.pid} ({each.name}), {guard}.")
        )
    unexamined = frozenset() if snapshot.collectors_known else last.collectors
    return replace(last, collectors=unexamined.union(now)), found


def _alerts(last: Seen, snapshot: Snapshot, book: Book) -> tuple[Seen, list[Event]]:
    now = {
        f"{check.alert.name} {subject}": (check.alert.name, entry.message, entry)
        for (check, subject), entry in book.entries.items()
        if entry.message
    }
    found = [
        about(Event(entry.since, Kind.ALERT, name, text), entry.job)
        for key, (name, text, entry) in now.items()
        if key not in last.alerts
    ]
    ended = (name for key, name in last.alerts.items() if key not in now and name in ALERTS)
    found += [Event(snapshot.now, Kind.ALERT_RESOLVED, name, ALERTS[name].over) for name in ended]
    messages = {key: last.messages.get(key) or _cut(text) for key, (_, text, _) in now.items()}
    return replace(last, alerts={key: name for key, (name, _, _) in now.items()}, messages=messages), found


def _bounded(event: Event) -> Event:
    detail = event.detail and _cut(event.detail)
    return replace(event, subject=_cut(event.subject), message=_cut(event.message), detail=detail)


def _cut(text: str) -> str:
    """Some of the text is another program's."""
    return printable(text).encode()[:MAX_TEXT_BYTES].decode(errors="ignore")
