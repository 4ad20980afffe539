"""The table of causes: every sign that a job can show, what it points to, and the next step. Pure.

slice/facts.py finds the signs, and slice/reasoning.py weighs them by these rules:

1. Evidence beats timing. A sign that is a cause of its own comes before any plain error.
2. A pod that was told to stop, and a host that only waits or reports an error, are never blamed.
3. What happened alike in many places is not the fault of any one of them.
4. When nothing tells the hosts apart, none is blamed.

When one host shows several signs at once, the earlier row explains the later ones.
"""

from dataclasses import dataclass, replace
from datetime import timedelta
from enum import Enum, IntEnum, StrEnum, auto

from tpuguard.kube.pod_events import DELETED, RESTARTING
from tpuguard.model import alerts

# Kubernetes gives a node up after this long without a heartbeat.
LOST_AFTER = timedelta(seconds=50)


class Cause(StrEnum):
    HOST = auto()
    POD = auto()
    PROGRAM = auto()
    INTERRUPTED = auto()
    NEVER_STARTED = auto()
    NONE = auto()
    UNKNOWN = auto()


class Weight(IntEnum):
    """How much a suspect's finding says against it."""

    FAULT = auto()
    SILENT = auto()
    # It ended before the others, with no fault of the host to explain that.
    EARLY = auto()
    SLOW = auto()
    # The job has run again since.
    PAST = auto()
    UNSEEN = auto()


class Part(Enum):
    """The part that a sign can play in a failure."""

    # It explains a failure by itself.
    OWN = auto()
    # Any pod exits so when its peer dies. It counts only if it sets its pod apart.
    ERROR = auto()
    # Somebody told a pod to stop.
    STOP = auto()
    # It shows that something is wrong somewhere, and not where.
    ECHO = auto()
    # A pod has no node to run on.
    UNPLACED = auto()
    # Nothing more was heard of the host.
    SILENCE = auto()
    # It explains only what nothing else does.
    WEAK = auto()
    # It can explain why a host never joined, and is otherwise only shown.
    CONTEXT = auto()
    # It marks an attempt's start or end, or says that a host cannot be seen.
    MARK = auto()


class Step(Enum):
    """The commands that slice/steps.py can write."""

    LOGS = auto()
    POD = auto()
    NODE = auto()
    JOB = auto()
    STATUS = auto()
    DOCTOR = auto()
    HEADROOM = auto()
    PACKAGE = auto()


@dataclass(frozen=True, eq=False)
class Sign:
    kind: str
    part: Part
    cause: Cause
    # They follow "pod X on host Y" or "4 hosts", and may name the fact's {detail}.
    words: str
    advice: str = "Read its log"
    step: Step = Step.LOGS
    # The cause if it happened alike in many places. Without one, each of them is a suspect.
    if_alike: Cause | None = None
    # It is itself harm to the job. Other signs may pass without any.
    hurts: bool = False
    # By how many seconds it may be noticed after the harm that it did.
    late: float = 0.0
    # A job can live with it, so it does not explain what went wrong much later.
    survivable: bool = False
    # A pod that only waits for another can show it too, so it singles a pod out only if no other has it.
    spreads: bool = False
    weight: Weight = Weight.FAULT

    def __post_init__(self) -> None:
        SIGNS.append(self)


SIGNS: list[Sign] = []
HOST, POD, PROGRAM, INTERRUPTED, NEVER_STARTED, NONE, UNKNOWN = Cause
OWN, ERROR, STOP, ECHO, UNPLACED, SILENCE, WEAK, CONTEXT, MARK = Part
_SEE_NODE = "See what its Node says", Step.NODE
_SEE_POD = "See what Kubernetes says of it", Step.POD
_SEE_JOB = "See the job's Events", Step.JOB


def _of_an_alert(alert: alerts.Alert) -> Sign:
    step = Step.DOCTOR if alert.step == "doctor" else Step.STATUS
    return Sign(
        alert.name, OWN, HOST, f"had the fault {alert.name}", f"{alert.action} Start with", step, late=30
    )


