"""Whether a holder has stopped running."""

from tpuguard.model.look import Halt
from tpuguard.sensor.host.procfs import Procfs

_HALTS = {"T": Halt.STOPPED, "t": Halt.STOPPED, "D": Halt.IN_KERNEL}


class HaltWatch:
    """For one process. It remembers the last check, since only a halt without a break counts."""

    def __init__(self, procfs: Procfs, pid: int) -> None:
        self._procfs = procfs
        self._pid = pid
        self._last: tuple[Halt, bytes | None] | None = None
        self._since = 0.0

    def check(self, now: float) -> tuple[Halt, float] | None:
        process = self._procfs.process(self._pid)
        halt = process and (Halt.EXITING if process.dying else _HALTS.get(process.state))
        if not halt:
            self._last = None
            return None
        # A job that writes a checkpoint is often seen in the kernel, but it runs in between.
        seen = halt, None if halt is Halt.EXITING else self._procfs.scheduler_counters(self._pid)
        if seen != self._last:
            self._last, self._since = seen, now
        return halt, self._since
