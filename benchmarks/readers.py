"""The readers in the race: the real agent, and plain pollers."""

import bisect
import contextlib
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.schedule import Cause, Life, Reset
from tpuguard.exporter.wiring import Exporter
from tpuguard.model.samples import Outcome, ReadError, Reading
from tpuguard.model.settings import Settings
from tpuguard.model.state import Missing, Policy, Reach, Report
from tpuguard.sensor.backends.vbar import VbarBackend, parse_reply
from tpuguard.sensor.wiring import Sensor
from tpuguard.sim import replies
from tpuguard.sim.host import Script

CONNECT_SECONDS = 0.005
# From the last look to the read's arrival.
TRAVEL_SECONDS = 0.001
READ_SECONDS = 0.002
# For all of one job's runtime metrics.
ASK_SECONDS = 0.1
# Real threads wake a little late, and so do not stay in step with each other.
LATE_BY = (0.0, 0.01)
MEAN_SCRAPE_GAP = 5.0


@dataclass
class Score:
    arrivals: list[float] = field(default_factory=list)
    # For each read that met a reset, that reset.
    met: list[Reset] = field(default_factory=list)
    fresh_seconds: float = 0.0
    # A collector's samples while a job worked, and those of them that had the chips' true values.
    samples: int = 0
    samples_with_values: int = 0
    # By pod: the scrapes made while its port was up, and those of them that had its duty cycle.
    port_up: Counter[str] = field(default_factory=Counter)
    duty_shown: Counter[str] = field(default_factory=Counter)

    @property
    def reads(self) -> int:
        return len(self.arrivals)

    @property
    def in_reset(self) -> Counter[Cause]:
        return Counter(reset.cause for reset in self.met)

    def duty_share(self, *pods: str) -> float:
        """Of all pods, unless some are named."""
        pods = pods or tuple(self.port_up)
        return sum(self.duty_shown[pod] for pod in pods) / sum(self.port_up[pod] for pod in pods)

    def read(self, life: Life, began: float) -> bool:
        """Count a read that arrives at `began`. True if it met no reset."""
        self.arrivals.append(began)
        index = bisect.bisect_left(life.resets, began + READ_SECONDS, key=lambda reset: reset.began)
        met = life.resets[index - 1] if index and life.resets[index - 1].ended > began else None
        self.met += [met] if met else []
        return not met


class _Backend:
    traits = VbarBackend.traits

    def __init__(self, life: Life, score: Score, travel: float) -> None:
        self._life, self._score, self._travel = life, score, travel
        self._reading = parse_reply(replies.host_metrics(4).SerializeToString())

    def prepare(self) -> None:
        self._life.time.sleep(CONNECT_SECONDS)

    def read(self) -> Reading:
        time = self._life.time
        time.sleep(self._travel + READ_SECONDS)
        if not self._score.read(self._life, time.now() - READ_SECONDS):
            raise ReadError(Outcome.CHECKSUM, "corrupt")
        return self._reading

    def reach(self) -> Reach:
        return Reach("It is simulated.")

    def close(self) -> None:
        pass


@contextlib.contextmanager
def new_life(seed: int) -> Iterator[Life]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Life(Path(folder), seed)


class Halves:
    """The sensor and the exporter as a pod runs them, with a script in place of each thread that repeats.

    Each waits as long as the agent's own code says. The exporter hears only what the last look published.
    """

    def __init__(self, life: Life, score: Score, holders: str, travel: float) -> None:
        self._life, self._score = life, score
        self._has_procfs = holders == "procfs"
        self._chance = random.Random(4)
        self._published: Report | Missing = Missing("it has not looked yet")
        settings, clock = Settings(host_root=life.host.root, holders=holders), life.time.now
        self.exporter = Exporter(
            settings,
            lambda _: None,
            lambda: self._published,
            clock=clock,
            cluster=lambda: replace(life.cluster, last_pods=life.cluster.pods or ()),
        )
        backend = _Backend(life, score, travel)
        self.sensor = Sensor(settings, self.exporter.directions, clock=clock, backend=backend)
        # The spans of time in which there were host metrics.
        self.fresh: list[tuple[float, float]] = []

    def start(self, *, ask_jobs: bool) -> None:
        start = self._life.time.start
        start(self._look())
        if ask_jobs:
            start(self._judge())
            start(self._scrape())
            if self._has_procfs:
                start(self._search())

    def _look(self) -> Script:
        time = self._life.time
        while True:
            if self._has_procfs:
                self.sensor.host.plugin_log.error_at = self._life.corruption_at
            began, delay = time.now(), self.sensor.step()
            self._published = self.sensor.report()
            if any(latest.at(time.now()) for latest in self._published.readings.values.values()):
                self.fresh.append((began, time.now() + delay))
            yield delay

    def _search(self) -> Script:
        while True:
            yield self.sensor.details.refresh() + self._chance.uniform(*LATE_BY)

    def _judge(self) -> Script:
        while True:
            self.exporter.step()
            yield ASK_SECONDS
            self.exporter.runtime.drain()
            yield self.exporter.sensor.policy.look_period - ASK_SECONDS + self._chance.uniform(*LATE_BY)

    def _scrape(self) -> Script:
        """At random times, so that the share of scrapes with a value is the share of the time."""
        while True:
            yield self._chance.expovariate(1 / MEAN_SCRAPE_GAP)
            if ports := self._life.ports.up.values():
                snapshot = self.exporter.snapshot()
                self._score.port_up.update(port.pod for port in ports)
                self._score.duty_shown.update(port.pod for port in ports if port.is_shown(snapshot))


def run_agent(
    life: Life,
    script: Script,
    *,
    holders: str = "procfs",
    ask_jobs: bool = True,
    travel: float = TRAVEL_SECONDS,
    prepare: Callable[[Halves], object] = bool,
) -> Score:
    """The real agent at its default pace. Without `ask_jobs` only the sensor runs, which is quicker."""
    score = Score()
    halves = Halves(life, score, holders, travel)
    prepare(halves)
    halves.start(ask_jobs=ask_jobs)
    with contextlib.closing(halves.sensor), life.ports.in_place_of_grpc():
        life.play(script)
    score.fresh_seconds = _overlap(halves.fresh, life.jobs)
    return score


def run_poller(life: Life, interval: float, *, backoff: bool = False) -> Score:
    """Over a life that has been played. A value is fresh as long as the agent's, and within its own job."""
    score, now, failures = Score(), random.Random(interval).uniform(0, interval), 0
    good = []
    while now < life.time.now():
        failures = 0 if score.read(life, now) else failures + 1
        good += [] if failures else [now]
        now += READ_SECONDS + interval * (min(2**failures, 20) if backoff else 1)
    for began, ended in life.jobs:
        times = good[bisect.bisect(good, began) : bisect.bisect(good, ended)]
        gaps = (after - before for before, after in zip(times, [*times[1:], ended], strict=False))
        score.fresh_seconds += sum(min(gap, Policy().lifetime) for gap in gaps)
    return score


def _overlap(spans: list[tuple[float, float]], jobs: list[tuple[float, float]]) -> float:
    def within(began: float, ended: float) -> float:
        near = spans[max(0, bisect.bisect(spans, (began,)) - 1) : bisect.bisect(spans, (ended,))]
        return sum(max(0.0, min(end, ended) - max(start, began)) for start, end in near)

    return sum(within(*job) for job in jobs)
