"""One thing that happened on a host, as /history tells it."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from tpuguard.model.job import JOBSET, JobId

# The `event` of a line of the log that repeats one of these.
LOG_NAME = "History"
# How long an agent remembers an event.
KEPT_SECONDS = 24 * 3600.0
# A container's role, unless it works on chips. A head is the program of a pod that has no chips.
HEAD, INIT, SIDECAR = "head", "init", "sidecar"


class Kind(StrEnum):
    STARTED = auto()
    JOB_START = auto()
    JOB_END = auto()
    RESET = auto()
    HOLD = auto()
    VBAR_AGENT_CRASH = auto()
    ALERT = auto()
    ALERT_RESOLVED = auto()
    COLLECTOR = auto()
    # Nobody was looking, or the record has been lost, so anything may have happened.
    GAP = auto()
    # What Kubernetes says of a job's pod. A pod that is stopped was deleted, evicted or refused.
    POD_STARTED = auto()
    POD_BLOCKED = auto()
    POD_FAILED = auto()
    POD_COMPLETED = auto()
    POD_STOPPED = auto()


@dataclass(frozen=True)
class Event:
    # Seconds since boot when it is made, and since 1970 once it is kept.
    time: float
    kind: Kind
    # The job, the alert, the collector's kind or the reasons not to read.
    subject: str
    message: str
    count: int = 1
    jobset: str = ""
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    # Of a job's start: the job is older than the history, so this is only when it was first seen.
    already_running: bool | None = None
    # When a gap began. Of another event: it happened unseen, between this and `time`.
    earliest: float | None = None
    # Kubernetes' word for why a container ended, or why a pod waits or was stopped.
    reason: str | None = None
    namespace: str | None = None
    job_kind: str | None = None
    job_name: str | None = None
    pod: str | None = None
    container: str | None = None
    role: str | None = None
    exit_code: int | None = None
    # Of a crash: the collectors that were not guarded. Of an exit: its last words, which no agent keeps.
    detail: str | None = None


def about(event: Event, job: JobId | None, pod: str = "") -> Event:
    if not job:
        return event
    return replace(
        event,
        namespace=job.namespace,
        job_kind=job.kind,
        job_name=job.name,
        jobset=job.name if job.kind == JOBSET and pod else "",
        pod=pod or None,
    )
