"""Which alerts are firing, and the few lines that say so.

An alert logs once when it fires and once when it resolves. One that fires again soon after is
flapping: it then stays firing until it has been clear for a while, and its repeats are summarised.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tpuguard.exporter.alerts.catalogue import CHECKS
from tpuguard.exporter.alerts.check import Check, Finding
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.alerts import Alert
from tpuguard.model.job import JobId
from tpuguard.process.log import Notice, Severity

FLAP_INTERVALS = 20
SUMMARY_INTERVALS = 120


@dataclass(frozen=True)
class Entry:
    """One alert about one subject. It is kept for a while after it resolves, to notice flapping."""

    # The latest message while the alert is firing.
    message: str | None = None
    # Whether its cause was there at the last update, and when it last was. A flapping alert outlasts it.
    applies: bool = False
    flapping: bool = False
    applied_at: float = -math.inf
    logged_at: float = -math.inf
    # The alert's running total at the last update, and how many occurrences no line has reported yet.
    count: int = 0
    unlogged: int = 0
    # Since it last began to fire: when that was, how often its cause has occurred, and whose job it concerns.
    since: float = 0.0
    occurrences: int = 0
    workload: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)

    @property
    def job(self) -> JobId | None:
        keys = ("namespace", "job_kind", "job_name")
        return JobId(*(self.facts[key] for key in keys)) if "job_name" in self.facts else None

    # It was firing under the last exporter, and this one's log has yet to say so.
    inherited: bool = False


@dataclass(frozen=True)
class Summary:
    """One alert over the exporter's whole life, for its Event."""

    message: str
    occurrences: int


@dataclass(frozen=True)
class Book:
    # By the alert's check and its subject.
    entries: Mapping[tuple[Check, str], Entry] = field(default_factory=dict)
    summaries: Mapping[str, Summary] = field(default_factory=dict)


def update(book: Book, snapshot: Snapshot) -> tuple[Book, list[Notice]]:
    found = {check: check.findings(snapshot) for check in CHECKS if not check.undecided(snapshot)}
    findings = {(check, subject): each for check in found for subject, each in found[check].items()}
    entries, summaries, notices = {}, dict(book.summaries), []
    for key in dict.fromkeys([*book.entries, *findings]):
        check, before, finding = key[0], book.entries.get(key, Entry()), findings.get(key)
        unproven = not finding and before.message and not check.may_clear(before.applied_at, snapshot)
        if check not in found or unproven:
            entries[key] = before
            continue
        before = Entry() if finding and before.inherited else before
        alert, count = check.alert, check.count(snapshot)
        began = int(finding is not None and not before.applies)
        occurred = max(began, count - before.count) if before.message else began
        entry, notice = _step(alert, replace(before, count=count), finding, occurred, snapshot)
        if entry.message or _recently(entry, snapshot):
            entries[key] = entry
        now_true = finding and " ".join(each.message for each in found[check].values())
        if text := now_true or (occurred and before.message):
            earlier = summaries[alert.name].occurrences if alert.name in summaries else 0
            summaries[alert.name] = Summary(text, earlier + occurred)
        notices += [notice] if notice else []
    return Book(entries, summaries), notices


def inherit(messages: Mapping[str, str], now: float) -> Book:
    """From the last exporter's messages, each under its alert's name, a space and its subject."""
    checks, entries = {check.alert.name: check for check in CHECKS}, {}
    for (name, _, subject), message in ((key.partition(" "), text) for key, text in messages.items()):
        if name in checks:
            entries[checks[name], subject] = Entry(
                message, applies=True, since=now, occurrences=1, inherited=True
            )
    return Book(entries)


def firing(book: Book) -> list[tuple[Alert, Entry]]:
    return [(check.alert, entry) for (check, _), entry in book.entries.items() if entry.message]


def _recently(entry: Entry, snapshot: Snapshot) -> bool:
    return snapshot.now - entry.applied_at < FLAP_INTERVALS * snapshot.policy.interval


def _step(
    alert: Alert, entry: Entry, finding: Finding | None, occurred: int, snapshot: Snapshot
) -> tuple[Entry, Notice | None]:
    now, recently = snapshot.now, _recently(entry, snapshot)
    if entry.message is None:
        if finding is None:
            return entry, None
        flapping = recently or alert.lingers
        entry = Entry(finding.message, True, flapping, now, now, entry.count, 0, now, 1)
        entry = replace(entry, workload=finding.workload, facts=_facts(alert, finding, snapshot))
        return entry, _line(alert, entry, snapshot)

    entry = replace(entry, unlogged=entry.unlogged + occurred, occurrences=entry.occurrences + occurred)
    if finding is None and not (entry.flapping and recently):
        text = f"{alert.over} The alert was: {entry.message}{_times(entry)}"
        resolved = replace(_line(alert, entry, snapshot), severity=Severity.INFO, message=text)
        return Entry(applied_at=entry.applied_at), replace(resolved, state="resolved", action="None needed.")

    entry = replace(entry, applies=finding is not None)
    if finding:
        workload = finding.workload or entry.workload
        entry = replace(
            entry,
            message=finding.message,
            workload=workload,
            facts=_facts(alert, finding, snapshot),
            applied_at=now,
        )
    if entry.unlogged and now - entry.logged_at >= SUMMARY_INTERVALS * snapshot.policy.interval:
        return replace(entry, logged_at=now, unlogged=0), _line(alert, entry, snapshot)
    return entry, None


def _facts(alert: Alert, finding: Finding, snapshot: Snapshot) -> Mapping[str, str]:
    job, node = finding.job, snapshot.node_name if snapshot.cluster.watched else ""
    named = {"namespace": job.namespace, "job_kind": job.kind, "job_name": job.name} if job else {}
    return {**finding.facts, **named, "command": alert.command(node, job)}


def _line(alert: Alert, entry: Entry, snapshot: Snapshot) -> Notice:
    message = f"{entry.message}{_times(entry)}"
    return Notice(
        alert.name,
        alert.severity,
        message,
        "firing",
        alert.action,
        entry.unlogged,
        snapshot.node_name,
        entry.workload,
        {"occurrences": entry.occurrences, **entry.facts},
    )


def _times(entry: Entry) -> str:
    return f" This has happened {entry.occurrences} times." if entry.occurrences > 1 else ""
