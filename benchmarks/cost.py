"""The chip-hours of a week of 10,000 jobs on 500 hosts, from a real Prometheus.

The counters are made up here, in the form that the agents give them. The peer is the one query that an
operator would write, which has no restarts and no coverage, and counts twice what two monitors scrape.
"""

import contextlib
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.cluster_programs import wait_until
from benchmarks.prometheus import STEP, Prometheus, Series
from benchmarks.tables import show
from tpuguard import __version__
from tpuguard.exporter.jobs.chip_time import FORGET_AFTER, INTERVALS_AT_ZERO
from tpuguard.fleet import cost, prometheus

JOBS, HOSTS, CHIPS, WEEK, ROUNDS = 10_000, 500, 4, 7 * 24 * 3600, 3
STEPS, _LINGER = WEEK // STEP, int(FORGET_AFTER) // STEP
# How many slices there are of each number of hosts. Each runs its share of the jobs, one after another.
_SLICES = {1: 100, 4: 36, 16: 8, 64: 2}
# Prometheus takes samples only in order, to within half a block.
_WRITTEN_AT_ONCE = 5 * 3600 // STEP
_PEER = f"sum by (workload_namespace, workload_kind, workload_name, phase) (increase({cost.SECONDS}[7d]))"


class Counter(NamedTuple):
    """It rises by `slope` for `rising` steps from `first`, on each of `hosts`."""

    labels: dict[str, str]
    hosts: range
    first: int
    rising: int
    slope: float

    def value(self, step: int) -> float | None:
        age = step - self.first
        if age == self.rising + _LINGER:
            return None
        if self.labels["__name__"] == cost.STARTS:
            return float(age >= INTERVALS_AT_ZERO)
        return self.slope * min(age, self.rising) * (age >= INTERVALS_AT_ZERO)


def _counters() -> Iterator[Counter]:
    chance, sizes = random.Random(1), [size for size, count in _SLICES.items() for _ in range(count)]
    for number in range(len(sizes)):
        hosts, jobs = range(sum(sizes[:number]), sum(sizes[: number + 1])), range(number, JOBS, len(sizes))
        room = (STEPS - 10) // len(jobs)
        for turn, job in enumerate(jobs):
            first, length = 1 + turn * room, chance.randrange(room * 3 // 4, room)
            names = {"workload_namespace": f"team-{job % 20}", "workload_kind": "Job"}
            names["workload_name"] = f"job-{job}"
            yield Counter({"__name__": cost.STARTS} | names, hosts, first, length, 0)
            spans = {
                "starting": (0, 10, 1),
                "busy": (10, length - 11, 0.8),
                "waiting": (10, length - 11, 0.2),
            }
            spans["stalled" if job % 10 == 0 else "unknown"] = (length - 1, 1, 1)
            for phase, (offset, rising, share) in spans.items():
                labels = {"__name__": cost.SECONDS, "phase": phase} | names
                yield Counter(labels, hosts, first + offset, rising, share * CHIPS * STEP)


def _target(host: int) -> dict[str, str]:
    return {"job": "tpuguard", "instance": f"10.0.{host // 250}.{host % 250}:10431", "pod": f"agent-{host}"}


def _fill(store: Prometheus, began: int, counters: list[Counter]) -> int:
    """Returns the number of the counters' samples."""
    samples = 0
    for start in range(0, STEPS + 1, _WRITTEN_AT_ONCE):
        end, batch = min(STEPS + 1, start + _WRITTEN_AT_ONCE), list[Series]()
        for each in counters:
            if steps := range(max(start, each.first), min(end, each.first + each.rising + _LINGER + 1)):
                values = tuple(map(each.value, steps))
                samples += len(values) * len(each.hosts)
                for index, host in enumerate(each.hosts):
                    worker = {"worker": str(index)} if each.labels["__name__"] == cost.STARTS else {}
                    batch.append(
                        Series(each.labels | worker | _target(host), began + steps.start * STEP, values)
                    )
        build = {"__name__": "tpuguard_build_info", "version": __version__}
        batch += (
            Series(build | _target(n), began + start * STEP, (1.0,) * (end - start)) for n in range(HOSTS)
        )
        store.write(batch)
    return samples


def _is_compacted(store: Prometheus) -> bool:
    head = store.api("status/tsdb")["headStats"]
    return bool(head["maxTime"] - head["minTime"] <= 18 * 3600 * 1000)


def main() -> None:
    now, counters = int(time.time()) // STEP * STEP, list(_counters())
    truth = sum(each.slope * each.rising * len(each.hosts) for each in counters) / 3600
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        store = Prometheus(Path(folder), stack)
        samples = _fill(store, now - WEEK, counters)
        wait_until("Prometheus to write its blocks", lambda: _is_compacted(store), 600)
        time.sleep(30)
        client, seconds = prometheus.Prometheus(store.url, None, None), defaultdict(list)
        for _ in range(ROUNDS):
            began = time.monotonic()
            found = cost.ask(client, now=now, since=WEEK, namespace="", pool="")
            seconds["The chip-hours of `tpuguard fleet`"].append(time.monotonic() - began)
            began = time.monotonic()
            store.api("query", query=_PEER, time=now)
            seconds["Peer: one query of the counter"].append(time.monotonic() - began)
    print(
        f"{sum(len(each.hosts) for each in counters):,} series with {samples:,} samples. It found "
        f"{len(found.jobs):,} jobs, {found.total.restarts} restarts where there were none, and "
        f"{found.total.total:,.0f} chip-hours where there were {truth:,.0f}.\n"
    )
    rows = [(name, f"{statistics.median(each):.1f}", f"{max(each):.1f}") for name, each in seconds.items()]
    show(("", "Median, s", "Worst, s"), rows)
