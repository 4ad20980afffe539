"""The real TensorBoard reader, and the real uploader package with the Vertex AI client replaced."""

import os
import signal
import subprocess

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.process import PATIENT, TPUGUARD, assert_refused, eventually, tpuguard
from tpuguard.tensorboard.event_files import EventFiles

pytestmark = pytest.mark.slow

VERTEX = ["--vertex-project=p", "--vertex-location=l", "--vertex-experiment=e", "--vertex-tensorboard=t"]
AIPLATFORM = """
import os
from types import SimpleNamespace as Thing

class PermissionDenied(Exception):
    pass

def _call(name, result=None):
    def call(*_, **options):
        print(name, *options.values(), flush=True)
        if name == os.environ.get("FAIL_AT"):
            raise PermissionDenied("403 no")
        return result
    return call

init, start_upload_tb_log, end_upload_tb_log = _call("init"), _call("start"), _call("end")
tensorboard = Thing(
    Tensorboard=Thing(list=_call("list", [Thing(display_name="t", name="7")])),
    TensorboardExperiment=Thing(list=lambda _: [Thing(display_name="e", resource_name="a/b")]),
)
"""


def read(logdir):
    events = EventAccumulator(str(logdir)).Reload()
    return {
        tag: [(e.step, round(e.value, 4)) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_values_are_written_and_a_hold_leaves_a_gap(rig, tmp_path):
    files, job = EventFiles(tmp_path), rig.reading_job()
    files.write(rig.agent.exporter.status(), 100)
    rig.time.play(rig.host.crash(job))
    rig.run(2)
    files.write(rig.agent.exporter.status(), 130)
    rig.reading_job()
    files.write(rig.agent.exporter.status(), 160)
    files.close()
    scalars = read(tmp_path)
    assert scalars["tpu_tensorcore_utilization_ratio/chip3"] == [(100, 0.7616), (160, 0.7616)]
    assert len(scalars) == 6 * 4


@pytest.fixture
def setting(node, run_agent, tmp_path):
    (folder := tmp_path / "google/cloud").mkdir(parents=True)
    (folder / "aiplatform.py").write_text(AIPLATFORM)
    agent = run_agent(prefix=PATIENT)
    agent.page_when(lambda page: page.tensorcore)
    arguments = ["tensorboard", "--agent-url", agent.url, "--logdir", str(tmp_path / "new logs"), *VERTEX]
    return agent, arguments, {"PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_it_outlives_the_agent_and_a_signal_stops_the_uploader_once(setting, tmp_path, ending):
    agent, arguments, env = setting
    logdir = tmp_path / "new logs"
    # Undoes a nohup that the tests may run under.
    command = ["env", "--default-signal", *TPUGUARD, *arguments]
    with subprocess.Popen(command, env=os.environ | env, stdout=-1, stderr=-1, text=True) as process:
        try:
            eventually(lambda: logdir.exists() and read(logdir))
            agent.stop()
            eventually(lambda: "Leaving a gap" in process.stderr.readline())
        finally:
            process.send_signal(ending)
        calls = process.stdout.read().splitlines()
    assert (process.returncode, calls[0], calls[-2:]) == (0, "init p l", [f"start 7 e {logdir}", "end"])
    assert read(logdir)["tpu_hbm_bandwidth_utilization_ratio/chip0"][0][1] == 0.5806


@pytest.mark.parametrize(("step", "stops"), [("list", 0), ("start", 1)])
def test_a_permission_error_names_the_role_and_the_api(setting, step, stops):
    _, arguments, env = setting
    result = tpuguard(*arguments, env=env | {"FAIL_AT": step})
    assert (result.returncode, result.stderr.count("\n"), result.stdout.split().count("end")) == (1, 1, stops)
    assert "roles/aiplatform.user, and the Vertex AI API" in result.stderr


def test_bad_options_are_refused(tmp_path):
    assert_refused(
        tpuguard("tensorboard", "--logdir", tmp_path, *VERTEX[:2]),
        "--vertex-experiment",
        "--vertex-tensorboard",
    )
    assert_refused(tpuguard("tensorboard", "--logdir", "gs://bucket/logs"), "not a local folder")
