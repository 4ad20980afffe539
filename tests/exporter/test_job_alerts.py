"""Alerts that a job is in trouble."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.api_server import pod
from tests.support.cluster import tell
from tests.support.jobs import in_pod
from tests.support.process import eventually
from tests.support.runtime import facts
from tpuguard.model.look import Halt
from tpuguard.sensor.host.halts import HaltWatch
from tpuguard.sensor.host.procfs import PF_EXITING, Procfs

HANG, SLICE = "megascale.error.detected.gauge", "slice.error.detected.gauge"


@pytest.mark.parametrize(
    ("metric", "labels", "alert", "kind"),
    [
        (HANG, {"error_type": "HANG_DETECTED"}, "JobHung", "hang"),
        (
            SLICE,
            {"type": "ICI", "error_message": "link\x1b[2J down " + "x" * 9000},
            "SliceError",
            "slice_error",
        ),
    ],
)
def test_the_runtimes_own_errors(jobs, metric, labels, alert, kind):
    tell(jobs.rig, pod("a", chips=1), pod("b", chips=1))
    jobs.start([0], 50, cgroup=in_pod("a"))
    answers = jobs.start([1], 50, cgroup=in_pod("b")).server.answers
    for value, states in ((0, []), (1, ["firing"]), (0, ["firing", "resolved"])):
        answers[metric] = facts((value, labels))
        jobs.rig.run(30)
        page = jobs.run(2)
        assert (page.value("tpu_job_error", kind=kind, workload_pod="b"), jobs.rig.alerts(alert)) == (
            value,
            states,
        )
        assert "down" not in "".join(str(sample.labels) for sample in page.samples)
    line = next(notice for notice in jobs.rig.log if notice.name == alert)
    (event,) = (
        each for each in jobs.rig.history()["events"] if each["kind"] == "alert" and each["subject"] == alert
    )
    assert (line.workload, len(line.message) < 600, event["message"].isprintable()) == ("ml/b", True, True)
    assert labels.get("type", "HANG") in event["message"]
    assert len(json.dumps(event)) < 900


@pytest.mark.parametrize(
    ("state", "flags", "seconds", "words"),
    [("T", 0, 30, "stopped"), ("D", 0, 120, "stuck in the kernel"), ("D", PF_EXITING, 300, "exiting")],
)
def test_a_holder_that_does_not_run(jobs, state, flags, seconds, words):
    process = jobs.start([0], 50).process
    process.set_state(state, flags)
    jobs.run(1)
    jobs.rig.run(seconds - 5)
    jobs.run(1)
    assert jobs.rig.alerts("JobStopped") == []
    assert jobs.run(10).value("tpuguard_alert", alert="JobStopped") == 1
    assert f"Process {process.pid} (python3) has been {words}" in jobs.rig.message("JobStopped")
    process.set_state("S")
    jobs.run(2)
    assert jobs.rig.alerts("JobStopped") == ["firing", "resolved"]


def test_a_job_that_writes_a_long_checkpoint_is_not_stuck(jobs):
    process = jobs.start([0], 50).process
    process.set_state("D")
    for turn in range(1, 20):
        (process.folder / "schedstat").write_text(f"{turn} 0 {turn}\n")
        jobs.rig.run(20)
        jobs.run(1)
    assert jobs.rig.alerts("JobStopped") == []


def test_a_real_stopped_process():
    with subprocess.Popen(["sleep", "60"]) as process:
        watch = HaltWatch(Procfs(Path("/")), process.pid)
        os.kill(process.pid, signal.SIGSTOP)
        eventually(lambda: (first := watch.check(1)) and first[0] is Halt.STOPPED and watch.check(2) == first)
        os.kill(process.pid, signal.SIGCONT)
        eventually(lambda: watch.check(3) is None)
        process.kill()
