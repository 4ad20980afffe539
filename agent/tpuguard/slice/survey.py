"""What was learnt of each host. A bundle is this as JSON, so it holds only the fields named here."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from sys import intern
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tpuguard import __version__
from tpuguard.model import events as recorded
from tpuguard.model.events import Kind
from tpuguard.model.job import JOBSET, JobId
from tpuguard.model.old_words import exit_in, pod_in, was_already_running

# Within these, no sum of a time and a span can overflow.
Seconds = Annotated[float, Meta(ge=-1e9, le=1e9)]
Time = Annotated[datetime, Meta(tz=True)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Bytes = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# The kinds of event that only the API server gives: about a Node, and about the job as a whole.
OF_NODE, OF_JOB = "node", "job"
# A container has missed a probe, and would be killed if it missed a few more.
MISSED_PROBE = "pod_unhealthy"
ENDS = (Kind.JOB_END, Kind.POD_FAILED, Kind.POD_COMPLETED, Kind.POD_STOPPED)
_ABOUT_A_POD = (Kind.JOB_START, Kind.JOB_END, Kind.POD_FAILED)
# Each of a large slice's events is asked for its job many times, and most have the same one.
_job_id = lru_cache(maxsize=256)(JobId)


def _require_in_range(time: datetime | None) -> None:
    if time and not 1970 <= time.year < 3000:
        raise ValueError("the time is out of range")


class Event(Struct, omit_defaults=True, gc=False):
    """One thing that happened, from any source. model/events.py explains the fields."""

    time: Time
    kind: str
    subject: str
    message: str
    count: int = 1
    jobset: str = ""
    memory_bytes: Bytes | None = None
    memory_limit_bytes: Bytes | None = None
    already_running: bool | None = None
    earliest: Time | None = None
    reason: str = ""
    namespace: str = ""
    job_kind: str = ""
    job_name: str = ""
    pod: str = ""
    container: str = ""
    role: str = ""
    exit_code: int | None = None
    detail: str = ""

    def __post_init__(self) -> None:
        _require_in_range(self.time)
        _require_in_range(self.earliest)
        if not self.pod and self.kind in _ABOUT_A_POD:
            self._complete_from_words()
        if self.already_running is None and self.kind == Kind.JOB_START:
            self.already_running = was_already_running(self.message)
        # Thousands of hosts say the same few things.
        self.kind, self.subject, self.message = intern(self.kind), intern(self.subject), intern(self.message)
        if self.pod or self.job_name:
            self.namespace, self.pod, self.reason = (
                intern(self.namespace),
                intern(self.pod),
                intern(self.reason),
            )
            self.job_kind, self.job_name = intern(self.job_kind), intern(self.job_name)
            self.jobset, self.container = intern(self.jobset), intern(self.container)

    def _complete_from_words(self) -> None:
        """Release 0.2 had fewer fields."""
        if not self.job_name:
            self.namespace, self.pod = pod_in(self.subject)
        if self.jobset:
            self.job_kind, self.job_name = JOBSET, self.jobset
        if self.kind == Kind.POD_FAILED and self.exit_code is None:
            self.exit_code, self.reason = exit_in(self.message)

    @classmethod
    def of(cls, event: recorded.Event) -> "Event":
        fields = {key: value for key, value in vars(event).items() if value is not None}
        fields.update(time=datetime.fromtimestamp(event.time, UTC), kind=str(event.kind))
        return cls(**fields)

    @property
    def job(self) -> JobId | None:
        return _job_id(self.namespace, self.job_kind, self.job_name) if self.job_name else None

    def about(self, job: JobId) -> "Event":
        self.namespace, self.job_kind, self.job_name = job
        return self

    @property
    def is_start(self) -> bool:
        """A new agent also notes the job that it finds running, and that is no start."""
        return self.kind == Kind.JOB_START and not self.already_running


class History(Struct):
    time: Time
    incomplete: list[str]
    events: list[Event]
    # An agent of 0.2 does not say.
    began: Time | None = None

    def __post_init__(self) -> None:
        _require_in_range(self.time)
        _require_in_range(self.began)


class Alert(Struct, gc=False):
    alert: str
    message: str
    # An agent of 0.1 has neither of these.
    active: bool = True
    age_seconds: Seconds | None = None
    namespace: str | None = None
    job_kind: str | None = None
    job_name: str | None = None
    # An agent that gives this also serves /doctor.
    command: str | None = None

    @property
    def job(self) -> JobId | None:
        return JobId(self.namespace or "", self.job_kind or "", self.job_name) if self.job_name else None


class Workload(Struct, gc=False):
    workload_namespace: str = ""
    workload_pod: str = ""
    workload_jobset: str = ""
    workload_kind: str = ""
    workload_name: str = ""

    @property
    def job(self) -> JobId | None:
        if self.workload_jobset:
            return JobId(self.workload_namespace, JOBSET, self.workload_jobset)
        return (
            JobId(self.workload_namespace, self.workload_kind, self.workload_name)
            if self.workload_name
            else None
        )


class Job(Struct):
    name: str
    workload: Workload
    chip_count: float = 0.0
    framework: dict[str, str] | None = None


class Collector(Struct, gc=False):
    kind: str
    name: str
    guarded: bool
    pod: str | None = None


class Device(Struct, gc=False):
    pci_address: str
    generation: str
    state: str


class Agent(Struct, gc=False):
    version: str
    backend: str
    interval_seconds: Seconds


class Status(Struct):
    """The part of /status that explains a failure."""

    agent: Agent
    alerts: list[Alert]
    node: dict[str, str] = {}
    devices: list[Device] = []
    jobs: list[Job] = []
    workloads: list[Workload] = []
    collectors: list[Collector] | None = None
    recent_use: dict[str, list[Ratio]] = {}
    vbar_agent_peak_memory_bytes: int | None = None


class Trouble(Struct, gc=False):
    """Something that a Node says against itself now."""

    reason: str
    message: str
    since: Time | None = None

    def __post_init__(self) -> None:
        _require_in_range(self.since)


class Pod(Struct, omit_defaults=True, gc=False):
    """A pod of the job that still exists."""

    name: str
    node: str = ""
    # The other names by which its peers may know it.
    aliases: list[str] = []
    running: bool = False
    # Its labels say that the job had been restarted when it was made.
    after_restart: bool = False
    containers: int = 1
    # The containers that run again, or are about to, so that their last exit is in the previous log.
    restarted: list[str] = []


class Host(Struct, omit_defaults=True):
    node: str
    pool: str = ""
    # How many hosts its slice should have, if the Node's labels say.
    slice_hosts: int | None = None
    # When it stopped being ready, which may be before Kubernetes noticed.
    not_ready_since: Time | None = None
    # Since when it has been ready, if it is.
    ready_since: Time | None = None
    # The agent's pod, as namespace/name.
    agent_pod: str = ""
    # It has a status, or else the problem says why not.
    status: Status | None = None
    problem: str = ""
    # Asking its agent failed in a way that takes a live machine. A dead one times out, or has no route.
    turned_away: bool = False
    # Oldest first. Their times have been moved by `clock_offset`, the seconds that its clock is ahead.
    events: list[Event] = []
    clock_offset: Seconds = 0.0
    # When its agent's history began. That agent knows nothing of earlier times.
    history_since: Time | None = None
    # Why its events are not all there, if they are not.
    gap: str = ""
    # The name of a slice that spans pools, and how many nodes that slice, or else its pool, has now.
    slice: str = ""
    slice_nodes: int | None = None
    physical_host: str = ""
    # A head pod's node has none.
    has_chips: bool = True
    # It ran a pod of the job, and its Node has been deleted.
    gone: bool = False
    troubles: list[Trouble] = []

    def __post_init__(self) -> None:
        _require_in_range(self.not_ready_since)
        _require_in_range(self.ready_since)
        _require_in_range(self.history_since)

    @property
    def jobs(self) -> list[JobId]:
        """Those that it runs, and then those that it ran, latest first."""
        ran = (event for event in reversed(self.events) if event.kind != Kind.ALERT)
        named = (each.job for each in (*(self.status.workloads if self.status else ()), *ran))
        return list(dict.fromkeys(filter(None, named)))


class Survey(Struct):
    format: Literal["tpuguard-slice-bundle"]
    version: Literal[1]
    tpuguard_version: str
    # What was asked about, in words.
    scope: str
    # As namespace/name, if the scope is one JobSet. Release 0.2 has only this, and no `job`.
    jobset: str
    time: Time
    since_seconds: Seconds
    notes: list[str]
    hosts: list[Host]
    job: JobId | None = None
    # Those of the job itself, and of its pods that have no node.
    events: list[Event] = []
    # None if they were not listed.
    pods: list[Pod] | None = None
    # The flags that chose the cluster, which a next step must repeat.
    cluster_flags: list[str] = []
    # No cluster was asked, so its hosts have no status.
    from_logs: bool = False

    def __post_init__(self) -> None:
        _require_in_range(self.time)
        if self.jobset and not self.job:
            namespace, _, name = self.jobset.partition("/")
            self.job = JobId(namespace, JOBSET, name)

    @classmethod
    def of(cls, job: JobId | None, pool: str, time: datetime, since: float, hosts: list[Host]) -> "Survey":
        scope = ", ".join(filter(None, (job and str(job), pool and f"Pool {pool}"))) or "Whole cluster"
        jobset = f"{job.namespace}/{job.name}" if job and job.kind == JOBSET else ""
        return cls("tpuguard-slice-bundle", 1, __version__, scope, jobset, time, since, [], hosts, job)

    @property
    def start(self) -> datetime:
        return self.time - timedelta(seconds=self.since_seconds)