# fmt: off
OUT_OF_MEMORY = Sign("OOMKilled", OWN, POD, "ran out of memory (OOMKilled)",
    "Raise its memory limit, or find what grew in its log", if_alike=PROGRAM, hurts=True, late=10)
SHUTDOWN = Sign("NodeShutdown", OWN, INTERRUPTED,
    "went down with a node's shutdown, as when a Spot VM is preempted",
    "Run the job again once its slice is whole. See the Node", Step.NODE, INTERRUPTED, hurts=True, late=60)
MAINTENANCE = Sign("Maintenance", OWN, INTERRUPTED, "got Google's notice of maintenance or termination",
    "Run the job again once that is over. See the Node", Step.NODE, INTERRUPTED, late=30, survivable=True)
REBOOTED = Sign("NodeRebooted", OWN, HOST, "rebooted", *_SEE_NODE, INTERRUPTED, late=300)
NOT_READY = Sign("NodeNotReady", OWN, HOST, "stopped being ready",
    "See whether it was preempted, or is under repair", Step.NODE, INTERRUPTED, late=60)
BRIEFLY_NOT_READY = replace(NOT_READY, words="was briefly not ready", survivable=True)
NODE_LOST = Sign("NodeLost", OWN, HOST, "lost its node", *_SEE_NODE, INTERRUPTED, hurts=True, late=400)
EVICTED = Sign("Evicted", OWN, HOST, "got evicted by the kubelet ({detail})",
    "Find what used the node up", Step.NODE, PROGRAM, hurts=True, late=30)
OVER_ITS_LIMIT = Sign("Evicted", OWN, POD, "got evicted for passing a limit of its own ({detail})",
    "Raise that limit, or write less", Step.POD, PROGRAM, hurts=True, late=30)
REFUSED = Sign("PodRefused", OWN, HOST, "got refused by the kubelet ({detail})",
    "Look at the node's allocatable chips and its device plugin", Step.NODE, NEVER_STARTED, hurts=True)
CRASH = Sign(alerts.VBAR_AGENT_CRASHED.name, OWN, HOST, "had a crash of vbar_control_agent",
    "Check that it came back, and what else reads it", Step.DOCTOR, survivable=True)
CRASH_FOR_MEMORY = replace(CRASH, words="had a crash of vbar_control_agent at its memory limit",
    advice="Give it more memory", step=Step.HEADROOM)
RACE = replace(CRASH, step=Step.PACKAGE,
    words="had a crash of vbar_control_agent beside the unguarded collector {detail}, probably by the race",
    advice="Make that collector safe with tpuguard-job. From tpuguard's checkout, in the job's Python")
OF_ALERTS = {
    name: _of_an_alert(each) for name, each in alerts.ALERTS.items() if alerts.Role.SUSPECT in each.roles
}
OF_ALERTS |= {
    name: replace(OF_ALERTS[name], **changes) for name, changes in {  # type: ignore[arg-type]
        alerts.JOB_STOPPED.name: {"cause": POD, "words": "had its process stopped", "hurts": True},
        alerts.JOB_USES_GATEWAY.name: {"cause": POD, "if_alike": PROGRAM},
        alerts.ICI_LINK_UNHEALTHY.name: {"survivable": True},
    }.items()
}
PROBE_FAILED = Sign("ProbeFailed", OWN, POD, "failed a probe, and got killed for it",
    *_SEE_POD, PROGRAM, hurts=True, spreads=True)
SIGNAL = Sign("Segfault", OWN, POD, "died of a fatal signal (code {detail})",
    if_alike=PROGRAM, hurts=True, late=2)
BLOCKED = Sign("CannotStart", OWN, POD, "could not start ({detail})", *_SEE_POD, NEVER_STARTED)
INIT_FAILED = Sign("InitFailed", OWN, POD, "failed in an init container ({detail})", if_alike=NEVER_STARTED)
NAMED = Sign("NamedByPeer", OWN, HOST, "got named in another worker's slice error", late=60)

