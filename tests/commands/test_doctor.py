import json
import shutil
import subprocess

import pytest

from tests.support.process import TPUGUARD, assert_refused, tpuguard
from tpuguard.model import recording
from tpuguard.sim.node import play
from tpuguard.sim.replay import Replay

pytestmark = pytest.mark.slow


def arguments(node):
    return ["doctor", "--host-root", node.host.root, "--vbar-address", node.vbar_server.address]


def problems(node, *more):
    result = tpuguard(*arguments(node), "--output", "json", *more)
    found = [check for check in json.loads(result.stdout)["checks"] if check["result"] in ("warn", "fail")]
    assert all(check["fix"] for check in found)
    assert result.returncode == any(check["result"] == "fail" for check in found)
    return {check["check"]: check["result"] for check in found}


def test_a_healthy_host_passes_in_plain_text_with_no_call_and_no_lock(node, run_agent):
    agent = run_agent("--settle", "1h")
    result = tpuguard(*arguments(node))
    assert (result.returncode, result.stdout.count("OK "), "\x1b" in result.stdout) == (0, 6, False)
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert (node.vbar_server.methods_called, agent.page.holds) == (set(), {"settling"})


@pytest.mark.parametrize(
    ("harm", "expected"),
    [
        (lambda node: node.host.devices[1].unbind(), {"chips": "fail", "holders": "warn"}),
        (lambda node: shutil.rmtree(node.host.root / "sys"), {"chips": "fail"}),
        (
            lambda node: shutil.rmtree(node.host.root / "proc"),
            {"procfs": "fail", "holders": "fail", "vBAR agent": "warn"},
        ),
        (lambda node: node.job.process.remove(), {"holders": "warn"}),
        (lambda node: node.vbar_server.close(), {"socket": "fail"}),
        (lambda node: node.host.kill_vbar_agent(), {"vBAR agent": "warn"}),
        (lambda node: node.host.set_vbar_agent_memory(149 * 2**20), {"vBAR agent": "fail"}),
        (lambda node: node.host.spawn("tpu-top"), {"collectors": "fail"}),
    ],
)
def test_each_fault_is_found_and_has_a_fix(node, harm, expected):
    harm(node)
    assert problems(node) == expected


def test_a_missing_permission_is_named(node, api):
    assert problems(node, *api.flags) == {}
    api.refusals["watch", "nodes"] = 403
    result = tpuguard(*arguments(node), *api.flags)
    assert (result.returncode, "The agent may not watch nodes." in result.stdout) == (1, True)
    assert api.writes == []


def test_a_recording_names_nothing_and_replays(node, make_rig, root):
    node.job.process.name = "secret-model"
    node.job.process.set_state("S")
    node.host.vbar_agent.open("/dev/vfio/2")
    command = [*TPUGUARD, *arguments(node), "--record", "10m"]
    with subprocess.Popen(command, stdout=-1, stderr=subprocess.DEVNULL, text=True) as doctor:
        lines = [doctor.stdout.readline(), doctor.stdout.readline()]

        def record_until(check):
            while not check(recording.parse(lines, "it").frames[-1]):
                lines.append(doctor.stdout.readline())

        # Each stage lasts until it has been recorded, however late the recorder gets to run.
        next(crash := node.host.crash(node.job))
        record_until(lambda frame: any(process.dying for process in frame.processes))
        play(crash)
        record_until(lambda frame: not any(device.enable for device in frame.devices))
        play(node.host.open(node.host.new_job()))
        record_until(lambda frame: any((p.id, p.vfio_devices) == (2, 4) for p in frame.processes))
        doctor.terminate()
        lines += doctor.stdout.readlines()
    assert (doctor.returncode, node.vbar_server.methods_called) == (0, set())
    assert [word for word in ("secret", "0000:", str(root)) if word in "".join(lines)] == []

    timeline = recording.parse(lines, "it")
    first = timeline.frames[0]
    assert [(p.role, p.nodes) for p in first.processes] == [("vbar-agent", (2,)), ("job", (0, 1, 2, 3))]
    assert any(process.dying for frame in timeline.frames for process in frame.processes)

    node.close()
    for folder in ("sys", "proc", "sim"):
        shutil.rmtree(root / folder)
    rig = make_rig(interval=0.1, settle=0.5)
    rig.time.play(Replay(rig.host, timeline).script())
    rig.run_until_read()
    assert rig.host.journal.resets() == (8, 8)
    assert rig.page.value("tpuguard_hold_seconds_total", reason="holder_exiting") > 0
    assert not any(read.started_in_reset for read in rig.reads)


FRAME = '{"seconds":%s,"devices":[{"present":true,"bound":true,"enable":%s}],"processes":[],'
FRAME += '"vbar_agent_mib":null,"plugin_checksum_errors":0}'
VERSION_1 = ['{"format": "tpuguard-recording", "version": 1, "generation": "v6e", "chips": 1}']
VERSION_1 += [FRAME % (0, 0), FRAME % (0.01, 1)]


def replay(root, lines):
    (root / "timeline").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return tpuguard("sim", "--root", root / "sim-root", "--replay", root / "timeline")


def test_a_version_1_recording_replays_as_a_terminal_saved_it(root):
    assert "Replayed 2 frames: 1 resets" in replay(root, ["$ tpuguard doctor", "", *VERSION_1]).stdout


@pytest.mark.parametrize(
    ("lines", "words"),
    [([], "no timeline"), (['{"version": 2}'], "version 1"), ([*VERSION_1, '{"seconds":'], "line 4")],
)
def test_a_bad_recording_is_refused(root, lines, words):
    assert_refused(replay(root, lines), words)
