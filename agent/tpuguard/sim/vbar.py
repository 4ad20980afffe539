"""A simulated vbar_control_agent: a read that overlaps a reset is counted, and goes wrong."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from tpuguard.model.latest import Clock
from tpuguard.model.signatures import CHECKSUM_ERROR
from tpuguard.sim.journal import Journal, Read
from tpuguard.wire.channel import MAX_REPLY_BYTES
from tpuguard.wire.vbar_pb2 import HostMetrics

HANG_SECONDS = 20.0


class RefusedError(Exception):
    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


@dataclass
class SimVbar:
    journal: Journal
    reply: bytes
    # Called when the simulated agent dies. Without it, every collision is a checksum error.
    on_crash: Callable[[], None] | None = None
    # Which collisions crash the real one is unknown. Here it is every nth.
    crash_every: int = 2
    read_seconds: float = 0.002
    clock: Clock = time.monotonic
    sleep: Callable[[float], object] = time.sleep
    collisions: int = 0

    def get_host_metrics(self, request: bytes) -> bytes:
        started, (begun, ended) = self.clock(), self.journal.resets()
        self.sleep(self.read_seconds)
        met_reset = begun != ended or self.journal.resets()[0] != begun
        self.collisions += met_reset
        fault = self.journal.fault
        crashed = fault == "crash" or (met_reset and self.collisions % self.crash_every == 0)
        crash = self.on_crash if crashed else None
        client = request[:64].decode(errors="replace")
        self.journal.record(Read(started, self.clock(), begun != ended, met_reset, crash is not None, client))
        if crash:
            crash()
            raise RefusedError("UNAVAILABLE", "Socket closed")
        return self._answer("checksum" if met_reset else fault)

    def _answer(self, fault: str) -> bytes:
        match fault:
            case "checksum":
                raise RefusedError("INTERNAL", CHECKSUM_ERROR)
            case "error":
                raise RefusedError("INTERNAL", "a simulated error")
            case "garbage":
                return b"\xff\xfe not a message"
            case "oversized":
                return bytes(2 * MAX_REPLY_BYTES)
            case "hang":
                self.sleep(HANG_SECONDS)
            case "out-of-range":
                changed = HostMetrics.FromString(self.reply)
                changed.chips[0].metrics[0].utilization = 5806
                return changed.SerializeToString()
            case "missing-chip":
                return HostMetrics(chips=HostMetrics.FromString(self.reply).chips[1:]).SerializeToString()
        return self.reply
