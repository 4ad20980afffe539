"""What is wrong with one host, by its own account or by its silence. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum, auto

from tpuguard.model.alerts import ALERTS, VBAR_AGENT_CRASHED, Role, has_role
from tpuguard.model.state import Hold
from tpuguard.slice.survey import Alert, Event, Host, Status


class Weight(IntEnum):
    """The order of suspects, the most likely first."""

    FAULT = auto()
    SILENT = auto()
    # It ended or complained before the others, with no fault of the host to explain that.
    EARLY = auto()
    SLOW = auto()
    # A fault from which the slice has recovered.
    PAST = auto()
    UNSEEN = auto()


@dataclass(frozen=True)
class Finding:
    kind: str
    weight: Weight
    evidence: str
    next_step: str
    # When it began, as near as is known.
    onset: datetime | None = None
    # When it was last true. None while it still is.
    until: datetime | None = None


def findings(host: Host, start: datetime, now: datetime) -> Iterator[Finding]:
    """Its events are those from `start` on."""
    if host.not_ready_since:
        yield Finding(
            "NodeNotReady",
            Weight.FAULT,
            "Its Node is not ready" + ("." if host.status else ", and its agent does not answer."),
            f"See whether it was preempted, or is under repair: kubectl describe node {host.node}",
            host.not_ready_since,
        )
    if host.status:
        yield from _crashes(host, host.status, now)
        yield from _alerts(host, host.status, start, now)
        yield from _maintenance(host)
    elif not host.not_ready_since:
        yield _silence(host)


def _silence(host: Host) -> Finding:
    if not host.agent_pod:
        step = f"Compare the chart's affinity and tolerations with: kubectl describe node {host.node}"
        return Finding("NoAgent", Weight.UNSEEN, f"Nothing is known of it: {host.problem}", step)
    namespace, _, pod = host.agent_pod.partition("/")
    step = f"kubectl describe node {host.node}; kubectl describe pod --namespace {namespace} {pod}"
    return Finding("AgentSilent", Weight.SILENT, f"Nothing is known of it: {host.problem}", step)


def _fired_at(alert: Alert, now: datetime) -> datetime | None:
    return None if alert.age_seconds is None else now - timedelta(seconds=alert.age_seconds)


def _crashes(host: Host, status: Status, now: datetime) -> Iterator[Finding]:
    crashes = [event for event in host.events if event.kind == "vbar_agent_crash"]
    alert = next(
        (each for each in status.alerts if each.alert == VBAR_AGENT_CRASHED.name and each.active), None
    )
    pollers = sorted({each.name for each in status.collectors or () if not each.guarded})
    suffix = f" Collectors that are not guarded run there: {', '.join(pollers[:5])}." if pollers else ""
    for event in crashes:
        lasts = alert and event is crashes[-1]
        step = _after_a_crash(host, event, bool(pollers))
        yield Finding(
            VBAR_AGENT_CRASHED.name,
            Weight.FAULT,
            event.message + suffix,
            step,
            event.time,
            None if lasts else event.time,
        )
    if alert and not crashes:
        onset = _fired_at(alert, now)
        yield Finding(alert.alert, Weight.FAULT, alert.message + suffix, ALERTS[alert.alert].action, onset)


def _after_a_crash(host: Host, event: Event, polled: bool) -> str:
    steps = ["Make those collectors safe: pip install tpuguard-job in a job's image."] if polled else []
    if (
        event.memory_bytes
        and event.memory_limit_bytes
        and event.memory_bytes > 0.8 * event.memory_limit_bytes
    ):
        steps.append(f"Give it more memory: tpuguard headroom --node {host.node}")
    return " ".join(steps) or "Find the cause in that node's logs with `tpuguard diagnose`."


def _alerts(host: Host, status: Status, start: datetime, now: datetime) -> Iterator[Finding]:
    def finding(name: str, message: str, fired: datetime | None, until: datetime | None) -> Finding:
        delay = timedelta(seconds=min(ALERTS[name].delay_intervals * status.agent.interval_seconds, 86400))
        return Finding(name, Weight.FAULT, message, ALERTS[name].action, fired and fired - delay, until)

    # Each alert of the history that has not resolved yet.
    fired: dict[str, Event] = {}
    met: set[str] = set()
    for event in (each for each in host.events if has_role(each.subject, Role.SUSPECT)):
        if event.kind == "alert":
            fired.setdefault(event.subject, event)
        elif event.kind == "alert_resolved" and (began := fired.pop(event.subject, None)):
            yield finding(began.subject, began.message, began.time, event.time)
        elif event.kind == "alert_resolved" and event.subject not in met:
            words = f"It began before --since, and is over: {event.message}"
            yield finding(event.subject, words, start, event.time)
        met.add(event.subject)
    for alert in status.alerts:
        if has_role(alert.alert, Role.SUSPECT):
            # The history outlives an exporter's restart, and an alert's age does not.
            began = fired.pop(alert.alert, None)
            when = began.time if began else _fired_at(alert, now)
            yield finding(alert.alert, alert.message, when, None if alert.active else now)
        elif has_role(alert.alert, Role.UNSEEING) and alert.active:
            yield Finding(alert.alert, Weight.UNSEEN, alert.message, ALERTS[alert.alert].action)
    for began in fired.values():
        yield finding(began.subject, began.message, began.time, began.time)


def _maintenance(host: Host) -> Iterator[Finding]:
    holds = [event for event in host.events if event.kind == "hold"]
    if during := [event for event in holds if Hold.MAINTENANCE in event.subject.split()]:
        yield Finding(
            "Maintenance",
            Weight.FAULT,
            "Google announced maintenance or the termination of this node.",
            f"Restart the job once that is over: kubectl describe node {host.node}",
            during[0].time,
            next((event.time for event in holds if event.time > during[-1].time), None),
        )
