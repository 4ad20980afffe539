"""Verdicts on evidence that a real cluster leaves, and that the benchmark's kinds do not."""

from random import Random

import pytest

from benchmarks.failure_kinds import crash, one_dies
from benchmarks.failures import BEGAN, ask
from benchmarks.mock_cluster import Cluster
from benchmarks.mock_job import Ending, Job, Shape
from tpuguard.model.job import JOB


def new_job(*, has_events=True):
    """Its controller stops the other pods as soon as one fails."""
    job = Job(
        Cluster(has_agents=True, has_events=has_events), Shape(JOB, 8, 1, Ending.KEPT), Random(0), BEGAN
    )
    job.patient, job.notices_after, job.peer_code, job.stop_code = False, 100, 1, 143
    return job


def answer(job):
    job.catch_up()
    job.cluster.now = job.wait(15, 15)
    report = ask(job)
    return report.verdict.cause, [each.node for each in report.suspects]


def test_a_new_agent_is_no_doubt_where_nothing_complained_or_was_stopped():
    job = new_job()
    job.run()
    for pod in job.workers:
        job.close(pod, job.time)
    job.exit(job.victim, job.wait(450, 450), 137, "OOMKilled")
    gone = job.others[0]
    gone.removed, gone.node.agent_since = True, job.wait(30, 30)
    assert gone.node.name not in answer(job)[1]


def test_a_host_is_not_blamed_because_its_agent_has_forgotten_a_stop():
    job = new_job(has_events=False)
    job.run(4000, 4000)
    job.delete(job.victim, job.time)
    job.collapse(job.time)
    job.others[0].node.agent_since = job.wait(60, 60)
    assert answer(job)[1] == []


def test_a_lone_kill_is_named_while_the_events_show_no_probe():
    job = new_job()
    job.run()
    one_dies(job, 137)
    assert answer(job) == ("pod", [job.victim.node.name])


@pytest.mark.parametrize("probe", ["liveness", "startup"])
@pytest.mark.parametrize(("others_last_missed", "cause"), [(200, "pod"), (8, "program")])
def test_misses_of_a_startup_probe_that_have_ceased_excuse_no_pod(probe, others_last_missed, cause):
    job = new_job()
    now = job.run(240, 240)
    for pod in job.others:
        job.tell(pod, now - others_last_missed, "Unhealthy", "Startup probe failed: connection refused")
    job.tell(job.victim, now, "Unhealthy", f"{probe.title()} probe failed: connection refused")
    job.tell(job.victim, now, "Killing", f"Container main failed {probe} probe, will be restarted")
    job.wait(30, 30)
    one_dies(job, 137)
    assert answer(job) == (cause, [job.victim.node.name] * (cause == "pod"))


def test_a_crash_explains_a_host_that_never_opened_its_chips_after_a_long_import():
    job = new_job()
    job.create()
    job.launch(job.others)
    job.place(job.victim, job.time)
    job.start(job.victim, job.time + 2, opens=False)
    crash(job.victim.node, job.wait(120, 120))
    job.fail({pod: pod.versions[-1][0] + 308 for pod in job.others})
    assert answer(job) == ("host", [job.victim.node.name])


def test_a_crash_of_minutes_ago_explains_a_lone_error_on_its_own_host():
    job = new_job()
    job.run()
    crash(job.victim.node, job.time)
    job.wait(200, 200)
    one_dies(job, 1)
    assert answer(job) == ("host", [job.victim.node.name])
