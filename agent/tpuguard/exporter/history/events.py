"""The events of /history, from the difference between two judgements. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from tpuguard.exporter.alerts.book import Book
from tpuguard.exporter.alerts.catalogue import CHECKS
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.alerts import ALERTS
from tpuguard.model.state import Hold
from tpuguard.process.text import printable

MAX_TEXT_BYTES = 640


class Kind(StrEnum):
    STARTED = auto()
    JOB_START = auto()
    JOB_END = auto()
    RESET = auto()
    HOLD = auto()
    VBAR_AGENT_CRASH = auto()
    ALERT = auto()
    ALERT_RESOLVED = auto()
    COLLECTOR = auto()


@dataclass(frozen=True)
class Event:
    # Seconds since boot when it is made, and since 1970 once it is kept.
    time: float
    kind: Kind
    # The job, the alert, the collector's kind or the reasons not to read.
    subject: str
    message: str
    count: int = 1
    jobset: str = ""
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    # Of a job's start: the job is older than the history, so this is only when it was first seen.
    already_running: bool | None = None


@dataclass(frozen=True)
class Seen:
    """What the last judgement showed. It is saved, so that a new exporter carries on from it."""

    # The counters are those of the sensor that started at this time.
    sensor: float | None = None
    resets: int = 0
    crashes: int = 0
    holds: str = ""
    # By a holder's key: its job's name and JobSet.
    holders: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # By the alert and its subject: its name.
    alerts: Mapping[str, str] = field(default_factory=dict)
    collectors: frozenset[str] = frozenset()


def events(last: Seen, snapshot: Snapshot, book: Book) -> tuple[Seen, list[Event]]:
    seen, found = last, list[Event]()
    if not snapshot.sensor.problem:
        report, tally = snapshot.sensor.report, snapshot.tally
        if last.sensor != report.started_at:
            found.append(Event(report.started_at, Kind.STARTED, "sensor", "The sensor started."))
            last = replace(last, resets=0, crashes=0)
        holds = " ".join(sorted(snapshot.holds - {Hold.SETTLING} or snapshot.holds))
        seen = replace(last, sensor=report.started_at, resets=tally.resets, crashes=tally.vbar_agent_crashes)
        seen = replace(seen, holds=holds, holders=_holders(last, snapshot))
        found += [*_jobs(last, seen, snapshot), *_host(last, seen, snapshot)]
    if snapshot.scan:
        collectors = {
            f"{each.kind} {each.name} {snapshot.guard_of(each)}": each for each in snapshot.scan.collectors
        }
        seen = replace(seen, collectors=frozenset(collectors))
        for each in (collectors[key] for key in sorted(collectors.keys() - last.collectors)):
            guard = f"guarded by {by}" if (by := snapshot.guard_of(each)) else "not guarded"
            found.append(
                Event(snapshot.now, Kind.COLLECTOR, each.kind, f"Process {each.pid} ({each.name}), {guard}.")
            )
    seen, of_alerts = _alerts(seen, snapshot, book)
    return seen, [_bounded(event) for event in (*found, *of_alerts)]


def _holders(last: Seen, snapshot: Snapshot) -> Mapping[str, tuple[str, str]]:
    report = snapshot.sensor.report
    if not snapshot.look.devices or (report.holders_are_pods and snapshot.cluster.pods is None):
        return last.holders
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


def _jobs(last: Seen, seen: Seen, snapshot: Snapshot) -> Iterator[Event]:
    time = snapshot.look.time
    for name, jobset in dict.fromkeys(last.holders[key] for key in last.holders if key not in seen.holders):
        yield Event(time, Kind.JOB_END, name, f"{name} ended, or closed its chips.", jobset=jobset)
    older = last.sensor is None
    for name, jobset in dict.fromkeys(seen.holders[key] for key in seen.holders if key not in last.holders):
        message = f"{name} was already running." if older else f"{name} started."
        yield Event(time, Kind.JOB_START, name, message, jobset=jobset, already_running=older)


def _host(last: Seen, seen: Seen, snapshot: Snapshot) -> Iterator[Event]:
    time = snapshot.look.time
    if seen.crashes > last.crashes:
        memory = snapshot.sensor.report.readings.vbar_agent_last_memory
        used, limit = (memory.working_set, memory.limit) if memory else (None, None)
        figure = (
            "" if used is None else f" It last used {used >> 20}{f' of {limit >> 20}' if limit else ''} MiB."
        )
        yield Event(
            snapshot.vbar_agent_lost_at or time,
            Kind.VBAR_AGENT_CRASH,
            "vbar_control_agent",
            f"vbar_control_agent crashed.{figure}",
            seen.crashes - last.crashes,
            memory_bytes=used,
            memory_limit_bytes=limit,
        )
    if seen.resets > last.resets:
        yield Event(time, Kind.RESET, "", "Devices were reset.", seen.resets - last.resets)
    if seen.holds != last.holds:
        yield Event(time, Kind.HOLD, seen.holds, f"Not reading: {seen.holds}." if seen.holds else "Reading.")


def _alerts(last: Seen, snapshot: Snapshot, book: Book) -> tuple[Seen, list[Event]]:
    now = {
        f"{check.alert.name} {subject}": (check.alert, entry)
        for (check, subject), entry in book.entries.items()
        if entry.message
    }
    # A new exporter's book is empty, and an alert that it cannot judge yet has not resolved.
    waiting = {check.alert.name for check in CHECKS if check.undecided(snapshot)}
    kept = {key: name for key, name in last.alerts.items() if name in waiting}
    alerts = kept | {key: alert.name for key, (alert, _) in now.items()}
    found = [
        Event(entry.since, Kind.ALERT, alert.name, entry.message or "")
        for key, (alert, entry) in now.items()
        if key not in last.alerts
    ]
    ended = (name for key, name in last.alerts.items() if key not in alerts and name in ALERTS)
    found += [Event(snapshot.now, Kind.ALERT_RESOLVED, name, ALERTS[name].over) for name in ended]
    return replace(last, alerts=alerts), found


def _bounded(event: Event) -> Event:
    """Some of the text is another program's."""
    subject, message = (
        printable(text).encode()[:MAX_TEXT_BYTES].decode(errors="ignore")
        for text in (event.subject, event.message)
    )
    return replace(event, subject=subject, message=message)
