"""The rules for a host of which nothing was heard as the job failed. Pure."""

from datetime import datetime, timedelta

from tpuguard.model.events import Kind
from tpuguard.slice import causes
from tpuguard.slice.causes import Cause, Part
from tpuguard.slice.fact import ALWAYS, NEVER, Fact
from tpuguard.slice.faults import blame
from tpuguard.slice.incident import (
    INCIDENT_GAP,
    LONGEST_WAIT,
    MINUTE,
    SAME_MOMENT,
    Incident,
    Outcome,
    may_have_gone_first,
)
from tpuguard.slice.slices import short_pools
from tpuguard.slice.survey import ENDS, OF_NODE, Host

# Kubernetes has marked a dead node within this.
_NOTICED_WITHIN = timedelta(minutes=2)


def came_back(incident: Incident) -> Outcome | None:
    """A host was silent as the job failed, and its Node became ready afterwards. So it had been down."""
    found = [
        Fact(
            causes.CAME_BACK,
            host.node,
            "Its Node became ready after the job's failure, and had said nothing since.",
        )
        for host in incident.hosts
        if host.ready_since
        and incident.began < host.ready_since < incident.began + LONGEST_WAIT
        and not _was_up(host.node, incident)
        and not _took_a_pod(host, incident.began, host.ready_since - MINUTE)
        and not _spoke(host, incident.began - INCIDENT_GAP, host.ready_since - SAME_MOMENT, of_an_end=True)
    ]
    complaints = _complaints(incident)
    if not (complaints and 0 < len(found) <= len(incident.hosts) / 2):
        return None
    # Those that lose a host fail together. A few errors may be their own, and the node upgraded since.
    if 0 < len(incident.of(Part.ERROR)) < len(incident.hosts) / 2:
        return may_have_gone_first([fact.node for fact in found], complaints)
    return blame(found[0], found, incident)


def vanished(incident: Incident) -> Outcome | None:
    """A host that has not been heard of since may have gone before any that we can hear."""
    setting, hosts, complaints = incident.setting, incident.hosts, _complaints(incident)
    # One error among hosts that still run does not need a dead peer to explain it.
    most_run_on = len(incident.left_at) < len(hosts) / 2
    if most_run_on and incident.of(Part.ERROR) and not incident.of(Part.ECHO):
        return None
    lacking, silence = short_pools(hosts), {f.node: f for f in setting.states if f.sign.part is Part.SILENCE}
    unheard = [
        h for h in hosts if not h.status and not _spoke(h, incident.began - SAME_MOMENT, incident.attempt.end)
    ]
    # A Node that was deleted and has been replaced may only have been tidied away.
    missed = (host for host in unheard if lacking or not host.gone or host.node in setting.running)
    found = [silence[host.node] for host in missed if host.node in silence]
    if not found and complaints and setting.survey.from_logs and len(unheard) == 1:
        found = _only_log_that_stops(unheard[0], incident)
    if found and len(found) <= len(hosts) / 2 and (complaints or found[0].sign is causes.NODE_GONE):
        # A host that was up has only lost its record.
        up = {host.node for host in unheard if _was_up(host.node, incident) or _stayed_ready(host, incident)}
        if down := [fact for fact in found if fact.node not in up]:
            return blame(down[0], down, incident)
        if complaints and (ended := [f.node for f in found if not incident.runs_on(f.node)]):
            return may_have_gone_first(ended, complaints)
    if lacking and complaints:
        why = "their logs are missing" if setting.survey.from_logs else "they have been deleted"
        return Outcome(
            Cause.UNKNOWN, complaints[:1], missing=f"some hosts of the slice cannot be judged, as {why}"
        )
    return None


def forgotten(incident: Incident) -> Outcome | None:
    """A host's history began after the failure, and nothing else says how its pod ended."""
    unknown = [h.node for h in incident.unwatched if h.status and h.node not in incident.left_at]
    if not (ended := [node for node in unknown if not incident.runs_on(node)]) or not incident.left_at:
        return None
    # Failed pods are kept or deleted together, so while one is kept, a pod that has gone had not failed.
    kept = {pod.name for pod in incident.setting.survey.pods or ()}
    has_a_reason = any(f.sign.part is Part.STOP and f.sign is not causes.STOPPED for f in incident.harm)
    if has_a_reason or any(fact.pod in kept and not fact.until for fact in incident.of(Part.ERROR)):
        return None
    trouble = _complaints(incident) or incident.of(Part.STOP)
    return may_have_gone_first(ended, trouble) if trouble else None


def _complaints(incident: Incident) -> list[Fact]:
    return incident.of(Part.ERROR) or incident.of(Part.ECHO)


def _took_a_pod(host: Host, start: datetime, end: datetime) -> bool:
    return any(event.kind == Kind.POD_STARTED and start <= event.time < end for event in host.events)


def _was_up(node: str, incident: Incident) -> bool:
    """Whether its Node's first trouble on record came only well after the failure."""
    times = incident.setting.outages.get(node, ())
    first = min((time for time in times if time > incident.began - INCIDENT_GAP), default=ALWAYS)
    return first > incident.began + _NOTICED_WITHIN


def _stayed_ready(host: Host, incident: Incident) -> bool:
    """Whether its Node has been ready all along, and is not a dead one that Kubernetes has yet to miss."""
    is_alive = host.turned_away or incident.setting.survey.time - incident.began > causes.LOST_AFTER
    return is_alive and (host.ready_since or NEVER) < incident.began


def _only_log_that_stops(host: Host, incident: Incident) -> list[Fact]:
    the_rest_ended = len(incident.left_at) >= max(2, len(incident.hosts) - 1)
    has_no_end = host.node in incident.attempt.came - incident.setting.running - incident.left_at.keys()
    text = "Every other host's end is on record, and nothing of this one's."
    return [Fact(causes.SILENT, host.node, text)] if the_rest_ended and has_no_end else []


def _spoke(host: Host, start: datetime, end: datetime, *, of_an_end: bool = False) -> bool:
    """Whether its agent or its kubelet did. A deletion is the API server's word, and not theirs."""
    own = (
        e for e in host.events if e.kind != OF_NODE and (e.kind != Kind.POD_STOPPED or e.reason == "Killing")
    )
    return any(start <= event.time < end and (event.kind in ENDS or not of_an_end) for event in own)
