"""Short seeded runs of the race and of endurance. They count, and time nothing."""

import contextlib
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import ablation, ordeal, race
from benchmarks.endurance import Endurance
from benchmarks.exposure import End, Reader, Window, width, window
from benchmarks.readers import READ_SECONDS, TRAVEL_SECONDS
from benchmarks.schedule import Cause
from tpuguard.model.samples import Outcome
from tpuguard.sim.host import ANNOUNCE_SECONDS, RESET_SECONDS
from tpuguard.sim.usual import USUAL, Place

# The race alone takes over two minutes on a busy machine. The limit is only there to end a hang.
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(autouse=True)
def _seeded_jitter():
    random.seed(1)


@pytest.fixture(scope="module")
def result():
    with ThreadPoolExecutor(1) as pool:
        return race.race(100, pool)


def test_guarded_collectors_make_no_read_and_still_get_values(result):
    before, after = result.nodes
    assert race.in_resets(*after)[0] == 0 < race.in_resets(*before)[0]
    # Only these have a way to the vBAR agent here, for the guard to block. The demo's test has the rest.
    for name in (collector.name for collector in USUAL if collector.place is Place.JOB):
        assert result.after[name].reads == 0 < result.before[name].reads
    fresh = result.readers[race.WITH_PACKAGE].fresh_seconds / result.job_seconds
    assert fresh > 0.3
    for score in result.after.values():
        assert score.samples_with_values / score.samples == pytest.approx(fresh, abs=0.1)


def test_the_agent_meets_no_reset_with_a_warning_and_a_poller_does(result):
    scores = result.readers
    assert race.warned(scores["tpuguard"]) == 0 < race.warned(scores["3 s poller"])
    assert scores["tpuguard"].reads > 20
    assert scores["tpuguard"].duty_share() > 0.95


def test_a_crash_loop_stops_reads_and_leaves_its_neighbours_duty_cycles_fresh():
    score = race.shared_host(resets=60, crash_loop=True)
    assert score.duty_share("serve-0", "serve-1", "serve-2") > 0.95
    # The host never settles. Counting only reads in a reset would mostly pass with no gate at all.
    assert score.reads == 0


def test_resets_aimed_at_its_reads_are_avoided_only_with_the_gate():
    whole, none = (ablation.aimed(ablation.PARTS[part], 100) for part in ("Nothing", "The whole gate"))
    assert race.warned(whole) == 0 < race.warned(none)


def test_an_announced_close_that_is_aimed_at_a_read_is_avoided_only_with_its_hold():
    def met(part):
        return ablation.aimed(ablation.PARTS[part], 100, deck=[Cause.ANNOUNCED]).in_reset[Cause.ANNOUNCED]

    assert met("Nothing") == 0 < met("`close_announced`")


def test_at_least_half_of_the_ends_are_orderly_closes_with_no_warning(result):
    assert result.resets[Cause.CLOSE] == result.ends[End.CLOSE] >= result.ends.total() / 2 > 0


@pytest.mark.parametrize(
    ("reader", "end", "travel", "seconds"),
    [
        (Reader.POLLER, End.CLOSE, TRAVEL_SECONDS, 4 * RESET_SECONDS + READ_SECONDS),
        (Reader.AGENT, End.CLOSE, TRAVEL_SECONDS, TRAVEL_SECONDS + READ_SECONDS),
        (Reader.PACKAGE, End.CLOSE, TRAVEL_SECONDS, 0),
        # The package does not cover a read that outlasts the job's wait, or a crash.
        (Reader.PACKAGE, End.CLOSE, ANNOUNCE_SECONDS + 0.05, 0.05 + READ_SECONDS),
        (Reader.PACKAGE, End.INSTANT_CRASH, TRAVEL_SECONDS, TRAVEL_SECONDS + READ_SECONDS),
    ],
)
def test_the_measured_window_is_the_one_that_the_timings_predict(reader, end, travel, seconds):
    assert window(reader, end, travel).seconds == pytest.approx(seconds, abs=2e-5)


def test_a_window_in_two_parts_is_measured_whole():
    assert width(lambda at: 0.3 < at < 1.2 or 2.9 < at < 3.5, [0, 1, 2, 3, 4]) == pytest.approx(1.5, abs=1e-4)


def test_a_slice_compounds_its_hosts_chances_for_each_kind_of_end_apart():
    windows = {End.CLOSE: Window(0, 30), End.INSTANT_CRASH: Window(0.3, 30)}
    ends = Counter({End.CLOSE: 3, End.INSTANT_CRASH: 1})
    assert race.slice_chance(windows, ends) == pytest.approx(0.2309, abs=1e-4)


def test_nothing_grows_under_every_fault(root):
    with contextlib.ExitStack() as stack:
        endurance = Endurance(root, stack)
        _, warm, last = endurance.run(cycles=900, checkpoints=3)
        reads = endurance.agent.exporter.snapshot().tally.reads
    assert {outcome for outcome, count in reads.items() if count} >= set(Outcome) - {
        Outcome.RACED,
        Outcome.UNAVAILABLE,
    }
    assert {"VbarAgentCrashed", "UnguardedCollector", "KubernetesUnavailable"} <= set(endurance.log)
    assert last.descriptors <= warm.descriptors + 5
    assert last.threads <= warm.threads + 8
    assert last.objects <= warm.objects + 600
    assert last.most_series < 150


def test_the_promises_hold_under_slow_clients_a_blocked_log_and_a_stop(root):
    assert [promise for promise, held in ordeal.run(root, stopped_seconds=1).items() if not held] == []
