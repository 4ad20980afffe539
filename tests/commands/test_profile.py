import json
import shlex
import sys

import pytest

from tests.support.process import PATIENT, assert_refused, tpuguard
from tpuguard.commands.profile import GCLOUD_DURATION
from tpuguard.process.errors import UnreachableError
from tpuguard.profile import gcloud
from tpuguard.profile.trigger import Trigger
from tpuguard.sim import replies

pytestmark = pytest.mark.slow

REQUIRED = ["--location=us-east5", "--machine-learning-run=run; touch x", "--targets=a,b"]
GCLOUD = f"""#!{sys.executable}
import json, os, sys, time
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
time.sleep(float(os.environ.get("SLEEP", 0)))
sys.exit(os.environ.get("FAILURE"))
"""


@pytest.fixture
def profile(node, run_agent, tmp_path):
    (tmp_path / "gcloud").write_text(GCLOUD)
    (tmp_path / "gcloud").chmod(0o755)
    (calls := tmp_path / "gcloud.calls").touch()
    agent = run_agent(prefix=PATIENT)
    agent.page_when(lambda page: page.tensorcore)

    def run(*arguments, **env):
        own = ("profile", "stall", "--agent-url", agent.url, *REQUIRED)
        result = tpuguard(*own, *arguments, env={"PATH": str(tmp_path)} | env)
        result.calls = list(map(json.loads, calls.read_text().splitlines()))
        return result

    return run


def test_gclouds_options_are_passed_as_a_list(profile):
    level = "--host-tracer-level=host-tracer-level-verbose"
    dry, result = profile("--dry-run"), profile("--async", level, "--", "--account=a b")
    [call] = result.calls
    assert (result.returncode, call[:5]) == (
        0,
        ["alpha", "mldiagnostics", "profiler-session", "capture", "stall"],
    )
    assert set(call[5:]) == {*REQUIRED, "--duration=5s", "--async", level, "--account=a b"}
    assert (dry.calls, set(shlex.split(dry.stdout)) > set(REQUIRED)) == ([], True)


def test_only_a_stall_is_captured_and_only_so_often(profile):
    busy = profile("--when-below=0.3", "--for=0.2s", "--timeout=1s")
    assert (busy.returncode, busy.calls, "to fall below 30%" in busy.stderr) == (1, [], True)
    stalled = profile("--when-below=0.9", "--for=0.2s", "--max-captures=2")
    assert [call[4] for call in stalled.calls] == ["stall", "stall-2"]


def test_options_that_cannot_work_are_refused_at_once():
    for options in (["--for=1m"], ["--when-below=0.3", "--for=2h"], ["--duration=banana"]):
        assert_refused(tpuguard("profile", "stall", *REQUIRED, *options), options[-1].partition("=")[0])


@pytest.mark.parametrize("text", ["5s", "5", "500ms", "1.5s", ".5s", "1m30s", "1m30", "PT1M30S", "p5s"])
def test_gclouds_durations_are_accepted(text):
    assert GCLOUD_DURATION.convert(text, None, None) == text


@pytest.mark.parametrize(
    "text", ["1.2.3s", ".", "..s", "PT", "5ss", "1" * 100_000 + "x"], ids=lambda t: t[:9]
)
def test_other_durations_are_refused_however_long(text):
    assert_refused(tpuguard("profile", "stall", *REQUIRED, "--duration", text), "--duration")


def test_a_long_complaint_from_gcloud_is_explained():
    script = "import sys; sys.exit('permission ' * 300_000 + 'Invalid choice')"
    with pytest.raises(UnreachableError, match="components install"):
        gcloud.run([sys.executable, "-c", script], 60)


def test_gclouds_failures_are_explained(profile):
    assert_refused(profile(PATH="/nowhere"), "gcloud is not on PATH")
    denied = profile("--max-captures=3", FAILURE="ERROR: PERMISSION_DENIED")
    assert (denied.returncode, len(denied.calls), "allowlist" in denied.stderr) == (1, 1, True)
    assert "did not end in 1s" in profile("--timeout=1s", SLEEP="30").stderr


def seconds_until(rig, trigger, limit):
    for second in range(limit):
        if not trigger.waiting_for(rig.agent.exporter.status(), rig.time.now()):
            return second
        rig.run(1)
    return None


def test_it_waits_for_a_job_to_settle_and_an_idle_host_is_no_stall(rig):
    assert seconds_until(rig, Trigger(0.3, 120), 400) is None
    rig.start_job()
    assert 60 <= seconds_until(rig, Trigger(None, 120), 400) <= 62


def test_missing_metrics_are_no_stall_and_restart_the_count(rig):
    stalled = replies.host_metrics(4)
    for chip in stalled.chips:
        chip.metrics[-1].utilization = 5
    rig.vbar.reply = stalled.SerializeToString()
    rig.reading_job()
    trigger = Trigger(0.3, 80)
    rig.host.journal.fault = "error"
    assert seconds_until(rig, trigger, 200) is None
    rig.host.journal.fault = ""
    rig.run_until_read()
    assert 80 <= seconds_until(rig, trigger, 400) <= 95
