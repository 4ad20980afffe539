"""The kept events: for how long, how many, and their file."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from tpuguard.exporter.alerts.book import Book
from tpuguard.exporter.history.events import Event, Kind, Seen, events
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.process.log import timestamp
from tpuguard.wire.state_files import StateFile

VERSION = 1
KEPT_SECONDS = 24 * 3600
# For each kind apart, so that a job in a crash loop cannot push out the one crash that explains it.
MAX_OF_A_KIND = 100
# When a kind is full, these stay whatever comes later, since the first of a series says most.
FIRST_OF_A_KIND = 20


@dataclass(frozen=True)
class Record:
    seen: Seen = field(default_factory=Seen)
    # Oldest first, and timed by the wall clock, so that they can be merged with other hosts'.
    events: tuple[Event, ...] = ()
    # For each kind that has been full: when the newest event that it lost had happened.
    dropped_until: Mapping[Kind, float] = field(default_factory=dict)


# The folder has room for this twice over, as it must while the file is being replaced.
HISTORY = StateFile("exporter", "history.json", Record, 2 * 2**20)


class History:
    """One thread calls `update`. Others may call `document`, since `record` is replaced whole."""

    def __init__(self, record: Record | None = None, wall_clock: Callable[[], float] = time.time) -> None:
        self.record = record or Record()
        self._wall_clock = wall_clock

    def update(self, snapshot: Snapshot, book: Book) -> None:
        last, wall = self.record, self._wall_clock()
        seen, new = events(last.seen, snapshot, book)
        if not new and seen == last.seen:
            return
        timed = (replace(event, time=round(event.time + wall - snapshot.now, 3)) for event in new)
        kept = [each for each in (*last.events, *timed) if wall - each.time < KEPT_SECONDS]
        self.record = _within_limits(
            Record(seen, tuple(sorted(kept, key=lambda e: e.time)), last.dropped_until)
        )

    def document(self, node: str, since: float | None) -> dict[str, Any]:
        """Keys may be added within a version, and never change or go."""
        record, wall = self.record, self._wall_clock()
        oldest = wall - min(KEPT_SECONDS, KEPT_SECONDS if since is None else since)
        return {
            "version": VERSION,
            "node_name": node,
            "time": _timestamp(wall),
            "incomplete": sorted(kind for kind, until in record.dropped_until.items() if until >= oldest),
            "events": [
                {key: value for key, value in asdict(event).items() if value is not None}
                | {"time": _timestamp(event.time)}
                for event in record.events
                if event.time >= oldest
            ],
        }


def _within_limits(record: Record) -> Record:
    totals, places = Counter(event.kind for event in record.events), Counter[Kind]()
    kept, dropped_until = [], dict(record.dropped_until)
    for event in record.events:
        places[event.kind] += 1
        if FIRST_OF_A_KIND < places[event.kind] <= FIRST_OF_A_KIND + totals[event.kind] - MAX_OF_A_KIND:
            dropped_until[event.kind] = event.time
        else:
            kept.append(event)
    return Record(record.seen, tuple(kept), dropped_until)


def _timestamp(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))
