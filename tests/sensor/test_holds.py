"""Each hold reason, and pacing, as the metrics show them."""

import itertools
import shutil
from dataclasses import replace

import pytest

from tests.support.rig import BUSY
from tpuguard.model.samples import Reading

MIB = 2**20


def test_an_idle_host_is_not_read_and_shows_zero(rig):
    assert rig.reads_during(300) == 0
    assert rig.page.holds == {"idle"}
    assert rig.page.tensorcore == rig.page.values("tpu_duty_cycle_ratio") == [0] * 4
    assert rig.page.value("tpuguard_hold_seconds_total", reason="idle") == 300


def test_an_enabled_chip_with_no_visible_holder_is_not_called_idle(rig):
    rig.host.devices[0].set_enable(1)
    rig.run(300)
    assert rig.page.tensorcore == []
    assert rig.page.value("tpu_device_state", pci_address="0000:00:04.0", state="unknown") == 1


def test_a_new_job_settles_first(rig):
    rig.run(100)
    rig.start_job()
    assert rig.reads_during(59) == 0
    assert (rig.page.holds, rig.page.tensorcore) == ({"settling"}, [])
    assert rig.reads_during(3) == 1
    assert rig.page.value("tpuguard_resets_seen_total") == 4


def test_a_partly_held_host_is_not_read_and_the_alert_names_the_override(rig):
    rig.start_job(devices=rig.host.devices[:2])
    assert rig.reads_during(590) == 0
    assert (rig.page.holds, rig.page.tensorcore, rig.alerts("MetricsHeld")) == ({"partly_held"}, [], [])
    rig.run(20)
    assert "--allow-idle-reads" in rig.message("MetricsHeld")


@pytest.mark.parametrize("held", [0, 2])
def test_allow_idle_reads(make_rig, held):
    rig = make_rig(allow_idle_reads=True)
    rig.reading_job(devices=rig.host.devices[:held])
    assert rig.page.tensorcore == BUSY


def test_chips_may_have_different_holders(rig):
    for device in rig.host.devices:
        rig.start_job(devices=[device])
    rig.run_until_read()
    assert len({device["holder"]["pid"] for device in rig.agent.exporter.status()["devices"]}) == 4


def test_observe_only_counts_and_never_reads(make_rig):
    rig = make_rig(observe_only=True)
    rig.backend.prepare = pytest.fail
    rig.start_job()
    assert rig.reads_during(60 + 10 * 30 - 5) == 0
    assert rig.page.value("tpuguard_observed_reads_total") == 10
    assert sum(rig.page.values("tpuguard_reads_total")) == 0


@pytest.mark.parametrize("state", ["unbound", "missing"])
def test_a_lost_chip(make_rig, state):
    rig = make_rig(allow_idle_reads=True)
    rig.run_until_read()
    device = rig.host.devices[1]
    device.unbind() if state == "unbound" else shutil.rmtree(device.folder)
    assert rig.reads_during(200) == 0
    assert rig.page.holds == {"unbound"}
    assert rig.message("ChipUnbound") == f"0000:00:05.0 is {state}"


def test_no_chips(make_rig):
    rig = make_rig(chips=0, allow_idle_reads=True)
    assert rig.reads_during(200) == 0
    assert (rig.page.holds, rig.page.value("tpu_chips"), rig.alerts("NoChips")) == (
        {"no_chips"},
        0,
        ["firing"],
    )


def test_backoff_doubles_to_twenty_intervals_and_ends_with_a_good_read(rig):
    rig.host.journal.fault = "error"
    rig.start_job()
    for _ in range(7):
        rig.run_until_read()
    assert rig.page.holds == {"backoff"}
    rig.host.journal.fault = ""
    rig.run_until_read()
    rig.run_until_read()
    gaps = [later.started - earlier.ended for earlier, later in itertools.pairwise(rig.reads)]
    for gap, least in zip(gaps, [60, 120, 240, 480, 600, 600, 600, 30], strict=True):
        assert least - 1e-6 <= gap <= least + 3.001


def test_only_anonymous_memory_of_the_vbar_agent_holds(rig):
    rig.reading_job()
    rig.host.set_vbar_agent_memory(anonymous=40 * MIB, cache=109 * MIB)
    assert rig.reads_during(60) == 2
    rig.host.set_vbar_agent_memory(anonymous=136 * MIB)
    assert rig.reads_during(100) == 0
    assert rig.page.holds == {"vbar_agent_memory"}
    assert rig.page.value("tpuguard_vbar_agent_memory_limit_bytes") == 150 * MIB
    assert "91%" in rig.message("VbarAgentMemoryHigh")


def test_a_restarted_vbar_agent_settles_from_its_return(rig):
    rig.reading_job()
    rig.host.kill_vbar_agent()
    rig.run(45)
    rig.host.start_vbar_agent()
    assert rig.reads_during(59) == 0
    assert rig.reads_during(3) == 1
    assert rig.page.value("tpuguard_vbar_agent_restarts_total") == 1
    assert rig.alerts("VbarAgentCrashed") == ["firing"]
    rig.run(20 * 30)
    assert rig.alerts("VbarAgentCrashed") == ["firing", "resolved"]


def test_an_observer_does_not_keep_a_reader_waiting(make_rig):
    rig = make_rig(observe_only=True)
    rig.start_job()
    rig.settings = replace(rig.settings, observe_only=False)
    rig.start_agent()
    assert rig.reads_during(62) == 1


@pytest.mark.parametrize("how", ["its process is hidden", "enable stays at 0"])
def test_a_job_that_we_cannot_follow_is_not_shown_as_idle_and_raises_an_alert(rig, how):
    rig.run(5)
    job = rig.start_job()
    if how == "enable stays at 0":
        for device in rig.host.devices:
            device.set_enable(0)
    else:
        job.process.remove()
    assert rig.reads_during(700) == 0
    assert rig.page.tensorcore == []
    assert "/proc" in rig.message("MetricsHeld")


def test_empty_answers_do_not_end_a_backoff(rig):
    rig.start_job()
    rig.host.journal.fault = "out-of-range"
    turns = itertools.cycle([rig.backend.read, lambda: Reading((), frozenset())])
    rig.backend.read = lambda: next(turns)()
    assert rig.reads_during(1500) == 5
    assert rig.alerts("InvalidReading") == rig.alerts("MetricsHeld") == ["firing"]


def test_a_failure_is_forgotten_once_the_host_is_idle(rig):
    rig.host.journal.fault = "checksum"
    rig.time.play(rig.host.crash(rig.reading_job()))
    rig.run(70)
    assert rig.alerts("ChecksumError") == ["firing", "resolved"]


def test_another_device_being_unplugged_is_no_change(rig):
    rig.reading_job()
    (rig.host.devices[0].folder.parent / "0000:00:1f.0").mkdir()
    assert rig.reads_during(31) == 1
