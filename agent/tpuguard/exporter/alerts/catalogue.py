"""When each alert applies. Those of jobs, of the host and of collectors have files of their own."""

from collections.abc import Callable

from tpuguard.exporter.alerts.check import Check, Finding, at_once, never
from tpuguard.exporter.alerts.holds import not_reading
from tpuguard.exporter.alerts.of_collectors import unguarded
from tpuguard.exporter.alerts.of_jobs import JOB_CHECKS
from tpuguard.exporter.alerts.of_the_host import HOST_CHECKS
from tpuguard.exporter.gateway import GatewayOutcome
from tpuguard.exporter.snapshot import STARVED_INTERVALS, Snapshot
from tpuguard.model import alerts
from tpuguard.model.samples import Outcome
from tpuguard.model.state import Hold

# A dead job's chips stay enabled through their reset, with no holder. That holds reads, and is no fault.
BLINK_SECONDS = 5.0


def _sensor_down(snapshot: Snapshot) -> str | None:
    if not snapshot.sensor.lasting:
        return None
    return f"The sensor is down, so there are no reads and no chip metrics: {snapshot.sensor.problem}."


def _failure(snapshot: Snapshot, *outcomes: Outcome) -> str | None:
    return snapshot.failure[1] if snapshot.failure and snapshot.failure[0] in outcomes else None


def _vbar_agent_crashed(snapshot: Snapshot) -> Finding | None:
    ledger, container = snapshot.ledger, snapshot.vbar_container
    # Once another process has run, the vBAR agent's absence is no longer that crash's doing.
    still_down = not (snapshot.look.vbar_agent or ledger.running or ledger.waiting or ledger.stopped_since)
    if ledger.last_crash and (still_down or _just_crashed(snapshot)):
        reason = ledger.last_crash.reason
    elif container and container.crash_looping and not snapshot.cluster.vbar_agent_leaving:
        reason = container.last_exit
    else:
        return None
    cause = f" Its exit: {reason}." if reason else ""
    message = f"vbar_control_agent ended. A slice that starts now may fail to initialise.{cause}"
    return Finding(message, facts={"exit_reason": reason or "Unknown"})


def _just_crashed(snapshot: Snapshot) -> bool:
    """It goes by the verdict, which may come long after the end, and while the sensor is down."""
    ledger = snapshot.ledger
    return ledger.last_crash is not None and snapshot.now - ledger.counted_at <= snapshot.policy.settle


def _checksum_error(snapshot: Snapshot) -> Finding | None:
    if detail := _failure(snapshot, Outcome.CHECKSUM):
        return Finding(
            f"A read returned corrupt data, which was dropped: {detail}", facts={"seen_by": "read"}
        )
    if Hold.CORRUPTION in snapshot.holds:
        return Finding("The device plugin logged a checksum error.", facts={"seen_by": "plugin"})
    return None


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


def _has_read(snapshot: Snapshot, _: float) -> bool:
    """An idle host is not read, so nothing more would ever be learnt there."""
    return snapshot.reading_age is not None or not snapshot.look.holders


def _while_holding(hold: Hold, message: str) -> Callable[[Snapshot], str | None]:
    return lambda snapshot: message if hold in snapshot.holds else None


CHECKS = (
    Check(
        alerts.VBAR_AGENT_CRASHED,
        _vbar_agent_crashed,
        lambda snapshot: snapshot.ledger.crashes,
        undecided=lambda snapshot: snapshot.sensor.problem and not _just_crashed(snapshot),
        relearned=at_once,
    ),
    Check(
        alerts.CHECKSUM_ERROR,
        _checksum_error,
        lambda snapshot: snapshot.tally.reads[Outcome.CHECKSUM] + snapshot.plugin_checksum_errors,
        relearned=_has_read,
    ),
    Check(
        alerts.UNGUARDED_COLLECTOR,
        unguarded,
        undecided=lambda snapshot: not snapshot.scan or snapshot.cluster.awaited,
        relearned=lambda snapshot, _: snapshot.collectors_known,
    ),
    Check(
        alerts.JOB_USES_GATEWAY,
        _job_uses_gateway,
        lambda snapshot: snapshot.gateway.requests[GatewayOutcome.JOB_METHOD] if snapshot.gateway else 0,
        undecided=never,
    ),
    Check(
        alerts.INVALID_READING,
        _invalid_reading,
        lambda snapshot: snapshot.tally.reads[Outcome.INVALID],
        relearned=_has_read,
    ),
    Check(
        alerts.READS_FAILING,
        _reads_failing,
        lambda snapshot: sum(snapshot.tally.reads[outcome] for outcome in _SILENT_FAILURES),
        relearned=_has_read,
    ),
    Check(alerts.VBAR_AGENT_MEMORY_HIGH, _vbar_agent_memory, relearned=at_once),
    Check(alerts.NO_CHIPS, _while_holding(Hold.NO_CHIPS, "This host has no known TPU."), relearned=at_once),
    *HOST_CHECKS,
    *JOB_CHECKS,
    Check(alerts.SENSOR_DOWN, _sensor_down, undecided=never, relearned=at_once),
    Check(alerts.AGENT_BLIND, _blind, relearned=lambda snapshot, _: not snapshot.look.blindness),
    Check(
        alerts.DUPLICATE_AGENT,
        _while_holding(Hold.DUPLICATE_AGENT, "Another tpuguard is reading on this node, so this one is not."),
    ),
    Check(alerts.METRICS_HELD, _metrics_held, relearned=lambda snapshot, _: not snapshot.starved),
    Check(
        alerts.PERMISSION_MISSING,
        lambda snapshot: {action: f"The agent may not {action}." for action in snapshot.cluster.forbidden},
        undecided=never,
    ),
    Check(
        alerts.KUBERNETES_UNAVAILABLE,
        lambda snapshot: snapshot.cluster.outage and f"Running without Kubernetes: {snapshot.cluster.outage}",
        undecided=never,
    ),
    Check(
        alerts.INTERNAL_ERROR,
        lambda snapshot: "; ".join(f"{name}: {error}" for name, error in snapshot.faults.items()) or None,
        undecided=never,
    ),
)
