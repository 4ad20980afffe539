"""Values that expire. Times are seconds since boot, on a clock that both halves share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


Clock = Callable[[], float]


@dataclass(frozen=True)
class Latest(Generic[T]):
    """What a source last said, and for how long that may be believed."""

    value: T
    time: float
    lifetime: float

    def at(self, now: float) -> T | None:
        return self.value if now - self.time <= self.lifetime else None
