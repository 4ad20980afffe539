"""What every source of logs is turned into, and which of it was asked about."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

# Every sign has one of these in it, so all other lines need no parsing. YAML folds lines at spaces.
NEEDLES = ("vbar", "VBAR", "hecksum", "SIGSEGV", "UnguardedCollector", "tpuguard ")
# Stands for the agent's start and stop, which end its alerts.
AGENT_RESTART = "restart"


@dataclass(frozen=True, slots=True)
class OwnAlert:
    name: str
    firing: bool
    repeats: int = 0
    # The copy of an alert that is kept as a Kubernetes Event.
    is_event: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    text: str
    # Its line or its entry in the source, from 1.
    position: int
    # It has the shape of a log entry.
    recognised: bool = False
    time: datetime | None = None
    node: str = ""
    instance_id: str = ""
    # The container or unit that wrote it.
    program: str = ""
    alert: OwnAlert | None = None
    # From the kernel, the serial console or the system log.
    of_the_system: bool = False


@dataclass(frozen=True)
class Window:
    start: datetime
    end: datetime

    def __contains__(self, time: datetime) -> bool:
        return self.start <= time <= self.end

    def __str__(self) -> str:
        return f"{iso(self.start)} to {iso(self.end)}"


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
        if not self.window:
            return True
        return entry.time in self.window if entry.time else None


def host_name(name: str) -> str:
    return name.lower().partition(".")[0]


def iso(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


def absolute_time(text: str) -> datetime | None:
    """In UTC. None unless the text is an ISO time with its zone."""
    spelt = re.sub(r" ?(?:UTC|GMT|Z)$", "Z", text.strip().upper())
    spelt = re.sub(r" ?(?:UTC|GMT)?([+-]\d\d(?::?\d\d)?)$", r"\1", spelt)
    try:
        time = datetime.fromisoformat(spelt)
    except ValueError:
        return None
    return time.astimezone(UTC) if time.tzinfo and 1970 <= time.year < 9000 else None
