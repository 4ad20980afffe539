"""The real libtpu SDK against the simulated vBAR server."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.needs import capture, need_sdk
from tests.support.process import eventually
from tests.support.rig import BUSY
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sim import replies


@pytest.fixture(autouse=True)
def sdk():
    need_sdk()


def children(agent):
    procfs = Procfs(Path("/"))
    return [p.pid for p in map(procfs.process, procfs.pids()) if p and p.parent == agent.process.pid]


def test_the_recorded_reply(make_node, run_agent):
    make_node(chips=1).vbar.reply = capture("v6e-host-metrics-busy.hex")
    page = run_agent("--backend", "libtpu").page_when(lambda page: page.reads("ok") >= 4)
    assert page.tensorcore == [0.7916]
    assert page.values("tpu_hbm_bandwidth_utilization_ratio") == [0.5806]
    assert page.values("tpu_throttle_score") == page.values("tpu_ici_link_health_score") == []


def test_each_turn_is_one_read_and_four_turns_give_every_metric(node, run_agent):
    reply = replies.host_metrics(4)
    reply.chips[2].health.throttling.score = 3
    reply.chips[1].health.links[3].score = 7
    node.vbar.reply = reply.SerializeToString()
    agent = run_agent("--backend", "libtpu")
    page = agent.page_when(lambda page: page.reads("ok") >= 4)
    assert page.tensorcore == BUSY
    assert page.values("tpu_throttle_score") == [0, 0, 3, 0]
    assert page.value("tpu_ici_link_health_score", chip="1", port="tray1.chip1.ici3.int") == 7
    assert len(node.host.journal.reads()) <= agent.page.reads("ok") + 1


def test_health_is_not_pinned_on_a_chip_by_guesswork(node, run_agent):
    reply = replies.host_metrics(4)
    reply.chips[0].ClearField("health")
    node.vbar.reply = reply.SerializeToString()
    page = run_agent("--backend", "libtpu").page_when(lambda page: page.reads("ok") >= 4)
    assert {tuple(sample.labels) for sample in page.series("tpu_ici_link_health_score")} == {("port",)}
    assert page.tensorcore == BUSY


@pytest.mark.parametrize(
    ("fault", "outcome"), [("checksum", "checksum"), ("hang", "timeout"), ("missing-chip", "invalid")]
)
def test_a_failure_is_read_from_the_sdk_log(node, run_agent, fault, outcome):
    node.host.journal.fault = fault
    agent = run_agent("--backend", "libtpu")
    assert agent.page_when(lambda page: page.reads(outcome)).tensorcore == []
    node.host.journal.fault = ""
    agent.page_when(lambda page: page.tensorcore == BUSY)


@pytest.mark.parametrize("blow", [signal.SIGABRT, signal.SIGSTOP])
def test_a_child_that_aborts_or_freezes_is_replaced(node, run_agent, blow):
    agent = run_agent("--backend", "libtpu", prefix=["prlimit", "--core=0"])
    agent.page_when(lambda page: page.tensorcore)
    [child] = children(agent)
    os.kill(child, blow)
    eventually(lambda: children(agent) not in ([child], []))
    reads = agent.page.reads("ok")
    agent.page_when(lambda page: page.reads("ok") > reads and page.tensorcore == BUSY)
    eventually(lambda: agent.alerts("ReadsFailing") == ["firing", "resolved"])


def test_sigterm_ends_the_child_too(node, run_agent):
    node.host.journal.fault = "hang"
    agent = run_agent("--backend", "libtpu")
    eventually(node.host.journal.reads)
    [child] = children(agent)
    agent.process.terminate()
    assert agent.process.wait(timeout=2) == 0
    assert not Path(f"/proc/{child}").exists()
