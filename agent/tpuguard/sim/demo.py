"""What `tpuguard demo` shows of the race: its progress, its table and its notes."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table

from tpuguard.model.settings import Endpoint, Settings
from tpuguard.process.signals import stop_on_signals
from tpuguard.sim.collector_process import has_job_package
from tpuguard.sim.host import ANNOUNCE_SECONDS
from tpuguard.sim.race import AGENT, CRASH_EVERY, RESET_SECONDS, SPEED, Race, Score
from tpuguard.sim.usual import PLUGIN_NAME, USUAL

_INTRODUCTION = f"""\
This is a simulation, sped up {SPEED} times. No TPU is involved.
The same jobs run on two v6e hosts, beside stand-ins for the usual collectors.
One job in {CRASH_EVERY} crashes, and the others close their chips in order.
"Before" has no tpuguard. "After" has tpuguard and tpuguard-job, so its jobs
announce a close, and then wait {ANNOUNCE_SECONDS}s. That wait is not sped up.
Resets last {RESET_SECONDS}s a chip instead of 0.1s, so that collisions show sooner.
Every second read that meets one crashes the simulated vBAR agent."""
_NOTES = f"""
Values are counted while a job runs. tpuguard has none in its first {Settings.settle:g}s.
Nothing can guard GKE's plugin, but it probably does not use the vBAR agent.
These crashes give seconds of warning. One that gives none can still meet a
read, and so can a close that is not announced."""
_NO_JOB_PACKAGE = """
tpuguard-job is not installed, so the job's own collectors were not guarded,
and no close was announced.
Install it in this Python, or run `make demo` in a checkout."""
_BEHIND = """
This machine could not keep the pace: reads were fewer, and resets were longer."""


def show(duration: float, listen: Endpoint) -> None:
    console, stop = Console(highlight=False, markup=False), stop_on_signals()
    console.print(_INTRODUCTION)
    with tempfile.TemporaryDirectory(prefix="tpuguard-") as folder, contextlib.ExitStack() as stack:
        race = Race(Path(folder), listen, stack)
        console.print(f"The agent's metrics: http://{race.endpoint}/metrics\n")
        began, last_state = time.monotonic(), ("", False)
        with race.playing(), Live(console=console, auto_refresh=False, transient=True) as live:
            while (elapsed := time.monotonic() - began) < duration and not stop.wait(0.2):
                if console.is_terminal:
                    live.update(Group(_table(race, elapsed), f"\n{_state(race)}"), refresh=True)
                elif (state := (race.after.phase, _is_reading(race))) != last_state:
                    console.print(f"{_clock(elapsed)}  {_state(race)}")
                    last_state = state
        console.print(_table(race, elapsed))
    console.print(_closes(race))
    console.print(_NOTES)
    if not has_job_package():
        console.print(_NO_JOB_PACKAGE)
    if _fell_behind(race, elapsed):
        console.print(_BEHIND)


def _clock(elapsed: float) -> str:
    return "{:02}:{:02}".format(*divmod(int(elapsed * SPEED), 60))


def _is_reading(race: Race) -> bool:
    return not race.agent.exporter.snapshot().holds


def _state(race: Race) -> str:
    crashes = "{} before, {} after".format(*(lane.score.crashes for lane in race.lanes))
    gate = "reading" if _is_reading(race) else "not reading"
    return f"job {race.after.phase:<10}  tpuguard {gate:<11}  crashes: {crashes}"


def _closes(race: Race) -> str:
    announced = "{} before, {} after".format(*(lane.score.announced_closes for lane in race.lanes))
    return f"\nOrderly closes on each host: {race.after.score.closes}. Announced: {announced}."


def _fell_behind(race: Race, elapsed: float) -> bool:
    fastest = min(USUAL, key=lambda collector: collector.interval)
    return race.before.score.polls[fastest.program] < 0.8 * int(elapsed * SPEED / fastest.interval)


def _table(race: Race, elapsed: float) -> Table:
    def both(figure: Callable[[Score], object]) -> str:
        return "{:>6} {:>6}".format(*(str(figure(lane.score)) for lane in race.lanes))

    def reads(*programs: str) -> tuple[str, str]:
        return (
            both(lambda score: sum(score.requests[each] for each in programs)),
            both(lambda score: sum(score.in_reset[each] for each in programs)),
        )

    def values(program: str) -> str:
        return both(lambda s: f"{s.with_values[program] / n:.0%}" if (n := s.samples[program]) else "-")

    table = Table(box=None, header_style="bold", pad_edge=False)
    table.add_column(f"{_clock(elapsed)} simulated,\n{race.after.score.resets()[1]} device resets")
    for title in ("Reads", "Reads in a reset", "Got values"):
        table.add_column(f"{title}\nbefore  after", justify="right", no_wrap=True)
    for collector in USUAL:
        table.add_row(collector.name, *reads(collector.program), values(collector.program))
    table.add_row(f"tpuguard, {Settings.interval:g} s", *reads(AGENT))
    table.add_row("All, at the vBAR agent", *reads(AGENT, *(each.program for each in USUAL)), style="bold")
    table.add_row("vBAR agent crashes", "", both(lambda score: score.crashes), style="bold")
    table.add_row(PLUGIN_NAME, both(lambda s: s.plugin_reads), both(lambda s: s.plugin_in_reset))
    return table