FAILED = Sign("FailedFirst", ERROR, POD, "exited with code {detail}", hurts=True, weight=Weight.EARLY)
KILLED = replace(FAILED, words="got killed (code 137) with no order to stop",
    advice=_SEE_POD[0], step=Step.POD)
LEFT_EARLY = replace(FAILED, words="ended {detail}")

PREEMPTED = Sign("Preempted", STOP, INTERRUPTED, "got preempted ({detail})", *_SEE_POD, hurts=True)
DRAINED = Sign("Drained", STOP, INTERRUPTED, "got evicted through the API, as by a drain",
    *_SEE_NODE, hurts=True)
SCALED_DOWN = replace(DRAINED, words="got removed by the autoscaler")
DEADLINE = Sign("DeadlineExceeded", STOP, INTERRUPTED, "ran past its deadline", *_SEE_JOB, hurts=True)
SUSPENDED = Sign("Suspended", STOP, INTERRUPTED, "got suspended, as by its queue ({detail})",
    *_SEE_JOB, hurts=True)
STOPPED = Sign("Stopped", STOP, INTERRUPTED, "got deleted, or told to stop", *_SEE_POD, hurts=True)

HUNG = Sign(alerts.JOB_HUNG.name, ECHO, UNKNOWN, "reported a hang, as any host that waits does", hurts=True)
SLICE_ERROR = Sign(alerts.SLICE_ERROR.name, ECHO, UNKNOWN, "reported an error of the slice", hurts=True)
JOB_FAILED = Sign("JobFailed", ECHO, UNKNOWN, "failed or got restarted ({detail})", *_SEE_JOB, hurts=True)
HOSTS_MISSING = Sign("HostsMissing", ECHO, UNKNOWN, "let go of the chips", *_SEE_JOB)

UNSCHEDULED = Sign("Unschedulable", UNPLACED, NEVER_STARTED, "found no node ({detail})", *_SEE_POD)
NOT_CREATED = Sign("FailedCreate", UNPLACED, NEVER_STARTED, "could not create its pods ({detail})", *_SEE_JOB)
QUEUED = Sign("Queued", UNPLACED, NEVER_STARTED, "is suspended, or waits in its queue ({detail})", *_SEE_JOB)

NODE_GONE = Sign("NodeGone", SILENCE, HOST, "had its Node deleted", *_SEE_NODE)
CAME_BACK = Sign("NodeNotReady", SILENCE, HOST, "became ready again only after the failure", *_SEE_NODE)
SILENT = Sign("AgentSilent", SILENCE, HOST, "fell silent", *_SEE_NODE, weight=Weight.SILENT)

NEVER_JOINED = Sign("NeverJoined", WEAK, POD, "never {detail}, while the others waited", *_SEE_POD)
SIDECAR_OUT_OF_MEMORY = Sign("OOMKilled", WEAK, POD, "had its container {detail} OOMKilled",
    "Raise that container's memory limit", Step.POD, PROGRAM, late=10)
KERNEL_OUT_OF_MEMORY = Sign("OOMKilled", WEAK, POD, "had a process killed for lack of memory (OOMKilled)",
    *_SEE_NODE, PROGRAM, late=30)
STRAGGLER = Sign("Straggler", WEAK, HOST, "stayed out of step with the rest of the slice",
    "Look at its throttling, CPU, disk and network", Step.STATUS, weight=Weight.SLOW)

NO_CHIPS_OFFERED = Sign("NoAllocatableChips", CONTEXT, HOST, "offered too few chips to the scheduler",
    "Look at the node's device plugin", Step.NODE)
PRESSURE = Sign("NodePressure", CONTEXT, HOST, "took no pod, being short of resources ({detail})", *_SEE_NODE)
CORDONED = Sign("Cordoned", CONTEXT, INTERRUPTED, "took no pod, being cordoned", *_SEE_NODE)

