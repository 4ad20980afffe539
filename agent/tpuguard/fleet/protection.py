"""What keeps one node from being protected, judged from its agent's /status. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct, field

from tpuguard.model.job import POD, JobId
from tpuguard.model.state import Hold

# GKE gives the vBAR agent 150Mi, and it has been seen to need 155.
LOW_MEMORY_LIMIT = 256 * 2**20
# For an agent of 0.2 or earlier, which does not say.
_USUAL_FIX = "To make it safe, see docs/collectors.md."


class Gap(StrEnum):
    NO_AGENT = auto()
    SILENT = auto()
    BLIND = auto()
    OBSERVE_ONLY = auto()
    PAUSED = auto()
    UNGUARDED_COLLECTOR = auto()
    CANNOT_SEE_COLLECTORS = auto()
    LOW_MEMORY_LIMIT = auto()


# A node with no other gap is protected.
ADVICE = frozenset({Gap.CANNOT_SEE_COLLECTORS, Gap.LOW_MEMORY_LIMIT})


class _Agent(Struct):
    version: str
    observe_only: bool
    backend: str = ""


class _Hold(Struct):
    reason: str
    meaning: str


class _Gate(Struct):
    holds: list[_Hold]


class _Memory(Struct):
    limit: int | None = None


class _VbarAgent(Struct):
    memory_bytes: _Memory | None = None


class _JobId(Struct):
    namespace: str
    kind: str
    name: str


class _Collector(Struct):
    kind: str
    guarded: bool
    pod: str | None = None
    job: _JobId | None = None
    fix: str | None = None


class _Job(Struct):
    name: str
    workload: dict[str, str]
    announces_close: bool | None = None


class Status(Struct):
    """The keys that are read here. Those with a default are missing from some release's."""

    agent: _Agent
    gate: _Gate
    vbar_agent: _VbarAgent | None
    collectors: list[_Collector] | None
    signals: dict[str, bool]
    jobs: list[_Job] = field(default_factory=list)
    collectors_known: bool = True

    def why_not_reading(self, *reasons: Hold) -> str | None:
        return next((hold.meaning for hold in self.gate.holds if hold.reason in reasons), None)


class Unguarded(NamedTuple):
    # None for a process that is in no pod and no Slurm job.
    job: JobId | None
    kind: str
    fix: str


@dataclass(frozen=True)
class Protection:
    node: str
    pool: str
    gaps: tuple[Gap, ...]
    # Why it is silent or blind.
    problem: str = ""
    # The namespace and name of its agent's pod.
    pod: tuple[str, str] = ("", "")
    version: str | None = None
    backend: str = ""
    unguarded: tuple[Unguarded, ...] = ()
    # For each job that has chips open: whether it will announce its close here, if the agent can tell.
    announcing: tuple[tuple[JobId, bool | None], ...] = ()
    memory_limit: int | None = None
    # Whether the vBAR agent's memory can be seen at all. If so, no limit means that it has none.
    sees_memory: bool = False
    crashes: int | None = None
    # Its history covers less than was asked for, so there may have been more crashes.
    history_is_short: bool = False

    @property
    def counts_jobs(self) -> bool:
        """Whether its agent answered, and is of a release that counts jobs' time."""
        return self.version is not None and not self.version.startswith(("0.1.", "0.2."))

    @property
    def protected(self) -> bool:
        return ADVICE.issuperset(self.gaps)


def judge(node: str, pool: str, status: Status) -> Protection:
    blindness = status.why_not_reading(Hold.BLIND, Hold.NO_CHIPS, Hold.NO_EXPORTER)
    memory = status.vbar_agent.memory_bytes if status.vbar_agent else None
    unguarded = dict.fromkeys(_unguarded(each) for each in status.collectors or () if not each.guarded)
    gaps = {
        Gap.BLIND: blindness is not None,
        Gap.OBSERVE_ONLY: status.agent.observe_only,
        Gap.PAUSED: status.why_not_reading(Hold.PAUSED) is not None,
        Gap.UNGUARDED_COLLECTOR: bool(unguarded),
        Gap.CANNOT_SEE_COLLECTORS: not (status.signals.get("collectors") and status.collectors_known),
        Gap.LOW_MEMORY_LIMIT: bool(memory and memory.limit and memory.limit < LOW_MEMORY_LIMIT),
    }
    return Protection(
        node,
        pool,
        gaps=tuple(gap for gap, applies in gaps.items() if applies),
        problem=blindness or "",
        version=status.agent.version,
        backend=status.agent.backend,
        unguarded=tuple(unguarded),
        announcing=tuple((_job_id(job, node), job.announces_close) for job in status.jobs),
        memory_limit=memory.limit if memory else None,
        sees_memory=memory is not None,
    )


def with_collectors_of(reader: Protection, others: Iterable[Protection]) -> Protection:
    """Another agent on the node may see the collectors that the one that reads cannot."""
    unguarded = tuple(dict.fromkeys(each for agent in (reader, *others) for each in agent.unguarded))
    if Gap.CANNOT_SEE_COLLECTORS not in reader.gaps or not unguarded:
        return reader
    gaps = tuple(gap for gap in Gap if gap in (*reader.gaps, Gap.UNGUARDED_COLLECTOR))
    return replace(reader, gaps=gaps, unguarded=unguarded)


def _unguarded(collector: _Collector) -> Unguarded:
    namespace, _, pod = (collector.pod or "").partition("/")
    job = JobId(namespace, POD, pod) if pod else None
    if named := collector.job:
        job = JobId(named.namespace, named.kind, named.name)
    return Unguarded(job, collector.kind, collector.fix or _USUAL_FIX)


def _job_id(job: _Job, node: str) -> JobId:
    """A process with no job's name is a job of its own."""
    labels = job.workload
    name = labels.get("workload_name") or labels.get("workload_jobset") or f"{node} {job.name}"
    return JobId(labels.get("workload_namespace", ""), labels.get("workload_kind", ""), name)
