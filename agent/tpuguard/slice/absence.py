"""The rules for a host that the others waited for: it never joined, or its pod found no node. Pure."""

from dataclasses import replace
from datetime import timedelta
from statistics import median_low

from tpuguard.model.events import Kind
from tpuguard.slice import causes
from tpuguard.slice.causes import SIGNS, Cause, Part
from tpuguard.slice.fact import ALWAYS, NEVER
from tpuguard.slice.incident import INCIDENT_GAP, LONGEST_WAIT, Incident, Outcome, one_each
from tpuguard.slice.survey import Host

# A pod that starts this long after most of the others holds them up.
_PATIENCE = timedelta(minutes=2)


def never_joined(incident: Incident) -> Outcome | None:
    """Most hosts had started, or had opened their chips, long before. One never did."""
    facts = incident.attempt.facts
    present = {fact.node: fact for fact in reversed(facts) if fact.pod}
    for sign, words in ((causes.STARTED, "started"), (causes.OPENED, "opened its chips")):
        times = incident.first_times(sign)
        missing = [host for host in incident.hosts if host.node not in times]
        if not times or len(missing) > len(times):
            continue
        since = median_low(times.values())
        # A process that runs may have much to do before it opens its chips.
        if incident.began - since < (_PATIENCE if incident.harm or sign is causes.STARTED else INCIDENT_GAP):
            continue
        # Then they were working, and its agent has merely lost the record.
        if sign is causes.OPENED and incident.harm and incident.began - since > LONGEST_WAIT:
            continue
        text = f"It never {words}, though {len(times):,} other hosts had."
        absent = [
            replace(
                present[h.node], sign=causes.NEVER_JOINED, text=text, onset=since, until=None, detail=words
            )
            for h in missing
            if h.node in present and _would_show(sign, h, incident)
        ]
        if absent:
            return _why_absent({fact.node for fact in absent}, incident) or Outcome(
                Cause.POD, absent, blames=True
            )
        # A pod that found no node leaves no trace once it is deleted, but the host that it lacked may.
        gave_up = incident.of(Part.ERROR) and incident.began - since < LONGEST_WAIT
        empty = {host.node for host in missing} - present.keys()
        if gave_up and (outcome := _why_absent(empty, incident, unless=causes.CORDONED)):
            return outcome
    return None


def _would_show(sign: causes.Sign, host: Host, incident: Incident) -> bool:
    """Whether its start is really missing, and not merely unknown to us."""
    attempt, setting, began = incident.attempt, incident.setting, incident.began
    own = [fact for fact in incident.on_node.get(host.node, ()) if fact.time <= began]
    if sign is causes.STARTED:
        return any(fact.sign is causes.PENDING and fact.end > began for fact in own)
    since = min((fact.time for fact in own), default=began)
    is_blind = any(f.node == host.node and f.sign.weight is causes.Weight.UNSEEN for f in setting.states)
    is_watched = bool(host.status) and not host.gap and not is_blind and since >= setting.survey.start
    uses = (event for event in host.events if event.kind in (Kind.JOB_START, Kind.JOB_END))
    had_chips = any(since <= event.time < attempt.end for event in uses)
    has_chips = attempt.end == NEVER and bool(host.status and host.status.jobs)
    left_first = incident.left_at.get(host.node, began) < began
    # One that failed as the rest did was in step with them.
    errors = incident.of(Part.ERROR)
    failed_too = any(fact.node == host.node and fact.detail == errors[0].detail for fact in errors)
    # An agent may be newer than the job. It is, if only an Event, which has a reason, tells of the start.
    reasons = [
        event.reason for event in host.events if event.kind == Kind.POD_STARTED and event.time <= began
    ]
    is_new = (reasons and all(reasons)) or (host.ready_since or ALWAYS) > since
    return is_watched and not (had_chips or has_chips or left_first or failed_too or is_new)


def _why_absent(nodes: set[str], incident: Incident, unless: causes.Sign | None = None) -> Outcome | None:
    states = (fact for fact in incident.setting.states if fact.node in nodes and fact.sign is not unless)
    reasons = (
        f for f in states if f.sign.part is Part.CONTEXT or (f.sign is causes.MAINTENANCE and not f.until)
    )
    if not (found := sorted(reasons, key=lambda fact: SIGNS.index(fact.sign))):
        return None
    # A cordon is somebody's decision, and says nothing against the host.
    sign = found[0].sign
    return Outcome(
        sign.cause, one_each(f for f in found if f.sign is sign), blames=sign is not causes.CORDONED
    )


def not_placed(incident: Incident) -> Outcome | None:
    """A pod found no node. If its slice has a host that takes no pod, that host is why."""
    if not (found := one_each(fact for fact in incident.near if fact.sign.part is Part.UNPLACED)):
        return None
    if incident.harm and not (incident.of(Part.ERROR) or incident.of(Part.ECHO)):
        return None
    empty = {host.node for host in incident.hosts} - {
        fact.node for fact in incident.attempt.facts if fact.pod
    }
    found.sort(key=lambda fact: SIGNS.index(fact.sign))
    return _why_absent(empty, incident) or Outcome(
        Cause.NEVER_STARTED, [f for f in found if f.sign is found[0].sign]
    )
