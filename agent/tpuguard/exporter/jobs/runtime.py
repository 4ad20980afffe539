"""The metrics that one holder serves on its own ports. Reading them touches no vBAR."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tpuguard.exporter.histogram import Histogram, HistogramKind
from tpuguard.exporter.jobs.client import Client
from tpuguard.exporter.jobs.distributions import MAX_BUCKETS_IN_ALL, to_histograms
from tpuguard.exporter.jobs.points import Scope, attributes, number, placed
from tpuguard.exporter.jobs.table import RUNTIME_METRICS, CounterKind, Fact, Target, is_bulky
from tpuguard.model.samples import Outcome, Quantity, ReadError, Sample, ratio
from tpuguard.model.validation import checked
from tpuguard.wire.runtime_pb2 import Point

MAX_LABEL_LENGTH = 64
MAX_ERROR_LENGTH = 500


@dataclass(frozen=True)
class Question:
    addresses: tuple[str, ...]
    # The holder's own devices, its whole job's, and perhaps the host's. A runtime answers for one of these.
    scopes: tuple[Scope, ...]
    # Some of these devices' ports may be missing, so a short list must not pass for a whole one.
    partial: bool = False


@dataclass
class Answer:
    """`read_runtime` fills it in, one metric at a time. After that it is never changed."""

    # Those of the question's that answered.
    addresses: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    counters: dict[CounterKind, float] = field(default_factory=dict)
    histograms: dict[HistogramKind, list[Histogram]] = field(default_factory=dict)
    uptime: float | None = None
    # Its name and its version.
    framework: tuple[str, str] | None = None
    # For each kind of error that the runtime reports on: its text, or None if there is no such error.
    errors: dict[Fact, str | None] = field(default_factory=dict)
    # Why there are no samples, if there are none.
    problem: str | None = None

    @property
    def reached(self) -> bool:
        return bool(self.addresses)


def read_runtime(question: Question, *, histograms: bool, timeout: float) -> Answer:
    wanted = {name: target for name, target in RUNTIME_METRICS.items() if histograms or not is_bulky(target)}
    with contextlib.closing(Client(question.addresses, list(wanted), timeout)) as client:
        if not client.addresses:
            return Answer(problem=client.failures[0])
        reading = _Reading(replace(question, partial=True) if client.failures else question, client.addresses)
        for name, target in wanted.items():
            try:
                reading.add(target, client.ask(name))
            except ReadError as error:
                reading.problems.append(str(error))
                if error.outcome is not Outcome.INVALID:
                    break
    return reading.finish()


class _Reading:
    """Each metric is converted as it comes, so that only one is ever in memory as points."""

    def __init__(self, question: Question, addresses: tuple[str, ...]) -> None:
        self._question = question
        # The devices that the runtime answers for. The first gauge that has points settles that.
        self._scope: Scope | None = None
        self._scope_settled = False
        self._samples: list[Sample] = []
        self._answer = Answer(addresses)
        self.problems: list[str] = []

    def add(self, target: Target, answers: list[list[Point]]) -> None:
        if not answers:
            return
        if isinstance(target, Quantity):
            self._add_gauge(target, answers)
        elif isinstance(target, HistogramKind):
            self._add_histograms(target, answers)
        elif isinstance(target, CounterKind):
            numbers = [number(point) for points in answers for point in points]
            if all(each is not None and 0 <= each < 2**64 for each in numbers):
                self._answer.counters[target] = sum(each or 0 for each in numbers) * target.scale
        else:
            self._add_fact(target, [(attributes(p), number(p)) for points in answers for p in points])

    def finish(self) -> Answer:
        answer = self._answer
        try:
            answer.samples = checked(self._samples, self._question.scopes[0].layout)
        except ReadError as error:
            self.problems.insert(0, f"invalid values: {error}")
        if not answer.samples:
            answer.problem = next(iter(self.problems), "its metrics port has no values yet")
        return answer

    def _add_gauge(self, quantity: Quantity, answers: list[list[Point]]) -> None:
        if not self._scope_settled:
            self._scope_settled = True
            self._scope = next((each for each in self._question.scopes if self._fits(answers, each)), None)
            if self._scope is None:
                self.problems.append(misfit(self._question.scopes[0], sum(map(len, answers))))
        for (chip, core), point in placed(answers, self._scope) if self._scope else ():
            if (value := number(point)) is not None:
                value = ratio(value) if quantity.endswith("_ratio") else value
                self._samples.append(Sample(quantity, chip, value, core))

    def _fits(self, answers: list[list[Point]], scope: Scope) -> bool:
        # Half the cores of two-core chips would otherwise pass for one value a chip.
        count = len(placed(answers, scope))
        return count == scope.cores if self._question.partial else count > 0

    def _add_histograms(self, kind: HistogramKind, answers: list[list[Point]]) -> None:
        own, so_far = self._question.scopes[0], self._answer.histograms
        found = to_histograms(kind, answers, self._scope)
        buckets = sum(len(each.counts) for group in (found, *so_far.values()) for each in group)
        # Each holder has its part of the host's allowance, so that none can crowd out another.
        if found and buckets <= MAX_BUCKETS_IN_ALL * len(own.devices) / own.layout.devices:
            so_far[kind] = found

    def _add_fact(self, fact: Fact, points: list[tuple[Mapping[str, str], float | None]]) -> None:
        answer = self._answer
        if fact is Fact.UPTIME:
            labels, seconds = points[0]
            answer.uptime = seconds if seconds is not None and 0 <= seconds < math.inf else None
            name, version = (
                labels.get(f"ml_framework_{key}", "")[:MAX_LABEL_LENGTH] for key in ("name", "version")
            )
            answer.framework = (name, version) if name else None
        elif fact is Fact.HANG:
            hung = any(value and labels.get("error_type") == "HANG_DETECTED" for labels, value in points)
            answer.errors[fact] = "HANG_DETECTED" if hung else None
        else:
            parts = ([labels.get("type"), labels.get("error_message")] for labels, value in points if value)
            texts = (": ".join(filter(None, each))[:MAX_ERROR_LENGTH] or "no message" for each in parts)
            answer.errors[fact] = next(texts, None)


def misfit(scope: Scope, count: int) -> str:
    if not scope.located and len(scope.chips) > 1:
        return "it shares the node, and without the host's procfs it is not known which chips are its own"
    return f"it lists {count} devices, which cannot be matched to its {scope.size:g} chips"
