"""The real agent on a simulated host and a virtual clock, so that hours pass in seconds."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tpuguard.model.samples import Reading
from tpuguard.model.state import Reach
from tpuguard.sensor.backends import Backend
from tpuguard.sensor.backends.vbar import VbarBackend, parse_reply
from tpuguard.sim.host import Script
from tpuguard.sim.vbar import RefusedError, SimVbar
from tpuguard.wire.channel import failure


class VirtualTime:
    """Runs scripts side by side. A script may itself call `sleep`, and the others go on meanwhile."""

    def __init__(self) -> None:
        self._now = 0.0
        self._order = itertools.count()
        self._waiting: list[tuple[float, int, Script]] = []

    def now(self) -> float:
        return self._now

    def start(self, script: Script, after: float = 0.0) -> None:
        heapq.heappush(self._waiting, (self._now + after, next(self._order), script))

    def sleep(self, seconds: float) -> None:
        end = self._now + seconds
        while self._waiting and self._waiting[0][0] <= end:
            due, _, script = heapq.heappop(self._waiting)
            self._now = max(self._now, due)
            if (delay := next(script, None)) is not None:
                self.start(script, delay)
        self._now = max(self._now, end)

    def play(self, script: Iterator[float]) -> None:
        for seconds in script:
            self.sleep(seconds)


@dataclass
class DirectBackend(Backend):
    """The vbar backend without the socket."""

    vbar: SimVbar
    traits = VbarBackend.traits

    def read(self) -> Reading:
        try:
            return parse_reply(self.vbar.get_host_metrics(b""))
        except RefusedError as refusal:
            raise failure(refusal.code, str(refusal)) from None

    def reach(self) -> Reach:
        return Reach("It is simulated.")
