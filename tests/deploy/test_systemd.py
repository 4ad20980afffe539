"""The two units, under a real systemd."""

import subprocess

import pytest

from tests.support.needs import need_program
from tests.support.page import Page
from tests.support.process import eventually
from tests.support.slurm import HOME, PROLOG, SENSOR_UNIT, UNIT
from tests.support.systemd import SystemdNode

UNITS = ("tpuguard", "tpuguard-sensor")


@pytest.fixture
def vm(root):
    node = SystemdNode(root)
    try:
        node.wait_until_booted()
        yield node
        # Shown only when the test has failed.
        print(node.run("journalctl", check=False))
    finally:
        node.close()


def test_systemd_accepts_the_units():
    need_program("systemd-analyze")
    command = ["systemd-analyze", "verify", UNIT, SENSOR_UNIT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    # A misspelt option is only a warning.
    assert (done.returncode, "tpuguard" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("unit", [UNIT, SENSOR_UNIT])
def test_a_shutdown_stops_each_half_before_the_vbar_agent_and_nothing_else_ties_them(unit):
    lines = [line for line in unit.read_text().splitlines() if "vbarcontrolagent.service" in line]
    assert [line.partition("=")[0] for line in lines] == ["After"]


def test_one_command_runs_both_halves_apart_and_each_is_watched(vm):
    def inside(unit, *command):
        """Whether the command succeeds with the unit's user and view of the files."""
        pid, user = vm.show(unit, "MainPID"), vm.show(unit, "User") or "root"
        enter = f"nsenter --target {pid} --mount setpriv --reuid {user} --regid {user} --clear-groups"
        return vm.run("sh", "-c", f"{enter} {' '.join(command)} && echo yes", check=False) == "yes"

    def sensor_up():
        return Page(vm.get("/metrics")).value("tpuguard_sensor_up")

    vm.run("sh", "-c", f"cp {HOME}/*.service /etc/systemd/system/")
    vm.run("sh", "-c", f"(cat {HOME}/tpuguard.env; echo PATH={HOME}/bin:/usr/bin) >/etc/default/tpuguard")
    vm.background(f"SLURM_JOB_ID=42 exec setpriv --reuid 65534 sleep 60 3<{vm.chip}")
    vm.device.set_enable(1)
    vm.run("systemctl", "enable", "--now", "tpuguard")
    assert vm.status_when(lambda s: s["workloads"] and s["samples"])["workloads"][0]["slurm_job"] == "42"
    assert vm.run("stat", "-c", "%F %U %a", "/run/tpuguard/gateway.sock") == "socket tpuguard 666"
    assert "CapEff:\t0000000000000000" in vm.run("cat", f"/proc/{vm.show('tpuguard', 'MainPID')}/status")
    for unit, own, other in (("tpuguard", "exporter", "sensor"), ("tpuguard-sensor", "sensor", "exporter")):
        assert inside(unit, "test", "-w", f"/run/tpuguard-state/{own}")
        assert not inside(unit, "test", "-w", f"/run/tpuguard-state/{other}")
    pings = {unit: vm.show(unit, "WatchdogTimestampMonotonic") for unit in UNITS}
    eventually(lambda: all(vm.show(unit, "WatchdogTimestampMonotonic") != pings[unit] for unit in UNITS))

    exporter = vm.show("tpuguard", "MainPID")
    vm.run("systemctl", "stop", "tpuguard-sensor")
    eventually(lambda: "SensorDown" in vm.run("journalctl", "-u", "tpuguard"), pause=0.2)
    assert (sensor_up(), vm.show("tpuguard", "MainPID")) == (0, exporter)
    vm.run("systemctl", "restart", "tpuguard")
    eventually(sensor_up, pause=0.2)
    vm.run("systemctl", "stop", "tpuguard")
    eventually(lambda: [vm.show(unit, "ActiveState") for unit in UNITS] == ["inactive"] * 2)


def test_the_prolog_installs_and_starts_both_units(vm):
    (vm.home / "prolog.sh").write_text(PROLOG.read_text())
    vm.run("sh", f"{HOME}/prolog.sh")
    vm.status_when(lambda status: status["devices"])
    assert Page(vm.get("/metrics")).value("tpu_node_info", zone="us-central1-f") == 1
    assert [vm.show(unit, "NRestarts") for unit in UNITS] == ["0", "0"]
