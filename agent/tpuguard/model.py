"""The values that the parts pass to each other. Times are seconds on a monotonic clock."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Generic, TypeVar

T = TypeVar("T")
Clock = Callable[[], float]

MISSED_TURNS = 3
CAPACITY_TYPES = ("on-demand", "reserved", "spot", "preemptible", "flex-start")


class Hold(StrEnum):
    SETTLING = auto()
    IDLE = auto()
    PARTLY_HELD = auto()
    HOLDER_EXITING = auto()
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


class Outcome(StrEnum):
    OK = auto()
    CHECKSUM = auto()
    INVALID = auto()
    RACED = auto()
    TIMEOUT = auto()
    UNAVAILABLE = auto()
    ERROR = auto()


class GatewayOutcome(StrEnum):
    OK = auto()
    UNAVAILABLE = auto()
    JOB_METHOD = auto()
    BAD_REQUEST = auto()
    THROTTLED = auto()


class DeviceState(StrEnum):
    HELD = auto()
    EXITING = auto()
    IDLE = auto()
    UNKNOWN = auto()
    UNBOUND = auto()
    MISSING = auto()


class Quantity(StrEnum):
    TENSORCORE_UTILIZATION_RATIO = auto()
    HBM_BANDWIDTH_UTILIZATION_RATIO = auto()
    ICI_UTILIZATION_RATIO = auto()
    SPARSECORE_UTILIZATION_RATIO = auto()
    THROTTLE_SCORE = auto()
    ICI_LINK_HEALTH_SCORE = auto()
    DUTY_CYCLE_RATIO = auto()
    HBM_USED_BYTES = auto()
    HBM_TOTAL_BYTES = auto()
    RUNTIME_HBM_UTILIZATION_RATIO = auto()
    TENSORCORE_IDLE_SECONDS = auto()
    HLO_QUEUE_SIZE = auto()


def ratio(percent: float) -> float:
    # Sources send 32-bit floats, whose further digits are noise. Adding 0.0 turns -0.0 into 0.0.
    return round(percent / 100, 6) + 0.0


class ReadError(Exception):
    """A read that gave nothing usable."""

    def __init__(self, outcome: Outcome, detail: str) -> None:
        # The text comes from another program, so its length is not ours to trust.
        super().__init__(detail[:500])
        self.outcome = outcome


class SetupError(Exception):
    """The command cannot start. The message names the cause and the way out."""


class UnreachableError(Exception):
    """The call was right, but what it needs does not answer. The message names the cause and the way out."""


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
    def lifetime(self) -> float:
        """How long a value that is refreshed every interval stays true."""
        return MISSED_TURNS * self.interval


@dataclass(frozen=True)
class Latest(Generic[T]):
    """What a source last said, and for how long that may be believed."""

    value: T
    time: float
    lifetime: float

    def at(self, now: float) -> T | None:
        return self.value if now - self.time <= self.lifetime else None


@dataclass(frozen=True)
class Generation:
    name: str
    devices_per_chip: int = 1


@dataclass(frozen=True)
class Holder:
    pid: int
    start_time: int
    # A process may rename itself, and that is no change.
    name: str = field(compare=False)
    descriptors: tuple[int, ...] = ()
    exiting: bool = False
    # Its control group names its pod or its Slurm job.
    cgroup: str = field(default="", compare=False)


@dataclass(frozen=True)
class Device:
    """One PCI function of a TPU chip."""

    address: str
    generation: Generation
    present: bool = True
    driver: str | None = None
    enable: int = 0
    nodes: tuple[str, ...] = ()
    holder: Holder | None = None
    # Nothing suggests a holder that we cannot see.
    vacant: bool = False
    # Something does suggest one: we saw `enable` rise, or the device is open while `enable` is 0.
    suspect: bool = False

    @property
    def state(self) -> DeviceState:
        if not self.present:
            return DeviceState.MISSING
        if self.driver is None:
            return DeviceState.UNBOUND
        if self.holder:
            return DeviceState.EXITING if self.holder.exiting else DeviceState.HELD
        return DeviceState.IDLE if self.vacant else DeviceState.UNKNOWN


@dataclass(frozen=True)
class Memory:
    working_set: int
    anonymous: int
    limit: int | None


@dataclass(frozen=True)
class VbarAgent:
    pid: int
    start_time: int
    memory: Memory | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Layout:
    chips: int
    devices: int


@dataclass(frozen=True)
class Look:
    """The host at one moment."""

    time: float
    devices: tuple[Device, ...] = ()
    # Why the chips' state cannot be known, if it cannot.
    blindness: str | None = None
    vbar_agent: VbarAgent | None = None
    duplicate_agent: bool = False
    corruption_at: float | None = None
    cluster_holds: frozenset[Hold] = frozenset()
    # Its pod or its node is being stopped, so its end would be no crash.
    vbar_agent_leaving: bool = False

    @property
    def layout(self) -> Layout:
        chips = math.ceil(sum(1 / device.generation.devices_per_chip for device in self.devices))
        return Layout(chips, len(self.devices))

    @property
    def holders(self) -> tuple[Holder, ...]:
        return tuple(
            {(d.holder.pid, d.holder.start_time): d.holder for d in self.devices if d.holder}.values()
        )

    @property
    def job_running(self) -> bool:
        return bool(self.holders) and not any(holder.exiting for holder in self.holders)


@dataclass(frozen=True)
class Value:
    """A number as a source listed it: at `position` in a list of `among` chips or devices."""

    quantity: Quantity
    position: int | None
    among: int
    number: float
    port: str = ""


@dataclass(frozen=True)
class Reading:
    """One answer from a backend, not yet validated."""

    values: tuple[Value, ...]
    # What was asked for: a quantity that is covered and has no values is now absent.
    covers: frozenset[Quantity]
    identifiers: tuple[bytes, ...] | None = None
    reply: bytes | None = None


@dataclass(frozen=True)
class Sample:
    """A validated number. `chip` is None when the source does not say which chip it is about."""

    quantity: Quantity
    chip: int | None
    number: float
    core: int | None = None
    port: str = ""


@dataclass(frozen=True)
class HistogramKind:
    name: str
    description: str
    # From the source's unit to the metric's.
    scale: float
    label: str


@dataclass(frozen=True)
class Histogram:
    kind: HistogramKind
    labels: tuple[tuple[str, str], ...]
    bounds: tuple[float, ...]
    # One count for each bound, and a last one for what lies above them.
    counts: tuple[int, ...]
    total: float


@dataclass(frozen=True)
class RuntimeReport:
    """What the job's own metrics port said while `holders` had the chips."""

    holders: tuple[Holder, ...]
    samples: tuple[Sample, ...] = ()
    histograms: tuple[Histogram, ...] = ()
    problem: str | None = None


@dataclass(frozen=True)
class Workload:
    namespace: str = ""
    pod: str = ""
    container: str = ""
    jobset: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    slurm_job: str = ""


@dataclass(frozen=True)
class BackendTraits:
    name: str
    touches_vbar: bool
    quantities: frozenset[Quantity]
    # How many reads it takes to refresh every quantity.
    turns: int = 1


@dataclass(frozen=True)
class GatewayState:
    address: str
    requests: Mapping[GatewayOutcome, int]
    job_called_at: float | None


class Severity(StrEnum):
    """A subset of Cloud Logging's levels."""

    INFO = "INFO"
    WARNING = "WARNING"
    ERROR = "ERROR"
    CRITICAL = "CRITICAL"


@dataclass(frozen=True)
class Notice:
    """One line of the log. With a `state`, it is about an alert."""

    name: str
    severity: Severity
    message: str
    state: str | None = None
    action: str | None = None
    repeats: int = 0
