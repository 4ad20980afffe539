"""Holder tracking on a simulated host. test_real_processes.py repeats it on the real /proc."""

import os

import pytest

from tpuguard.run import Agent
from tpuguard.sensor.host.openers import VFIO_DEVICE, target_of


def states(rig):
    return [device["state"] for device in rig.agent.exporter.status()["devices"]]


def holder(rig):
    return rig.agent.exporter.status()["devices"][0]["holder"]


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("/dev/vfio/3", "vfio/3"),
        ("/host/dev/vfio/3", "vfio/3"),
        ("/vfio/3 (deleted)", "vfio/3"),
        ("/dev/vfio/devices/vfio2", "vfio/devices/vfio2"),
        ("/dev/accel1", "accel1"),
        ("/dev/vfio/vfio", None),
        ("/data/notvfio/3", None),
        ("/dev/vfio/3.log", None),
    ],
)
def test_a_node_is_known_by_the_end_of_its_link(link, target):
    assert target_of(link) == target


def test_forked_workers_are_no_change(rig):
    job = rig.reading_job()
    for _ in range(5):
        worker = rig.host.fork(job)
        assert rig.reads_during(31) == 1
        worker.remove()
    assert holder(rig)["pid"] == job.process.pid


def test_a_holder_with_device_descriptors_is_preferred_to_an_older_launcher(rig):
    rig.host.spawn("launcher").open("/dev/vfio/0")
    job = rig.reading_job()
    assert holder(rig)["pid"] == job.process.pid


@pytest.mark.parametrize("name", ["vbar_control_ag", "tpu-device-plug"])
def test_the_platform_is_never_a_holder(rig, name):
    rig.start_job(name=name)
    assert rig.reads_during(200) == 0


def test_a_holder_that_renames_itself_is_no_change(rig):
    job = rig.reading_job()
    job.process.name = "trainer"
    job.process.set_state("R")
    assert rig.reads_during(31) == 1


def test_a_reused_pid_is_a_change(rig):
    job = rig.reading_job()
    job.process.start_time += 1
    job.process.set_state("S")
    assert rig.reads_during(59) == 0


def test_a_core_dump_holds_for_as_long_as_it_lasts(rig):
    rig.time.start(rig.host.crash(rig.reading_job(), core_dump_seconds=500))
    assert rig.reads_during(400) == 0
    assert rig.page.holds == {"holder_exiting"}


@pytest.mark.parametrize("threads", [True, False])
def test_a_worker_that_dies_last_holds_after_the_job_has_gone(rig, threads):
    job = rig.reading_job()
    rig.time.start(rig.host.crash(job, memory_gib=4000, threads=threads, worker=rig.host.fork(job)))
    assert rig.reads_during(400) == 0
    assert "idle" not in states(rig)


@pytest.mark.parametrize("threads", [True, False])
def test_settling_starts_when_the_teardown_ends(make_rig, threads):
    rig = make_rig(allow_idle_reads=True)
    rig.time.play(rig.host.crash(rig.reading_job(), memory_gib=1000, threads=threads))
    assert len(rig.reads) == 1
    assert rig.reads_during(59) == 0
    assert rig.reads_during(3) == 1


@pytest.mark.parametrize("idle_enable", [0, 1])
def test_a_process_that_closes_and_reopens_its_chips(make_rig, idle_enable):
    rig = make_rig(idle_enable=idle_enable)
    job = rig.reading_job()
    rig.time.play(rig.host.close(job))
    assert rig.reads_during(400) == 0
    assert (states(rig), rig.page.tensorcore) == (["idle"] * 4, [0] * 4)
    rig.time.play(rig.host.open(job))
    assert rig.reads_during(62) == 1


def test_closing_one_chip_leaves_the_others_held(rig):
    job = rig.reading_job()
    job.devices = job.devices[:1]
    rig.time.play(rig.host.close(job))
    rig.run(5)
    assert states(rig) == ["idle", "held", "held", "held"]


