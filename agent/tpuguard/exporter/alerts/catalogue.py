"""Every alert: when it applies, and what to do. Those of jobs and of the host have files of their own."""

from collections.abc import Callable

from tpuguard.exporter.alerts.alert import Alert, never
from tpuguard.exporter.alerts.holds import not_reading
from tpuguard.exporter.alerts.of_collectors import unguarded
from tpuguard.exporter.alerts.of_jobs import JOB_ALERTS
from tpuguard.exporter.alerts.of_the_host import HOST_ALERTS
from tpuguard.exporter.gateway import GatewayOutcome
from tpuguard.exporter.snapshot import STARVED_INTERVALS, Snapshot
from tpuguard.model.samples import Outcome
from tpuguard.model.state import Hold
from tpuguard.model.wording import setting
from tpuguard.process.log import Severity

# A dead job's chips stay enabled through their reset, with no holder. That holds reads, and is no fault.
BLINK_SECONDS = 5.0
# The kubelet may tell us of an exit this long before our next look shows it.
REPORT_LEAD_SECONDS = 2.0


def _sensor_down(snapshot: Snapshot) -> str | None:
    if not snapshot.sensor.lasting:
        return None
    return f"The sensor is down, so there are no reads and no chip metrics: {snapshot.sensor.problem}."


def _failure(snapshot: Snapshot, *outcomes: Outcome) -> str | None:
    return snapshot.failure[1] if snapshot.failure and snapshot.failure[0] in outcomes else None


def _vbar_agent_crashed(snapshot: Snapshot) -> str | None:
    lost_at, look, container = snapshot.vbar_agent_lost_at, snapshot.look, snapshot.vbar_container
    seen = lost_at is not None and (not look.vbar_agent or snapshot.now - lost_at <= snapshot.policy.settle)
    looping = bool(container and container.crash_looping and not snapshot.cluster.vbar_agent_leaving)
    if not seen and not looping:
        return None
    # The kubelet reports later than we see it. Until then its reason is that of the exit before.
    heard_at = container.exit_heard_at if container else None
    current = lost_at is None or (heard_at is not None and heard_at >= lost_at - REPORT_LEAD_SECONDS)
    cause = f" Its exit: {container.last_exit}." if current and container and container.last_exit else ""
    return f"vbar_control_agent ended. A slice that starts now may fail to initialise.{cause}"


def _checksum_error(snapshot: Snapshot) -> str | None:
    if detail := _failure(snapshot, Outcome.CHECKSUM):
        return f"A read returned corrupt data, which was dropped: {detail}"
    return "The device plugin logged a checksum error." if Hold.CORRUPTION in snapshot.holds else None


def _invalid_reading(snapshot: Snapshot) -> str | None:
    detail = _failure(snapshot, Outcome.INVALID)
    return detail and f"A reading was rejected: {detail}"


_SILENT_FAILURES = (Outcome.TIMEOUT, Outcome.UNAVAILABLE, Outcome.ERROR)


def _reads_failing(snapshot: Snapshot) -> str | None:
    detail = _failure(snapshot, *_SILENT_FAILURES)
    return detail and f"The {snapshot.backend.name} backend cannot read: {detail}"


def _blind(snapshot: Snapshot) -> str | None:
    if Hold.BLIND not in snapshot.holds or snapshot.now - snapshot.sighted_at < BLINK_SECONDS:
        return None
    # Under --holders pods it sees through us, and we may have only just started.
    if snapshot.sensor.report.holders_are_pods and Hold.NO_EXPORTER in snapshot.holds:
        return None
    return f"Not reading: {snapshot.look.blindness}"


def _vbar_agent_memory(snapshot: Snapshot) -> str | None:
    memory = snapshot.look.vbar_agent.memory if snapshot.look.vbar_agent else None
    if Hold.VBAR_AGENT_MEMORY not in snapshot.holds or not memory or not memory.limit:
        return None
    return f"vbar_control_agent uses {memory.anonymous / memory.limit:.0%} of its memory limit."


def _metrics_held(snapshot: Snapshot) -> str | None:
    if not snapshot.starved or not snapshot.metrics_held:
        return None
    since, holds = snapshot.starved
    if any(device.suspect for device in snapshot.look.devices):
        return (
            "A chip seems to be in use, but we cannot see by which process. Check that /proc is the host's."
        )
    why = not_reading(holds, snapshot) if holds else "No read has given any."
    return f"A job has run for {snapshot.now - since:.0f}s with no host metrics. {why}"


def _job_uses_gateway(snapshot: Snapshot) -> str | None:
    called_at = snapshot.gateway.job_called_at if snapshot.gateway else None
    if called_at is None or snapshot.now - called_at > STARVED_INTERVALS * snapshot.policy.interval:
        return None
    return "A TPU job called the gateway in place of the vBAR agent, and cannot start."


