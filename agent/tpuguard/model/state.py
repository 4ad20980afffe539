"""What the halves tell each other: a Report goes up from the sensor, and Directions come down to it.

Under `tpuguard run` these objects are passed in memory, and otherwise through the files of state_files.py.
Every time is in seconds since boot.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta

from tpuguard.model.collectors import Scan
from tpuguard.model.latest import Latest
from tpuguard.model.look import HolderDetails, Look, VbarAgent
from tpuguard.model.samples import Outcome, Quantity, Relayed, Sample

MISSED_TURNS = 3
# For this long a new holder is searched and asked more often, so that a short job has values too.
STARTING_INTERVALS = 10
DURATION_BOUNDS = (0.01, 0.1, 1.0)
# A node runs at most 256 pods, and only those that have TPUs or are terminating are passed on.
MAX_PODS = 512
MAX_CHIPS_OF_A_POD = 16


class Hold(StrEnum):
    SETTLING = auto()
    IDLE = auto()
    PARTLY_HELD = auto()
    HOLDER_EXITING = auto()
    CLOSE_ANNOUNCED = auto()
    UNBOUND = auto()
    NO_CHIPS = auto()
    BLIND = auto()
    BACKOFF = auto()
    CORRUPTION = auto()
    VBAR_AGENT_MEMORY = auto()
    POD_CHANGING = auto()
    MAINTENANCE = auto()
    PAUSED = auto()
    DUPLICATE_AGENT = auto()
    NO_EXPORTER = auto()


@dataclass(frozen=True)
class Policy:
    interval: float = 30.0
    settle: float = 60.0
    allow_idle_reads: bool = False
    observe_only: bool = False
    vbar_memory_ratio: float = 0.9

    @property
    def look_period(self) -> float:
        return min(1.0, self.interval / 5)

    @property
    def read_timeout(self) -> float:
        return min(5.0, max(1.0, self.interval))

    @property
    def lifetime(self) -> float:
        """How long a value that is refreshed every interval stays true."""
        return MISSED_TURNS * self.interval


@dataclass(frozen=True)
class BackendTraits:
    name: str
    touches_vbar: bool
    quantities: frozenset[Quantity]
    # How many reads it takes to refresh every quantity.
    turns: int = 1
    # Its values describe no real chip.
    made_up: bool = False


@dataclass(frozen=True)
class Reach:
    """Whether a backend's server could be reached, found without a vBAR read."""

    detail: str
    # What to do, if it could not.
    fix: str | None = None


@dataclass(frozen=True)
class Tally:
    """Counters since the sensor started."""

    reads: Mapping[Outcome, int] = field(default_factory=lambda: dict.fromkeys(Outcome, 0))
    # Reads by how many of DURATION_BOUNDS they exceeded.
    durations: tuple[int, ...] = (0,) * (len(DURATION_BOUNDS) + 1)
    read_seconds: float = 0.0
    observed_reads: int = 0
    held_seconds: Mapping[Hold, float] = field(default_factory=dict)
    resets: int = 0
    vbar_agent_exits: int = 0
    vbar_agent_restarts: int = 0
    # The largest working set that a look has seen.
    vbar_agent_peak_bytes: int | None = None


@dataclass(frozen=True)
class VbarAgentEnd:
    # As the last look that showed it did.
    process: VbarAgent
    # It ended between these two times.
    earliest: float
    time: float


@dataclass(frozen=True)
class Readings:
    """What the reads have given so far. sensor/readings.py says how each look and read changes it."""

    # A good read renews the quantities that it covers. A corrupt one, or any change on the host, clears all.
    values: Mapping[Quantity, Latest[tuple[Sample, ...]]] = field(default_factory=dict)
    # The upstream reply that the values came from, for the gateway.
    reply: Latest[bytes] | None = None
    # The jobs' own metrics as the device plugin relays them. The exporter works out whose they are.
    relayed: Latest[tuple[Relayed, ...]] | None = None
    # The chips' identifiers in the order first seen, so that `chip` does not move if the reply's order does.
    pins: tuple[bytes, ...] = ()
    last_good_at: float | None = None
    # The latest failure, until a read succeeds or the host is idle.
    failure: tuple[Outcome, str] | None = None
    # Since when a running job has gone without a good read, and the holds to blame.
    starved: tuple[float, frozenset[Hold]] | None = None
    # The latest ends of the vBAR agent, oldest first. The exporter judges which were crashes.
    vbar_agent_ends: tuple[VbarAgentEnd, ...] = ()
    # When a look last showed it, or could not have. At first, when the sensor started.
    vbar_agent_seen_at: float = 0.0
    # When a look last showed the chips and their holders. At first, when the sensor started.
    sighted_at: float = 0.0
    tally: Tally = field(default_factory=Tally)


@dataclass(frozen=True, kw_only=True)
class Report:
    """All that the sensor knows, as of its latest look."""

    # This tells one sensor from the next.
    started_at: float
    policy: Policy
    backend: BackendTraits
    look: Look
    holders_are_pods: bool = False
    holds: frozenset[Hold] = frozenset()
    # Why the sensor holds for `no_exporter`, while it does.
    exporter_problem: str | None = None
    # It rises with every change on the host.
    epoch: int = 0
    settled_at: float = 0.0
    next_read_at: float = 0.0
    readings: Readings = field(default_factory=Readings)
    details: tuple[HolderDetails, ...] = ()
    scan: Latest[Scan] | None = None
    reach: Latest[Reach] | None = None
    plugin_log_available: bool = False
    plugin_checksum_errors: int = 0
    # Thread -> the unexpected error that its last run ended in.
    faults: Mapping[str, str] = field(default_factory=dict)
    # Either of these makes this the sensor's last report.
    stopped: bool = False
    read_hangs: bool = False


Name = Annotated[str, Meta(max_length=128)]


@dataclass(frozen=True)
class TpuContainer:
    """A running container that was given TPUs."""

    name: Name
    id: Name
    chips: Annotated[int, Meta(ge=1, le=MAX_CHIPS_OF_A_POD)]


@dataclass(frozen=True)
class PodState:
    uid: Name
    terminating: bool = False
    # One of its TPU containers is starting or being stopped, and when that spell began.
    changing: bool = False
    unsteady_since: float | None = None
    containers: Annotated[tuple[TpuContainer, ...], Meta(max_length=MAX_CHIPS_OF_A_POD)] = ()
    # Its runtime answers on its metrics port, which it does only once it has opened its chips.
    serving: bool = False


@dataclass(frozen=True, kw_only=True)
class Directions:
    """What the exporter knows that should stop reads. The sensor trusts none of it to allow one.

    The exception is `--holders pods`, where `pods` and `vbar_container_id` stand in for procfs.
    """

    time: float = field(compare=False)
    # False while the exporter has yet to hear from the API server, and once it is stopping.
    informed: bool = True
    observe_only: bool = False
    paused: bool = False
    maintenance: bool = False
    # None when they are unknown or out of date.
    pods: Annotated[tuple[PodState, ...], Meta(max_length=MAX_PODS)] | None = None
    # The running container of the vBAR agent, if there is one.
    vbar_container_id: Name | None = None


@dataclass(frozen=True)
class Missing:
    """In place of a Report or of Directions, when there is none that can be believed."""

    why: str
    # There is a file of this boot, or may be, and it cannot be read.
    damaged: bool = False
