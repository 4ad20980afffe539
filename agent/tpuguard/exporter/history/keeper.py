"""The kept events: for how long, how many, and their file."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from tpuguard.exporter.alerts.book import Book
from tpuguard.exporter.crashes import End, Ledger
from tpuguard.exporter.history.events import Seen, events, gap
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.events import KEPT_SECONDS, Event, Kind
from tpuguard.model.latest import Clock
from tpuguard.process.background import boot_time
from tpuguard.process.log import timestamp
from tpuguard.wire.state_files import StateFile

VERSION = 1
# For each kind apart, so that a job in a crash loop cannot push out the one crash that explains it.
MAX_OF_A_KIND = 100
# When a kind is full, these stay whatever comes later, since the first of a series says most.
FIRST_OF_A_KIND = 20
# With no news it is saved this often, so a gap is stated to begin at most this much too early.
SAVE_SECONDS = 60.0
# At an ordinary first start, the sensor and the API server have both been heard from within this time.
USUAL_START_SECONDS = 30.0
# Less than this is the jitter of reading two clocks, or a slew.
_CLOCK_STEP = 0.5


@dataclass(frozen=True)
class Record:
    seen: Seen = field(default_factory=Seen)
    # Oldest first, and timed by the wall clock, so that they can be merged with other hosts'.
    events: tuple[Event, ...] = ()
    # For each kind that has been full: when the newest event that it lost had happened.
    dropped_until: Mapping[Kind, float] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    # By the wall clock: when the first exporter began, and when the host booted. If the second moves, the
    # clock has been set, and every time here moves with it.
    began: float | None = None
    booted: float | None = None


# The folder has room for this twice over, as it must while the file is being replaced.
HISTORY = StateFile("exporter", "history.json", Record, 3 * 2**20)


class History:
    """One thread calls `update`. Others may call `document`, since `record` is replaced whole.

    `to_save` is the record as of its last change that is worth a write.
    """

    def __init__(
        self,
        record: Record | None = None,
        wall_clock: Callable[[], float] = time.time,
        clock: Clock = boot_time,
        *,
        lost: bool = False,
    ) -> None:
        """`lost` says that there was a record, and that it cannot be read."""
        self._wall_clock = wall_clock
        self._clock = clock
        now, booted = self._times()
        record = _by_this_clock(record or Record(), booted)
        # An event that a wrong clock or a damaged file has dated ahead would never expire.
        sound = tuple(
            each for each in record.events if 0 < (each.earliest or each.time) <= each.time <= now + 1
        )
        if record.began is None and sound:
            # A file of release 0.2 does not say until when it was kept, but it was at its last event.
            record = _watched_until(record, max(each.time for each in sound) - booted)
        if lost or len(sound) < len(record.events):
            sound += (gap(max(booted, now - KEPT_SECONDS), now, "The history's file was damaged"),)
        began = record.began if record.began and 0 < record.began <= now else now
        self.record = self.to_save = replace(record, events=sound, began=began)
        self._saved_at = now - booted
        self._watching = False

    def update(self, snapshot: Snapshot, book: Book, crashes: Sequence[End]) -> list[Event]:
        """Returns the events that are new."""
        wall, booted = self._times()
        last = _by_this_clock(self.record, booted)
        if last.began and wall - last.began > USUAL_START_SECONDS:
            last = _watched_until(last, last.began - booted)
        seen, new = events(last.seen, snapshot, book, crashes, booted)
        new = [_moved(replace(each, time=max(0, min(each.time, snapshot.now))), booted) for each in new]
        record = replace(last, seen=seen, ledger=snapshot.ledger)
        if new:
            kept = [each for each in (*last.events, *new) if wall - each.time < KEPT_SECONDS]
            record = _within_limits(replace(record, events=tuple(sorted(kept, key=lambda e: e.time))))
        if record != self.record or snapshot.now - self._saved_at >= SAVE_SECONDS:
            self.to_save, self._saved_at = record, snapshot.now
        self.record, self._watching = record, snapshot.sees_jobs
        return new

    def document(self, node: str, since: float | None) -> dict[str, Any]:
        """Keys may be added within a version, and never change or go."""
        wall, booted = self._times()
        record = _by_this_clock(self.record, booted)
        oldest = wall - min(KEPT_SECONDS, KEPT_SECONDS if since is None else since)
        shown = [event for event in record.events if event.time >= oldest]
        if not self._watching and record.seen.watched_at is not None:
            shown.append(
                gap(min(wall, booted + max(0, record.seen.watched_at)), wall, "tpuguard is not watching")
            )
        incomplete = {kind for kind, until in record.dropped_until.items() if until >= oldest}
        if any(event.kind is Kind.GAP for event in shown):
            incomplete = set(Kind)
        return {
            "version": VERSION,
            "node_name": node,
            "time": _timestamp(wall),
            "began": _timestamp(record.began or wall),
            "incomplete": sorted(incomplete),
            "events": list(map(as_json, shown)),
        }

    def _times(self) -> tuple[float, float]:
        """The wall clock now, and when by that clock the host booted."""
        wall = self._wall_clock()
        return wall, wall - self._clock()


def as_json(event: Event) -> dict[str, Any]:
    fields = {key: value for key, value in asdict(event).items() if value is not None}
    return fields | {key: _timestamp(fields[key]) for key in ("time", "earliest") if key in fields}


def _by_this_clock(record: Record, booted: float) -> Record:
    """A file of release 0.2 does not say when the host booted."""
    step = 0.0 if record.booted is None else booted - record.booted
    if record.booted is not None and abs(step) < _CLOCK_STEP:
        return record
    return replace(
        record,
        events=tuple(_moved(event, step) for event in record.events),
        dropped_until={kind: until + step for kind, until in record.dropped_until.items()},
        began=record.began and record.began + step,
        booted=booted,
    )


def _watched_until(record: Record, time: float) -> Record:
    """Where no look has been recorded, the gap before the first begins at this time."""
    known = record.seen.watched_at is not None
    return record if known else replace(record, seen=replace(record.seen, watched_at=time))


def _moved(event: Event, seconds: float) -> Event:
    earliest = None if event.earliest is None else round(min(max(0, event.earliest), event.time) + seconds, 3)
    return replace(event, time=round(event.time + seconds, 3), earliest=earliest)


def _within_limits(record: Record) -> Record:
    totals, places = Counter(event.kind for event in record.events), Counter[Kind]()
    kept, dropped_until = [], dict(record.dropped_until)
    for event in record.events:
        places[event.kind] += 1
        if FIRST_OF_A_KIND < places[event.kind] <= FIRST_OF_A_KIND + totals[event.kind] - MAX_OF_A_KIND:
            dropped_until[event.kind] = event.time
        else:
            kept.append(event)
    return replace(record, events=tuple(kept), dropped_until=dropped_until)


def _timestamp(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))
