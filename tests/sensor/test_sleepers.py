"""Where `enable` stays 0, the search of the real /proc passes over sleepers and still misses no opener."""

import itertools
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import eventually
from tpuguard.sensor.host.chips import Chips
from tpuguard.sensor.host.holders import ProcfsHolders
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sim.tree import create_devices

pytestmark = pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists(),
    reason="no /proc/self/schedstat. Boot a kernel with CONFIG_SCHED_INFO",
)

JOB = """
import os, sys, threading, time
def work():
    print(flush=True)
    sys.stdin.readline()
    os.open(sys.argv[1], os.O_RDONLY)
    print(flush=True)
    time.sleep(600)
if sys.argv[2] == "second thread":
    threading.Thread(target=work).start()
    time.sleep(600)
work()
"""


class OneProcess(Procfs):
    """Only the job is listed, and each look into its descriptors is counted."""

    examined = 0

    def pids(self):
        return {self.job.pid}

    def links(self, pid):
        self.examined += 1
        return super().links(pid)


@pytest.mark.parametrize("opener", ["first thread", "second thread"])
def test_a_sleeper_that_wakes_and_opens_a_chip_is_found(root, opener, request):
    (root / "proc").symlink_to("/proc")
    [device] = create_devices(root, "v2", 1, idle_enable=0)[:1]
    number = random.SystemRandom().randrange(10**9)
    # The driver's owner files would show the open, and leave nothing to search for.
    shutil.rmtree(device.folder / "accel")
    device.set_enable(0)
    (device.folder / f"accel/accel{number}").mkdir(parents=True)
    (node := root / f"accel{number}").touch()
    procfs = OneProcess(root)
    job = procfs.job = subprocess.Popen(
        [sys.executable, "-c", JOB, node, opener], stdin=-1, stdout=-1, bufsize=0
    )
    request.addfinalizer(lambda: (job.kill(), job.communicate()))
    job.stdout.readline()
    chips, holders, clock = Chips(root), ProcfsHolders(procfs, interval=1), itertools.count()

    def vacant_after_an_interval():
        holders.recheck(chips.read())
        holders.search(next(clock))
        return holders.recheck(chips.read())[0][0].vacant

    def passed_over():
        before = procfs.examined
        assert vacant_after_an_interval()
        return procfs.examined == before

    if opener == "first thread":
        eventually(passed_over)
    else:
        assert not any(passed_over() for _ in range(5))
    job.stdin.write(b"\n")
    job.stdout.readline()
    eventually(lambda: not vacant_after_an_interval())
    # It sleeps again, and still has the chip open.
    assert not any(vacant_after_an_interval() for _ in range(5))
