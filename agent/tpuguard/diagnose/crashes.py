"""Signs -> crashes, each counted once however many lines and logs tell of it.

A count may be low where lines have neither a process id nor a time, and where a unit fails several times in
a second.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import remainder

from msgspec.structs import replace

from tpuguard.diagnose.case import Sighting
from tpuguard.logs.signs import AFTERMATH, CRASHES, Kind

# The witnesses of one crash write within this many seconds, in one log and in different ones.
SAME_LOG_SECONDS = 30
OTHER_LOG_SECONDS = 120
SAME_PID_SECONDS = 900
# A banner's frames are within about this many entries of it, in either direction: exports run newest first.
TRACE_LENGTH = 100
# A line with no process id is compared with this many of its node's latest crashes, which bounds the time.
CRASHES_COMPARED = 50
DAY = 86_400


@dataclass(eq=False)
class Crash:
    """One death, and the first lines of each witness that told of it. `node` is empty until one names it."""

    kind: Kind
    node: str
    sightings: list[Sighting] = field(default_factory=list)
    witnesses: dict[str, Sighting] = field(default_factory=dict)


def crashes(sightings: Sequence[Sighting], node_of: Callable[[Sighting], str]) -> list[Crash]:
    found: list[Crash] = []
    by_node, by_pid = defaultdict[str, list[Crash]](list), defaultdict[int | None, list[Crash]](list)
    for each in sorted(_deaths(sightings), key=lambda each: (each.sign.witness == AFTERMATH, order(each))):
        node, sign = node_of(each), each.sign
        lists = (by_node[node], by_node[""], by_pid[sign.pid]) if node else (found, by_pid[sign.pid])
        near = [crash for some in lists for crash in some[-CRASHES_COMPARED:]]
        matches = [crash for crash in near if node in ("", crash.node) or not crash.node]
        if matches := [crash for crash in matches if _belongs(each, crash)]:
            crash = min(matches, key=lambda crash: _apart(each, crash.sightings[0]) or 0)
        else:
            found.append(crash := Crash(sign.kind, ""))
            if not node:
                by_node[""].append(crash)
        if node and not crash.node:
            crash.node = node
            by_node[node].append(crash)
        if sign.pid is not None and "kernel" not in crash.witnesses:
            by_pid[sign.pid].append(crash)
        crash.kind = min(crash.kind, sign.kind, key=CRASHES.index)
        crash.sightings.append(each)
        crash.witnesses.setdefault(sign.witness, each)
    return found


def order(sighting: Sighting) -> tuple[datetime, str, int]:
    return sighting.entry.time or datetime.max.replace(tzinfo=UTC), sighting.source.name, sighting.position


def _deaths(sightings: Sequence[Sighting]) -> Iterator[Sighting]:
    def trace(each: Sighting, shift: int = 0) -> object:
        return each.source, each.origin, each.entry.program, (each.position + shift) // TRACE_LENGTH

    frames = [each for each in sightings if each.sign.kind is Kind.STACK_FRAME]
    traces = {trace(each, shift) for each in frames for shift in (-TRACE_LENGTH // 2, TRACE_LENGTH // 2)}
    for each in sightings:
        if each.sign.kind in CRASHES:
            yield each
        elif each.sign.kind is Kind.ANYONES_SEGFAULT and trace(each) in traces:
            yield replace(each, sign=replace(each.sign, kind=Kind.SEGFAULT))


def _belongs(new: Sighting, crash: Crash) -> bool:
    sign = new.sign
    if len({sign.kind, crash.kind} - {Kind.OTHER_CRASH}) > 1:
        return False
    if sign.witness == AFTERMATH:
        return True
    earlier = crash.witnesses.get(sign.witness)
    other = earlier or crash.sightings[0]
    apart, same_log = _apart(new, other), new.source is other.source
    if not earlier:
        return apart is None or apart <= (SAME_LOG_SECONDS if same_log else OTHER_LOG_SECONDS)
    if sign.pid is not None and sign.pid == earlier.sign.pid:
        return apart is None or apart <= SAME_PID_SECONDS
    if sign.pid is not None:
        # A fault gives the id of a thread, and several threads may fault together.
        return sign.kind is not Kind.OOM_KILL and apart is not None and apart < 1
    # A witness tells once, so this is a copy of its line or else another crash.
    return not same_log if apart is None else apart < (1 if same_log else 2)


def _apart(one: Sighting, other: Sighting) -> float | None:
    """In seconds, by every clock that the two share. None if they share none."""
    times = [each.entry.time.timestamp() if each.entry.time else None for each in (one, other)]
    ours, theirs = one.clocks, other.clocks
    pairs = [times, [ours.uptime, theirs.uptime]]
    same_clock = None in times and one.source is other.source
    if same_clock and ours.seconds is not None and theirs.seconds is not None:
        # These clocks go round: once a year, or once a day where a line has no date.
        days, period = (ours.day - theirs.day, 365 * DAY) if ours.day and theirs.day else (0, DAY)
        pairs.append([remainder(days * DAY + ours.seconds - theirs.seconds, period), 0])
    return max((abs(a - b) for a, b in pairs if a is not None and b is not None), default=None)
