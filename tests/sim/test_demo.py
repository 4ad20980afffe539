"""`tpuguard demo`, with its real processes and the real tpuguard-job."""

import contextlib
import re

import pytest

from tests.support.process import eventually, tpuguard
from tpuguard.model.settings import Endpoint
from tpuguard.model.state import Hold
from tpuguard.process.errors import SetupError
from tpuguard.sim.race import AGENT, Race
from tpuguard.sim.usual import PLUGIN_NAME, USUAL

PROGRAMS = {collector.program for collector in USUAL}


@pytest.mark.slow
def test_it_says_what_it_is_and_has_a_line_for_each_reader():
    result = tpuguard("demo", "--duration", "1s", "--listen", "127.0.0.1:0")
    assert (result.returncode, result.stderr) == (0, "")
    assert "simulation, sped up 60 times" in result.stdout
    assert "Orderly closes on each host" in result.stdout
    assert "not installed" not in result.stdout
    assert "\x1b" not in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80

    def reads(name):
        return tuple(map(int, re.search(rf"(?m)^{name} +(\d+) +(\d+)", result.stdout).groups()))

    each = [reads(name) for name in (*(collector.name for collector in USUAL), "tpuguard, 30 s")]
    assert reads("All, at the vBAR agent") == tuple(map(sum, zip(*each, strict=True)))
    assert reads(PLUGIN_NAME)[0] == reads(PLUGIN_NAME)[1] > 0


@pytest.mark.slow
def test_guarded_collectors_get_values_and_only_unguarded_ones_crash_the_vbar_agent(root):
    with contextlib.ExitStack() as stack:
        race = Race(root, Endpoint("127.0.0.1", 0), stack)
        before, after = race.before.score, race.after.score
        with race.playing():
            eventually(lambda: before.crashes and set(+after.with_values) == PROGRAMS, 60)
            # The real sensor saw the sign, and a job's end has been played through on both hosts.
            eventually(
                lambda: race.agent.exporter.snapshot().tally.held_seconds.get(Hold.CLOSE_ANNOUNCED), 60
            )
            eventually(lambda: after.closes and race.after.phase == "running", 60)
        assert before.announced_closes == 0 < after.announced_closes
        assert set(before.requests) == PROGRAMS
        assert set(after.requests) == {AGENT}
        assert (after.in_reset.total(), after.crashes) == (0, 0)

        # A collector that has died makes no read either, which must not pass for a success.
        process = race._processes[-1][1]._process
        process.kill()
        process.wait()
        with pytest.raises(SetupError, match="has ended"), race.playing():
            pass
