"""GetHostMetrics for other collectors, and the count of their calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto


class GatewayOutcome(StrEnum):
    OK = auto()
    UNAVAILABLE = auto()
    # A job took us for the vBAR agent, and cannot start.
    JOB_METHOD = auto()
    # The method is unknown, or the request is too large or too slow.
    BAD_REQUEST = auto()
    THROTTLED = auto()


@dataclass(frozen=True)
class GatewayState:
    # That of --gateway-address comes first, if there is one.
    addresses: tuple[str, ...]
    requests: Mapping[GatewayOutcome, int]
    job_called_at: float | None

    @property
    def address(self) -> str:
        return self.addresses[0]