def test_a_holder_caught_in_mid_open_is_watched_whole_afterwards(make_rig):
    rig = make_rig(chips=1)
    job = rig.host.new_job()
    opening = rig.host.open(job)
    next(opening)
    rig.run(2)
    rig.time.play(opening)
    rig.run_until_read()
    next(rig.host.close(job))
    assert rig.reads_during(100) == 0


def test_jobs_are_followed_where_enable_never_moves(make_rig):
    rig = make_rig(chips=1, idle_enable=1)
    rig.host.devices[0].set_enable = lambda count: None
    for _ in range(2):
        rig.run(100)
        job = rig.start_job()
        assert rig.reads_during(100) >= 1
        rig.time.play(rig.host.close(job))
        assert rig.reads_during(100) == 0


def test_an_unreaped_zombie_does_not_hide_the_next_job(make_rig):
    rig = make_rig(chips=1)
    old = rig.reading_job().process
    old.close(*old.links)
    old.set_state("Z", threads=2)
    new = rig.host.spawn("python3")
    new.open("/dev/vfio/0"), new.open(VFIO_DEVICE)
    assert rig.reads_during(200) == 0
    old.set_state("Z", threads=1)
    assert rig.reads_during(100) >= 1


def test_a_steady_look_does_not_walk_procfs(rig, monkeypatch):
    rig.reading_job()
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    assert rig.reads_during(600) >= 19
    assert [path for path in listed if "/proc" in path] == []


def test_an_idle_host_whose_enable_shows_opens_examines_only_new_processes(rig, monkeypatch):
    rig.time.play(rig.host.crash(rig.reading_job()))
    rig.run(200)
    newcomer = rig.host.spawn("cron")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    rig.run(600)
    assert {path for path in listed if path.endswith("/fd")} == {f"{newcomer.folder}/fd"}


def test_an_old_process_that_opens_chips_whose_enable_stays_at_0_ends_the_zeros(rig):
    job = rig.host.new_job()
    for device in job.devices:
        device.set_enable = lambda count: None
    rig.run(400)
    assert rig.page.tensorcore == [0] * 4
    rig.time.play(rig.host.open(job))
    rig.run(31)
    assert (states(rig), rig.page.tensorcore) == (["unknown"] * 4, [])


def test_the_vbar_agent_is_looked_at_again_after_a_search(make_rig, monkeypatch):
    rig = make_rig(allow_idle_reads=True)
    rig.run_until_read()
    scandir = os.scandir

    def crash_in_mid_search(path):
        monkeypatch.undo()
        rig.host.kill_vbar_agent()
        return scandir(path)

    rig.stop_agent(rig.agent)
    agent = Agent(rig.settings, rig.log.append, clock=rig.time.now, backend=rig.backend)
    rig.agents.append(agent)
    rig.run(30)
    monkeypatch.setattr(os, "scandir", crash_in_mid_search)
    look, _ = agent.sensor.host.look()
    assert (rig.host.vbar_agent, look.vbar_agent) == (None, None)


def test_a_job_cannot_make_every_look_long_by_copying_its_descriptors(rig, monkeypatch):
    job = rig.start_job()
    for number in range(100, 1100):
        (job.process.folder / "fd" / str(number)).symlink_to("/dev/vfio/0")
    rig.run(40)
    read, readlink = [], os.readlink
    monkeypatch.setattr(os, "readlink", lambda path: read.append(path) or readlink(path))
    rig.stop_agent(rig.agent)
    rig.agent = rig.start_agent()
    read.clear()
    rig.agent.sensor.host.look()
    assert len(read) < 300


def test_a_process_that_vanishes_in_mid_read_is_passed_over(rig):
    for name, damage in (("stat", "unlink"), ("fd", "rmdir")):
        getattr(rig.host.spawn("brief").folder / name, damage)()
    (rig.host.spawn("brief").folder / "stat").write_text("")
    rig.reading_job()
    assert rig.page.holds == set()
