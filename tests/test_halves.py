"""The sensor and the exporter as two real processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess

import pytest

from benchmarks.processes import during_a_read
from tests.support.api_server import node as node_object
from tests.support.needs import need_program
from tests.support.process import PATIENT, AgentProcess, assert_refused, eventually, tpuguard
from tests.support.rig import BUSY, least_gap
from tpuguard.model import recording
from tpuguard.model.samples import ReadError
from tpuguard.wire import GET_HOST_METRICS, channel


def report(root):
    path = root / "state/sensor/state.json"
    return json.loads(eventually(lambda: path.exists() and path.read_text()))["body"]


def reads_while_the_sensor_looks(node, seconds=1.0):
    """How many reads arrive while the sensor's own clock moves on by several intervals."""
    root, journal = node.host.root, node.host.journal
    began, before = report(root)["look"]["time"], len(journal.reads())
    eventually(lambda: report(root)["look"]["time"] > began + seconds)
    return len(journal.reads()) - before


def holds_for_the_exporter(root):
    return eventually(lambda: report(root)["holds"] == ["no_exporter"] and report(root)["exporter_problem"])


def test_the_sensor_reads_only_while_it_hears_from_an_exporter(node, run_half, root):
    sensor = run_half("sensor")
    assert reads_while_the_sensor_looks(node) == 0
    assert "does not exist" in holds_for_the_exporter(root)
    assert eventually(lambda: [line for line in sensor.log if "no_exporter" in line["message"]])
    exporter = run_half("exporter")
    page = exporter.page_when(lambda page: page.tensorcore and page.values("tpu_duty_cycle_ratio"))
    assert (page.tensorcore, page.value("tpuguard_interval_seconds")) == (BUSY, 0.2)
    exporter.stop()
    assert "0.6s" in holds_for_the_exporter(root)
    assert reads_while_the_sensor_looks(node) <= 1
    assert reads_while_the_sensor_looks(node, 0.5) == 0


def test_an_exporter_that_is_stopped_says_so_at_once(node, run_half, root):
    run_half("sensor", "--interval", "1h")
    exporter = run_half("exporter")
    eventually(lambda: "no_exporter" not in report(root)["holds"])
    exporter.process.terminate()
    assert exporter.process.wait() == 0
    eventually(lambda: "no_exporter" in report(root)["holds"])


@pytest.mark.parametrize("observer", ["sensor", "exporter"])
def test_observe_only_on_either_half_stops_reads_and_takes_no_lock(node, run_half, run_agent, observer):
    halves = {
        half: run_half(half, *["--observe-only"] * (half == observer)) for half in ("sensor", "exporter")
    }
    page = halves["exporter"].page_when(lambda page: page.value("tpuguard_observed_reads_total") >= 3)
    assert (page.value("tpuguard_build_info", mode="observe-only"), node.vbar_server.methods_called) == (
        1,
        set(),
    )
    run_agent().page_when(lambda page: page.tensorcore)


def test_run_in_the_exporters_container_is_the_exporter(node, run_half, root, tmp_path):
    run_half("sensor")
    overlay = AgentProcess(
        tmp_path / "log",
        ["--observe-only", "--runtime-address", node.runtime_server.address],
        {"TPUGUARD_STATE_DIR": f"{root}/state"},
    )
    with contextlib.ExitStack() as stack:
        stack.callback(overlay.stop)
        overlay.wait_until_started()
        overlay.page_when(lambda page: page.value("tpuguard_observed_reads_total") >= 2)
    assert node.vbar_server.methods_called == set()


def test_a_dead_sensors_values_go_and_a_new_sensor_keeps_the_interval(node, run_half, root):
    gateway, pace = f"unix://{root}/gateway.sock", ["--interval", "2s"]
    sensor, exporter = run_half("sensor", *pace), run_half("exporter", "--gateway-address", gateway)
    exporter.page_when(lambda page: page.tensorcore)
    sensor.stop()
    sensor = run_half("sensor", *pace)
    eventually(lambda: len(node.host.journal.reads()) >= 2 and exporter.page.tensorcore)
    assert least_gap(node.host.journal.reads()) >= 2

    sensor.process.send_signal(signal.SIGSTOP)
    page = exporter.page_when(lambda page: not page.value("tpuguard_sensor_up"))
    names = {sample.name for sample in page.samples if sample.name.startswith("tpu_")}
    assert names == {"tpu_node_info", "tpu_chip_seconds_total"}
    with channel.open_channel(gateway) as client, pytest.raises(ReadError, match="the sensor is down"):
        channel.call(client, GET_HOST_METRICS, b"", 10)
    assert exporter.get("/healthz").status == 200
    with pytest.raises(OSError, match="503"):
        exporter.get("/readyz")
    assert "sensor is down" in tpuguard("status", "--agent-url", exporter.url).stdout
    eventually(lambda: exporter.alerts("SensorDown")[-1:] == ["firing"])
    sensor.process.send_signal(signal.SIGCONT)
    eventually(lambda: exporter.alerts("SensorDown")[-2:] == ["firing", "resolved"])
    assert [line["alert"] for line in exporter.log if line.get("alert", "SensorDown") != "SensorDown"] == []


