"""tpu_chip_seconds_total: the uses add up to chips times time, and none is guessed."""

import pytest

from tests.support.api_server import pod
from tests.support.cluster import lose_the_api, tell
from tests.support.jobs import in_pod

NAME = "tpu_chip_seconds_total"


def totals(page):
    return {" ".join(s.labels[key] for key in sorted(s.labels)): s.value for s in page.series(NAME)}


def chips_by_use(jobs, ask=True):
    def run(seconds):
        for _ in range(seconds // 10):
            jobs.rig.run(9)
            jobs.run(1) if ask else jobs.rig.run(1)
        return totals(jobs.rig.page)

    before, after = run(80), run(100)
    rates = {key: round((total - before.get(key, 0)) / 100, 3) for key, total in after.items()}
    return {key: rate for key, rate in rates.items() if rate}


def test_each_use_by_namespace_and_chosen_label(jobs):
    gold = pod("a", chips=1, labels={"a.io/queue": "gold"})
    tell(jobs.rig, gold, pod("b", chips=1, namespace="web"), pod("c", chips=1, state="waiting"))
    jobs.start([0], 25, cgroup=in_pod("a"))
    jobs.start([1], 0, cgroup=in_pod("b")).server.close()
    assert chips_by_use(jobs) == {
        "gold busy ml": 0.25,
        "gold waiting ml": 0.75,
        "unknown web": 1,
        "allocated ml": 1,
        "free": 1,
    }
    lose_the_api(jobs.rig)
    assert chips_by_use(jobs) == {
        "gold busy ml": 0.25,
        "gold waiting ml": 0.75,
        "unknown web": 1,
        "unknown": 2,
    }


def test_an_empty_label_and_a_missing_one_are_one_series(jobs):
    tell(jobs.rig, pod("a", chips=1, labels={"a.io/queue": ""}), pod("b", chips=1))
    assert chips_by_use(jobs) == {"allocated ml": 2, "free": 2}


def test_a_host_with_no_cluster_and_two_device_chips(make_jobs):
    jobs = make_jobs(generation="7x")
    jobs.start([2, 3], 50)
    assert chips_by_use(jobs) == {"busy": 0.5, "waiting": 0.5, "free": 3}


def test_chips_that_a_claim_may_have_are_not_free(jobs):
    claiming = pod("a", chips=0)
    claiming["spec"]["resourceClaims"] = [{"name": "tpus"}]
    tell(jobs.rig, claiming)
    assert chips_by_use(jobs) == {"unknown": 4}
    jobs.start([0, 1], 100.5, cgroup=in_pod("a")).server.close()
    assert chips_by_use(jobs) == {"unknown ml": 2, "free": 2}


def test_a_pod_without_procfs_is_allocated_until_its_chips_open(make_jobs):
    jobs = make_jobs(holders="pods")
    jobs.rig.time.play(jobs.rig.host.close(jobs.rig.start_job()))
    tell(jobs.rig, pod())
    job = jobs.rig.start_job()
    assert chips_by_use(jobs, ask=False) == {"unknown ml": 4}
    jobs.rig.time.play(jobs.rig.host.close(job))
    assert chips_by_use(jobs, ask=False) == {"allocated ml": 4}


def test_a_new_series_is_first_seen_at_zero_and_then_catches_up(jobs):
    jobs.rig.run(100)
    job = jobs.start([0], 100)
    jobs.run(20)
    jobs.rig.time.play(jobs.rig.host.crash(job))
    assert totals(jobs.run(30))["busy"] == 0
    after = totals(jobs.run(20))
    assert after["busy"] == pytest.approx(20, abs=2)
    assert sum(after.values()) == pytest.approx(
        4 * (jobs.rig.time.now() - jobs.rig.agent.sensor.report().started_at), abs=0.1
    )
    jobs.rig.run(3700)
    assert list(totals(jobs.rig.page)) == ["free"]


@pytest.mark.parametrize("exporter_runs", [True, False])
def test_time_that_nobody_watched_is_unknown(rig, exporter_runs):
    rig.run(100)
    rig.stop_agent(rig.agent)
    for _ in range(200):
        rig.run(1)
        rig.agent.exporter.step() if exporter_runs else rig.agent.exporter.routes("/metrics", {})
    after = totals(rig.page)
    assert (sum(after.values()), after["free"]) == (pytest.approx(1200), pytest.approx(430, abs=35))
