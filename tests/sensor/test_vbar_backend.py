"""`tpuguard run` against a real gRPC server."""

import signal
import socket
import subprocess

import pytest

from tests.support.needs import capture, need_program
from tests.support.process import PATIENT, eventually
from tests.support.rig import BUSY
from tpuguard.model.settings import Settings
from tpuguard.sensor.backends.address import vbar_address
from tpuguard.sim.node import SOCKET
from tpuguard.sim.server import SimServer
from tpuguard.sim.tree import write
from tpuguard.wire import GET_HOST_METRICS
from tpuguard.wire.runtime_pb2 import Reply


def test_the_recorded_replies(make_node, run_agent):
    node = make_node(chips=1)
    node.vbar.reply = capture("v6e-host-metrics-busy.hex")
    total = Reply.FromString(capture("v6e-runtime-hbm-total.hex"))
    node.runtime_replies.clear()
    node.runtime_replies[total.family.name] = total
    page = run_agent().page_when(lambda page: page.tensorcore and page.values("tpu_hbm_total_bytes"))
    assert {s.name: round(s.value, 4) for s in page.samples if s.labels.get("chip") == "0"} == {
        "tpu_tensorcore_utilization_ratio": 0.7916,
        "tpu_hbm_bandwidth_utilization_ratio": 0.5806,
        "tpu_ici_utilization_ratio": 0,
        "tpu_sparsecore_utilization_ratio": 0,
        "tpu_hbm_total_bytes": 33_550_237_184,
    }


@pytest.mark.parametrize(
    ("fault", "outcome", "alert"),
    [
        ("checksum", "checksum", "ChecksumError"),
        ("garbage", "invalid", "InvalidReading"),
        ("oversized", "invalid", "InvalidReading"),
        ("hang", "timeout", "ReadsFailing"),
    ],
)
def test_a_fault_is_named_once_and_outlived(node, run_agent, fault, outcome, alert):
    node.host.journal.fault = fault
    agent = run_agent()
    assert agent.page_when(lambda page: page.reads(outcome) >= 2).tensorcore == []
    node.host.journal.fault = ""
    agent.page_when(lambda page: page.tensorcore == BUSY)
    eventually(lambda: agent.alerts(alert) == ["firing", "resolved"])


def test_one_read_is_one_call_even_when_it_is_refused(node, run_agent):
    node.vbar.on_crash, node.host.journal.fault = lambda: None, "crash"
    agent = run_agent()
    counted = agent.page_when(lambda page: page.reads("unavailable") >= 3).reads("unavailable")
    assert len(node.host.journal.reads()) == counted


def test_a_socket_that_goes_and_is_recreated(node, run_agent):
    agent = run_agent()
    agent.page_when(lambda page: page.tensorcore)
    node.vbar_server.close()
    agent.page_when(lambda page: page.reads("unavailable") and not page.tensorcore)
    node.vbar_server = SimServer(node.vbar_server.address, {GET_HOST_METRICS: node.vbar.get_host_metrics})
    assert agent.page_when(lambda page: page.tensorcore).tensorcore == BUSY


def test_the_gke_socket_is_found_under_the_host_root(node, run_agent):
    assert run_agent(find_vbar=True).page_when(lambda page: page.tensorcore).tensorcore == BUSY


def test_without_the_socket_the_address_is_port_8353(root):
    host = root / "host"
    (host / "var").mkdir(parents=True)
    # The real /var/run is an absolute link, and what it leads to is not the host's.
    (root / SOCKET).parent.mkdir(parents=True)
    (host / "var/run").symlink_to(root / "run")
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(str(root / SOCKET))
    assert vbar_address(Settings(host_root=host)) == "127.0.0.1:8353"
    assert vbar_address(Settings(host_root=host, host_ip="fd00::1")) == "[fd00::1]:8353"


def test_tcp_ignores_a_proxy(make_node, run_agent):
    node = make_node(vbar_address="127.0.0.1:0")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = f"http://127.0.0.1:{silent.getsockname()[1]}"
        agent = run_agent(
            "--vbar-address", node.vbar_server.address, env={"grpc_proxy": proxy, "no_proxy": ""}
        )
        assert agent.page_when(lambda page: page.tensorcore).tensorcore == BUSY


def test_sigterm_does_not_wait_for_a_hanging_read(node, run_agent, monkeypatch):
    monkeypatch.setattr("tpuguard.sim.vbar.HANG_SECONDS", 600)
    node.host.journal.fault = "hang"
    agent = run_agent(prefix=PATIENT)
    eventually(node.host.journal.reads)
    agent.process.send_signal(signal.SIGTERM)
    assert agent.process.wait(30) == 0
    assert agent.log[-1]["event"] == "Stopped"


def test_a_wall_clock_that_jumps_changes_nothing(node, run_agent, tmp_path):
    need_program("faketime")
    library = subprocess.check_output(["faketime", "-m", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    offset = tmp_path / "offset"
    offset.write_text("+0")
    env = {
        "LD_PRELOAD": library,
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    agent = run_agent(env=env)
    for jump in ("+0", "+30d", "+1d"):
        # The agent reads this file at every look at its clock, and must never find it empty.
        write(offset, jump)
        goal = agent.page.reads("ok") + 2
        page = agent.page_when(lambda page, goal=goal: page.reads("ok") >= goal and page.tensorcore)
        assert 0 <= page.value("tpuguard_reading_age_seconds") <= 0.6
        assert page.value("tpuguard_hold_seconds_total", reason="settling") < 3600


def test_the_fake_backend_needs_no_host(run_agent):
    agent = run_agent("--backend", "fake", "--fake-script", "42,42,checksum")
    page = agent.page_when(lambda page: page.tensorcore)
    assert page.tensorcore == [0.42] * 4
    assert page.value("tpuguard_build_info", backend="fake") == 1
    agent.page_when(lambda page: page.reads("checksum") and not page.tensorcore)
