"""The promises that only real threads and processes can break."""

import os
import signal
import sys
import threading
import time

import pytest

from benchmarks.processes import during_a_read
from tests.support.process import eventually, patched
from tests.support.rig import least_gap
from tpuguard.model.settings import Endpoint, Settings
from tpuguard.run import Agent
from tpuguard.sensor import gate, loop

INTERVAL = 0.2


@pytest.fixture
def agent(node):
    settings = Settings(
        host_root=node.host.root,
        listen=Endpoint("127.0.0.1", 0),
        interval=INTERVAL,
        settle=INTERVAL,
        vbar_address=node.vbar_server.address,
        runtime_address=node.runtime_server.address,
    )
    agent = Agent(settings, lambda _: None)
    with agent.running():
        yield agent


def wait_for_reads(node, count):
    wanted = len(node.host.journal.reads()) + count
    eventually(lambda: len(node.host.journal.reads()) >= wanted)
    return sorted(node.host.journal.reads(), key=lambda read: read.started)


def test_a_read_that_outlasts_many_looks_is_never_joined_by_another(node, agent):
    node.vbar.read_seconds = 2 * INTERVAL
    assert least_gap(wait_for_reads(node, 3)) >= INTERVAL


def test_a_slow_look_cannot_undo_the_pace_of_a_read_that_ended_meanwhile(node, agent, monkeypatch):
    observe = gate.observe

    def dawdling(*arguments):
        after = observe(*arguments)
        if threading.current_thread().name == "look":
            time.sleep(INTERVAL / 3)
        return after

    node.vbar.read_seconds = INTERVAL / 3
    monkeypatch.setattr(gate, "observe", dawdling)
    assert least_gap(wait_for_reads(node, 6)) >= INTERVAL


def test_two_agents_never_both_read_and_the_second_takes_over(node, run_agent):
    first = run_agent()
    first.page_when(lambda page: page.reads("ok"))
    second = run_agent()
    second.page_when(lambda page: page.value("tpuguard_hold_seconds_total", reason="duplicate_agent") > 1)
    assert sum(second.page.values("tpuguard_reads_total")) == 0
    first.stop()
    second.page_when(lambda page: page.reads("ok"))
    assert least_gap(node.host.journal.reads()) >= INTERVAL


def test_a_sensor_that_was_frozen_settles_again_before_it_reads(node, run_half):
    prefix = patched("from tpuguard.sensor import gate; gate.LONGEST_GAP = 0.5")
    sensor = run_half("sensor", "--settle", "1s", prefix=prefix)
    run_half("exporter").page_when(lambda page: page.reads("ok"))
    during_a_read(node, lambda: sensor.process.send_signal(signal.SIGSTOP))
    time.sleep(0.8)
    woken = time.monotonic()
    sensor.process.send_signal(signal.SIGCONT)
    assert min(read.started for read in wait_for_reads(node, 2) if read.started > woken) >= woken + 1


def test_reads_resume_after_a_time_in_which_no_thread_could_start(node, run_agent):
    # The limit on processes is 1 while the flag's file exists.
    hook = """
import os, resource, sys, threading, time
def follow(flag, usual=resource.getrlimit(resource.RLIMIT_NPROC)):
    while not time.sleep(0.02):
        resource.setrlimit(resource.RLIMIT_NPROC, (1, usual[1]) if os.path.exists(flag) else usual)
threading.Thread(target=follow, args=[sys.argv[1]], daemon=True).start()
del sys.argv[:4]
from tpuguard.commands import main
main()
"""
    # The limit binds neither root's real uid nor these capabilities.
    unroot = (
        ["setpriv", "--ruid=61234", "--bounding-set=-sys_resource,-sys_admin"] if os.geteuid() == 0 else []
    )
    flag = node.host.root / "limited"
    agent = run_agent(prefix=[*unroot, sys.executable, "-c", hook, flag])
    agent.page_when(lambda page: page.reads("ok"))
    flag.touch()
    good = agent.page_when(lambda page: page.reads("error") or page.reads("timeout")).reads("ok")
    flag.unlink()
    agent.page_when(lambda page: page.reads("ok") > good + 1)


def test_a_read_that_hangs_for_good_fails_the_probes(node, agent, monkeypatch):
    wait_for_reads(node, 1)
    assert not agent.sensor.stuck
    release = threading.Event()
    monkeypatch.setattr(agent.sensor.backend, "read", release.wait)
    monkeypatch.setattr(loop, "HUNG_AFTER", INTERVAL)
    monkeypatch.setattr("tpuguard.exporter.wiring.STUCK_AFTER", INTERVAL)
    eventually(lambda: "hung" in str(agent.exporter.status()["sensor"]["problem"]))
    eventually(lambda: agent.exporter.routes("/healthz", {}).status == 503)
    release.set()
