"""The simulator's scripts, beside what the kernel showed for the same events."""

from statistics import median

import pytest

from tests.vfio.guest.view import view
from tpuguard.sim.host import RESET_SECONDS, SimHost
from tpuguard.sim.node import play

# The machine has a time limit of its own.
pytestmark = pytest.mark.timeout(120, func_only=True)


def rebind(host, job):
    play(host.crash(job), sleep=lambda _: None)
    return host.rebind(host.devices[0])


SCRIPTS = {
    "open": lambda host, job: host.open(job),
    "close": lambda host, job: host.close(job),
    "requested reset": lambda host, job: host.reset(),
    "kill, large": lambda host, job: host.crash(job, threads=False),
    "kill, large with threads": lambda host, job: host.crash(job),
    "kill with workers": lambda host, job: host.crash(job, worker=host.fork(job)),
    "core dump": lambda host, job: host.crash(job, threads=False, core_dump_seconds=1),
    "rebind": rebind,
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_the_simulator_shows_what_the_kernel_shows(timeline, root, kind):
    host = SimHost(root, chips=1)
    job = host.new_job()
    if kind != "open":
        play(host.open(job), sleep=lambda _: None)
    script = SCRIPTS[kind](host, job)
    earlier_resets, _ = host.journal.resets()
    steps = [step for step in timeline.steps if step["kind"] == kind]
    resets = [reset for reset in timeline.resets if reset.kind == kind]

    for _ in script:
        begun, ended = host.journal.resets()
        if begun > ended:
            real = {shown for reset in resets for shown in reset.views}
        else:
            real = {shown for step in steps for _, _, shown in step["views"]}
        assert view(root, host.devices[0].address, job.process.pid) in real
    assert host.journal.resets()[0] - earlier_resets == len(resets) / len(steps)


def test_a_simulated_reset_is_as_long_as_a_real_one(timeline):
    assert median(r.end - r.start for r in timeline.resets) == pytest.approx(RESET_SECONDS, rel=0.5)


def test_enable_is_up_throughout_every_reset(timeline):
    """The gate counts on this to know when a departing holder's reset is over."""
    views = {shown for reset in timeline.resets for shown in reset.views}
    assert views
    assert [shown for shown in views if "enable" not in shown.split()] == []
