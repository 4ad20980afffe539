"""What every source of logs is turned into, and which of it was asked about."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec import Struct

# Stands for tpuguard's own start and stop, which end its alerts.
RESTART = "restart"

_BEFORE_ZONE = re.compile(r" (?:UTC|GMT)?(?=[Z+-])")


class OwnNotice(Struct, frozen=True):
    """A line of tpuguard's own log, or one of its Events."""

    name: str
    firing: bool = False
    # How often its cause has recurred since the line before, or else has occurred in all.
    repeats: int = 0
    total: int = 0
    is_event: bool = False
    # Of a crash: how Kubernetes says that the container ended.
    exit_reason: str = ""
    # Of an unguarded collector: which it is, whatever its process id, and whether it only has the SDK loaded.
    collector: str = ""
    may_not_poll: bool = False
    # Of a checksum error: our own read met it, so no other log tells of the same one.
    from_own_read: bool = False
    # The line's fields, by their roles in logs/records.py. `slice` takes a host's history from them.
    fields: Mapping[str, str] = {}


class Entry(Struct, gc=False):
    """A Struct, because one is made for every line, and a dataclass would take twice as long."""

    text: str
    # Where it starts in its file, from 1.
    line: int
    # Whether it has the shape of a log entry.
    recognised: bool = False
    time: datetime | None = None
    node: str = ""
    instance_id: str = ""
    # The container or unit that wrote it.
    program: str = ""
    # Whether its log could have shown a crash. The kernel's log could, and a job's own log could not.
    sees_crashes: bool = False
    notice: OwnNotice | None = None
    # The start of a repeating Event. With no `time`, the start of a state that still holds.
    since: datetime | None = None


@dataclass(frozen=True)
class Window:
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Scope:
    """Each question has the answer None when the entry does not say."""

    node: str = ""
    window: Window | None = None

    def has_node(self, entry: Entry) -> bool | None:
        if not self.node:
            return True
        theirs = entry.instance_id if self.node.isdecimal() else entry.node
        return host_name(theirs) == host_name(self.node) if theirs else None

    def has_time(self, entry: Entry) -> bool | None:
        if not (window := self.window):
            return True
        if entry.time:
            return window.start <= entry.time and (entry.since or entry.time) <= window.end
        return entry.since <= window.start if entry.since else None


def host_name(name: str) -> str:
    """Without its domain. An IP address stays whole."""
    short = name.lower().partition(".")[0]
    return name if short.isdecimal() else short


def iso(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


def absolute_time(text: str) -> datetime | None:
    """In UTC. None unless the text is an ISO time with its zone."""
    spelt = text.upper()
    if " " in spelt:
        spelt = _BEFORE_ZONE.sub("", re.sub("(?:UTC|GMT)$", "Z", spelt.strip()))
    try:
        time = datetime.fromisoformat(spelt)
    except ValueError:
        return None
    if not (time.tzinfo and 1970 <= time.year < 9000):
        return None
    return time if time.tzinfo is UTC else time.astimezone(UTC)
