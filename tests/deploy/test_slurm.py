"""TPU VMs and Slurm: job names, the node's flags, the sensor's capabilities and the prolog."""

import re

import pytest

from tests.support.api_server import pod
from tests.support.cluster import start, tell
from tests.support.page import Page
from tests.support.process import eventually, tpuguard
from tests.support.slurm import HOME, PROLOG, SENSOR_UNIT, UNIT, IsolatedNode
from tpuguard.kube.cluster import Cluster, Node
from tpuguard.sensor.host import process_memory

pytestmark = pytest.mark.slow

OPAQUE = "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0\n"


def submit(rig, cgroup, environment="", devices=None):
    job = rig.host.new_job(devices=devices)
    (job.process.folder / "cgroup").write_text(cgroup)
    (job.process.folder / "environ").write_text(environment)
    rig.time.play(rig.host.open(job))
    return job


def labels(job):
    return {"slurm_job": job, "workload_kind": "Slurm", "workload_name": job}


def scanned(rig, seconds=100):
    rig.run(1)
    rig.agent.sensor.details.refresh()
    rig.run(seconds)
    rig.agent.sensor.details.refresh()
    rig.agent.sensor.collectors.refresh()
    return [sample.labels for sample in rig.page.series("tpu_workload_info")]


@pytest.fixture
def environ_reads(monkeypatch):
    paths, read = [], process_memory.read_bytes
    monkeypatch.setattr(process_memory, "read_bytes", lambda p, limit: paths.append(p) or read(p, limit))
    return lambda job: paths.count(str(job.process.folder / "environ"))


@pytest.mark.parametrize(
    "cgroup",
    [
        "7:cpu:/\n6:freezer:/slurm/uid_1000/job_42/step_0\n0::/system.slice/slurmd.service\n",
        "6:devices:/slurm/uid_0/job_42\n1:cpu:/\n",
        "6:freezer:/slurm_node1/uid_1000/job_42/step_batch\n",
        "6:freezer:/docker/0a1b/slurm/uid_1000/job_42/step_0\n",
        "0::/system.slice/slurmstepd.scope/job_42/step_batch/user/task_0\n",
        "0::/system.slice/node1_slurmstepd.scope/job_42/step_0/user/task_0\n",
        "0::/../slurmstepd.scope/job_42/step_0/user/slurmstepd.scope/job_9\n",
    ],
)
def test_the_cgroup_names_the_job_at_once(rig, environ_reads, cgroup):
    job = submit(rig, cgroup, "SLURM_JOB_ID=7\0")
    assert scanned(rig, 5) == scanned(rig) == [labels("42")]
    assert rig.agent.exporter.status()["workloads"][0]["slurm_job"] == "42"
    assert environ_reads(job) == 0


@pytest.mark.parametrize("cgroup", [OPAQUE, "0::/\n", "0::/ci/job_9\n", "0::/slurmstepd.scope/job_9x\n"])
def test_otherwise_the_variable_does_once_the_holder_has_settled(rig, environ_reads, cgroup):
    job = submit(rig, cgroup, "MY_SLURM_JOB_ID=1\0SLURM_JOB_ID=42\0")
    assert (scanned(rig, 5), environ_reads(job)) == ([], 0)
    for _ in range(3):
        assert scanned(rig, 400) == [labels("42")]
    assert environ_reads(job) == 1


@pytest.mark.parametrize(
    "entry",
    [f"SLURM_JOB_ID={value}" for value in ("", "0", "-1", "42\n", "4 2", "s3cret", "9" * 11, "\u0664")]
    + ["SLURM_JOBID=42", "SLURM_ARRAY_JOB_ID=42", "SLURM_JOB_ID_2=42"],
)
def test_anything_but_a_job_id_in_that_variable_is_ignored(rig, entry):
    submit(rig, OPAQUE, f"{entry}\0")
    assert scanned(rig) == []


def test_each_job_is_one_series_however_many_holders_it_has(rig):
    for device, job in zip(rig.host.devices, (1, 1, 2, 2), strict=True):
        submit(rig, OPAQUE, f"SLURM_JOB_ID={job}\0", [device])
    assert scanned(rig) == [labels("1"), labels("2")]


def test_a_name_ends_with_its_job(rig):
    job = submit(rig, OPAQUE, "SLURM_JOB_ID=42\0")
    assert scanned(rig) == [labels("42")]
    rig.time.play(rig.host.crash(job))
    submit(rig, "0::/\n")
    rig.run(5)
    assert rig.page.series("tpu_workload_info") == []


def test_a_slurm_job_in_a_pod_is_one_workload(rig):
    tell(rig, pod())
    (start(rig).process.folder / "environ").write_text("SLURM_JOB_ID=42\0")
    assert [(labels["workload_pod"], labels["slurm_job"]) for labels in scanned(rig)] == [("train", "42")]


@pytest.mark.parametrize(
    ("flags", "node", "expected"),
    [
        ({"zone": "us-east5-b", "capacity_type": "reserved"}, None, ("us-east5-b", "reserved")),
        ({"zone": "us-east5-b"}, Node(zone="us-east1-d", capacity_type="spot"), ("us-east5-b", "spot")),
        (
            {"capacity_type": "reserved"},
            Node(zone="us-east1-d", capacity_type="spot"),
            ("us-east1-d", "reserved"),
        ),
    ],
)
def test_the_nodes_labels_fill_what_the_flags_leave_out(make_rig, flags, node, expected):
    rig = make_rig(**flags)
    rig.cluster = Cluster(node=node)
    [info] = rig.page.series("tpu_node_info")
    assert (info.labels["zone"], info.labels["capacity_type"]) == expected


