"""Each job's chip time by phase, and its starts. tests/fleet plays a whole period against the truth."""

import pytest

from tests.support.api_server import pod
from tests.support.cluster import tell
from tests.support.collectors import dress
from tests.support.jobs import in_pod
from tests.support.slice_cluster import JOBSET
from tpuguard.sim import replies

SECONDS, STARTS = "tpu_job_chip_seconds_total", "tpu_job_starts_total"
INTERVAL = 2


@pytest.fixture
def jobs(make_jobs):
    jobs = make_jobs(interval=INTERVAL, settle=INTERVAL)
    tell(jobs.rig, pod())
    jobs.run(1)
    return jobs


def phases(jobs):
    """The number of chips in each phase, once any change has been noticed."""
    before = {s.labels["phase"]: s.value for s in jobs.run(5 * INTERVAL).series(SECONDS)}
    after = {s.labels["phase"]: s.value for s in jobs.run(2).series(SECONDS)}
    return {phase: n for phase in after if (n := round((after[phase] - before.get(phase, 0)) / 2))}


def train(jobs, duty, cgroup=None):
    return jobs.start(range(4), duty, cgroup=cgroup or in_pod("train"))


def close(jobs, job):
    jobs.rig.time.play(jobs.rig.host.close(job))


def set_duty(job, duty):
    job.server.answers.update(replies.runtime_metrics(4, duty))


def test_a_job_is_starting_until_its_first_work(jobs):
    assert phases(jobs) == {"starting": 4}
    job = train(jobs, 0.5)
    assert phases(jobs) == {"starting": 4}
    set_duty(job, 76)
    assert phases(jobs) == {"busy": 3, "waiting": 1}
    set_duty(job, 0)
    assert phases(jobs) == {"waiting": 4}
    close(jobs, job)
    assert phases(jobs) == {"waiting": 4}
    tell(jobs.rig, pod(state="waiting"))
    jobs.run(1)
    tell(jobs.rig, pod(restarts=1))
    assert phases(jobs) == {"starting": 4}


def test_a_stopped_job_is_stalled_and_not_unknown(jobs):
    job = train(jobs, 76)
    jobs.run(4)
    job.server.close()
    job.process.set_state("T")
    assert phases(jobs) == {"stalled": 4}


def test_a_job_that_never_answers_is_not_called_starting_for_ever(jobs):
    train(jobs, 76).server.close()
    assert phases(jobs) == {"unknown": 4}


def test_a_job_found_running_has_not_started(jobs):
    train(jobs, 0)
    jobs.rig.stop_agent(jobs.rig.agent)
    jobs.rig.agent = jobs.rig.start_agent()
    assert (phases(jobs), jobs.rig.page.values(STARTS)) == ({"waiting": 4}, [0])


@pytest.mark.parametrize(("first_duty", "container", "starts"), [(0, "a", 1), (76, "a", 2), (0, "b", 2)])
def test_only_a_new_container_or_a_new_process_after_work_is_a_restart(jobs, first_duty, container, starts):
    job = train(jobs, first_duty, f"{in_pod('train')}/{'a' * 64}")
    jobs.run(6)
    close(jobs, job)
    jobs.run(2)
    train(jobs, 76, f"{in_pod('train')}/{container * 64}")
    assert jobs.run(6).values(STARTS) == [starts]


def test_a_slurm_job_is_counted_and_a_bare_process_is_not(make_jobs):
    jobs = make_jobs(interval=INTERVAL, settle=INTERVAL, node_name="n1", no_kubernetes=True)
    jobs.run(1)
    jobs.start(range(2), 100, cgroup="0::/system.slice/slurmstepd.scope/job_42/step_0\n")
    jobs.start(range(2, 4), 100)
    assert phases(jobs) == {"busy": 2}
    labels = {"worker": "n1", "workload_kind": "Slurm", "workload_name": "42"}
    assert [(each.labels, each.value) for each in jobs.rig.page.series(STARTS)] == [(labels, 1)]


def test_a_second_agent_counts_no_job(jobs):
    first, train_job = jobs.rig.agent, train(jobs, 76)
    jobs.rig.agent = jobs.rig.start_agent()
    assert (phases(jobs), "duplicate_agent" in jobs.rig.page.holds) == ({}, True)
    close(jobs, train_job)
    first.close()


def test_each_collector_is_named_with_its_job_and_its_guard(rig):
    tell(rig, pod("llama-0", labels={JOBSET: "llama"}))
    for _ in range(2):
        dress(rig.host.spawn("wandb-symon"), ["wandb-symon"], pod_name="llama-0")
    guarded = dress(rig.host.spawn("wandb-symon"), ["wandb-symon"])
    (guarded.folder / "environ").write_text("TPUGUARD_JOB_GUARDED=1\0")
    rig.run(70)
    rig.agent.sensor.collectors.refresh()
    rig.run(2)
    job = {"workload_namespace": "ml", "workload_kind": "JobSet", "workload_name": "llama"}
    assert [each.labels for each in rig.page.series("tpu_collector_info")] == [
        {"kind": "wandb", "guarded_by": "none"} | job,
        {"kind": "wandb", "guarded_by": "tpuguard-job"},
    ]
