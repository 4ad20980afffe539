"""A survey from the agents' saved logs, for when the pods and the pool have gone."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import msgspec

from tpuguard.logs.entry import Entry
from tpuguard.logs.files import read_paths
from tpuguard.logs.sources import Source
from tpuguard.model.alerts import ALERTS, VBAR_AGENT_CRASHED
from tpuguard.model.events import Kind
from tpuguard.model.job import JobId
from tpuguard.model.old_words import pod_in
from tpuguard.process.errors import SetupError
from tpuguard.slice import members, names
from tpuguard.slice.names import some_of
from tpuguard.slice.survey import Event, Host, Survey

MOST_LINES = 300_000
# A crash's alert waits for its verdict, and is repeated while it lasts.
_SAME_CRASH = timedelta(seconds=60)


class _Histories:
    """It takes the log readers' entries. `_seen` keeps a line that is in two files from counting twice."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.hosts: dict[str, Host] = {}
        self.latest: datetime | None = None
        self._seen: set[int] = set()

    def open(self, name: str) -> Source:
        self.sources.append(Source(name))
        return self.sources[-1]

    def add(self, source: Source, entry: Entry) -> None:
        source.size += len(entry.text)
        source.recognised |= entry.recognised
        if not (entry.notice and entry.time):
            return
        self.latest = max(self.latest or entry.time, entry.time)
        fields = entry.notice.fields
        node = fields.get("host") or entry.node
        # Cloud Logging moves a line's own time to the entry, so two exports of one line may differ in it.
        key = hash(
            (
                node,
                fields.get("history.time") or round(entry.time.timestamp()),
                entry.text,
                fields.get("state"),
            )
        )
        if not (fields and node) or key in self._seen:
            return
        self._seen.add(key)
        if len(self._seen) > MOST_LINES:
            raise SetupError(f"the logs have over {MOST_LINES:,} lines of tpuguard's. Export a shorter time.")
        try:
            self._record(self.hosts.setdefault(node, Host(node)), entry, fields)
        except ValueError:
            source.note(f"line {entry.line} is not one that this tpuguard understands")

    def _record(self, host: Host, entry: Entry, fields: Mapping[str, str]) -> None:
        if own := {k.removeprefix("history."): v for k, v in fields.items() if k.startswith("history.")}:
            event = msgspec.convert({"subject": "", **own, "message": entry.text}, Event, strict=False)
            host.pool, host.physical_host = own.get("pool", ""), own.get("physical_host", "")
            host.slice_hosts = msgspec.convert(own.get("slice_hosts"), int | None, strict=False)
            if event.kind == Kind.GAP or "repeats" in fields:
                host.gap = event.message if event.kind == Kind.GAP else "more happened than its log may hold."
        elif entry.notice and entry.time and entry.notice.name in ALERTS:
            kind = Kind.ALERT if entry.notice.firing else Kind.ALERT_RESOLVED
            event = Event(
                entry.time, str(kind), entry.notice.name, entry.text, count=entry.notice.repeats + 1
            )
            event.namespace, event.pod = pod_in(fields.get("workload", ""))
            if "job_name" in fields:
                event.about(
                    JobId(fields.get("namespace", ""), fields.get("job_kind", ""), fields["job_name"])
                )
        else:
            return
        host.events.append(event)


def survey(paths: Sequence[str], wanted: JobId | None, *, pool: str, since: float | None) -> Survey:
    read = _Histories()
    read_paths(read, paths, lambda _, file: file)
    problems = [f"{source.name}: {problem}." for source in read.sources for problem in source.problems]
    logged = [host for _, host in sorted(read.hosts.items()) if host.events]
    # An alert's line does not name its host's pool.
    for node, mate in members.missing_mates(logged, [host.node for host in logged if not host.pool]):
        read.hosts[node].pool, read.hosts[node].slice_hosts = mate.pool, mate.slice_hosts
    hosts = [host for host in logged if pool in ("", host.pool)]
    if not hosts or not read.latest:
        where = f" from the pool {pool}" * bool(pool)
        advice = " ".join(problems[:3]) or "Give the JSON log of the container `agent` of tpuguard's pods."
        raise SetupError(f"those logs have no line{where} about a job or an alert. {advice}")
    now = max(read.latest, *(event.time for host in hosts for event in host.events))
    since = since or min(
        1e9, (now - min(e.time for host in hosts for e in host.events)).total_seconds() + 600
    )
    for host in hosts:
        recent = (event for event in host.events if (now - event.time).total_seconds() <= since)
        host.events = _with_crashes(sorted(recent, key=lambda event: event.time))
    job = wanted and members.recall(hosts, wanted)
    if wanted and not job:
        others = (each for host in hosts for each in host.jobs)
        advice = "Check the name and --namespace. The logs of release 0.2 name no job, so give those no name."
        raise names.not_found(wanted, others, "in those logs", advice)
    if job:
        members.claim(hosts, job, ())
        own = {host.node for host in hosts if any(event.job == job for event in host.events)}
        hosts = members.hosts_of(hosts, job, own, sub_sliced=False, waiting=False)
    found = Survey.of(job, pool, now, since, hosts)
    found.pods, found.from_logs = [], True
    found.notes = [f"Not all was read. {problem}" for problem in problems[:10]]
    kept = {host.node for host in hosts}
    if strays := [host.node for host in logged if not (host.pool or host.jobs or host.node in kept)]:
        found.notes.append(
            f"The logs of {some_of(strays)} name no pool or job, and are left out. "
            "To see their alerts, give no job's name and no --pool."
        )
    return found


def _with_crashes(events: list[Event]) -> list[Event]:
    """A log of release 0.2 has only the alert for a crash."""
    crashes = [event.time for event in events if event.kind == Kind.VBAR_AGENT_CRASH]
    for event in events:
        is_news = (event.kind, event.subject, event.count) == (Kind.ALERT, VBAR_AGENT_CRASHED.name, 1)
        if is_news and not any(time < event.time + _SAME_CRASH for time in crashes):
            event.kind, event.subject = str(Kind.VBAR_AGENT_CRASH), "vbar_control_agent"
    return events
