"""What `tpuguard run` says of real collectors, on a real /proc that shows only the test's own processes."""

import pytest

from tests.real_collectors.releases import ML_DIAGNOSTICS, POLLING_WANDB, WANDB, each_release
from tests.support.process import eventually
from tpuguard.sim.tree import create_devices


@pytest.fixture
def agent(run_agent, root):
    create_devices(root, "v6e", 4, idle_enable=0)
    (root / "proc").symlink_to("/proc")
    return run_agent(prefix=["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])


@pytest.fixture
def beside_it(agent):
    spaces = f"/proc/{agent.process.pid}/ns"
    return ["nsenter", f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt"]


def reported(agent):
    return {(each["kind"], each["guarded_by"]): each["pid"] for each in agent.status["collectors"]}


@POLLING_WANDB
def test_it_tells_the_guarded_from_the_unguarded(agent, beside_it, start_wandb):
    def start(guarded):
        run = start_wandb(agent.url, beside_it, guarded=guarded)
        # Its first scan is long past when it imports the SDK.
        run.job.data("duty_cycle_pct")
        return run.job.value("os.getpid()")

    guarded = start(guarded=True)
    eventually(lambda: len(reported(agent)) == 2)
    assert set(reported(agent)) == {("libtpu-sdk", "tpuguard-job"), ("wandb", "tpuguard-job")}
    assert agent.alerts("UnguardedCollector") == []

    unguarded = start(guarded=False)
    eventually(lambda: len(reported(agent)) == 4 and agent.alerts("UnguardedCollector"))
    found = reported(agent)
    assert (found["libtpu-sdk", "tpuguard-job"], found["libtpu-sdk", None]) == (guarded, unguarded)
    assert ("wandb", None) in found


@each_release(WANDB)
def test_wandb_is_reported_only_if_it_reads(
    release, agent, beside_it, start_wandb, start_job, path, job_vbar
):
    start_wandb(agent.url, beside_it, guarded=False).samples("memory_percent", 4)
    # The scan that finds this later process has seen all of W&B's.
    start_job(agent.url, path=path, prefix=beside_it).data("duty_cycle_pct")
    eventually(lambda: ("libtpu-sdk", "tpuguard-job") in reported(agent))
    polls = release.number >= (0, 26)
    assert (job_vbar.reads > 0, ("wandb", None) in reported(agent)) == (polls, polls)
    eventually(lambda: agent.alerts("UnguardedCollector") == ["firing"] * polls)


@each_release(ML_DIAGNOSTICS)
def test_ml_diagnostics_is_named_with_the_remedy_for_its_release(
    release, agent, beside_it, prepare_diagnostics, job_vbar
):
    prepare_diagnostics(agent.url, prefix=beside_it).start()
    assert set(eventually(lambda: reported(agent))) == {("ml-diagnostics", "tpuguard-job")}
    assert agent.alerts("UnguardedCollector") == []

    # The policy's variable must not hide a release that ignores it.
    variable = "true" if release.number < (1, 0, 4) else None
    run = prepare_diagnostics(agent.url, prefix=beside_it, guarded=False, MLRUN_SKIP_LIBTPU=variable).start()
    eventually(lambda: agent.alerts("UnguardedCollector") and job_vbar.reads)
    assert ("ml-diagnostics", None) in reported(agent)
    advice = (
        "off, pass log_system_metrics"
        if run.has_switch
        else "has no switch"
        if variable
        else "set MLRUN_SKIP"
    )
    assert advice in agent.message("UnguardedCollector")
