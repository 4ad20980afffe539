"""The race in real time, with real holders on the real /proc. Their real deaths drive the resets."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks.processes import TPUGUARD, isolated, refuse_unless_isolated, result_of, start, until
from benchmarks.tables import show
from tpuguard.model.samples import ReadError
from tpuguard.sim import parts, replies
from tpuguard.sim.host import SimHost
from tpuguard.sim.journal import Journal, Read
from tpuguard.sim.server import SimServer
from tpuguard.sim.vbar import SimVbar
from tpuguard.wire import GET_HOST_METRICS, channel

JOBS = 90
INTERVAL = 0.05
ENDS = ("SIGKILL, 256 MiB", "SIGKILL, with forked workers", "Orderly close, no warning")
OPENING = "A job opens its chips"

JOB = """
import glob, os, sys, time
memory = bytearray(b"x") * 2**28
nodes = [os.open(node, os.O_RDONLY) for node in glob.glob(sys.argv[1] + "/*")]
for _ in range(int(sys.argv[2])):
    if not os.fork():
        time.sleep(600)
print(flush=True)
sys.stdin.readline()
os.closerange(nodes[0], nodes[-1] + 1)
time.sleep(600)
"""


class _Reader(Journal):
    """One reader's own count, against the host's resets."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.phase = OPENING
        self.total = 0
        self.in_reset = Counter[str]()

    def record(self, read: Read) -> None:
        self.total += 1
        self.in_reset[self.phase] += read.met_reset


def _poll(address: str) -> None:
    with channel.open_channel(address) as connection:
        while True:
            with contextlib.suppress(ReadError):
                channel.call(connection, GET_HOST_METRICS, b"", 5)
            time.sleep(INTERVAL)


def _one_job(host: SimHost, end: str, readers: list[_Reader], chance: random.Random) -> None:
    resets, reads = host.journal.resets()[1], readers[1].total
    with contextlib.ExitStack() as stack:
        for reader in readers:
            reader.phase = OPENING
        command = (sys.executable, "-Ic", JOB, host.root / "dev/vfio", 3 * (end == ENDS[1]))
        job = start(
            stack, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0, bufsize=0
        )
        until(lambda: readers[1].total > reads + 1 and host.journal.resets()[1] == resets + 4)
        time.sleep(chance.uniform(0, 2 * INTERVAL))
        for reader in readers:
            reader.phase = end
        if end == ENDS[2] and job.stdin:
            job.stdin.write(b"\n")
        else:
            os.killpg(job.pid, signal.SIGKILL)
        until(lambda: host.journal.resets()[1] == resets + 8)


def _measure(folder: Path, stack: contextlib.ExitStack) -> list[tuple[object, ...]]:
    host, reply = SimHost(folder / "sim"), replies.host_metrics(4).SerializeToString()
    parts.follow_real_holders(host)
    # The agent must not take us, who hold the other end of each node, for a job.
    parts.take_name("tpu-device-plug")
    (folder / "sys").symlink_to(host.root / "sys")
    (folder / "proc").symlink_to("/proc")
    readers = [_Reader(host.root), _Reader(host.root)]
    servers = [
        SimServer("127.0.0.1:0", {GET_HOST_METRICS: SimVbar(r, reply).get_host_metrics}) for r in readers
    ]
    threading.Thread(target=_poll, args=[servers[0].address], daemon=True).start()
    pace = (f"--interval={INTERVAL}s", "--settle=0.5s", "--allow-fast-polling")
    start(stack, *TPUGUARD, "run", "--host-root", folder, "--vbar-address", servers[1].address, *pace)
    chance = random.Random(1)
    for number in range(JOBS):
        _one_job(host, ENDS[number % len(ENDS)], readers, chance)
    resets = {OPENING: 4 * JOBS} | dict.fromkeys(ENDS, 4 * JOBS // len(ENDS))
    assert sum(resets.values()) == host.journal.resets()[1]
    rows = [
        (phase, count, *(reader.in_reset[phase] for reader in readers)) for phase, count in resets.items()
    ]
    return [*rows, ("All reads", "", *(reader.total for reader in readers))]


def main() -> None:
    show(
        ("Reads that met a reset", "Resets", "Plain poller", "tpuguard"), result_of(isolated(__name__), 1200)
    )


if __name__ == "__main__":
    refuse_unless_isolated()
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as cleanup:
        print(json.dumps(_measure(Path(temporary), cleanup)), flush=True)
    os._exit(0)
