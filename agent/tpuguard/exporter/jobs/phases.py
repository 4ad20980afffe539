"""What each job is doing with its chips, and when it starts again. Pure.

A run begins when a job's pod or Slurm job opens its chips. It is starting until its first work. New processes
begin a new run if the last ones had worked, or were in another container. So a script that only checks the
chips before the real program is no restart.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tpuguard.exporter.jobs.chip_use import Share, Use, team_of
from tpuguard.exporter.jobs.grouping import Part
from tpuguard.exporter.jobs.results import JobResult
from tpuguard.kube.cluster import Pod
from tpuguard.model.job import JobId, Phase
from tpuguard.model.look import Halt, place_of

# Setting up and compiling run a few tiny programs. A duty cycle from here on is work.
LEAST_WORK = 0.01


class JobAccount(NamedTuple):
    job: JobId
    phase: Phase
    # The chosen labels of the pod.
    labels: tuple[tuple[str, str], ...] = ()

    def unseen(self) -> "JobAccount":
        return self._replace(phase=Phase.UNKNOWN)


class Worker(NamedTuple):
    """One place in a job. It keeps its name through restarts, on whatever host."""

    job: JobId
    name: str


@dataclass(frozen=True)
class Run:
    """A pod's latest run, kept for as long as the pod. A Slurm job's is kept while it has chips open."""

    worker: Worker
    # The processes that last had its chips open, and their containers' ids, or "" for one that has none.
    processes: frozenset[Hashable] = frozenset()
    containers: frozenset[str] = frozenset()
    worked: bool = False
    # The most chips that it has had open. A pod with a DRA claim does not say how many it has.
    chips: float = 0.0

    @property
    def idle_phase(self) -> Phase:
        return Phase.WAITING if self.worked else Phase.STARTING


@dataclass(frozen=True)
class Runs:
    # The processes that were there when we first looked. They count as having worked, and as no start.
    found: frozenset[Hashable] = frozenset()
    # By a pod's uid or a Slurm job's number.
    runs: Mapping[str, Run] = field(default_factory=dict)
    # The workers that have begun a run since the last time.
    started: tuple[Worker, ...] = ()


def _owner(share: Share, host: str) -> tuple[str, Worker] | None:
    if share.pod and share.pod.job:
        return share.pod.uid, Worker(share.pod.job, share.pod.worker)
    if share.part and (job := share.part.workload.job):
        return job.name, Worker(job, host)
    return None


def _process(part: Part) -> Hashable:
    return part.holder.identity if part.holder else part.key


def first_runs(results: Sequence[JobResult]) -> Runs:
    return Runs(found=frozenset(_process(part) for result in results for part in result.job.parts))


def follow_runs(last: Runs, shares: Sequence[Share], pods: Sequence[Pod], host: str) -> Runs:
    opened = defaultdict[tuple[str, Worker], list[Share]](list)
    for share in shares:
        if share.part and (owner := _owner(share, host)):
            opened[owner].append(share)
    runs, started = {}, []
    for pod in pods:
        if pod.job and not pod.finished:
            run = last.runs.get(pod.uid, Run(Worker(pod.job, pod.worker)))
            runs[pod.uid] = replace(run, worked=run.worked and not _is_restarting(pod, run))
    for (key, worker), own in opened.items():
        runs[key], is_new = _follow(last.runs.get(key, Run(worker)), own, last.found)
        started += [worker] * is_new
    return Runs(last.found, runs, tuple(started))


def _follow(run: Run, opened: Sequence[Share], found: Set[Hashable]) -> tuple[Run, bool]:
    """The run now, and whether it has just begun."""
    parts = [share.part for share in opened if share.part]
    processes = frozenset(map(_process, parts))
    containers = frozenset(name for part in parts for name in _containers(part))
    chips = sum(share.chips for share in opened)
    works = sum(share.chips for share in opened if share.use is Use.BUSY) >= LEAST_WORK * chips
    if processes & run.processes:
        worked, is_new = run.worked, False
    elif processes & found:
        worked, is_new = True, False
    else:
        worked, is_new = False, run.worked or containers.isdisjoint(run.containers)
    return Run(run.worker, processes, containers, worked or works, max(chips, run.chips)), is_new


def _containers(part: Part) -> list[str]:
    if not part.holder:
        return [each.id for each in part.pod.tpu_containers] if part.pod else []
    return [place_of(part.holder.cgroup)[1]]


def _is_restarting(pod: Pod, run: Run) -> bool:
    """A pod that has only closed its chips may be saving its results."""
    ended = {end.container_id for each in pod.containers if not each.done for end in each.exits}
    return not pod.terminating and (pod.changing or any(ended & run.containers))


def job_use(
    shares: Sequence[Share], runs: Runs, host: str, stopped: Set[str], patience: float
) -> dict[JobAccount, float]:
    """A number of chips for each account. A new process has `patience` seconds to give its duty cycle."""
    uses = defaultdict[JobAccount, float](float)
    for share in shares:
        if owner := _owner(share, host):
            phase = _phase(share, runs.runs[owner[0]], stopped, patience)
            uses[JobAccount(owner[1].job, phase, team_of(share.pod))] += share.chips
    return uses


def unshared_use(
    shares: Sequence[Share], runs: Runs, pods: Sequence[Pod], *, is_seen: bool
) -> Iterator[tuple[JobAccount, float]]:
    """The chips of the pods that no share names, which are theirs until Kubernetes says otherwise."""
    named = {share.pod.uid for share in shares if share.pod}
    for pod in pods:
        if not pod.job or pod.finished or pod.uid in named:
            continue
        run = runs.runs.get(pod.uid, Run(Worker(pod.job, pod.worker)))
        requested = sum(container.chips for container in pod.tpu_containers)
        claimed = run.chips if pod.has_claims else 0.0
        # A pod that we can see has a share of what it requested, unless the chips are another's by now.
        phase, chips = (run.idle_phase, claimed) if is_seen else (Phase.UNKNOWN, requested or claimed)
        if chips:
            yield JobAccount(pod.job, phase, team_of(pod)), chips


def _phase(share: Share, run: Run, stopped: Set[str], patience: float) -> Phase:
    result, details = share.result, share.part and share.part.details
    if result and (any(result.errors.values()) or result.job.name in stopped):
        return Phase.STALLED
    if details and details.halt and details.halt[0] is Halt.STOPPED:
        return Phase.STALLED
    if share.use is Use.BUSY:
        return Phase.BUSY
    if share.use is Use.UNKNOWN and (run.worked or (result and result.age > patience)):
        return Phase.UNKNOWN
    return run.idle_phase
