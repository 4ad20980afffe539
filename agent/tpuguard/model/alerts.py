"""Every alert, defined once: its name, its words and where it goes. exporter/alerts has when each applies."""

import shlex
from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal

from tpuguard.model.job import JobId
from tpuguard.model.wording import setting
from tpuguard.process.log import Severity


class Role(Flag):
    NONE = 0
    # It becomes an Event on the Node.
    EVENT = auto()
    # It sets the node condition VbarAgentUnhealthy.
    VBAR_CONDITION = auto()
    # A job would fail on this host. It sets the node condition TPUHostUnhealthy, and fails `helm test`.
    HOST_CONDITION = auto()
    # To `slice`, it makes its host a suspect.
    SUSPECT = auto()
    # To `slice`, it is something that any host of a stuck job may report.
    SYMPTOM = auto()
    # To `slice`, the agent answers but can say nothing of its host.
    UNSEEING = auto()
    # To `diagnose`, it is evidence about the race.
    RACE = auto()
    # To `diagnose`, a crash may have passed without an alert of its own.
    HIDES_CRASHES = auto()
    HOST_FAULT = EVENT | HOST_CONDITION | SUSPECT


@dataclass(frozen=True, eq=False)
class Alert:
    name: str
    severity: Severity
    action: str
    # What the log says when it resolves.
    over: str
    roles: Role = Role.NONE
    # For how many intervals its cause lasts before it fires.
    delay_intervals: int = 0
    # It stays firing until it has been clear for a while, from the first time and not only once it flaps.
    lingers: bool = False
    # The command that is the next step on the alert's node. `slice` is for its job, where it has one.
    step: Literal["status", "doctor", "headroom", "slice"] = "status"

    def command(self, node: str, job: JobId | None) -> str:
        """It works as pasted. With no `node` there is no cluster, and it is for the host itself."""
        on_the_host = "doctor" if self.step == "doctor" else "status"
        if not node:
            return f"tpuguard {on_the_host}"
        if self.step == "slice" and job and job.namespace:
            words = f"slice {job.arguments}".split(" ")
        else:
            words = ["headroom", "--node", node] if self.step == "headroom" else [on_the_host, node]
        return shlex.join(["kubectl", "tpuguard", *words])

    def __post_init__(self) -> None:
        ALERTS[self.name] = self


# By name, in the order of their definitions.
ALERTS: dict[str, Alert] = {}


def has_role(name: str, role: Role) -> bool:
    """A name that a later release has added has none."""
    return name in ALERTS and role in ALERTS[name].roles


