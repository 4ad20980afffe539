"""Whose job has the chips. Pure."""

from dataclasses import dataclass

from tpuguard.kube.cluster import Container, Pod
from tpuguard.model.job import JOB_LABELS, JOBSET, SLURM, JobId
from tpuguard.model.settings import label_name

Labels = dict[str, str]

WORKLOAD_LABELS = ("workload_namespace", "workload_pod", "workload_container", "workload_jobset", "slurm_job")


@dataclass(frozen=True)
class Workload:
    """What is known of a job's name. A bare process has none of it."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    job: JobId | None = None
    labels: tuple[tuple[str, str], ...] = ()
    slurm_job: str = ""

    @property
    def jobset(self) -> str:
        return self.job.name if self.job and self.job.kind == JOBSET else ""

    @property
    def named(self) -> bool:
        return bool(self.pod or self.slurm_job)

    @property
    def all_labels(self) -> Labels:
        fixed = (self.namespace, self.pod, self.container, self.jobset, self.slurm_job)
        return dict(zip(WORKLOAD_LABELS, fixed, strict=True)) | self.chosen_labels

    @property
    def info_labels(self) -> Labels:
        """Only tpu_workload_info and /status name the job, so that the other series keep their labels."""
        return self.all_labels | (self.job.labels if self.job else dict.fromkeys(JOB_LABELS[1:], ""))

    @property
    def chosen_labels(self) -> Labels:
        return {label_name(key): value for key, value in self.labels}

    @property
    def short_labels(self) -> Labels:
        """Enough to tell one job's series from another's."""
        return {"workload_namespace": self.namespace, "workload_pod": self.pod, "slurm_job": self.slurm_job}

    def __str__(self) -> str:
        names = (
            self.pod and f"{self.namespace}/{self.pod}",
            self.slurm_job and f"Slurm job {self.slurm_job}",
        )
        return ", ".join(filter(None, names))


def workload_of(pod: Pod | None, container: Container | None = None, slurm_job: str = "") -> Workload:
    if pod is None:
        return Workload(job=JobId("", SLURM, slurm_job) if slurm_job else None, slurm_job=slurm_job)
    name = container.name if container else ""
    return Workload(pod.namespace, pod.name, name, pod.job, pod.labels, slurm_job)
