"""Alerts that the host cannot take a job."""

from collections.abc import Iterator

from tpuguard.exporter.alerts.check import Check, Finding, at_once
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model import alerts
from tpuguard.model.look import DeviceState, Holder
from tpuguard.model.samples import Quantity
from tpuguard.model.state import Hold

# Links are read only under a running job. A bad one is believed for this long after the last reading.
LINK_MEMORY_INTERVALS = 120


def _vbar_agent_unseen_for(snapshot: Snapshot) -> float | None:
    """None if it is there, or if we could not tell."""
    report = snapshot.sensor.report
    if not snapshot.look.lacks_vbar_agent or snapshot.backend.made_up or snapshot.cluster.vbar_agent_leaving:
        return None
    seen_at = report.readings.vbar_agent_seen_at
    # Its process is hidden from an agent that runs in a container, as under Slurm, but its port is not.
    answered = report.reach and not report.reach.value.fix and report.reach.time > seen_at
    # A paused node does not try that port, so there it is missing only if we have seen it go.
    untried = Hold.PAUSED in snapshot.holds and not report.reach and not snapshot.tally.vbar_agent_exits
    if snapshot.backend.touches_vbar and (answered or untried):
        return None
    return None if snapshot.look.blindness else snapshot.now - seen_at


def _vbar_agent_missing(snapshot: Snapshot) -> str | None:
    if _vbar_agent_unseen_for(snapshot) is None:
        return None
    return "This v6e host has no vbar_control_agent, so every job will fail to connect to port 8353."


def _vbar_agent_undecided(snapshot: Snapshot) -> bool:
    unseen_for = _vbar_agent_unseen_for(snapshot)
    delay = alerts.VBAR_AGENT_MISSING.delay_intervals * snapshot.policy.interval
    return bool(snapshot.sensor.problem) or (unseen_for is not None and unseen_for < delay)


def _orphans(snapshot: Snapshot) -> Iterator[tuple[Holder, str, float]]:
    """Each holder whose job has ended, with that job in words, and how long ago we learnt of it."""
    for part in (part for result in snapshot.jobs for part in result.job.parts):
        if not part.holder or part.holder.exiting:
            continue
        if part.details and (gone_at := part.details.slurm_job_gone_at) is not None:
            yield part.holder, f"Slurm job {part.workload.slurm_job}", snapshot.now - gone_at
        elif ended := snapshot.ended_pods.get(part.holder.identity):
            yield part.holder, f"pod {ended.name}", snapshot.now - ended.since


def _leftover_holders(snapshot: Snapshot) -> dict[str, Finding]:
    return {
        str(holder.identity): Finding(
            f"Process {holder.pid} ({holder.name}) still has chips open, though its {what} has ended. "
            "The next job will find them busy.",
            what.removeprefix("pod "),
        )
        for holder, what, seconds in _orphans(snapshot)
        if seconds >= alerts.LEFTOVER_HOLDER.delay_intervals * snapshot.policy.interval
    }


def _chip_unbound(snapshot: Snapshot) -> str | None:
    lost = [d for d in snapshot.look.devices if d.state in (DeviceState.UNBOUND, DeviceState.MISSING)]
    return ", ".join(f"{device.address} is {device.state}" for device in lost) or None


def _chip_missing(snapshot: Snapshot) -> str | None:
    layout, expected = snapshot.look.layout, snapshot.node.chips
    whole = layout.devices / snapshot.look.devices[0].generation.devices_per_chip if layout.devices else 0
    # With none at all, it is more likely a kind of chip that we do not know. NoChips says so.
    if not expected or not 0 < whole < expected:
        return None
    return f"The host shows {whole:g} chips, and its Node's label says {expected}."


def _bad_links(snapshot: Snapshot) -> str | None:
    links = (sample for sample in snapshot.host_samples if sample.quantity is Quantity.ICI_LINK_HEALTH_SCORE)
    bad = [f"{link.port} scores {link.number:g}" for link in links if link.number >= snapshot.bad_link_score]
    return f"A link between chips is unhealthy (0 is best, 10 worst): {', '.join(bad[:8])}." if bad else None


def links_undecided(snapshot: Snapshot) -> bool:
    if any(sample.quantity is Quantity.ICI_LINK_HEALTH_SCORE for sample in snapshot.host_samples):
        return False
    age = snapshot.reading_age
    recent = age is not None and age < LINK_MEMORY_INTERVALS * snapshot.policy.interval
    return bool(snapshot.sensor.problem) or recent


def fault_suspected(snapshot: Snapshot) -> bool:
    """Something looks wrong with the host, whether or not it has lasted long enough for an alert."""
    return _vbar_agent_unseen_for(snapshot) is not None or any(_orphans(snapshot))


HOST_CHECKS = (
    Check(alerts.VBAR_AGENT_MISSING, _vbar_agent_missing, undecided=_vbar_agent_undecided, relearned=at_once),
    Check(alerts.LEFTOVER_HOLDER, _leftover_holders),
    Check(alerts.CHIP_UNBOUND, _chip_unbound, relearned=at_once),
    Check(alerts.CHIP_MISSING, _chip_missing),
    Check(alerts.ICI_LINK_UNHEALTHY, _bad_links, undecided=links_undecided),
)
