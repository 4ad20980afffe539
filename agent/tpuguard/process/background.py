"""Work that repeats on threads of its own.

Apart from the locks named here, threads share only values that are replaced whole.

The sensor's threads, and what each may touch:
  look        sysfs, procfs and the exporter's file; the gate, under the loop's lock. Under `run` it also does
              the work of `alerts`.
  read        The same, and the backend. It connects, looks, reads and looks again. No other thread reads.
  plugin-log  The device plugin's log.
  collectors  procfs, with `maps`, `cmdline` and `environ`, which can block.
  holders     procfs, with a holder's `environ` once, and slurmstepd's `cmdline`.
  reach       A connection of its own to the backend's server, with no request to vBAR.

The exporter's:
  alerts         The alert book; chip time and the directions' file, under a lock.
  pods, node     One watch each on the API server; the directions' file, under that lock.
  events         The API server, to write Events and the node's conditions.
  runtime-N      The jobs' ports; their answers, under a lock.
  http, gateway  Snapshots. Each is one asyncio loop, since a few slow clients would use up a pool of threads.

In both halves, `log` writes the log, `signals` waits for a signal, and the main thread feeds systemd's
watchdog. gRPC has threads of its own. If it cannot start one, that read fails and backs off like any other.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from tpuguard.process.errors import SetupError
from tpuguard.process.stray_output import describe

RETRY_AFTER = 5.0
# A loop that has not come round for this long fails its probe and its watchdog.
STUCK_AFTER = 60.0

# It returns the time until its next run.
Work = Callable[[], float]


def boot_time() -> float:
    # Unlike the wall clock it never jumps, and unlike the monotonic one it counts a suspension.
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Faults:
    """The unexpected error that each part's last run ended in, with its place. Any thread may use it."""

    def __init__(self) -> None:
        self._by_part: dict[str, str] = {}

    @property
    def current(self) -> dict[str, str]:
        return self._by_part.copy()

    @contextlib.contextmanager
    def catching(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._by_part[part] = describe(error)
        else:
            self._by_part.pop(part, None)


class Threads:
    """All of them start at once and last as long as the process, so that no later start can fail."""

    def __init__(self) -> None:
        self._stop = threading.Event()
        self.faults = Faults()

    def start(self, works: Mapping[str, Work]) -> None:
        for name, work in works.items():
            try:
                threading.Thread(target=self._repeat, args=(name, work), name=name, daemon=True).start()
            except RuntimeError as error:
                raise SetupError(f"{error} for {name}. Raise the limit on processes (nproc, pids).") from None

    def stop(self) -> None:
        self._stop.set()

    def _repeat(self, name: str, work: Work) -> None:
        delay = 0.0
        while not self._stop.wait(delay):
            delay = RETRY_AFTER
            with self.faults.catching(name):
                delay = work()
