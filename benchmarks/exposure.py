"""The chance that one job end meets a read, from the width of the window in which it would.

A window of milliseconds in each 30 s is hit too seldom to count. So the same job is played again and again,
with its end moved across one of the reader's periods, and each edge of the window is found by bisection.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial

from benchmarks.readers import READ_SECONDS, TRAVEL_SECONDS, Score, new_life, run_agent, run_poller
from benchmarks.schedule import SMALL_CRASH_GIB, Cause, Life
from tpuguard.model.settings import Settings
from tpuguard.sim.host import ANNOUNCE_SECONDS, TEARDOWN_SECONDS_PER_GIB, Script

HOSTS = 256
RESOLUTION = 5e-6


class Reader(Enum):
    POLLER = "A plain poller"
    AGENT = "tpuguard"
    PACKAGE = "tpuguard with tpuguard-job"


class End(Enum):
    """Each stands for a class of the schedule's ends, and has the least warning of its class."""

    CLOSE = "An orderly close"
    INSTANT_CRASH = "A crash with no warning"
    WARNED = "A crash with 5.5 ms of warning"

    @classmethod
    def of(cls, cause: Cause) -> "End":
        return {Cause.CLOSE: cls.CLOSE, Cause.INSTANT_CRASH: cls.INSTANT_CRASH}.get(cause, cls.WARNED)


@dataclass(frozen=True)
class Window:
    """A first reset that begins in these `seconds` of each `period` leads to a read in a reset."""

    seconds: float
    period: float

    def chance(self) -> float:
        """That at least one of HOSTS meets a read, if their readers' phases are independent."""
        return 1 - (1 - self.seconds / self.period) ** HOSTS


def window(reader: Reader, end: End, travel: float = TRAVEL_SECONDS) -> Window:
    play = partial(_play, reader, end, travel)
    quiet_until = Settings.settle + 3 * Settings.interval
    before, aimed_at = [at for at in play(quiet_until).arrivals if at > Settings.settle][:2]
    period = aimed_at - before
    # The last reset that a read can meet begins as that read ends, so the steps are finest around there.
    doublings = (RESOLUTION * 2**power for power in itertools.count())
    steps = [*itertools.takewhile(lambda step: step < period / 2, doublings), period / 2]
    times = sorted(aimed_at + READ_SECONDS + sign * step for step in steps for sign in (-1, 1))
    return Window(width(lambda at: any(r.cause is not Cause.OPEN for r in play(at).met), times), period)


def width(meets: Callable[[float], bool], times: list[float]) -> float:
    """For how long `meets` is true. It is taken not to change between two times at which it is the same."""

    def between(early: tuple[float, bool], late: tuple[float, bool]) -> float:
        span = late[0] - early[0]
        if early[1] == late[1] or span <= RESOLUTION:
            return span * (early[1] + late[1]) / 2
        middle = early[0] + span / 2, meets(early[0] + span / 2)
        return between(early, middle) + between(middle, late)

    return sum(itertools.starmap(between, itertools.pairwise((at, meets(at)) for at in times)))


def _play(reader: Reader, end: End, travel: float, reset_at: float) -> Score:
    with new_life(seed=1) as life:
        script = _job(life, end, reset_at, package=reader is Reader.PACKAGE)
        if reader is not Reader.POLLER:
            return run_agent(life, script, ask_jobs=False, travel=travel)
        life.play(script)
        return run_poller(life, Settings.interval)


def _job(life: Life, end: End, reset_at: float, *, package: bool) -> Script:
    host, job = life.host, life.host.new_job()
    if package:
        host.install_package(job)
    yield from host.open(job)
    # However it ends, this tells the resets of its end from those of its start.
    life.cause = Cause.CLOSE
    if end is End.CLOSE:
        yield reset_at - ANNOUNCE_SECONDS - life.time.now()
        yield from host.announce(job) if package else [ANNOUNCE_SECONDS]
        yield from host.close(job)
    else:
        gib = SMALL_CRASH_GIB[0] if end is End.WARNED else 0
        yield reset_at - gib * TEARDOWN_SECONDS_PER_GIB - life.time.now()
        yield from host.crash(job, memory_gib=gib)
