"""What was learnt of each host. A bundle is this as JSON, so it holds only the fields named here."""

import sys
from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tpuguard.model.old_words import was_already_running

# Within these, no sum of a time and a span can overflow.
Seconds = Annotated[float, Meta(ge=-1e9, le=1e9)]
Time = Annotated[datetime, Meta(tz=True)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Bytes = Annotated[int, Meta(ge=0, le=2**63 - 1)]


def _require_in_range(time: datetime | None) -> None:
    if time and not 1970 <= time.year < 3000:
        raise ValueError("the time is out of range")


class Event(Struct, omit_defaults=True, gc=False):
    """One event of /history. The kind `pod_failed` comes from the API server instead."""

    time: Time
    kind: str
    subject: str
    message: str
    count: int = 1
    jobset: str = ""
    memory_bytes: Bytes | None = None
    memory_limit_bytes: Bytes | None = None
    already_running: bool | None = None

    def __post_init__(self) -> None:
        _require_in_range(self.time)
        if self.kind == "job_start" and self.already_running is None:
            self.already_running = was_already_running(self.message)
        # Thousands of hosts say the same few things.
        self.kind, self.subject, self.message, self.jobset = map(
            sys.intern, (self.kind, self.subject, self.message, self.jobset)
        )

    @property
    def is_start(self) -> bool:
        """A new agent also notes the job that it finds running, and that is no start."""
        return self.kind == "job_start" and not self.already_running


class History(Struct):
    time: Time
    incomplete: list[str]
    events: list[Event]

    def __post_init__(self) -> None:
        _require_in_range(self.time)


class Alert(Struct, gc=False):
    alert: str
    message: str
    # An agent of 0.1 has neither of these.
    active: bool = True
    age_seconds: Seconds | None = None


class Workload(Struct, gc=False):
    workload_namespace: str = ""
    workload_pod: str = ""
    workload_jobset: str = ""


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


class Host(Struct, omit_defaults=True):
    node: str
    pool: str = ""
    # How many hosts its slice should have, if the Node's labels say.
    slice_hosts: int | None = None
    # When it stopped being ready, which may be before Kubernetes noticed.
    not_ready_since: Time | None = None
    # The agent's pod, as namespace/name.
    agent_pod: str = ""
    # It has a status, or else the problem says why not.
    status: Status | None = None
    problem: str = ""
    # Oldest first. Their times have been moved by `clock_offset`, the seconds that its clock is ahead.
    events: list[Event] = []
    clock_offset: Seconds = 0.0
    # Why its events are not all there, if they are not.
    gap: str = ""

    def __post_init__(self) -> None:
        _require_in_range(self.not_ready_since)

    @property
    def jobset(self) -> str:
        """The one that it runs, or else the last that it ran, as namespace/name."""
        for workload in self.status.workloads if self.status else ():
            if workload.workload_jobset:
                return f"{workload.workload_namespace}/{workload.workload_jobset}"
        return next((jobset_of(event) for event in reversed(self.events) if event.jobset), "")


class Survey(Struct):
    format: Literal["tpuguard-slice-bundle"]
    version: Literal[1]
    tpuguard_version: str
    # What was asked about, in words.
    scope: str
    # As namespace/name, if the scope is one JobSet.
    jobset: str
    time: Time
    since_seconds: Seconds
    notes: list[str]
    hosts: list[Host]

    def __post_init__(self) -> None:
        _require_in_range(self.time)

    @property
    def start(self) -> datetime:
        return self.time - timedelta(seconds=self.since_seconds)


def jobset_of(event: Event) -> str:
    """A job's subject begins with its pod's namespace."""
    return f"{event.subject.partition('/')[0]}/{event.jobset}" if event.jobset else ""
