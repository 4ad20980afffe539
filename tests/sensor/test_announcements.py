"""What the agent does with a job's sign. job/test_closing.py has the job's side."""

import pytest

from tests.support.jobs import by_chip
from tests.support.rig import BUSY
from tpuguard.sensor.host.announcements import SLOTS, link_of

WILL_ANNOUNCE = "tpu_job_announces_close"


@pytest.mark.parametrize("exiting", [True, False])
@pytest.mark.parametrize("lead", [0.001, 0.15, 0.3, 0.35, 0.7])
def test_no_read_meets_an_announced_close(make_rig, exiting, lead):
    rig = make_rig(settle=0)
    job = rig.reading_job()
    rig.run(rig.until_next_read() - lead)
    before = len(rig.reads)
    rig.time.play(rig.host.announce(job, exiting=exiting))
    rig.time.play(rig.host.close(job))
    assert len(rig.reads) == before


def test_a_sign_given_at_exit_holds_reads_however_late_the_close_comes(rig):
    rig.time.play(rig.host.announce(rig.reading_job()))
    assert (rig.reads_during(400), rig.page.holds) == (0, {"close_announced"})


def test_each_announcement_holds_reads_for_the_settle_time_if_the_job_goes_on(rig):
    job = rig.reading_job()
    for _ in range(2):
        rig.time.play(rig.host.announce(job, exiting=False))
        assert (rig.reads_during(58), rig.page.holds) == (0, {"close_announced"})
        assert rig.reads_during(5) == 1


def test_a_sign_holds_reads_and_does_nothing_else(jobs):
    rig, job = jobs.rig, jobs.start(range(4), 90)
    jobs.run(70)
    known = len(rig.history()["events"])
    rig.time.play(rig.host.announce(job))
    page = jobs.run(5)
    assert (page.holds, page.tensorcore) == ({"close_announced"}, pytest.approx(BUSY))
    assert b"79.16" in rig.agent.exporter.routes("/sdk", {}).body
    page = jobs.run(200)
    assert (by_chip(page)[0], page.value("tpu_chips_held"), page.tensorcore) == (0.9, 4, [])
    assert [event["kind"] for event in rig.history()["events"][known:]] == ["hold"]
    assert rig.agent.exporter.status()["alerts"] == []


@pytest.mark.parametrize("slot", SLOTS)
def test_the_status_and_a_metric_say_whether_a_job_will_announce(rig, slot):
    job = rig.reading_job()
    # Release 0.2 of the package has only this marker, and announces nothing.
    job.process.open("/memfd:tpuguard-job (deleted)", lowest=slot)
    for expected in (False, True):
        rig.run(2)
        assert rig.page.value(WILL_ANNOUNCE) == expected
        assert rig.agent.exporter.status()["jobs"][0]["announces_close"] is expected
        job.process.close(slot)
        job.process.open(link_of("ready"), lowest=slot)
    assert rig.reads_during(60) == 2
