"""Reads that meet a reset: collectors, pollers and the real agent on one schedule and a virtual clock."""

import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from benchmarks import ablation, whole_node
from benchmarks.exposure import HOSTS, End, Reader, Window, window
from benchmarks.plot import bars
from benchmarks.readers import TRAVEL_SECONDS, Score, new_life, run_agent, run_poller
from benchmarks.schedule import CRASH_LOOP_SECONDS, HALF_CLOSES, UNWARNED, Cause, Life, Reset
from benchmarks.tables import percent, show
from tpuguard.sensor.gate import OLDEST_LOOK
from tpuguard.sim.host import Script
from tpuguard.sim.usual import PLUGIN_INTERVAL, PLUGIN_NAME

RESETS = int(os.environ.get("RACE_RESETS", 6_000))
AIMED_RESETS = RESETS // 4
SHARED_RESETS = RESETS // 6
MINUTES = (60, 240)
# From look to arrival: the target for a real agent's p99, and a starved one's, which takes a whole permit.
SLOWER_TRAVELS = (0.005, OLDEST_LOOK)
WITH_PACKAGE = Reader.PACKAGE.value
PLOT = Path(__file__).parents[1] / "docs/race.svg"

_ABLATED = (Cause.ANNOUNCED, *UNWARNED)

Story = Callable[[Life], Script]
T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    resets: Counter[Cause]
    ends: Counter[End]
    job_seconds: float
    # Each of these is scored as if it were the only reader.
    readers: dict[str, Score]
    # The usual collectors, by name.
    before: dict[str, Score]
    after: dict[str, Score]
    plugin: Score

    @property
    def nodes(self) -> tuple[list[Score], list[Score]]:
        """Every client of the vBAR agent, before and after."""
        return list(self.before.values()), [*self.after.values(), self.readers[WITH_PACKAGE]]


def race(resets: int, pool: Executor) -> Result:
    return _everyone(partial(Life.mixed, resets=resets, run_seconds=MINUTES, deck=HALF_CLOSES), pool)


def long_job(pool: Executor) -> Result:
    return _everyone(partial(Life.job, cause=Cause.BIG_CRASH, seconds=8 * 3600), pool)


def shared_host(resets: int, *, crash_loop: bool = False, holders: str = "procfs") -> Score:
    """Four one-chip pods. The one in a crash loop is serve-3."""
    random.seed(1)
    spans = [MINUTES] * 3 + [CRASH_LOOP_SECONDS if crash_loop else MINUTES]
    with new_life(seed=5) as life:
        return run_agent(life, life.shared(resets, spans), holders=holders)


def slice_chance(windows: Mapping[End, Window], ends: Counter[End]) -> float:
    """For an end that is drawn from `ends`. All of a slice's hosts end in the same way."""
    return sum(count * windows[end].chance() for end, count in ends.items()) / ends.total()


def _everyone(story: Story, pool: Executor) -> Result:
    after = pool.submit(_play, story, whole_node.after)
    alone = pool.submit(_play, story, run_agent)
    minimal = pool.submit(_play, story, partial(run_agent, holders="pods"))
    before = pool.submit(_play, story, _without_tpuguard)
    resets, (ends, job_seconds, collectors, pollers, plugin) = before.result()
    assert resets == after.result()[0] == alone.result()[0] == minimal.result()[0]
    guarded, agent = after.result()[1]
    agents = {"tpuguard": alone.result()[1], WITH_PACKAGE: agent, "tpuguard, minimal": minimal.result()[1]}
    causes = Counter(reset.cause for reset in resets)
    return Result(causes, ends, job_seconds, pollers | agents, collectors, guarded, plugin)


def _play(story: Story, run: Callable[[Life, Script], T]) -> tuple[list[Reset], T]:
    # Backoff's jitter comes from here.
    random.seed(1)
    with new_life(seed=1) as life:
        return life.resets, run(life, story(life))


def _without_tpuguard(
    life: Life, script: Script
) -> tuple[Counter[End], float, dict[str, Score], dict[str, Score], Score]:
    collectors = whole_node.before(life, script)
    pollers = {
        "3 s poller": run_poller(life, 3),
        "30 s poller": run_poller(life, 30),
        "30 s with backoff": run_poller(life, 30, backoff=True),
    }
    ends = Counter(map(End.of, life.stories.elements()))
    job_seconds = sum(ended - began for began, ended in life.jobs)
    return ends, job_seconds, collectors, pollers, run_poller(life, PLUGIN_INTERVAL)


def warned(score: Score) -> int:
    return _by_warning(reset.cause for reset in score.met)[0]


def in_resets(*scores: Score) -> tuple[int, int]:
    """The reads that met a reset of which the host gave warning, and those that met one with none."""
    return _by_warning(reset.cause for score in scores for reset in score.met)


def _by_warning(causes: Iterable[Cause]) -> tuple[int, int]:
    unwarned = Counter(cause in UNWARNED for cause in causes)
    return unwarned[False], unwarned[True]