VBAR_AGENT_CRASHED = Alert(
    "VbarAgentCrashed",
    Severity.CRITICAL,
    "Check that it came back, and look for other programs that poll TPU metrics on this node.",
    "vbar_control_agent has stayed up.",
    Role.EVENT | Role.VBAR_CONDITION | Role.RACE,
    lingers=True,
    step="slice",
)
CHECKSUM_ERROR = Alert(
    "ChecksumError",
    Severity.ERROR,
    "A read probably met a device reset. If it repeats, look for other collectors, and raise "
    f"{setting('--interval')}.",
    "Reads are sound again.",
    Role.EVENT | Role.VBAR_CONDITION | Role.RACE,
)
UNGUARDED_COLLECTOR = Alert(
    "UnguardedCollector",
    Severity.WARNING,
    "Make it safe or switch it off, as the message says. Ask its owner first.",
    "A collector has ended, or is guarded now.",
    Role.EVENT | Role.RACE,
)
JOB_USES_GATEWAY = Alert(
    "JobUsesGateway",
    Severity.ERROR,
    "Remove your VBAR_CONTROL_SERVICE_URL from the job and its pod. Set it for collectors only.",
    "No job has called the gateway lately.",
    Role.EVENT | Role.SUSPECT,
)
INVALID_READING = Alert(
    "InvalidReading",
    Severity.WARNING,
    "Check that the address is the vBAR agent's. If it is, please report this message.",
    "Readings are valid again.",
    step="doctor",
)
READS_FAILING = Alert(
    "ReadsFailing",
    Severity.WARNING,
    "Check that the server runs and that its address is right. Reads resume by themselves.",
    "Reads no longer fail.",
    step="doctor",
)
VBAR_AGENT_MEMORY_HIGH = Alert(
    "VbarAgentMemoryHigh",
    Severity.WARNING,
    "Reads wait until it falls. `tpuguard headroom` raises the limit. It changes a pod that Google runs.",
    "vbar_control_agent has memory to spare again.",
    Role.VBAR_CONDITION,
    step="headroom",
)
NO_CHIPS = Alert(
    "NoChips",
    Severity.WARNING,
    f"If it has one, check {setting('--host-root')}, or add its kind with {setting('--pci-id')}.",
    "The host's chips have been found.",
    Role.UNSEEING,
    step="doctor",
)
VBAR_AGENT_MISSING = Alert(
    "VbarAgentMissing",
    Severity.CRITICAL,
    "On GKE, check the node's tpu-device-plugin pod. Elsewhere: systemctl start vbarcontrolagent.",
    "vbar_control_agent is there again.",
    Role.HOST_FAULT | Role.HIDES_CRASHES,
    delay_intervals=8,
    step="doctor",
)
LEFTOVER_HOLDER = Alert(
    "LeftoverHolder",
    Severity.ERROR,
    "End that process on the node. If it will not end, reboot or recreate the node.",
    "The chips are no longer known to be kept by an ended job.",
    Role.HOST_FAULT,
    # A job's last processes may outlive it for a moment, and news of a new pod may come after its process.
    delay_intervals=2,
)
CHIP_UNBOUND = Alert(
    "ChipUnbound",
    Severity.ERROR,
    "Read the node's kernel log. If the chip was removed on purpose, restart tpuguard.",
    "Every chip has its driver again.",
    Role.HOST_FAULT,
    step="doctor",
)
CHIP_MISSING = Alert(
    "ChipMissing",
    Severity.ERROR,
    "Read the node's kernel log, and have the node recreated.",
    "No chip is known to be missing any more.",
    Role.HOST_FAULT,
    step="doctor",
)
ICI_LINK_UNHEALTHY = Alert(
    "IciLinkUnhealthy",
    Severity.WARNING,
    "If the job has slowed, move it to another slice, and tell Google Cloud support the node and port.",
    "No link is known to be unhealthy any more.",
    Role.HOST_FAULT,
    delay_intervals=1,
)
JOB_HUNG = Alert(
    "JobHung",
    Severity.ERROR,
    "Hosts that only wait report this too. Run `tpuguard slice` to find the one that they wait for.",
    "The job no longer reports a hang.",
    Role.SYMPTOM,
    step="slice",
)
SLICE_ERROR = Alert(
    "SliceError",
    Severity.ERROR,
    "Run `tpuguard slice` to find the host that failed first.",
    "The job no longer reports an error of its slice.",
    Role.SYMPTOM,
    step="slice",
)
JOB_STOPPED = Alert(
    "JobStopped",
    Severity.ERROR,
    "Its slice waits for it. Resume a stopped process with kill -CONT, or else read the kernel's log.",
    "The process runs again, or has gone.",
    Role.SUSPECT,
    delay_intervals=1,
    step="slice",
)
RUNTIME_UNAVAILABLE = Alert(
    "RuntimeUnavailable",
    Severity.INFO,
    "Host metrics are not affected. Check the job's TPU_RUNTIME_METRICS_PORTS and network policy.",
    "No job lacks duty cycle and HBM any more.",
)
SENSOR_DOWN = Alert(
    "SensorDown",
    Severity.ERROR,
    "Read the log of the container `sensor`, or of the unit tpuguard-sensor. Jobs are not affected.",
    "The sensor is back.",
    Role.UNSEEING | Role.HIDES_CRASHES,
    step="doctor",
)
AGENT_BLIND = Alert(
    "AgentBlind",
    Severity.ERROR,
    f"Give the sensor the host's /sys and /proc (see {setting('--host-root')}), uid 0, the capabilities "
    "SYS_PTRACE and DAC_READ_SEARCH, and no AppArmor profile. In the minimal profile, check its access "
    "to the API.",
    "The chips, and the processes that use them, can be seen again.",
    Role.UNSEEING | Role.HIDES_CRASHES,
    step="doctor",
)
DUPLICATE_AGENT = Alert(
    "DuplicateAgent",
    Severity.WARNING,
    "Remove one of the two. This one takes over by itself when the other stops.",
    "The other tpuguard has gone.",
)
METRICS_HELD = Alert(
    "MetricsHeld",
    Severity.WARNING,
    "Mend the cause that the message names, or use its override.",
    "Host metrics are back, or the job has ended.",
)
PERMISSION_MISSING = Alert(
    "PermissionMissing",
    Severity.WARNING,
    "Grant that verb on that resource to the agent's service account. The chart's RBAC has all it needs.",
    "The agent has that permission now.",
    step="doctor",
)
KUBERNETES_UNAVAILABLE = Alert(
    "KubernetesUnavailable",
    Severity.WARNING,
    "Check the API server and the path to it. Workload labels are absent until it is back.",
    "The API server answers again.",
    step="doctor",
)
INTERNAL_ERROR = Alert(
    "InternalError",
    Severity.ERROR,
    "The agent retries by itself. Please report this message.",
    "That part of the agent works again.",
)
