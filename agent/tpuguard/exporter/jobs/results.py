"""Jobs, and what was last heard of them -> each job's values now. Pure."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tpuguard.exporter.histogram import Histogram
from tpuguard.exporter.jobs import relayed
from tpuguard.exporter.jobs.distributions import summed
from tpuguard.exporter.jobs.grouping import Job, Part
from tpuguard.exporter.jobs.identity import Workload
from tpuguard.exporter.jobs.points import Scope
from tpuguard.exporter.jobs.runtime import Answer
from tpuguard.exporter.jobs.runtime_source import Heard, sources
from tpuguard.exporter.jobs.table import CounterKind, Fact
from tpuguard.model.look import Layout
from tpuguard.model.samples import Quantity, ReadError, Relayed, Sample


@dataclass(frozen=True)
class JobResult:
    job: Job
    # How long its oldest part has been seen.
    age: float = 0.0
    # One of its ports answers, which it does only once it has opened its chips.
    reached: bool = False
    samples: tuple[Sample, ...] = ()
    counters: Mapping[CounterKind, float] = field(default_factory=dict)
    histograms: tuple[Histogram, ...] = ()
    uptime: float | None = None
    framework: tuple[str, str] | None = None
    errors: Mapping[Fact, str | None] = field(default_factory=dict)
    # Why some of its chips have no values, if some have none.
    problem: str | None = None

    @property
    def labels(self) -> dict[str, str]:
        return self.job.workload.short_labels | self.job.pid_label


def result_of(job: Job, heard: Mapping[Hashable, Heard], now: float) -> JobResult:
    answers = [_answer(part, heard.get(part.key), now) for part in job.parts]
    pairs = list(zip(job.parts, answers, strict=True))
    # Where each process answers for the whole job, the first one's word stands.
    heard_of = [sample for answer in reversed(answers) for sample in answer.samples]
    # Such an answer may be from before another process left, and its chips may be another job's by now.
    scope = job.scope
    own = {place for count in (len(scope.chips), scope.cores) for place in scope.places(count) or ()}
    samples = {(s.quantity, s.chip, s.core): s for s in heard_of if (s.chip, s.core) in own}
    covered = {chip for _, chip, _ in samples}
    problems = (
        answer.problem
        for part, answer in pairs
        if not answer.samples and not covered.issuperset(part.scope.chips)
    )
    serving = [answer for part, answer in pairs if part.addresses]
    # A sum that lacked one process would look like a counter's reset, and the rest like new traffic.
    present = {each for pair in pairs for each in sources(*pair)}
    whole = all(heard[part.key].company <= present for part in job.parts if part.key in heard)
    first = serving[0].counters if serving and whole else ()
    counters = [kind for kind in first if all(kind in answer.counters for answer in serving)]
    errors: dict[Fact, str | None] = {}
    for fact, text in (item for answer in answers for item in answer.errors.items()):
        errors[fact] = errors.get(fact) or text
    return JobResult(
        job,
        age=max((now - heard[part.key].since for part in job.parts if part.key in heard), default=0.0),
        reached=any(answer.reached for answer in answers),
        samples=tuple(sorted(samples.values(), key=lambda sample: (sample.chip or 0, sample.core or 0))),
        counters={kind: sum(answer.counters[kind] for answer in serving) for kind in counters},
        histograms=tuple(each for each in _histograms(serving, whole=whole) if _is_own(each, scope)),
        uptime=max((answer.uptime for answer in answers if answer.uptime is not None), default=None),
        framework=next((answer.framework for answer in answers if answer.framework), None),
        errors=errors,
        problem=next(problems, None),
    )


def with_plugin_page(
    results: Sequence[JobResult], page: Sequence[Relayed], host: Sequence[Sample], layout: Layout
) -> tuple[JobResult, ...]:
    """The plugin's copy is the older, so it serves only a job whose own port gives nothing."""
    working = [sample for sample in host if sample.quantity is Quantity.TENSORCORE_UTILIZATION_RATIO]
    alone, busy = len(results) <= 1, any(sample.number for sample in working)

    def fill(result: JobResult) -> JobResult:
        series = relayed.own_series(page, result.job.workload, alone=alone)
        if result.samples or not series or not result.job.running:
            return result
        try:
            samples = relayed.live_samples(series, result.job.scope, known_busy=busy and alone)
        except ReadError as error:
            return replace(result, problem=", and ".join(filter(None, (result.problem, str(error)))))
        return replace(result, samples=samples, problem=None)

    if results:
        return tuple(map(fill, results))
    # This backend also runs where we see no job, or even no chip. The page is then all that we have.
    chips = len(working) or max(len(each.points) for each in page)
    layout = layout if layout.chips else Layout(chips, chips)
    whole = fill(_unseen(Workload(), Scope(layout, tuple(range(layout.devices)))))
    if whole.samples:
        return (whole,)
    one_chip = Scope(layout, tuple(range(layout.devices_per_chip)), located=False)
    pods = {each.container[:2]: None for each in page if each.container and any(n for _, n in each.points)}
    return tuple(
        r for namespace, pod in pods if (r := fill(_unseen(Workload(namespace, pod), one_chip))).samples
    )


def _unseen(workload: Workload, scope: Scope) -> JobResult:
    return JobResult(Job((Part(None, scope, workload, None, None),)))


def _answer(part: Part, heard: Heard | None, now: float) -> Answer:
    if part.obstacle:
        return Answer(problem=part.obstacle)
    current = heard and heard.question and set(heard.question.addresses) <= set(part.addresses)
    answer = heard.answer.at(now) if heard and heard.answer and current else None
    return answer or Answer(problem="it has not been asked lately")


def _is_own(histogram: Histogram, scope: Scope) -> bool:
    chip = dict(histogram.labels).get("chip")
    return chip is None or int(chip) in scope.chips


def _histograms(answers: list[Answer], *, whole: bool) -> tuple[Histogram, ...]:
    found: list[Histogram] = []
    if all(answer.reached for answer in answers):
        for kind in dict.fromkeys(kind for answer in answers for kind in answer.histograms):
            parts = [each for answer in answers for each in answer.histograms.get(kind, ())]
            if kind.label == "chip":
                parts = _by_chip(parts)
            elif not whole or not all(kind in answer.histograms for answer in answers):
                continue
            with contextlib.suppress(ValueError):
                found += summed(parts)
    return tuple(found)


def _by_chip(parts: list[Histogram]) -> list[Histogram]:
    """A core's own histogram is the same whichever process reports it, and a chip's is its cores' sum."""
    once = {each.labels: each for each in parts}.values()
    return [replace(each, labels=tuple(pair for pair in each.labels if pair[0] != "core")) for each in once]
