"""Which alerts are firing, and the few lines that say so.

An alert logs once when it fires and once when it resolves. One that fires again soon after is
flapping: it then stays firing until it has been clear for a while, and its repeats are summarised.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tpuguard.alerts.catalogue import CATALOGUE, Alert
from tpuguard.model import Notice, Severity
from tpuguard.snapshot import Snapshot

FLAP_INTERVALS = 20
SUMMARY_INTERVALS = 120


@dataclass(frozen=True)
class Entry:
    # The latest message while the alert is firing.
    message: str | None = None
    applies: bool = False
    flapping: bool = False
    applied_at: float = -math.inf
    logged_at: float = -math.inf
    count: int = 0
    unlogged: int = 0


Book = Mapping[str, Entry]


def update(book: Book, snapshot: Snapshot) -> tuple[Book, list[Notice]]:
    results = {alert.name: _step(alert, book.get(alert.name, Entry()), snapshot) for alert in CATALOGUE}
    return {name: entry for name, (entry, _) in results.items()}, [n for _, n in results.values() if n]


def firing(book: Book) -> list[Notice]:
    entries = ((alert, book.get(alert.name, Entry())) for alert in CATALOGUE)
    return [_firing(alert, entry.message) for alert, entry in entries if entry.message]


def _step(alert: Alert, entry: Entry, snapshot: Snapshot) -> tuple[Entry, Notice | None]:
    now, interval = snapshot.now, snapshot.policy.interval
    message, count = alert.check(snapshot), alert.count(snapshot)
    recently = now - entry.applied_at < FLAP_INTERVALS * interval
    if entry.message is None:
        if message is None:
            return entry, None
        return Entry(message, True, recently, now, now, count), _firing(alert, message)

    unlogged = entry.unlogged + max(count - entry.count, int(message is not None and not entry.applies))
    if message is None and not (entry.flapping and recently):
        text = f"No longer so: {entry.message}{_repeats(unlogged)}"
        resolved = Notice(alert.name, Severity.INFO, text, "resolved", "None needed.", unlogged)
        return Entry(applied_at=entry.applied_at), resolved

    latest = message or entry.message
    applied_at = now if message else entry.applied_at
    entry = Entry(latest, bool(message), entry.flapping, applied_at, entry.logged_at, count, unlogged)
    if unlogged and now - entry.logged_at >= SUMMARY_INTERVALS * interval:
        return replace(entry, logged_at=now, unlogged=0), _firing(alert, latest, unlogged)
    return entry, None


def _firing(alert: Alert, message: str, repeats: int = 0) -> Notice:
    return Notice(alert.name, alert.severity, message + _repeats(repeats), "firing", alert.action, repeats)


def _repeats(times: int) -> str:
    return f" (Repeats since the last line: {times}.)" if times else ""