@pytest.mark.parametrize(
    ("flag", "value", "hint"),
    [("--zone", "us-central1", "us-central1-f"), ("--capacity-type", "cheap", "spot")],
)
def test_a_wrong_zone_or_capacity_type_is_refused(root, flag, value, hint):
    done = tpuguard("run", "--host-root", root, "--backend", "fake", "--listen", "127.0.0.1:0", flag, value)
    assert (done.returncode, flag in done.stderr, hint in done.stderr) == (2, True, True)


@pytest.fixture
def vm(root):
    node = IsolatedNode(root)
    yield node
    node.close()


@pytest.mark.parametrize("without", [None, "CAP_SYS_PTRACE", "CAP_DAC_READ_SEARCH"])
def test_the_sensors_capabilities_are_enough_and_each_is_needed(vm, without):
    granted = re.search(r"^CapabilityBoundingSet=(.*)", SENSOR_UNIT.read_text(), re.M)[1].split()
    kept = "".join(f",+{name[4:].lower()}" for name in granted if name != without)
    nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"
    vm.background(f"SLURM_JOB_ID=42 exec {nobody} sleep 60 3<{vm.chip}")
    vm.device.set_enable(1)
    vm.background(
        f"set -a; . {HOME}/tpuguard.env; mkdir /run/tpuguard; "
        f"exec setpriv --no-new-privs --bounding-set=-all{kept} "
        f"{HOME}/bin/tpuguard run --backend vbar --gateway-address unix:///run/tpuguard/gateway.sock"
    )
    if without:
        status = vm.status_when(lambda s: "blind" in [hold["reason"] for hold in s["gate"]["holds"]])
        assert status["devices"][0]["holder"] is None
    else:
        assert vm.status_when(lambda s: s["workloads"])["workloads"][0]["slurm_job"] == "42"
        assert vm.run("stat", "-c", "%F", "/run/tpuguard/gateway.sock") == "socket"


def test_a_real_slurm_starts_one_agent_which_names_each_job_and_outlives_it(vm):
    vm.start_slurm()
    agents = []
    for _ in range(2):
        script = f"exec sleep 60 3<{vm.chip}"
        job = vm.run("sbatch", "--parsable", "--output=/dev/null", "--wrap", script)
        vm.device.set_enable(1)
        vm.status_when(lambda s, job=job: [each["slurm_job"] for each in s["workloads"]] == [job])
        page = Page(vm.get("/metrics"))
        assert page.value("tpu_workload_info", slurm_job=job) == 1
        assert page.value("tpu_node_info", zone="us-central1-f") == 1
        assert f"Slurm job {job}" in vm.run(f"{HOME}/bin/tpuguard", "status")
        vm.run("scancel", job)
        vm.device.set_enable(0)
        eventually(lambda: vm.slurm_state == "idle", pause=0.2)
        agents.append(vm.agents())
    [agent] = agents[0]
    assert agents[1] == [agent]
    assert "SLURM" not in vm.run("cat", agent.replace("comm", "environ"))


def test_under_systemd_the_prolog_installs_the_unit_once_and_starts_it(vm):
    unit = "/run/systemd/system/tpuguard.service"
    vm.run("mkdir", "-p", "/run/systemd/system")
    vm.stand_in(
        "systemctl",
        f"case $1 in is-active) test -e /run/active;; cat) test -e {unit};;\n"
        "*) echo $1 >>/run/calls; test $1 != start || touch /run/active;; esac",
    )
    (vm.home / "off").touch()
    vm.run(PROLOG)
    vm.run("test", "!", "-e", unit)
    (vm.home / "off").unlink()
    vm.run(PROLOG)
    vm.run(PROLOG)
    assert vm.run("cat", "/run/calls").split() == ["daemon-reload", "start"]
    assert vm.run("cat", unit) == UNIT.read_text().strip()
    assert f"EnvironmentFile=-{HOME}/tpuguard.env" in vm.run("cat", f"{unit}.d/slurm.conf")
    assert vm.agents() == []


@pytest.mark.parametrize(("one_process", "started"), [(True, "daemon-reload start"), (False, "")])
def test_the_prolog_needs_the_sensors_unit_unless_the_other_runs_both_halves(vm, one_process, started):
    vm.run("mkdir", "-p", "/run/systemd/system")
    vm.stand_in("systemctl", "case $1 in is-active | cat) exit 1;; *) echo $1 >>/run/calls;; esac")
    vm.stand_in("logger", 'echo "$*" >>/run/syslog')
    (vm.home / SENSOR_UNIT.name).unlink()
    if one_process:
        (vm.home / UNIT.name).write_text("[Service]\nExecStart=/usr/bin/env tpuguard run\n")
    vm.run(PROLOG)
    assert vm.run("cat", "/run/calls", check=False).split() == started.split()
    assert (SENSOR_UNIT.name in vm.run("cat", "/run/syslog", check=False)) != one_process


@pytest.mark.parametrize(
    ("systemctl", "logged"),
    [(None, "is missing"), ("test $1 = cat", "systemctl status"), ("sleep 600", "over 3 s")],
)
def test_the_prolog_succeeds_whatever_goes_wrong_and_says_why(vm, systemctl, logged):
    vm.stand_in("logger", 'echo "$*" >>/run/syslog')
    if systemctl:
        vm.run("mkdir", "-p", "/run/systemd/system")
        vm.stand_in("systemctl", systemctl)
    else:
        (vm.home / "bin/tpuguard").unlink()
    assert vm.run(PROLOG) == ""
    assert logged in vm.run("cat", "/run/syslog")
