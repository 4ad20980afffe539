"""Which workloads are on the node, and whether one of them has all of it. Pure."""

from collections.abc import Sequence

from tpuguard.exporter.jobs.grouping import Job
from tpuguard.exporter.jobs.identity import Workload, workload_of
from tpuguard.kube.cluster import Pod
from tpuguard.model.look import Look


def workloads(jobs: Sequence[Job], pods: Sequence[Pod]) -> tuple[Workload, ...]:
    """The holders' pods and Slurm jobs, and the pods that were given chips and have not opened them."""
    parts = [part for job in jobs for part in job.parts if part.holder]
    holding = {part.pod.uid for part in parts if part.pod}
    waiting = (workload_of(p, c) for p in pods if p.uid not in holding for c in p.tpu_containers if c.running)
    return tuple(dict.fromkeys((*(part.workload for part in parts if part.workload.named), *waiting)))


def sole_owner(look: Look, jobs: Sequence[Job], pods: Sequence[Pod]) -> Workload:
    """The job to name on host metrics. Their order may not be the chips', so it must have them all."""
    found = {tuple(workload.short_labels.values()): workload for workload in workloads(jobs, pods)}
    if len(found) != 1 or len(jobs) > 1 or not all(job.workload.named for job in jobs):
        return Workload()
    (owner,) = found.values()
    own = (pod for pod in pods if (pod.namespace, pod.name) == (owner.namespace, owner.pod))
    given = sum(container.chips for pod in own for container in pod.tpu_containers)
    whole = any(job.has_whole_host for job in jobs) or (given >= look.layout.chips and not owner.slurm_job)
    return owner if whole else Workload()
