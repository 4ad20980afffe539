"""Each job's chip time by phase, and its starts. tests/fleet plays a whole period against the truth."""

import contextlib

import pytest

from tests.support.api_server import pod
from tests.support.cluster import lose_the_api, tell
from tests.support.collectors import dress
from tests.support.jobs import in_pod
from tests.support.slice_cluster import JOBSET
from tpuguard.exporter.jobs.chip_time import MAX_ACCOUNTS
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
    replace_agent(jobs)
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
    train(jobs, 76)
    jobs.rig.agent = jobs.rig.start_agent()
    assert (phases(jobs), "duplicate_agent" in jobs.rig.page.holds) == ({}, True)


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


def replace_agent(jobs):
    jobs.rig.stop_agent(jobs.rig.agent)
    jobs.rig.agent = jobs.rig.start_agent()


@contextlib.contextmanager
def unseen_chips(jobs):
    sysfs, aside = jobs.rig.host.root / "sys/bus/pci", jobs.rig.host.root / "aside"
    sysfs.rename(aside)
    yield
    aside.rename(sysfs)


def with_a_claim(**details):
    item = pod(chips=0, **details)
    item["spec"]["resourceClaims"] = [{"name": "tpus"}]
    return item


def in_container(item, name):
    """Returns the control group of a container with an id as long as a real one."""
    item["status"]["containerStatuses"][0]["containerID"] = f"containerd://{name * 64}"
    return f"{in_pod('train')}/{name * 64}"


def test_a_pod_that_has_not_opened_its_chips_has_no_count_of_starts(jobs):
    # `fleet` takes a count that stays at 0 for a job that is older than its agent.
    assert jobs.run(6).values(STARTS) == []


@pytest.mark.parametrize("holders", ["procfs", "pods"])
def test_time_is_unknown_and_not_lost_while_the_api_server_is_down(make_jobs, holders):
    jobs = make_jobs(interval=INTERVAL, settle=INTERVAL, holders=holders)
    tell(jobs.rig, pod())
    jobs.run(1)
    lose_the_api(jobs.rig)
    assert phases(jobs) == {"unknown": 4}


def test_a_pod_with_a_claim_keeps_its_chips_from_the_time_that_it_opens_them(jobs):
    item = with_a_claim()
    cgroup = in_container(item, "a")
    tell(jobs.rig, item)
    check = train(jobs, 0, cgroup)
    jobs.run(4)
    close(jobs, check)
    assert phases(jobs) == {"starting": 4}
    train(jobs, 100, cgroup)
    assert (phases(jobs), jobs.rig.page.values(STARTS)) == ({"busy": 4}, [1])
    with unseen_chips(jobs):
        assert phases(jobs) == {"unknown": 4}
        tell(jobs.rig)
        assert phases(jobs) == {}


def test_a_pod_with_a_claim_has_no_chips_once_it_has_finished(jobs):
    tell(jobs.rig, item := with_a_claim())
    job = train(jobs, 100)
    jobs.run(4)
    close(jobs, job)
    item["status"]["phase"] = "Succeeded"
    tell(jobs.rig, item)
    assert phases(jobs) == {}


@pytest.mark.parametrize("make_pod", [pod, with_a_claim])
def test_a_new_container_is_starting_before_it_opens_its_chips(jobs, make_pod):
    cgroup = in_container(item := make_pod(), "a")
    tell(jobs.rig, item)
    job = train(jobs, 100, cgroup)
    jobs.run(4)
    close(jobs, job)
    assert phases(jobs) == {"waiting": 4}
    in_container(item, "b")
    ended = {"exitCode": 1, "containerID": f"containerd://{'a' * 64}"}
    item["status"]["containerStatuses"][0]["lastState"] = {"terminated": ended}
    tell(jobs.rig, item)
    assert phases(jobs) == {"starting": 4}


def test_a_start_counts_though_the_chips_could_not_be_seen_just_then(jobs):
    with unseen_chips(jobs):
        jobs.run(2)
    train(jobs, 0)
    assert (phases(jobs), jobs.rig.page.values(STARTS)) == ({"starting": 4}, [1])


def test_news_of_pods_that_is_behind_is_no_restart(make_jobs):
    jobs = make_jobs(interval=INTERVAL, settle=INTERVAL, holders="pods")
    tell(jobs.rig)
    jobs.run(1)
    tell(jobs.rig, pod())
    jobs.run(1)
    train(jobs, 76)
    jobs.run(6)
    tell(jobs.rig, pod(), pod("ghost"))
    jobs.run(3)
    tell(jobs.rig, pod())
    assert jobs.run(6).values(STARTS, workload_name="train") == [1]


def test_without_procfs_a_new_agent_sees_no_restart_on_a_shared_host(make_jobs):
    jobs = make_jobs(interval=INTERVAL, settle=INTERVAL, holders="pods")
    job = jobs.start(range(2), 100)
    item = pod(chips=2, ip="127.0.0.1")
    item["spec"]["containers"][0]["env"] = [
        {"name": "TPU_RUNTIME_METRICS_PORTS", "value": str(job.server.port)}
    ]
    tell(jobs.rig, item, pod("idle", chips=2))
    replace_agent(jobs)
    assert jobs.run(10).values(STARTS, workload_name="train") == [0]


def test_a_pod_that_opens_only_some_chips_wastes_the_rest(jobs):
    jobs.start(range(1), 100, cgroup=in_pod("train"))
    assert phases(jobs) == {"busy": 1, "waiting": 3}


def test_a_pods_processes_start_once_between_them(jobs):
    for chip in range(4):
        jobs.start([chip], 100, cgroup=in_pod("train"))
        jobs.run(2)
    assert (phases(jobs), jobs.rig.page.values(STARTS)) == ({"busy": 4}, [1])


def test_a_flood_of_short_jobs_takes_nothing_from_a_long_one(jobs):
    def seconds():
        return sum(jobs.rig.page.values(SECONDS, workload_name="long"))

    tell(jobs.rig, long := pod("long", chips=1))
    jobs.rig.run(6)
    before = seconds()
    for number in range(MAX_ACCOUNTS + 20):
        tell(jobs.rig, long, pod(f"short-{number}", chips=1))
        jobs.rig.run(1)
    assert (len(jobs.rig.page.series(SECONDS)), seconds() - before) == (
        MAX_ACCOUNTS,
        pytest.approx(MAX_ACCOUNTS + 20),
    )
