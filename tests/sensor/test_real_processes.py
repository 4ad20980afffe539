"""Holder tracking on the real /proc. sysfs is simulated, and plain files stand in for device nodes."""

import os
import subprocess
import sys
import time

import pytest

from tests.support.needs import need_root
from tests.support.process import eventually
from tests.support.real_chip import real_chip
from tpuguard.sensor.host.chips import Chips
from tpuguard.sensor.host.holders import ProcfsHolders
from tpuguard.sensor.host.procfs import Procfs

JOB = """
import ctypes, os, sys, threading, time
node = os.open(sys.argv[1], os.O_RDONLY)
print(flush=True)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Bench:
    def __init__(self, root):
        self.device, node = real_chip(root)
        self.job = subprocess.Popen([sys.executable, "-c", JOB, node], stdin=-1, stdout=-1, text=True)
        self.job.stdout.readline()
        self.device.set_enable(1)
        self.root = root
        self.restart_tracker()

    def restart_tracker(self):
        self._chips, self._holders = Chips(self.root), ProcfsHolders(Procfs(self.root), 0.05)

    def tell(self, code):
        print(code, file=self.job.stdin, flush=True)
        assert self.job.stdout.readline() == "\n"

    def look(self):
        self._holders.recheck(self._chips.read())
        self._holders.search(time.monotonic())
        return self._holders.recheck(self._chips.read())[0][0]


@pytest.fixture
def bench(root):
    bench = Bench(root)
    yield bench
    bench.job.kill()
    bench.job.wait()


def test_forked_workers_come_and_go(bench):
    first = bench.look()
    assert (first.state, first.holder.pid) == ("held", bench.job.pid)
    for _ in range(5):
        bench.tell("worker = os.fork() or (time.sleep(20), os._exit(0))")
        assert bench.look() == first
        bench.restart_tracker()
        assert bench.look() == first
        bench.tell("os.kill(worker, 9); os.waitpid(worker, 0)")
        assert bench.look() == first


@pytest.mark.slow
def test_a_large_threaded_process_is_exiting_from_its_kill_until_it_is_gone(bench):
    bench.tell(
        "memory = b'x' * 2**30; [threading.Thread(target=time.sleep, args=[60]).start() for _ in range(8)]"
    )
    assert bench.look().state == "held"
    bench.job.kill()
    eventually(lambda: bench.look().state == "exiting", pause=0)
    while not os.waitid(os.P_PID, bench.job.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        assert bench.look().state == "exiting"
    assert bench.look().state == "exiting"
    bench.job.wait()
    assert bench.look().holder is None


def test_an_orderly_close_is_exiting_until_enable_drops(bench):
    assert bench.look().state == "held"
    bench.tell("os.close(node); os.open('/dev/null', os.O_RDONLY)")
    assert [bench.look().state for _ in range(3)] == ["exiting"] * 3
    bench.device.set_enable(0)
    assert bench.look().holder is None


def test_a_non_root_holder(bench):
    need_root()
    bench.tell("os.setgid(65534); os.setuid(65534)")
    assert bench.look().holder.pid == bench.job.pid


def test_a_holder_that_we_may_not_see_makes_us_blind(bench, run_agent):
    need_root()
    bench.tell("os.setgid(65534); os.setuid(65534)")
    agent = run_agent(prefix=["setpriv", "--bounding-set=-all", "--inh-caps=-all"])
    page = agent.page_when(lambda page: page.holds == {"blind"})
    assert page.tensorcore == []


@pytest.mark.parametrize(
    ("name", "shown"), [(b"a) Z 1 (b) ", "a) Z 1 (b) "), (b"\xff\xfe\n", "\ufffd\ufffd\n")]
)
def test_an_awkward_name(bench, name, shown):
    bench.tell(f"ctypes.CDLL(None).prctl(15, {name!r})")
    device = bench.look()
    assert (device.state, device.holder.name) == ("held", shown)
