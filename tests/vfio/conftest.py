import os
import time

import pytest

from tests.vfio import machine, report
from tests.vfio.timeline import Timeline

JOBS = int(os.environ.get("VFIO_JOBS", "110"))
CLOSES = int(os.environ.get("VFIO_CLOSES", "100"))
SEED = int(os.environ.get("VFIO_SEED", "1"))


@pytest.fixture(scope="session")
def timeline(tmp_path_factory):
    """One boot serves every test of jobs that live and die with no regard for the readers."""
    return _boot(tmp_path_factory, "lives", JOBS, report.of_lives, seconds=240 + 6 * JOBS)


@pytest.fixture(scope="session")
def aimed(tmp_path_factory):
    """The package's wait is a bet on how long a read takes, which a busy machine must not stretch."""
    limit = 600 + 20 * CLOSES
    return _boot(tmp_path_factory, "aimed", CLOSES, report.of_aimed_closes, seconds=limit, own_clock=True)


def _boot(tmp_path_factory, play, count, describe, *, seconds, own_clock=False):
    """`seconds` is at least twice what a run takes."""
    folder, began = tmp_path_factory.mktemp(play), time.monotonic()
    print(f"\nPlaying {play} ({count}) with seed {SEED}, for at most {seconds}s. Records: {folder}")
    timeline = Timeline(machine.run(folder, [play, count, SEED], seconds, own_clock=own_clock))
    print(f"\n{describe(timeline)}\nQEMU {machine.qemu_version()}, {time.monotonic() - began:.0f}s")
    return timeline
