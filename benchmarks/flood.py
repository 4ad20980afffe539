"""Whether clients widen the race: the time from a read's last look to its arrival, quiet and flooded.

A TPU host has far more cores than a flood can fill, and this machine may have two. So one core is kept for
the sensor and the simulated vBAR agent, and `run` may use any. Two more loads leave no core to spare.
"""

import bisect
import contextlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import agents, flood_clients, real_host
from benchmarks.flood_clients import Load
from benchmarks.processes import get, isolated, refuse_unless_isolated, result_of, until
from benchmarks.tables import percentile, show
from tpuguard.model.signatures import VBAR_AGENT_NAME
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sim.journal import Journal

ROUNDS = 5
SECONDS = 6
# For a load to reach its pace, and for the one before to drain.
LEAD_IN = 0.5
FLAGS = {
    "--interval": "0.05s",
    "--settle": "0.2s",
    "--allow-fast-polling": None,
    "--gateway-address": flood_clients.GATEWAY,
    "--runtime-address": real_host.RUNTIME,
}
SPLIT, RUN = "Sensor and exporter", "Peer: `run`"
QUIET, FLOOD = "Quiet", "Flood"
CROWDED, CONTROL = "Flood, no core to spare", "Control: no flood, every core busy"
CORES = frozenset(os.sched_getaffinity(0))
RESAMPLES = 1000

Span = tuple[float, float]


def _start(stack: contextlib.ExitStack, form: str, root: Path, notes: Path) -> int:
    """Returns the pid of the process that reads."""
    program, flags = (sys.executable, "-m", "benchmarks.noted_looks", notes), FLAGS | {"--host-root": root}
    if form == SPLIT:
        reader, _ = agents.start_halves(stack, root / "state", flags, program)
    else:
        reader = agents.start_run(stack, flags, program)
    until(lambda: "0.7916" in get(real_host.AGENT))
    return reader.pid


def _place(form: str, reader: int, *, spare_core: bool) -> None:
    """Sets the cores of every process in our namespace. A new thread inherits them."""
    procfs, spare = Procfs(Path("/")), frozenset({min(CORES)})
    for process in filter(None, map(procfs.process, procfs.pids())):
        if not spare_core or (process.pid == reader and form == RUN):
            cores = CORES
        else:
            cores = spare if process.pid == reader or process.name == VBAR_AGENT_NAME else CORES - spare
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)


def _apply(loads: list[Load], seconds: float) -> Span:
    with contextlib.ExitStack() as stack:
        for load in loads:
            stack.enter_context(load.applied())
        time.sleep(LEAD_IN)
        began = time.monotonic()
        time.sleep(seconds)
        return began, time.monotonic()


def _delays(notes: Path, journal: Journal) -> Iterator[tuple[float, float]]:
    """When each read's look began, and how much later the read arrived."""
    arrivals = sorted(read.started for read in journal.reads())
    for line in notes.read_text().splitlines():
        looked, ended = map(float, line.split())
        (arrived,) = arrivals[bisect.bisect(arrivals, looked) : bisect.bisect(arrivals, ended)]
        yield looked, arrived - looked


def _over_quiet(loaded: list[float], quiet: list[float]) -> str:
    """A p99 rests on a few reads, so the ratio comes with the middle 90% of its bootstrap."""
    chance = random.Random(1)

    def resampled(delays: list[float]) -> float:
        return percentile(chance.choices(delays, k=len(delays)), 0.99)

    ratios = [resampled(loaded) / resampled(quiet) for _ in range(RESAMPLES)]
    ratio = percentile(loaded, 0.99) / percentile(quiet, 0.99)
    return f"{ratio:.2f} ({percentile(ratios, 0.05):.2f} to {percentile(ratios, 0.95):.2f})"


def _measure(
    folder: Path, stack: contextlib.ExitStack, rounds: int, seconds: float
) -> dict[str, list[tuple[object, ...]]]:
    """The forms and the loads take turns, so that a drift of the machine touches them all alike."""
    root = real_host.start_host(stack, folder, busy=True, runtime=False)
    works = (flood_clients.scrape, flood_clients.call_gateway, flood_clients.answer_oddly)
    flood = [Load(stack, work) for work in works]
    spinners = [Load(stack, flood_clients.spin) for _ in CORES]
    # Their start would otherwise fall in the first quiet turn, and flatter the ratio.
    until(lambda: all(load.ready.is_set() for load in (*flood, *spinners)))
    conditions = {QUIET: [], FLOOD: flood, CROWDED: flood, CONTROL: spinners}
    spans: dict[tuple[str, str], list[Span]] = defaultdict(list)
    answered = Counter[tuple[str, Load]]()
    for form in (SPLIT, RUN) * rounds:
        with contextlib.ExitStack() as agent:
            reader = _start(agent, form, root, folder / "notes")
            for condition, loads in conditions.items():
                _place(form, reader, spare_core=condition in (QUIET, FLOOD))
                before = [load.done.value for load in flood]
                spans[form, condition].append(_apply(loads, seconds))
                if condition == FLOOD:
                    for load, count in zip(flood, before, strict=True):
                        answered[form, load] += load.done.value - count
        for work, load in zip(works, flood, strict=True):
            assert load.done.value, f"{form} got nothing from {work.__name__}"
            load.done.value = 0

    delays, rows = list(_delays(folder / "notes", Journal(folder / "sim"))), []
    quiet: dict[str, list[float]] = {}
    for (form, condition), turns in spans.items():
        ms = [1e3 * delay for looked, delay in delays if any(began < looked < end for began, end in turns)]
        assert ms, f"{form} made no read under the load {condition!r}"
        quiet.setdefault(form, ms)
        figures = (f"{figure:.2f}" for figure in (statistics.median(ms), percentile(ms, 0.99), max(ms)))
        ratio = "" if condition == QUIET else _over_quiet(ms, quiet[form])
        rows.append((form, condition, len(ms), *figures, ratio))
    flooded = rounds * (LEAD_IN + seconds)
    rates = [(form, *(round(answered[form, load] / flooded) for load in flood)) for form in (SPLIT, RUN)]
    return {"delays": [*rows], "rates": [*rates]}


def measure(rounds: int = ROUNDS, seconds: float = SECONDS) -> Any:
    if len(CORES) < 2:
        sys.exit("The flood needs two cores.")
    return result_of(isolated(__name__, rounds, seconds), 120 + 20 * rounds * seconds)


def main() -> None:
    result = measure()
    show(("Agent", "Load", "Reads", "Median, ms", "p99, ms", "Worst, ms", "p99 over quiet"), result["delays"])
    show(("The flood, a second", "Scrapes", "Gateway answers", "Odd replies"), result["rates"])


if __name__ == "__main__":
    refuse_unless_isolated()
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as cleanup:
        print(json.dumps(_measure(Path(temporary), cleanup, int(sys.argv[1]), float(sys.argv[2]))))
