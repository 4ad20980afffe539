"""Orderly closes, each aimed at the agent's next read, by jobs with and without tpuguard-job.

The kernel tells us when a read's last look has asked for the job's sign. We and the job then run ahead of the
sensor, so whatever the job does next falls between that look and the read's arrival.
"""

import os
import subprocess
import time
from itertools import cycle

from . import readers, tracing
from .cycles import LONGEST_STEP

# The job ends soon after one read, and its client closes at the next read's last look, or once that read is
# overdue. Only the sensor's regard for the sign can keep the two apart.
CLOSE_AT_LOOK = "close at the look"
# The job ends at the last look, too late for its sign to be seen. Only the package's wait keeps them apart.
END_AT_LOOK = "end at the look"
# (Aim, whether the job has the package) -> its closes, as a share of the count.
SHARES = {
    (CLOSE_AT_LOOK, True): 1.0,
    (END_AT_LOOK, True): 0.4,
    (CLOSE_AT_LOOK, False): 0.2,
    (END_AT_LOOK, False): 0.2,
}
WAYS = ("exit", "clear_backends")
# machine.py makes these. The name of the program is what the probes know a job by.
PYTHONS = {True: "/code/with_package/bin/job", False: "/code/without_package/bin/job"}
END, CLOSE = b"e", b"c"
OVERDUE = 1.5 * readers.INTERVAL


def play(address, count, chance):
    """Yields the record of each job."""
    plans = [
        (aim, package, way)
        for (aim, package), share in SHARES.items()
        for _, way in zip(range(round(share * count)), cycle(WAYS))
    ]
    chance.shuffle(plans)

    # The read thread can be told from the others only once it has read. This job also fills the file cache.
    first = _Job(address, True, "exit")
    for _ in range(3):
        _next_read()
    yield first.finish("first", END + CLOSE)

    looks = tracing.LastLooks()
    os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(2))
    for aim, package, way in plans:
        job = _Job(address, package, way)
        read = _next_read()
        if aim == CLOSE_AT_LOOK:
            job.order(END)
        # That read has a look after it, which is not the one to aim at.
        time.sleep(max(0, read + 0.9 * readers.INTERVAL - time.monotonic()))
        looks.wait(until=read + (OVERDUE if aim == CLOSE_AT_LOOK else LONGEST_STEP))
        yield job.finish(aim, CLOSE if aim == CLOSE_AT_LOOK else END + CLOSE)


class _Job:
    def __init__(self, address, package, way):
        self._record = {"package": package, "way": way, "errors": []}
        began, self._ended = time.monotonic(), None
        command = [PYTHONS[package], "-m", "guest.jax_job", address, way]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert self._process.stdout.readline(), "the job could not open its device"
        self._opening = self._step("open", began)
        os.sched_setscheduler(self._process.pid, os.SCHED_FIFO, os.sched_param(1))

    def order(self, orders):
        self._ended = self._ended or time.monotonic()
        self._process.stdin.write(orders)

    def finish(self, life, orders):
        self.order(orders)
        self._process.communicate()
        assert self._process.returncode == 0, "the job failed"
        return {**self._record, "life": life, "steps": [self._opening, self._step("close", self._ended)]}

    def _step(self, kind, start):
        return {"kind": kind, "pid": self._process.pid, "start": start, "end": time.monotonic(), "views": []}


def _next_read():
    began = time.monotonic()
    while (latest := max(readers.arrivals("agent"), default=0)) < began:
        assert time.monotonic() < began + LONGEST_STEP, "the agent does not read a running job"
        time.sleep(readers.INTERVAL / 10)
    return latest