def _show_node(short: Result) -> None:
    def split(counts: tuple[int, int]) -> str:
        return "{} + {}".format(*counts)

    def collector(name: str) -> tuple[object, ...]:
        pair = short.before[name], short.after[name]
        shares = (f"{s.samples_with_values / s.samples:.1%}" for s in pair)
        return name, *(s.reads for s in pair), *(split(in_resets(s)) for s in pair), *shares

    agent, plugin, nodes, no_values = short.readers[WITH_PACKAGE], short.plugin, short.nodes, ("", "")
    reads = (sum(score.reads for score in node) for node in nodes)
    crashes = (split(_by_warning(whole_node.crashes(node))) for node in nodes)
    rows = [
        *map(collector, short.before),
        ("tpuguard, 30 s", "", agent.reads, "", split(in_resets(agent)), *no_values),
        ("**All, at the vBAR agent**", *reads, *(split(in_resets(*node)) for node in nodes), *no_values),
        ("**Its crashes, at worst**", "", "", *crashes, *no_values),
        (f"{PLUGIN_NAME}, not guarded", *[plugin.reads] * 2, *[split(in_resets(plugin))] * 2, *no_values),
    ]
    head = ("Reads, before", "After", "In a reset, before", "After", "Got values, before", "After")
    show(("Collector", *head), rows)


def _show_readers(short: Result, long: Result) -> None:
    resets, scores = short.resets, short.readers.values()

    def row(cause: Cause) -> tuple[object, ...]:
        return cause.value, resets[cause], *(score.in_reset[cause] for score in scores)

    def coverage(result: Result) -> list[str]:
        return [f"{score.fresh_seconds / result.job_seconds:.2%}" for score in result.readers.values()]

    known, unknown = _by_warning(resets.elements())
    rows = [
        *(row(cause) for cause in Cause if resets[cause] and cause not in UNWARNED),
        ("**All with a warning**", known, *map(warned, scores)),
        *map(row, UNWARNED),
        ("**All with no warning**", unknown, *(in_resets(score)[1] for score in scores)),
        ("All reads", "", *(score.reads for score in scores)),
        ("Fresh host metrics, these jobs of minutes", "", *coverage(short)),
        ("Fresh host metrics, an eight-hour job", "", *coverage(long)),
    ]
    show(("Reads that met a reset", "Resets", *short.readers), rows)


def _both_profiles_on_a_shared_host(crash_loop: bool) -> list[Score]:
    return [shared_host(SHARED_RESETS, crash_loop=crash_loop, holders=each) for each in ("procfs", "pods")]


def _show_duty_cycle(short: Result, shared: list[Score], looping: list[Score]) -> None:
    alone = [short.readers["tpuguard"], short.readers["tpuguard, minimal"]]

    def row(name: str, pair: list[Score], *pods: str) -> tuple[str, ...]:
        return name, *(f"{score.duty_share(*pods):.1%}" for score in pair)

    rows = [
        row("The jobs above, one at a time", alone),
        row("Four one-chip pods", shared),
        row("The same, with one in a crash loop", looping),
        row("Its three neighbours alone", looping, "serve-0", "serve-1", "serve-2"),
        row("The crash loop alone", looping, "serve-3"),
        (
            "vBAR reads that met a reset, on both shared hosts",
            *(
                f"{a.in_reset.total() + b.in_reset.total()} of {a.reads + b.reads}"
                for a, b in zip(shared, looping, strict=True)
            ),
        ),
    ]
    show(("Fresh duty cycle", "tpuguard", "tpuguard, minimal"), rows)


def _ablate(part: str) -> tuple[object, ...]:
    random.seed(1)
    score = ablation.aimed(
        ablation.PARTS[part], AIMED_RESETS, "pods" if part == ablation.MINIMAL else "procfs"
    )
    return part, warned(score), *(score.in_reset[cause] for cause in _ABLATED)


def _show_exposure(ends: Counter[End], pool: Executor) -> None:
    def across(end: End, travel: float = TRAVEL_SECONDS) -> dict[Reader, Window]:
        return dict(zip(Reader, pool.map(partial(window, end=end, travel=travel), Reader), strict=True))

    def cells(windows: dict[Reader, Window]) -> list[str]:
        return [f"{1000 * each.seconds:.1f} ms, {percent(each.chance())}" for each in windows.values()]

    by_end = {end: across(end) for end in End}
    any_end = {reader: slice_chance({end: by_end[end][reader] for end in End}, ends) for reader in Reader}
    rows = [
        *((end.value, ends[end], *cells(by_end[end])) for end in End),
        ("**Any end of the schedule**", ends.total(), *map(percent, any_end.values())),
        *(
            (
                f"{End.CLOSE.value}, {1000 * travel:g} ms from look to arrival",
                "",
                *cells(across(End.CLOSE, travel)),
            )
            for travel in SLOWER_TRAVELS
        ),
    ]
    show((f"Window, and chance on {HOSTS} hosts", "Ends", *(reader.value for reader in Reader)), rows)
    panels = {
        end.value: {reader.value: each.chance() for reader, each in by_end[end].items()}
        for end in (End.CLOSE, End.INSTANT_CRASH)
    }
    closes, crashes = (f"{ends[end] / ends.total():.0%}" for end in (End.CLOSE, End.INSTANT_CRASH))
    mix = f"Any end, if {closes} are such closes and {crashes} such crashes"
    panels[mix] = {reader.value: chance for reader, chance in any_end.items()}
    PLOT.write_text(bars(f"The chance that one job end on {HOSTS} simulated hosts meets a read", panels))


def main() -> None:
    with ProcessPoolExecutor(2) as pool:
        short = race(RESETS, pool)
        _show_exposure(short.ends, pool)
        _show_node(short)
        _show_readers(short, long_job(pool))
        _show_duty_cycle(short, *pool.map(_both_profiles_on_a_shared_host, (False, True)))
        head = ("Switched off", "With a warning", *(cause.value for cause in _ABLATED))
        show(head, pool.map(_ablate, ablation.PARTS))
