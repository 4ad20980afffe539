"""The real W&B client, `wandb-core` and its helper, offline, with a simulated TPU in /sys."""

import pytest

from tests.real_collectors.releases import POLLING_WANDB
from tests.real_collectors.wandb_run import TENSORCORE
from tests.support.process import eventually

pytestmark = POLLING_WANDB
POLICY = {"WANDB_LIBTPU_PATH": "/proc/version"}
# It draws on a terminal, and stops when nobody reads that. Later releases keep `beta leet` as an alias.
LIVE_MONITOR = """
import os, pty, threading
pid, terminal = pty.fork()
if pid == 0:
    import libtpu
    os.environ["TPU_LIBRARY_PATH"] = libtpu.get_library_path()
    os.execv(sys.executable, [sys.executable, "-m", "wandb", "beta", "leet", "symon"])
threading.Thread(target=lambda: all(iter(lambda: os.read(terminal, 4096), b"")), daemon=True).start()
"""


def test_unguarded_it_reads_vbar(agent, job_vbar, start_wandb):
    run = start_wandb(agent.url, guarded=False)
    assert run.samples(TENSORCORE)[0] == pytest.approx(79.16)
    run.finish()
    assert job_vbar.reads >= 3


def test_guarded_it_gets_the_agents_values_and_only_its_own_programs_change(
    agent, job_vbar, start_wandb, root
):
    """It has the policy's variable too, which would leave it without values."""
    run = start_wandb(agent.url, **POLICY)
    assert run.samples(TENSORCORE)[0] == 25
    run.job.run("import subprocess; child = subprocess.Popen(['cat'], stdin=-1, stdout=-1, bufsize=0)")
    # Its environment reads as empty until the kernel has finished starting it.
    run.job.run("child.stdin.write(b'x'); child.stdout.read(1)")
    ours = {
        "VBAR_CONTROL_SERVICE_URL": f"unix://{root}/gateway.sock",
        "TPUGUARD_JOB_GUARDED": "1",
        "TPU_SDK_GRPC_TIMEOUT_SEC": "2",
        "WANDB_LIBTPU_PATH": None,
    }
    own = dict.fromkeys(ours) | POLICY | {"VBAR_CONTROL_SERVICE_URL": job_vbar.address}
    seen = run.environments | {"the job": run.job.value("dict(os.environ)")}
    assert {program: {name: each.get(name) for name in ours} for program, each in seen.items()} == {
        "wandb-core": ours,
        "helper": ours,
        "cat": own,
        "the job": own,
    }
    assert run.job.value("changed") == {"WANDB_SERVICE"}
    run.finish()
    assert job_vbar.reads == 0


def test_the_policy_alone_stops_its_reads_and_their_values(agent, job_vbar, start_wandb):
    run = start_wandb(agent.url, guarded=False, **POLICY)
    run.samples("memory_percent", 4)
    assert ("helper" in run.environments, TENSORCORE in run.metrics) == (True, False)
    run.finish()
    assert job_vbar.reads == 0


def test_without_the_agent_the_run_keeps_its_other_metrics_and_ends(lost_agent, job_vbar, start_wandb):
    run = start_wandb(lost_agent.url)
    run.samples("memory_percent", 2)
    assert ("helper" in run.environments, TENSORCORE in run.metrics) == (True, False)
    run.finish()
    assert job_vbar.reads == 0


def test_the_setting_that_the_alert_advises_stops_its_reads(node, job_vbar, start_wandb):
    run = start_wandb(None, guarded=False, stats=False)
    assert "helper" not in run.environments
    run.finish()
    assert job_vbar.reads == 0


def test_its_live_monitor_is_guarded_too(agent, job_vbar, start_on_tpu):
    start_on_tpu(agent.url, ["unshare", "--pid", "--fork", "--kill-child"]).run(LIVE_MONITOR)
    eventually(
        lambda: job_vbar.reads or agent.page.value("tpuguard_gateway_requests_total", outcome="ok"), 90
    )
    assert job_vbar.reads == 0
