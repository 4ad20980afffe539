"""One thing that happened on a host, as /history tells it."""

from dataclasses import dataclass
from enum import StrEnum, auto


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
    # How Kubernetes says that a container ended.
    reason: str | None = None
