"""When to ask each holder for its metrics. Each has its own schedule, so that no neighbour disturbs it."""

import queue
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from tpuguard.exporter.jobs.grouping import Job, Part
from tpuguard.exporter.jobs.points import Scope
from tpuguard.exporter.jobs.runtime import Answer, Question, read_runtime
from tpuguard.model.latest import Clock, Latest
from tpuguard.model.state import STARTING_INTERVALS, Policy

# A port that hangs keeps one of these waiting until its deadline.
WORKERS = 3

# A holder's identity, where that is known, and one of its ports.
Source = tuple[Hashable, str]


@dataclass(frozen=True)
class Heard:
    """One part of a job, from when it was first seen until it is gone."""

    since: float
    # What it was last asked. The answer holds only for those addresses.
    question: Question | None = None
    answer: Latest[Answer] | None = None
    due: float = 0.0
    # A worker has its question, or is about to take it.
    busy: bool = False
    # Every port of its job that has answered while it lasted. A sum that lacks one of them would fall.
    company: frozenset[Source] = frozenset()


class RuntimeSource:
    """One thread calls `schedule`, and the workers call `work`.

    Any thread may read `heard`, which is replaced whole.
    """

    def __init__(self, clock: Clock, *, histograms: bool) -> None:
        self._clock = clock
        self._histograms = histograms
        self._questions: queue.SimpleQueue[tuple[Hashable, Question, Policy] | None] = queue.SimpleQueue()
        self._changing = threading.Lock()
        # By the part's key.
        self.heard: Mapping[Hashable, Heard] = {}

    def schedule(self, jobs: tuple[Job, ...], policy: Policy) -> None:
        """Forget the parts that are gone, and pass those that are due to the workers."""
        with self._changing:
            now, heard = self._clock(), {}
            host = _bare_host(jobs)
            for job in jobs:
                company = frozenset(each for part in job.parts for each in self._sources(part))
                for part in job.parts:
                    last, question = self.heard.get(part.key) or Heard(now), _question(part, job, host)
                    if not company <= last.company:
                        last = replace(last, company=last.company | company)
                    if question is None:
                        # Its last answer may have come from a neighbour that had just bound the same port.
                        last = replace(last, question=None, answer=None)
                    elif not last.busy and (now >= last.due or question != last.question):
                        self._questions.put((part.key, question, policy))
                        last = replace(last, busy=True)
                    heard[part.key] = last
            self.heard = heard

    def work(self) -> float:
        if task := self._questions.get():
            self._ask(*task)
        return 0.0

    def drain(self) -> None:
        """In place of the workers."""
        while not self._questions.empty():
            self.work()

    def close(self) -> None:
        for _ in range(WORKERS):
            self._questions.put(None)

    def _sources(self, part: Part) -> set[Source]:
        last = self.heard.get(part.key)
        return sources(part, last.answer.value) if last and last.answer else set()

    def _ask(self, key: Hashable, question: Question, policy: Policy) -> None:
        # Without the lock, a new holder that `schedule` has yet to publish would stay busy for ever.
        with self._changing:
            # In a crash loop, a holder may be gone before its turn comes.
            if key not in self.heard:
                return
        answer = Answer(problem="asking it failed. See the alert InternalError")
        try:
            answer = read_runtime(question, histograms=self._histograms, timeout=policy.read_timeout)
        finally:
            with self._changing:
                if last := self.heard.get(key):
                    now = self._clock()
                    starting = not answer.samples and now - last.since < STARTING_INTERVALS * policy.interval
                    due = now + policy.interval / (10 if starting else 1)
                    latest = Latest(answer, now, policy.lifetime)
                    heard = replace(last, question=question, answer=latest, due=due, busy=False)
                    self.heard = {**self.heard, key: heard}


def sources(part: Part, answer: Answer) -> set[Source]:
    # Not the whole address, which changes when we learn the holder's pod.
    return {(part.holder and part.holder.identity, each.rpartition(":")[2]) for each in answer.addresses}


def _bare_host(jobs: tuple[Job, ...]) -> tuple[Scope, ...]:
    """All the devices, if bare processes have them. Nothing else shows that those may be one program."""
    devices = sorted(device for job in jobs if job.bare for device in job.scope.devices)
    whole = jobs and len(devices) == jobs[0].scope.layout.devices
    return (replace(jobs[0].scope, devices=tuple(devices)),) if whole else ()


def _question(part: Part, job: Job, host: tuple[Scope, ...]) -> Question | None:
    if not part.addresses:
        return None
    partial = part.holder is None or len(part.addresses) > 1
    return Question(part.addresses, tuple(dict.fromkeys((part.scope, job.scope, *host))), partial)
