"""Numbers on their way from a source to a metric, and the ways in which a read can end."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Outcome(StrEnum):
    OK = auto()
    CHECKSUM = auto()
    INVALID = auto()
    RACED = auto()
    TIMEOUT = auto()
    UNAVAILABLE = auto()
    ERROR = auto()


class ReadError(Exception):
    """A read that gave nothing usable."""

    def __init__(self, outcome: Outcome, detail: str) -> None:
        # The text comes from another program, so its length is not ours to trust.
        super().__init__(detail[:500])
        self.outcome = outcome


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


@dataclass(frozen=True)
class Value:
    """A number as a source listed it: at `position` in a list of `among` chips or devices."""

    quantity: Quantity
    position: int | None
    among: int
    number: float
    port: str = ""


@dataclass(frozen=True)
class Relayed:
    """One of the jobs' metrics on the device plugin's page, by the runtime's own device ids."""

    quantity: Quantity
    # The namespace, pod and container that the page names. None for its series of the whole node.
    container: tuple[str, str, str] | None
    points: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Reading:
    """One answer from a backend, not yet validated."""

    values: tuple[Value, ...]
    # What was asked for: a quantity that is covered and has no values is now absent.
    covers: frozenset[Quantity]
    identifiers: tuple[bytes, ...] | None = None
    reply: bytes | None = None
    relayed: tuple[Relayed, ...] = ()


@dataclass(frozen=True)
class Sample:
    """A validated number. `chip` is None when the source does not say which chip it is about."""

    quantity: Quantity
    chip: int | None
    number: float
    core: int | None = None
    port: str = ""
