"""How often `slice` gives the right cause and first suspect, on failures whose truth is known."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from random import Random
from unittest import mock

from benchmarks import failures_with_decoys, mock_pods, reported_failures  # noqa: F401 (it adds to KINDS)
from benchmarks.failure_kinds import BATCH, KINDS, Failure, Truth
from benchmarks.mock_cluster import Cluster
from benchmarks.mock_job import NAMESPACE, Ending, Job, Shape
from benchmarks.tables import show
from tpuguard.model.job import JOBSET, JobId
from tpuguard.process.errors import SetupError, UnreachableError
from tpuguard.slice import from_cluster, report
from tpuguard.slice.causes import Cause

SEEDS = range(24)
BEGAN = 1_780_000_000.0
# By name: whether the hosts have agents, and whether the Events are still there. The seeds take turns.
EVIDENCE = {
    "agents and Events": (True, True),
    "agents, no Events": (True, False),
    "Events, no agents": (False, True),
    "neither": (False, False),
}
DECOYS = [each for each in KINDS if each.play.__module__ == failures_with_decoys.__name__]
_NOT_FAILED = ("Running", "Completed", "Pending", "ContainerCreating", "PodInitializing", "Terminating")


class Score(StrEnum):
    RIGHT = auto()
    # It blamed no host, and said that it could not tell, or that it found no such job.
    UNKNOWN = auto()
    WRONG = auto()
    # Its first suspect had no part in the cause.
    INNOCENT = auto()


@dataclass(frozen=True)
class Result:
    failure: Failure
    seed: int
    shape: Shape
    evidence: str
    truth: Truth
    cause: Cause
    suspect: str | None
    summary: str
    # The node of the first pod that `kubectl get pods` shows as failed.
    first_failed: str | None

    @property
    def score(self) -> Score:
        if self.cause is Cause.UNKNOWN and not self.suspect:
            return Score.UNKNOWN
        score = self._of_a_suspect(self.suspect)
        return Score.WRONG if score is Score.RIGHT and self.cause is not self.truth.cause else score

    @property
    def baseline(self) -> Score:
        """It gives no cause, so it is held to the host alone."""
        return self._of_a_suspect(self.first_failed)

    def _of_a_suspect(self, name: str | None) -> Score:
        if name in [node.name for node in self.truth.suspects] or not (name or self.truth.suspects):
            return Score.RIGHT
        return Score.WRONG if name in (None, *(node.name for node in self.truth.involved)) else Score.INNOCENT


def build(failure: Failure, seed: int) -> tuple[Job, Truth, str]:
    chance = Random(f"{failure.name} {seed}")
    evidence = list(EVIDENCE)[seed % (2 if failure.needs_agents else 4)]
    has_agents, has_events = EVIDENCE[evidence]
    kind = chance.choice(failure.jobs)
    hosts = max(failure.least_hosts, chance.choice((2, 4, 4, 4, 8, 8, 16, 32, 64)))
    slices = chance.choice((1, 2, 4)) if kind == JOBSET and hosts <= 16 else 1
    # A plain Job that has failed stays so.
    ending = chance.choice(
        [each for each in Ending if kind == JOBSET or kind not in BATCH or each is not Ending.RESTARTED]
    )
    job = Job(
        Cluster(has_agents=has_agents, has_events=has_events),
        Shape(kind, hosts, slices, ending),
        chance,
        BEGAN,
    )
    truth = failure.play(job)
    job.catch_up()
    # Pods that wait for another would give up after five minutes.
    is_waiting = len({pod.is_running for pod in job.present}) > 1
    job.cluster.now = job.wait(15, 150 if is_waiting else chance.choice((100, 1200)))
    return job, truth, evidence


def ask(job: Job) -> report.Report:
    with mock.patch("time.time", return_value=job.cluster.now):
        wanted = JobId(NAMESPACE, "", job.id.name)
        return report.conclude(
            from_cluster.survey(job.cluster, wanted, pool="", agent_namespace="", since=None, timeout=1)
        )


def play(failure: Failure, seed: int) -> Result:
    job, truth, evidence = build(failure, seed)
    try:
        found = ask(job)
        cause, summary = found.verdict.cause, found.verdict.summary
        suspect = found.suspects[0].node if found.suspects else None
    except (SetupError, UnreachableError) as error:
        cause, suspect, summary = Cause.UNKNOWN, None, str(error)
    own = sorted(
        (pod for pod in job.cluster.pods if pod.job == job.id and not pod.removed), key=lambda pod: pod.name
    )
    failed = (pod.node.name for pod in own if mock_pods.shown_status(pod.item) not in _NOT_FAILED)
    return Result(failure, seed, job.shape, evidence, truth, cause, suspect, summary, next(failed, None))


def _row(name: str, results: Sequence[Result]) -> list[object]:
    ours, baseline = Counter(each.score for each in results), Counter(each.baseline for each in results)
    right, found = (f"{counts[Score.RIGHT] / len(results):.1%}" for counts in (ours, baseline))
    rest = (ours[Score.UNKNOWN], ours[Score.WRONG], ours[Score.INNOCENT])
    return [name, len(results), right, *rest, found, baseline[Score.INNOCENT]]


def main(seeds: Iterable[int] = SEEDS) -> None:
    results = [play(failure, seed) for seed in seeds for failure in KINDS]
    head = (
        "Runs",
        "Right",
        "Unknown",
        "Wrong",
        "Blames a healthy host",
        "kubectl: right host",
        "kubectl: a healthy host",
    )
    by_kind = (_row(each.name.replace("_", " "), [r for r in results if r.failure is each]) for each in KINDS)
    show(("Kind", *head), by_kind)
    by_evidence = [_row(name, [each for each in results if each.evidence == name]) for name in EVIDENCE]
    watched = [each for each in results if EVIDENCE[each.evidence][0]]
    totals = {
        "with agents, no decoy": [each for each in watched if each.failure not in DECOYS],
        "with agents and a decoy": [each for each in watched if each.failure in DECOYS],
        "all with agents": watched,
        "all": results,
    }
    show(("Evidence", *head), [*by_evidence, *(_row(name, runs) for name, runs in totals.items())])
