"""Orderly closes that are aimed at the agent's next read, by jobs with and without tpuguard-job."""

import pytest

from tests.vfio.guest.aimed import CLOSE_AT_LOOK, END_AT_LOOK

# The machine has a time limit of its own.
pytestmark = pytest.mark.timeout(120, func_only=True)
each_aim = pytest.mark.parametrize("aim", [CLOSE_AT_LOOK, END_AT_LOOK])


@each_aim
def test_no_read_meets_the_close_of_a_job_that_has_the_package(aimed, aim):
    closes = aimed.closes(aim=aim, package=True)
    assert closes
    assert [close for close in closes if close.met] == []


@each_aim
def test_without_the_package_most_of_the_same_closes_are_met(aimed, aim):
    closes = aimed.closes(aim=aim, package=False)
    assert sum(close.met for close in closes) > len(closes) / 2


def test_most_late_signs_come_with_a_read_on_its_way(aimed):
    """Otherwise the look saw them, and the package's wait was not put to the test."""
    closes = aimed.closes(aim=END_AT_LOOK, package=True)
    assert sum(close.outran_its_sign for close in closes) > len(closes) / 2


def test_the_agent_reads_every_job_and_lasts_the_run(aimed):
    assert aimed.cycles_read() == len(aimed.cycles)
    assert aimed.run["statuses"] == {"sensor": 0, "exporter": 0}


def test_no_read_starts_in_a_reset_that_its_look_could_have_seen_coming(aimed):
    assert [read for read in aimed.agent if read.avoidable] == []
