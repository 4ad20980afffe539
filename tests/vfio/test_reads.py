"""The agent, as a sensor and an exporter, and a plain poller beside the real vfio-pci driver."""

import pytest

# The machine has a time limit of its own.
pytestmark = pytest.mark.timeout(120, func_only=True)


def test_no_read_starts_in_a_reset_of_which_the_host_had_warned(timeline):
    """The report lists the other reads in a reset, which no look can prevent."""
    assert [read for read in timeline.agent if read.avoidable] == []


def test_no_look_allows_a_read_between_a_first_sign_and_the_end_of_its_reset(timeline):
    """Stricter: such a read is wrong even if it happens to miss the reset."""
    spans = [(r.start - r.warning, r.end) for r in timeline.resets if r.warning is not None]
    looks = [read.looked for read in timeline.agent if read.looked]
    assert [look for look in looks if any(start < look < end for start, end in spans)] == []


def test_every_read_has_a_look_of_its_own(timeline):
    assert [read for read in timeline.agent if read.looked is None] == []


def test_the_agent_reads_most_jobs_and_lasts_the_run(timeline):
    assert timeline.cycles_read() > len(timeline.cycles) / 2
    assert timeline.run["statuses"] == {"sensor": 0, "exporter": 0}


def test_a_plain_poller_collides(timeline):
    assert any(read.reset and not read.requested for read in timeline.poller)


def test_no_job_finds_its_device_busy(timeline):
    assert timeline.run["errors_beside_an_opener"] == ["EBUSY"]
    assert [error for cycle in timeline.cycles for error in cycle["errors"]] == []
    assert {event.program for event in timeline.named("group_open")} == {"job"}


def test_every_reset_is_accounted_for(timeline):
    assert len(timeline.resets) == len(timeline.named("reset")) >= len(timeline.cycles)
    assert timeline.named("bus_reset") == []
