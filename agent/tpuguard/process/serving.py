"""What `run`, `sensor` and `exporter` have in common: a log, a way to stop, and systemd's watchdog."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable
from typing import Protocol

from tpuguard.process.errors import SetupError
from tpuguard.process.log import Log, Notice, Severity
from tpuguard.process.signals import stop_on_signals

WATCHDOG_PERIOD = 2.0


class Service(Protocol):
    # As its log names it. `tpuguard run` counts as the exporter, whose alerts it has.
    half: str

    @property
    def stuck(self) -> bool: ...

    def running(self) -> contextlib.AbstractContextManager[object]: ...


def serve(make: Callable[[Callable[[Notice], None]], Service], log_format: str) -> None:
    if sys.stdout is None:
        raise SetupError("standard output is closed, and the log goes there. Redirect it instead.")
    stop = stop_on_signals()
    # Each system call of a look waits this long for the GIL when another thread is busy.
    sys.setswitchinterval(0.0005)
    log = Log(sys.stdout.fileno(), log_format)
    log.catch_stray_output()
    service, systemd = make(log.emit), os.environ.get("NOTIFY_SOCKET")
    with service.running():
        _notify(systemd, b"READY=1")
        while not stop.wait(WATCHDOG_PERIOD if systemd else None):
            if not service.stuck:
                _notify(systemd, b"WATCHDOG=1")
    log.emit(Notice("Stopped", Severity.INFO, "tpuguard stopped.", facts={"half": service.half}))
    log.close()


def _notify(address: str | None, message: bytes) -> None:
    if not address:
        return
    # A message that is lost is made up for by the next, or else systemd restarts us.
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
        # A leading @ stands for the abstract namespace.
        connection.sendto(message, socket.MSG_DONTWAIT, f"\0{address[1:]}" if address[0] == "@" else address)
