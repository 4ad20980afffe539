"""What each job is doing with its chips, and when it starts again. Pure.

A run begins when a job's pod or Slurm job opens its chips. It is starting until its first work. New processes
begin a new run if the last ones had worked, or were in another container. So a script that only checks the
chips before the real program is no restart.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tpuguard.exporter.jobs.chip_use import Share, Use, team_of
from tpuguard.exporter.jobs.grouping import Part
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

    def unseen(self) -> "Worker":
        return self


@dataclass(frozen=True)
class Run:
    worker: Worker
    # The processes that last had its chips open, and their containers' ids.
    processes: frozenset[Hashable] = frozenset()
    containers: frozenset[str] = frozenset()
    worked: bool = False


@dataclass(frozen=True)
class Runs:
    # By a pod's uid or a Slurm job's number.
    runs: Mapping[str, Run] = field(default_factory=dict)
    # The processes that were there before we looked. Nothing is known of their start.
    found: frozenset[Hashable] = frozenset()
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


def follow_runs(last: Runs, shares: Sequence[Share], host: str, *, was_watching: bool) -> Runs:
    present = frozenset(_process(share.part) for share in shares if share.part)
    found = last.found & present if was_watching else present
    owned = defaultdict[tuple[str, Worker], list[Share]](list)
    for share in shares:
        if owner := _owner(share, host):
            owned[owner].append(share)
    runs, started = {}, []
    for (key, worker), own in owned.items():
        runs[key], is_new = _follow(last.runs.get(key, Run(worker)), own, found)
        started += [worker] * is_new
    return Runs(runs, found, tuple(started))


def _follow(run: Run, shares: Sequence[Share], found: Set[Hashable]) -> tuple[Run, bool]:
    """The run now, and whether it has just begun."""
    if not (parts := [share.part for share in shares if share.part]):
        return replace(run, worked=run.worked and not _is_restarting(shares[0].pod)), False
    processes = frozenset(map(_process, parts))
    containers = frozenset(name for part in parts for name in _containers(part))
    is_new, worked = False, run.worked
    if processes.isdisjoint(run.processes):
        worked = not processes.isdisjoint(found)
        is_new = run.worked or containers.isdisjoint(run.containers)
        # One that we find running may be old, unless we knew the run before it.
        is_new &= not worked or bool(run.processes)
    busy = sum(share.chips for share in shares if share.use is Use.BUSY)
    worked |= busy >= LEAST_WORK * sum(share.chips for share in shares if share.part)
    return Run(run.worker, processes, containers, worked), is_new


def _containers(part: Part) -> list[str]:
    if not part.holder:
        return [each.id for each in part.pod.tpu_containers] if part.pod else []
    return [place_of(part.holder.cgroup)[1]]


def _is_restarting(pod: Pod | None) -> bool:
    """A pod that has only closed its chips may be saving its results."""
    return bool(pod and not pod.terminating and pod.changing)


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


def unseen_use(pods: Sequence[Pod]) -> dict[JobAccount, float]:
    """While the chips cannot be seen, Kubernetes still says whose they are."""
    uses = defaultdict[JobAccount, float](float)
    for pod in pods:
        if pod.job and (chips := sum(container.chips for container in pod.tpu_containers)):
            uses[JobAccount(pod.job, Phase.UNKNOWN, team_of(pod))] += chips
    return uses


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
    return Phase.WAITING if run.worked else Phase.STARTING