def test_a_restarted_exporter_does_not_lose_a_pause(node, run_half, root, api):
    api.objects["nodes"] = [node_object(labels={"tpuguard/pause": "true"})]
    run_half("sensor", prefix=PATIENT)
    exporter = run_half("exporter", *api.flags)
    exporter.page_when(lambda page: page.holds == {"paused"})
    exporter.stop()
    api.refusals["list", "nodes"] = 503
    exporter = run_half("exporter", *api.flags)
    eventually(lambda: exporter.alerts("KubernetesUnavailable"))
    assert reads_while_the_sensor_looks(node) == 0
    assert (node.host.journal.reads(), exporter.page.holds) == ([], {"paused"})


def test_doctor_and_its_recording_work_from_what_the_sensor_publishes(node, run_half, root):
    env = {"TPUGUARD_STATE_DIR": f"{root}/state"}
    result = tpuguard("doctor", env=env)
    assert (result.returncode, "It is down" in result.stdout) == (1, True)
    run_half("sensor", prefix=PATIENT)
    run_half("exporter").page_when(lambda page: page.tensorcore)
    result = tpuguard("doctor", "--output", "json", "--record", "0.1s", env=env)
    checks = json.loads(result.stderr.splitlines()[0])["checks"]
    assert [check["check"] for check in checks if check["result"] != "ok"] == ["RBAC"]
    processes = recording.parse(result.stdout.splitlines(), "it").frames[0].processes
    assert [(p.role, p.nodes, p.vfio_devices) for p in processes] == [
        ("vbar-agent", (), 0),
        ("job", (0, 1, 2, 3), 4),
    ]


def test_each_half_refuses_the_others_flags_and_a_twin(root, run_half):
    assert_refused(
        tpuguard("exporter", "--state-dir", root, "--interval=1m"), "--interval", "tpuguard sensor"
    )
    assert_refused(tpuguard("sensor", "--state-dir", root, "--listen", ":1"), "--listen", "tpuguard exporter")
    run_half("sensor", env={"TPUGUARD_TLS_CERT_FILE": "/only/in/the/other/container"})
    twin = tpuguard("sensor", "--state-dir", root / "state", "--host-root", root, "--backend", "fake")
    assert_refused(twin, "another sensor")


def test_the_sensor_listens_on_nothing_and_feeds_systemds_watchdog(node, run_half, root):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{root}/notify")
        systemd.settimeout(30)
        pid = run_half("sensor", env={"NOTIFY_SOCKET": f"{root}/notify"}).process.pid
        run_half("exporter").page_when(lambda page: page.tensorcore)
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
    need_program("ss")
    listening = subprocess.run(["ss", "-lpnxtu"], capture_output=True, text=True, check=True).stdout
    assert f"pid={os.getpid()}," in listening
    assert f"pid={pid}," not in listening


def test_a_sensor_that_cannot_write_its_file_stops_reading_and_says_why(node, run_half, root):
    sensor, exporter = run_half("sensor"), run_half("exporter")
    exporter.page_when(lambda page: page.tensorcore)
    draft = root / "state/sensor/state.json.new"

    def block_the_draft():
        with contextlib.suppress(FileExistsError):
            draft.mkdir()
        return draft.is_dir()

    reads = during_a_read(node, lambda: eventually(block_the_draft))
    eventually(lambda: [line for line in sensor.log if "the sensor cannot write to" in line["message"]])
    eventually(lambda: exporter.alerts("SensorDown"))
    assert len(node.host.journal.reads()) == reads
    draft.rmdir()
    exporter.page_when(lambda page: page.tensorcore)
