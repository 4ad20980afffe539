"""Finding other collectors, on a simulated /proc and on the real one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api_server import pod
from tests.support.cluster import start, tell
from tests.support.collectors import SDK, dress, script
from tests.support.needs import need_sdk
from tests.support.process import eventually
from tpuguard.model.collectors import MARKER_LINK
from tpuguard.model.old_words import fields_of_line
from tpuguard.sensor.collectors.scan import CollectorScan
from tpuguard.sensor.host import process_memory
from tpuguard.sensor.host.procfs import PF_FORKNOEXEC, Procfs

GATEWAY = "unix:///run/tpuguard/gateway.sock"


def found(rig):
    rig.agent.sensor.collectors.refresh()
    rig.run(1)
    return {s.labels["kind"]: s.value for s in rig.page.series("tpu_foreign_collectors") if s.value}


@pytest.fixture
def rig(make_rig):
    return make_rig(gateway_address=GATEWAY)


@pytest.mark.parametrize(
    ("name", "command", "maps", "kind"),
    [
        ("tpu-info", ["/usr/bin/python3", "/usr/bin/tpu-info", "--streaming"], SDK, "tpu-info"),
        ("python3.11", ["python3.11", "-u", "-X", "dev", "-m", "tpu_info.cli"], "", "tpu-info"),
        ("python", ["python", "/venv/bin/tpu-top"], "", "tpu-top"),
        ("watch", ["watch", "-n", "1", "tpu-info --metric hbm_usage"], "", "tpu-info"),
        ("watch", ["watch", "-n1", "date; env A=1 tpu-top"], "", "tpu-top"),
        ("tpu-info", ["tpu-info", "--version"], SDK, None),
        ("wandb-symon", ["/x/wandb-symon"], "", "wandb"),
        ("wandb-xpu", ["/x/wandb-xpu"], "", "wandb"),
        ("gpu_stats", ["/x/wandb/bin/gpu_stats"], "", None),
        ("python3", ["python3", "poll.py"], SDK + " (deleted)", "libtpu-sdk"),
        ("python3", ["python3", "train.py", "--note", "tpu-info"], "/x/libtpu/libtpu.so", None),
        ("python3", ["python3", "train.py", "--version", "2"], SDK, "libtpu-sdk"),
        ("python3", ["python3", "-m", "pip", "install", "tpu-info"], "", None),
        ("grep", ["grep", "tpu-info", SDK], "", None),
        ("watch", ["watch", "pgrep tpu-info"], "", None),
        ("python3", ["python3", "-P", "/opt/tpuguard/backends/libtpu_child.py"], SDK, None),
        ("tpu-device-plug", ["/tpu-device-plugin"], SDK, None),
    ],
)
def test_what_counts_as_a_collector(rig, name, command, maps, kind):
    dress(rig.host.spawn(name), command, maps)
    assert found(rig) == ({kind: 1} if kind else {})
    assert rig.alerts("UnguardedCollector") == (["firing"] if kind else [])
    assert "s3cret" not in rig.page.text + json.dumps(rig.agent.exporter.status()) + str(rig.log)


@pytest.mark.parametrize(
    ("releases", "skip", "kind", "advice"),
    [
        (["0.5.11"], "", "ml-diagnostics", "0.5.11 has no switch"),
        (["1.0.3"], "true", "ml-diagnostics", "1.0.3 has no switch, and ignores MLRUN_SKIP_LIBTPU"),
        (["1.0.4"], "", "ml-diagnostics", "1.0.4 off, set MLRUN_SKIP_LIBTPU=true"),
        (["1.0.4"], "True", "libtpu-sdk", "off, remove its calls"),
        (["1.0.5"], "false", "ml-diagnostics", "off, pass log_system_metrics=False"),
        (["1.0.13rc1"], "true", "libtpu-sdk", "off, remove its calls"),
        ([], "true", "ml-diagnostics", "needs 1.0.5 or later"),
        (["1.0.4", "1.0.13"], "true", "ml-diagnostics", "needs 1.0.5 or later"),
    ],
)
def test_ml_diagnostics_gets_the_advice_that_fits_its_release(rig, releases, skip, kind, advice):
    process = script(rig)
    (process.folder / "environ").write_text(f"MLRUN_SKIP_LIBTPU={skip}\0")
    for ending in ("", *(f"-{release}.dist-info" for release in releases)):
        (process.folder / f"root/opt/my env/site-packages/google_cloud_mldiagnostics{ending}").mkdir(
            parents=True
        )
    assert found(rig) == {kind: 1}
    assert advice in rig.message("UnguardedCollector")


def test_datadog_counts_only_while_it_is_connected_to_the_vbar_agent(rig):
    agent = dress(rig.host.spawn("agent"), ["agent", "run"])
    (agent.folder / "exe").symlink_to("/opt/datadog-agent/bin/agent/agent")
    (agent.folder / "net").mkdir()
    row = "0: 0100007F:9C40 0100007F:20A1 01 00000000:00000000 00:00000000 00000000 0 0 777 1"
    (agent.folder / "net/tcp").write_text(f"sl local_address rem_address st\n{row}\n")
    assert found(rig) == {}
    agent.open("socket:[777]")
    rig.run(300)
    assert found(rig) == {"datadog": 1}


@pytest.mark.parametrize(
    ("address", "guarded"),
    [
        (GATEWAY, True),
        ("unix:/mnt/gateway.sock", True),
        ("unix:///var/run/tpu-plugin/vbar.sock", False),
        ("10.0.0.1:8353", False),
    ],
)
def test_one_that_uses_the_gateway_is_listed_as_guarded(rig, address, guarded):
    script(rig, address=address)
    assert bool(found(rig)) == bool(rig.alerts("UnguardedCollector")) == (not guarded)
    assert [each["guarded"] for each in rig.agent.exporter.status()["collectors"]] == [guarded]


def test_the_alert_names_the_process_and_its_pod_and_resolves(rig):
    tell(rig, pod("monitor", chips=0))
    process = script(rig, pod_name="monitor")
    rig.host.spawn("python3", parent=process.pid).set_state("S", PF_FORKNOEXEC)
    dress(worker := rig.host.spawn("python3", parent=process.pid), ["python3"], SDK)
    worker.set_state("S", PF_FORKNOEXEC)
    assert found(rig) == {"libtpu-sdk": 1}
    message = rig.message("UnguardedCollector")
    assert message.startswith(f"Process {process.pid} (python3) in pod ml/monitor")
    assert "may be polling" in message
    assert f"set VBAR_CONTROL_SERVICE_URL={GATEWAY} on its container" in message
    process.remove()
    worker.remove()
    assert (found(rig), rig.alerts("UnguardedCollector")) == ({}, ["firing", "resolved"])


@pytest.mark.parametrize("kind_of_pod", ["requests TPUs", "claims devices", "unknown"])
def test_a_pod_that_may_run_a_job_is_never_told_to_set_the_variable(rig, kind_of_pod):
    item = pod(chips=4 if kind_of_pod == "requests TPUs" else 0)
    if kind_of_pod == "claims devices":
        item["spec"]["resourceClaims"] = [{"name": "tpus"}]
    tell(rig, *([] if kind_of_pod == "unknown" else [item]))
    script(rig, pod_name="train")
    found(rig)
    message = rig.message("UnguardedCollector")
    assert "on its container" not in message
    assert "install tpuguard-job" in message
    assert (
        ("VBAR_CONTROL" in message)
        == ("Never set that for a whole pod" in message)
        == (kind_of_pod == "unknown")
    )


def test_a_job_is_examined_once_after_it_settles_and_its_workers_never(rig, monkeypatch):
    read, sdk_folder = [], process_memory.sdk_folder
    monkeypatch.setattr(process_memory, "sdk_folder", lambda p, pid: read.append(pid) or sdk_folder(p, pid))
    job = start(rig)
    dress(job.process, ["python3", "train.py"], SDK)
    worker = dress(rig.host.fork(job), ["python3", "train.py"], SDK)
    rig.run(5)
    assert (found(rig), job.process.pid in read) == ({}, False)
    for name in ("a", "b", "c"):
        rig.run(400)
        assert found(rig) == {"libtpu-sdk": 1}
        job.process.name = name
        job.process.set_state("S")
    assert (read.count(job.process.pid), read.count(worker.pid)) == (1, 0)
    assert "VBAR_CONTROL_SERVICE_URL" not in rig.message("UnguardedCollector")


@pytest.mark.parametrize("holds", [True, False])
def test_an_sdk_that_is_imported_later_is_found_within_two_scans(rig, holds):
    process = dress(start(rig).process if holds else rig.host.spawn("python3"), ["python3", "train.py"])
    for _ in range(4):
        rig.run(100)
        assert found(rig) == {}
    dress(process, ["python3", "train.py"], SDK).load_code(2**20)
    rig.run(30)
    assert found(rig) == {"libtpu-sdk": 1}


def test_a_job_that_keeps_compiling_is_examined_ever_more_rarely(rig, monkeypatch):
    read, sdk_folder = [], process_memory.sdk_folder
    monkeypatch.setattr(process_memory, "sdk_folder", lambda p, pid: read.append(pid) or sdk_folder(p, pid))
    process = dress(start(rig).process, ["python3", "train.py"])
    for _ in range(60):
        process.load_code(2**20)
        rig.run(29)
        found(rig)
    assert 5 <= read.count(process.pid) <= 7


def test_a_holder_is_examined_though_its_neighbour_never_settles(rig):
    dress(start(rig, devices=rig.host.devices[:1]).process, ["python3", "train.py"], SDK)
    for _ in range(4):
        neighbour = rig.start_job(devices=rig.host.devices[1:])
        rig.run(30)
        kinds = found(rig)
        rig.time.play(rig.host.crash(neighbour))
    assert kinds == {"libtpu-sdk": 1}


def test_the_real_kernel_shows_a_library_being_loaded_and_the_marker(root):
    code = "import os; input(); import _ssl; os.memfd_create('tpuguard-job'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", f"print(flush=True); {code}"], stdin=-1, stdout=-1
    ) as process:
        process.stdout.readline()
        procfs = Procfs(Path("/"))
        before = procfs.code_size(process.pid)
        process.stdin.write(b"\n")
        process.stdin.flush()
        process.stdout.readline()
        assert procfs.code_size(process.pid) > before > 0
        assert MARKER_LINK in dict(procfs.links(process.pid)).values()
        process.kill()


@pytest.mark.parametrize(
    ("name", "environment", "marker", "guard"),
    [
        ("python3", "", True, "tpuguard-job"),
        ("python3", "TPUGUARD_JOB_GUARDED=1\0WANDB_LIBTPU_PATH=/proc/version", False, None),
        ("wandb-symon", "TPUGUARD_JOB_GUARDED=1", False, "tpuguard-job"),
        ("wandb-symon", "WANDB_LIBTPU_PATH=/proc/version", False, "variable"),
        ("wandb-symon", "WANDB_LIBTPU_PATH=/dev/null", True, None),
    ],
)
def test_what_guards_a_collector_is_reported(rig, name, environment, marker, guard):
    process = dress(rig.host.spawn(name), [name], SDK)
    (process.folder / "environ").write_text(f"{environment}\0")
    if marker:
        process.open(MARKER_LINK)
    assert bool(found(rig)) == bool(rig.alerts("UnguardedCollector")) == (guard is None)
    assert [each["guarded_by"] for each in rig.agent.exporter.status()["collectors"]] == [guard]


def test_a_pod_in_a_listed_namespace_is_told_once(node, run_agent, api):
    api.objects["pods"] = [pod("a"), pod("b", namespace="other")]
    for name in "ab":
        dress(node.host.spawn("python3"), ["python3", "poll.py"], SDK, pod_name=name)
    agent = run_agent(*api.flags, "--pod-event-namespace", "ml", "--no-events")
    eventually(lambda: api.writes)
    reads = agent.page.reads("ok")
    agent.page_when(lambda page: page.reads("ok") > reads + 3)
    ((verb, _, event),) = api.writes
    assert (verb, event["involvedObject"]["uid"], event["reason"]) == (
        "create",
        "uid-a",
        "UnguardedCollector",
    )
    assert "install tpuguard-job" in event["message"]


def test_a_process_that_goes_on_to_open_the_chips_is_no_longer_told_to_move(rig):
    process = script(rig)
    found(rig)
    process.open("/dev/vfio/0")
    assert found(rig) == {"libtpu-sdk": 1}
    assert "VBAR_CONTROL" not in rig.agent.exporter.status()["alerts"][0]["message"]


def test_watch_and_its_child_are_one_collector_with_the_address_that_watch_gives(rig):
    watch = dress(rig.host.spawn("watch"), ["watch", f"VBAR_CONTROL_SERVICE_URL={GATEWAY} tpu-info"])
    dress(rig.host.spawn("tpu-info", parent=watch.pid), ["tpu-info"], address=GATEWAY)
    assert (found(rig), len(rig.agent.exporter.status()["collectors"])) == ({}, 1)


def test_watch_is_guarded_once_one_of_its_runs_is(rig):
    watch = dress(rig.host.spawn("watch"), ["watch", "tpu-info"])
    # The processes between them are those of the real watch.
    fork = dress(rig.host.spawn("watch", parent=watch.pid), ["watch", "tpu-info"])
    fork.set_state("S", PF_FORKNOEXEC)
    shell = dress(rig.host.spawn("sh", parent=fork.pid), ["sh", "-c", "tpu-info"])
    run = dress(rig.host.spawn("tpu-info", parent=shell.pid), ["tpu-info"])
    assert found(rig) == {"tpu-info": 1}
    run.open(MARKER_LINK)
    assert found(rig) == {}
    for process in (run, shell, fork):
        process.remove()
    rig.run(400)
    assert found(rig) == {}
    assert [each["guarded_by"] for each in rig.agent.exporter.status()["collectors"]] == ["tpuguard-job"]


@pytest.mark.parametrize("host", ["[::]", "0.0.0.0"])
def test_a_gateway_on_every_address_is_not_given_as_the_address_to_use(make_rig, host):
    rig = make_rig(gateway_address=f"{host}:10432")
    script(rig)
    found(rig)
    assert "=<this node's tpuguard>:10432" in rig.message("UnguardedCollector")


def test_no_zero_is_shown_when_a_process_cannot_be_examined(rig):
    (rig.host.spawn("hidden").folder / "maps").mkdir()
    found(rig)
    assert rig.page.series("tpu_foreign_collectors") == []
    assert rig.page.value("tpuguard_signal_available", signal="collectors") == 0


def test_a_scan_that_blocks_does_not_delay_reads(node, run_agent):
    os.mkfifo(node.host.spawn("forking").folder / "cmdline")
    page = run_agent().page_when(lambda page: page.reads("ok") >= 5)
    assert page.value("tpuguard_signal_available", signal="collectors") == 0


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        ("from libtpu.sdk import tpumonitoring", ["libtpu-sdk"]),
        ("import libtpu, mmap; m = mmap.mmap(os.open(libtpu.get_library_path(), 0), 0, prot=1)", []),
    ],
)
def test_the_real_sdk_is_seen_in_the_real_procfs(root, code, kinds):
    need_sdk()
    (root / "proc").mkdir()
    command = [sys.executable, "-c", f"import os; {code}; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        (root / f"proc/{process.pid}").symlink_to(f"/proc/{process.pid}")
        scan = CollectorScan(Procfs(root), 30).scan(0, ())
    assert ([collector.kind for collector in scan.collectors], scan.complete) == (kinds, True)


def test_connections_are_seen_in_the_real_procfs(root):
    (root / "proc").symlink_to("/proc")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert not Procfs(root).connected_to(os.getpid(), port)
        with socket.create_connection(("127.0.0.1", port)):
            assert eventually(lambda: Procfs(root).connected_to(os.getpid(), port))


def test_a_lines_fields_are_those_that_its_words_give_in_an_event(rig):
    tell(rig, pod("a", chips=0))
    (rig.host.spawn("tpu-top").folder / "cgroup").write_text("0::/poduid-a/c0a")
    rig.agent.sensor.collectors.refresh()
    rig.run(2)
    [line] = [each for each in rig.log if each.name == "UnguardedCollector"]
    from_words = fields_of_line(line.message)
    assert [line.facts[key] for key in ("collector", "polls")] == [
        from_words["collector"],
        from_words["polls"],
    ]
    assert "ml/a" in from_words["collector"]
