"""A job's identity, as people name it. Metrics, alerts, history and commands all take it from here."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any, NamedTuple

JOBSET, JOB, DEPLOYMENT, POD, SLURM = "JobSet", "Job", "Deployment", "Pod", "Slurm"
LEADER_WORKER_SET, RAY_CLUSTER, STATEFUL_SET = "LeaderWorkerSet", "RayCluster", "StatefulSet"
# The label that names each kind on its pods. The first wins, since a JobSet's pods have their Job's too.
LABELS = {
    JOBSET: "jobset.sigs.k8s.io/jobset-name",
    LEADER_WORKER_SET: "leaderworkerset.sigs.k8s.io/name",
    RAY_CLUSTER: "ray.io/cluster",
    JOB: "batch.kubernetes.io/job-name",
}
KINDS = (*LABELS, STATEFUL_SET, DEPLOYMENT, POD, SLURM)
# The labels that name a job on a metric.
JOB_LABELS = ("workload_namespace", "workload_kind", "workload_name")
ANY_POD = "*"
_INDEX = "batch.kubernetes.io/job-completion-index"


class Phase(StrEnum):
    """What a job is doing with the chips that it has."""

    # From getting them until its first work, and again after each restart.
    STARTING = auto()
    BUSY = auto()
    WAITING = auto()
    # It is stopped, hung, or in a slice error.
    STALLED = auto()
    UNKNOWN = auto()


class JobId(NamedTuple):
    """A Slurm job has no namespace, and its name is its number."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"Slurm job {self.name}"

    @property
    def labels(self) -> dict[str, str]:
        return dict(zip(JOB_LABELS, self, strict=True))

    @property
    def arguments(self) -> str:
        """How `tpuguard slice` is told of it."""
        return f"--namespace {self.namespace} " * bool(self.namespace) + f"{self.kind.lower()}/{self.name}"


def job_of_pod(metadata: Mapping[str, Any]) -> JobId:
    labels, namespace = metadata.get("labels") or {}, metadata["namespace"]
    for kind, key in LABELS.items():
        if labels.get(key):
            return JobId(namespace, kind, labels[key])
    for owner in metadata.get("ownerReferences") or ():
        if owner["kind"] in (JOB, STATEFUL_SET):
            return JobId(namespace, owner["kind"], owner["name"])
        # A Deployment names each of its ReplicaSets after itself and this label.
        if owner["kind"] == "ReplicaSet" and (suffix := labels.get("pod-template-hash")):
            return JobId(namespace, DEPLOYMENT, owner["name"].removesuffix(f"-{suffix}"))
    return JobId(namespace, POD, metadata["name"])


def worker_of_pod(metadata: Mapping[str, Any]) -> str:
    """A name that the pod shares with those that replace it. A Job's pods differ only in a random ending.

    Without an index its peers share that name too, which then ends in ANY_POD.
    """
    stem = metadata.get("generateName") if job_of_pod(metadata).kind in (JOBSET, JOB) else None
    if not stem:
        return str(metadata["name"])
    return (
        str(stem).removesuffix("-") if _INDEX in (metadata.get("annotations") or {}) else f"{stem}{ANY_POD}"
    )