def _while_holding(hold: Hold, message: str) -> Callable[[Snapshot], str | None]:
    return lambda snapshot: message if hold in snapshot.holds else None


CATALOGUE = (
    Alert(
        "VbarAgentCrashed",
        Severity.CRITICAL,
        _vbar_agent_crashed,
        "Check that it came back, and look for other programs that poll TPU metrics on this node.",
        "vbar_control_agent has stayed up.",
        lambda snapshot: snapshot.tally.vbar_agent_crashes,
        lingers=True,
    ),
    Alert(
        "ChecksumError",
        Severity.ERROR,
        _checksum_error,
        "A read probably met a device reset. If it repeats, look for other collectors, and raise "
        f"{setting('--interval')}.",
        "Reads are sound again.",
        lambda snapshot: snapshot.tally.reads[Outcome.CHECKSUM] + snapshot.plugin_checksum_errors,
    ),
    Alert(
        "UnguardedCollector",
        Severity.WARNING,
        unguarded,
        "Make it safe or switch it off, as the message says. Ask its owner first.",
        "A collector has ended, or is guarded now.",
    ),
    Alert(
        "JobUsesGateway",
        Severity.ERROR,
        _job_uses_gateway,
        "Remove your VBAR_CONTROL_SERVICE_URL from the job and its pod. Set it for collectors only.",
        "No job has called the gateway lately.",
        lambda snapshot: snapshot.gateway.requests[GatewayOutcome.JOB_METHOD] if snapshot.gateway else 0,
        undecided=never,
    ),
    Alert(
        "InvalidReading",
        Severity.WARNING,
        _invalid_reading,
        "Check that the address is the vBAR agent's. If it is, please report this message.",
        "Readings are valid again.",
        lambda snapshot: snapshot.tally.reads[Outcome.INVALID],
    ),
    Alert(
        "ReadsFailing",
        Severity.WARNING,
        _reads_failing,
        "Check that the server runs and that its address is right. Reads resume by themselves.",
        "Reads no longer fail.",
        lambda snapshot: sum(snapshot.tally.reads[outcome] for outcome in _SILENT_FAILURES),
    ),
    Alert(
        "VbarAgentMemoryHigh",
        Severity.WARNING,
        _vbar_agent_memory,
        "Reads wait until it falls. `tpuguard headroom` raises the limit. It changes a pod that Google runs.",
        "vbar_control_agent has memory to spare again.",
    ),
    Alert(
        "NoChips",
        Severity.WARNING,
        _while_holding(Hold.NO_CHIPS, "This host has no known TPU."),
        f"If it has one, check {setting('--host-root')}, or add its kind with {setting('--pci-id')}.",
        "The host's chips have been found.",
    ),
    *HOST_ALERTS,
    *JOB_ALERTS,
    Alert(
        "SensorDown",
        Severity.ERROR,
        _sensor_down,
        "Read the log of the container `sensor`, or of the unit tpuguard-sensor. Jobs are not affected.",
        "The sensor is back.",
        undecided=never,
    ),
    Alert(
        "AgentBlind",
        Severity.ERROR,
        _blind,
        f"Give the sensor the host's /sys and /proc (see {setting('--host-root')}), uid 0, the capabilities "
        "SYS_PTRACE and DAC_READ_SEARCH, and no AppArmor profile. In the minimal profile, check its access "
        "to the API.",
        "The chips, and the processes that use them, can be seen again.",
    ),
    Alert(
        "DuplicateAgent",
        Severity.WARNING,
        _while_holding(Hold.DUPLICATE_AGENT, "Another tpuguard is reading on this node, so this one is not."),
        "Remove one of the two. This one takes over by itself when the other stops.",
        "The other tpuguard has gone.",
    ),
    Alert(
        "MetricsHeld",
        Severity.WARNING,
        _metrics_held,
        "Mend the cause that the message names, or use its override.",
        "Host metrics are back, or the job has ended.",
    ),
    Alert(
        "PermissionMissing",
        Severity.WARNING,
        lambda snapshot: {action: f"The agent may not {action}." for action in snapshot.cluster.forbidden},
        "Grant that verb on that resource to the agent's service account. The chart's RBAC has all it needs.",
        "The agent has that permission now.",
        undecided=never,
    ),
    Alert(
        "KubernetesUnavailable",
        Severity.WARNING,
        lambda snapshot: snapshot.cluster.outage and f"Running without Kubernetes: {snapshot.cluster.outage}",
        "Check the API server and the path to it. Workload labels are absent until it is back.",
        "The API server answers again.",
        undecided=never,
    ),
    Alert(
        "InternalError",
        Severity.ERROR,
        lambda snapshot: "; ".join(f"{name}: {error}" for name, error in snapshot.faults.items()) or None,
        "The agent retries by itself. Please report this message.",
        "That part of the agent works again.",
        undecided=never,
    ),
)