PROBE_MISSED = Sign("ProbeFailed", MARK, POD, "missed a probe", *_SEE_POD)
STARTED = Sign("Started", MARK, NONE, "started")
OPENED = Sign("Opened", MARK, NONE, "opened its chips")
PENDING = Sign("Pending", MARK, NEVER_STARTED, "did not get as far as starting", *_SEE_POD)
# The job closed its chips, and how it ended is not known.
ENDED = Sign("Ended", MARK, NONE, "ended")
COMPLETED = Sign("Completed", MARK, NONE, "completed")
NODE_REMOVED = Sign("NodeRemoved", MARK, UNKNOWN, "had its Node removed")
NO_AGENT = Sign("NoAgent", MARK, UNKNOWN, "could not be seen",
    "Compare the chart's affinity and tolerations with its Node", Step.NODE, weight=Weight.UNSEEN)
OF_ALERTS |= {sign.kind: sign for sign in (HUNG, SLICE_ERROR)} | {
    name: replace(NO_AGENT, kind=name, advice=f"{each.action} Start with", step=Step.DOCTOR)
    for name, each in alerts.ALERTS.items() if alerts.Role.UNSEEING in each.roles
}

# Kubernetes' reasons, by what they are given for: a pod's stop, a Node, or a job.
OF_STOPS = {
    **dict.fromkeys((DELETED, "Killing"), STOPPED),
    **dict.fromkeys(("Evicted", "TerminationByKubelet"), EVICTED),
    **dict.fromkeys(("Terminated", "NodeShutdown", "Shutdown"), SHUTDOWN),
    **dict.fromkeys(("PreemptionByScheduler", "Preempted", "Preempting"), PREEMPTED),
    **dict.fromkeys(("DeletionByTaintManager", "DeletionByPodGC", "NodeLost"), NODE_LOST),
    **dict.fromkeys(("UnexpectedAdmissionError", "NodeAffinity", "OutOfcpu", "OutOfmemory", "OutOfpods",
        "OutOfephemeral-storage", "OutOfgoogle.com/tpu"), REFUSED),
    "EvictionByEvictionAPI": DRAINED,
    "ScaleDown": SCALED_DOWN,
    "DeadlineExceeded": DEADLINE,
    RESTARTING: JOB_FAILED,
}
OF_NODES = {
    **dict.fromkeys(("Maintenance", "PreemptScheduled", "TerminateScheduled"), MAINTENANCE),
    **dict.fromkeys(("Shutdown", "NodeShutdown"), SHUTDOWN),
    **dict.fromkeys(("OOMKilling", "SystemOOM"), KERNEL_OUT_OF_MEMORY),
    **dict.fromkeys(("DiskPressure", "MemoryPressure", "PIDPressure"), PRESSURE),
    **{sign.kind: sign for sign in (NOT_READY, NO_CHIPS_OFFERED, CORDONED, CRASH)},
    "Rebooted": REBOOTED,
    "RemovingNode": NODE_REMOVED,
    "MegascaleHangDetected": HUNG,
    "SliceErrorDetected": SLICE_ERROR,
}
NODE_IS_BACK = "NodeReady"
# A reason of our own, for a job that is neither over nor suspended.
NO_PODS = "NoPods"
OF_JOBS = {
    **dict.fromkeys(("BackoffLimitExceeded", "PodFailurePolicy", "FailedIndexes", "MaxFailedIndexesExceeded",
        "FailedJobs", "ReachedMaxRestarts", "RestartJobSetFailurePolicyAction",
        "FailJobSetFailurePolicyAction", "RestartJobSetAndIgnoreMaxRestartsFailurePolicyAction",
        "RecreateGroupOnPodRestart", "RecreateGroup"), JOB_FAILED),
    **dict.fromkeys(("Suspended", "SuspendedJobs", "Stopped"), SUSPENDED),
    **dict.fromkeys(("Preempted", "EvictedDueToPreempted"), PREEMPTED),
    **dict.fromkeys(("Complete", "Completed", "AllJobsCompleted"), COMPLETED),
    **dict.fromkeys(("FailedCreate", "JobCreationFailed", NO_PODS), NOT_CREATED),
    "Pending": QUEUED,
    "DeadlineExceeded": DEADLINE,
}
# fmt: on
