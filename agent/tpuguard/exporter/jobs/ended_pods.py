"""Which holders have outlived their pods. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tpuguard.exporter.jobs.grouping import Job
from tpuguard.kube.cluster import Cluster

Identity = tuple[int, int]


@dataclass(frozen=True)
class EndedPod:
    name: str
    since: float


@dataclass(frozen=True)
class PodMemory:
    """By holder, for as long as it holds. A deleted pod is named nowhere else."""

    names: Mapping[Identity, str]
    ended: Mapping[Identity, EndedPod]


def follow_pods(last: PodMemory, jobs: Sequence[Job], cluster: Cluster, now: float) -> PodMemory:
    names, ended = {}, {}
    for part in (part for job in jobs for part in job.parts):
        if not part.holder:
            continue
        holder, pod = part.holder.identity, part.pod
        name = f"{pod.namespace}/{pod.name}" if pod else last.names.get(holder) or part.pod_uid
        names[holder] = name
        # A list of pods that is out of date proves nothing.
        if name and cluster.pods is not None and (pod is None or pod.finished):
            ended[holder] = last.ended.get(holder) or EndedPod(name, now)
    return PodMemory(names, ended)
