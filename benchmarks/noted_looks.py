"""`python -m benchmarks.noted_looks FILE ...` is `tpuguard ...`, noting when each read's last look began."""

import sys
import threading
import time

from tpuguard import commands
from tpuguard.model.look import Look
from tpuguard.model.samples import Reading
from tpuguard.model.state import Directions, Missing
from tpuguard.process.background import boot_time
from tpuguard.sensor.backends.vbar import VbarBackend
from tpuguard.sensor.host.looks import Host


def note_looks(path: str) -> None:
    """Each line has the look's start and the read's end, on the clock of the simulator's journal."""
    look, read, thread = Host.look, VbarBackend.read, threading.local()

    def noted_look(self: Host) -> tuple[Look, Directions | Missing]:
        seen = look(self)
        thread.looked_at = seen[0].time
        return seen

    def noted_read(self: VbarBackend) -> Reading:
        reading = read(self)
        # Written after the read, so that it adds nothing to what is measured.
        with open(path, "a") as notes:
            print(thread.looked_at - suspended, time.monotonic(), file=notes)
        return reading

    suspended = boot_time() - time.monotonic()
    Host.look = noted_look  # type: ignore[method-assign]
    VbarBackend.read = noted_read  # type: ignore[method-assign]


if __name__ == "__main__":
    note_looks(sys.argv.pop(1))
    commands.main()
