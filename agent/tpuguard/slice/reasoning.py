"""The rules that explain one incident, in the order that they are tried. slice/causes.py says why. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from statistics import median_low

from tpuguard.model.events import Kind
from tpuguard.slice import causes
from tpuguard.slice.attempts import is_an_end
from tpuguard.slice.causes import SIGNS, Cause, Part
from tpuguard.slice.fact import ALWAYS, NEVER, Fact
from tpuguard.slice.incident import CLEAR_LEAD, INCIDENT_GAP, MINUTE, SAME_MOMENT, Incident, Outcome, one_each
from tpuguard.slice.slices import short_pools
from tpuguard.slice.survey import OF_NODE, Host

# An error is dated by its container's exit, which can come this long after the others were stopped for it.
_SLOW_TO_EXIT = timedelta(seconds=5)
# A job's controller or queue says why it stopped the pods only once they have gone.
_REASON_FOLLOWS = timedelta(minutes=2)
# A pod that starts this long after most of the others holds them up.
_PATIENCE = timedelta(minutes=2)
# Workers do not wait longer than this for one that never joins, and a host is repaired within it.
_LONGEST_WAIT = timedelta(minutes=30)
# JAX gives up a peer that it has not heard from for this long.
_HEARTBEAT_TIMEOUT = timedelta(seconds=100)
# Kubernetes has marked a dead node within this.
_NOTICED_WITHIN = timedelta(minutes=2)
# The exit code of SIGABRT, with which JAX ends a process that has lost a peer or timed out.
_ABORTED = "134"
_ENDS = (Kind.JOB_END, Kind.POD_FAILED, Kind.POD_COMPLETED, Kind.POD_STOPPED)


def explain(incident: Incident) -> Outcome:
    for rule in (
        own_cause,
        never_joined,
        not_placed,
        came_back,
        vanished,
        ended_unseen,
        stopped,
        odd_one_out,
        weak_sign,
        failed_alike,
    ):
        if outcome := rule(incident):
            return outcome
    telling = incident.of(Part.ECHO) or incident.of(Part.ERROR) or incident.harm
    same = one_each(fact for fact in telling if fact.sign is telling[0].sign)
    return Outcome(Cause.UNKNOWN, same, missing="no host shows a cause of its own")


def own_cause(incident: Incident) -> Outcome | None:
    found = [f for f in incident.near if f.sign.part is Part.OWN and f.onset and not _outlived(f, incident)]
    # A fault that the job had lived with for a minute loses to harm that explains itself.
    opening = incident.harm[0].sign
    was_stopped_for_a_reason = opening.part is Part.STOP and opening is not causes.STOPPED
    if was_stopped_for_a_reason or any(fact.sign.hurts for fact in found):
        found = [f for f in found if not (f.sign.survivable and f.time < incident.began - MINUTE)]
    # A peer's word is the last resort, and the host that most of them name is taken.
    found = [fact for fact in found if fact.sign is not causes.NAMED] or _most_named(found, incident)
    if not found:
        return None
    began = min(fact.time for fact in found)
    earliest = (fact for fact in found if fact.time - began < SAME_MOMENT)
    first = min(earliest, key=lambda fact: (SIGNS.index(fact.sign), fact.time))
    return blame(first, [*found, *incident.harm], incident)


def _outlived(fact: Fact, incident: Incident) -> bool:
    if not fact.sign.survivable:
        return False
    if fact.sign is causes.BRIEFLY_NOT_READY:
        return fact.end < incident.began - _HEARTBEAT_TIMEOUT
    opened = (f for f in incident.on_node.get(fact.node, ()) if f.sign is causes.OPENED)
    worked_since = any(fact.end < each.time - MINUTE and each.time < incident.began for each in opened)
    return worked_since or min(fact.until or fact.time, incident.began) < incident.began - INCIDENT_GAP


def _most_named(named: Sequence[Fact], incident: Incident) -> list[Fact]:
    # Once pods are told to stop, their peers miss them too.
    told_at = min((stop.time for stop in incident.of(Part.STOP)), default=NEVER)
    facts = [fact for fact in named if fact.time < told_at]
    votes = Counter(fact.node for fact in facts).most_common(2)
    is_clear = len(votes) == 1 or (len(votes) == 2 and votes[0][1] > votes[1][1])
    return [fact for fact in facts if is_clear and fact.node == votes[0][0]]


def blame(first: Fact, among: Sequence[Fact], incident: Incident) -> Outcome:
    """The host of `first` is the suspect, with the deepest sign that it shows, unless many had that sign."""
    deeper = (fact for fact in incident.near if _may_explain(fact, first))
    first = min((first, *deeper), key=lambda fact: SIGNS.index(fact.sign))
    alike = one_each(
        f for f in (first, *sorted(among, key=lambda f: f.time)) if f.sign.kind == first.sign.kind
    )
    if first.sign.if_alike and incident.are_many(alike):
        return Outcome(first.sign.if_alike, alike)
    together = [f for f in alike if abs(f.time - first.time) < SAME_MOMENT or not f.sign.hurts]
    return Outcome(first.sign.cause, together, blames=first.sign.part is not Part.STOP)


def _may_explain(fault: Fact, sign: Fact) -> bool:
    """Whether a fault was on the host of that sign, at about its time."""
    if not (fault.sign.part is Part.OWN and fault.node and fault.node == sign.node):
        return False
    if fault.sign.survivable and sign.sign.part is Part.OWN:
        return False
    # Nobody stops a pod for a peer's word, or for a fault that it was living with.
    is_slight = fault.sign is causes.NAMED or (fault.sign.survivable and fault.sign is not causes.MAINTENANCE)
    if is_slight and sign.sign.part is Part.STOP:
        return False
    had_begun = fault.time - SAME_MOMENT <= sign.time + timedelta(seconds=fault.sign.late)
    return not fault.onset or (had_begun and sign.time - INCIDENT_GAP <= fault.end)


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
        if sign is causes.OPENED and incident.harm and incident.began - since > _LONGEST_WAIT:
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
        gave_up = incident.of(Part.ERROR) and incident.began - since < _LONGEST_WAIT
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
    saw_the_start = any(event.kind == Kind.POD_STARTED and not event.reason for event in host.events)
    is_new = not saw_the_start or (host.ready_since or ALWAYS) > since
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


def _complaints(incident: Incident) -> list[Fact]:
    return incident.of(Part.ERROR) or incident.of(Part.ECHO)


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
        and incident.began < host.ready_since < incident.began + _LONGEST_WAIT
        and not _was_up(host.node, incident)
        and not _took_a_pod(host, incident.began, host.ready_since - MINUTE)
        and not _spoke(host, incident.began - INCIDENT_GAP, host.ready_since - SAME_MOMENT, of_an_end=True)
    ]
    complaints = _complaints(incident)
    if not (complaints and 0 < len(found) <= len(incident.hosts) / 2):
        return None
    # One pod's error may as well be its own, and the node may have been upgraded since.
    if len(incident.of(Part.ERROR)) == 1 and len(incident.hosts) > 2:
        return _may_have_gone_first([fact.node for fact in found], complaints)
    return blame(found[0], found, incident)


def _took_a_pod(host: Host, start: datetime, end: datetime) -> bool:
    return any(event.kind == Kind.POD_STARTED and start <= event.time < end for event in host.events)


def _was_up(node: str, incident: Incident) -> bool:
    """Whether its Node's first trouble on record came only well after the failure."""
    times = incident.setting.outages.get(node, ())
    first = min((time for time in times if time > incident.began - INCIDENT_GAP), default=ALWAYS)
    return first > incident.began + _NOTICED_WITHIN


def _stayed_ready(host: Host, incident: Incident) -> bool:
    """Whether its Node has been ready all along, for longer than a dead one would seem so."""
    is_late_enough = incident.setting.survey.time - incident.began > causes.LOST_AFTER
    return is_late_enough and (host.ready_since or NEVER) < incident.began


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
        # A host that was up has only lost its record. In a hang, though, its silence is the one lead.
        up = {
            host.node
            for host in unheard
            if _was_up(host.node, incident) or (incident.of(Part.ERROR) and _stayed_ready(host, incident))
        }
        if down := [fact for fact in found if fact.node not in up]:
            return blame(down[0], down, incident)
        if complaints:
            return _may_have_gone_first([fact.node for fact in found], complaints)
    if lacking and complaints:
        why = "their logs are missing" if setting.survey.from_logs else "they have been deleted"
        return Outcome(
            Cause.UNKNOWN, complaints[:1], missing=f"some hosts of the slice cannot be judged, as {why}"
        )
    return None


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
    return any(start <= event.time < end and (event.kind in _ENDS or not of_an_end) for event in own)


def ended_unseen(incident: Incident) -> Outcome | None:
    """The job failed, and every pod but one was then told to stop. That one has gone, so it had ended."""
    attempt, pods = incident.attempt, incident.setting.survey.pods
    failed = any(fact.sign is causes.JOB_FAILED for fact in incident.harm)
    only_stops = all(fact.sign in (causes.JOB_FAILED, causes.STOPPED) for fact in incident.harm)
    if not (failed and only_stops) or pods is None:
        return None
    stopped = {fact.pod for fact in incident.of(Part.STOP)}
    accounted = stopped | {pod.name for pod in pods} | {fact.pod for fact in attempt.facts if is_an_end(fact)}
    rest = one_each(f for f in attempt.facts if f.sign is causes.STARTED and f.pod not in accounted)
    if len(rest) != 1 or len(stopped) < max(1, len(incident.hosts) - 1):
        return None
    text = "Every other pod was told to stop, and this one was not. How it ended is no longer on record."
    how = "by itself before the others were stopped"
    return blame(
        replace(rest[0], sign=causes.LEFT_EARLY, text=text, onset=incident.began, detail=how), (), incident
    )


def stopped(incident: Incident) -> Outcome | None:
    """An order to stop came before anything went wrong."""
    errors = _errors(incident)
    reports = (fact for fact in incident.of(Part.ECHO) if fact.sign is not causes.JOB_FAILED)
    went_wrong = min((fact.time for fact in (*errors, *reports)), default=NEVER)
    if not (ahead := [stop for stop in _stops(incident) if stop.time <= went_wrong]):
        return None
    told_at = ahead[0].time
    reasons = [f for f in incident.harm if f.sign.part is Part.STOP and f.sign is not causes.STOPPED]
    if reasons := [f for f in reasons if f.time - told_at <= (_SLOW_TO_EXIT if f.node else _REASON_FOLLOWS)]:
        return blame(min(reasons, key=lambda fact: (SIGNS.index(fact.sign), fact.time)), reasons, incident)
    # The controller stops many at once, and for an error that Kubernetes may date a little later.
    allowance = _SLOW_TO_EXIT if len(ahead) > 1 else timedelta()
    if len(errors) == 1 and errors[0].time - told_at <= allowance:
        return None
    completions = (fact.time for fact in incident.attempt.facts if fact.sign is causes.COMPLETED)
    if any(-SAME_MOMENT <= told_at - time <= INCIDENT_GAP for time in completions):
        return Outcome(Cause.NONE, ())
    together = [stop for stop in ahead if stop.time - told_at < SAME_MOMENT]
    # A controller that says that the job failed stopped these pods itself, for a cause not on record.
    job_failed = any(fact.sign is causes.JOB_FAILED for fact in incident.harm)
    others_followed = len(ahead) > len(together) or bool(errors)
    if job_failed and not (len(together) == 1 and others_followed):
        # But where agents would have seen any failure, the pod that went first is that cause.
        is_watched = all(host.status and not host.gap for host in incident.hosts)
        went_first = all(told_at < stop.time for stop in ahead[1:])
        return blame(ahead[0], (), incident) if is_watched and went_first else None
    return blame(together[0], together, incident)


def _killed_together(incident: Incident) -> list[Fact]:
    """A controller's kill has the usual code, but comes to many at once, or after the first failure."""
    killed = [fact for fact in incident.of(Part.ERROR) if fact.sign is causes.KILLED]
    is_first = killed and all(f.time > killed[0].time for f in incident.of(Part.ERROR) if f is not killed[0])
    is_alone = len(killed) == 1 or (len(killed) > 1 and killed[1].time - killed[0].time >= SAME_MOMENT)
    return killed[1:] if is_first and is_alone else killed


def _stops(incident: Incident) -> list[Fact]:
    killed = (replace(fact, sign=causes.STOPPED) for fact in _killed_together(incident))
    return sorted((*incident.of(Part.STOP), *killed), key=lambda fact: fact.time)


def _errors(incident: Incident) -> list[Fact]:
    killed = set(_killed_together(incident))
    return [fact for fact in incident.of(Part.ERROR) if fact not in killed]


def odd_one_out(incident: Incident) -> Outcome | None:
    """One pod failed alone, or in another way than the rest, or clearly before them."""
    if not (errors := _errors(incident)) or (incident.size == 1 and errors[0].sign is causes.FAILED):
        return None
    first, *rest = errors
    # It had only been waiting if it, or just a few others, reported trouble before it ended.
    messengers = {fact.node for fact in incident.of(Part.ECHO) if fact.time < first.time and fact.node}
    if first.node in messengers or 0 < len(messengers) < len(incident.hosts) / 2:
        return None
    if first.sign is not causes.LEFT_EARLY and _ended_with(first, incident):
        return None
    if first.sign is causes.FAILED and len(incident.hosts) == 2 and (unrecorded := _unrecorded(incident)):
        return _may_have_gone_first(unrecorded, errors)
    if _may_await_them_all(first, incident):
        why = "no other pod got to run for longer, so the same error may have awaited them all"
        return Outcome(Cause.UNKNOWN, errors, missing=why) if not incident.are_many(errors) else None
    if rest and first.sign is not causes.LEFT_EARLY and not _stands_apart(first, rest):
        return None
    others = (f for f in incident.harm if f.place != first.place and f.node and f.time >= first.time)
    second = next(others, None)
    if first.detail == _ABORTED and second and second.time - first.time < CLEAR_LEAD:
        why = "JAX also aborts so when it has waited too long for a peer, and no pod ran on for much longer"
        return Outcome(Cause.UNKNOWN, [first], missing=why)
    if second and first.sign is not causes.LEFT_EARLY:
        first = replace(
            first,
            text=f"{first.text} The next followed {(second.time - first.time).total_seconds():.0f}s later.",
        )
    return blame(first, (), incident)


def _unrecorded(incident: Incident) -> list[str]:
    """The hosts of whose pods nothing at all is known."""
    known = {fact.node for fact in incident.attempt.facts if fact.pod} | incident.setting.running
    return [host.node for host in incident.hosts if host.node not in known]


def _may_have_gone_first(nodes: Sequence[str], errors: Sequence[Fact]) -> Outcome:
    why = f"nothing is on record of the pod on {nodes[0]}, which may have gone first"
    return Outcome(Cause.UNKNOWN, errors, missing=why)


def _may_await_them_all(first: Fact, incident: Incident) -> bool:
    """The first pod to start is the first to meet a bug at start-up, and the rest are stopped for it."""
    if first.sign is not causes.FAILED or first.lasted is None or first.lasted > MINUTE.total_seconds():
        return False
    starts = [f for f in incident.attempt.facts if f.sign is causes.STARTED and f.node != first.node]
    running, now = incident.setting.running, incident.setting.survey.time
    # A pod that has gone with no record went at about the same time.
    ran_for = (
        incident.left_at.get(f.node, now if f.node in running else first.time) - f.time for f in starts
    )
    return all(each < timedelta(seconds=first.lasted) + _SLOW_TO_EXIT for each in ran_for)


def _ended_with(first: Fact, incident: Incident) -> bool:
    """Whether a peer ended no later, in a way that is not on record."""
    groups = incident.setting.groups
    ends = (
        f
        for f in incident.attempt.facts
        if f.sign is causes.ENDED and f.node != first.node and f.end > first.time
    )
    return any(groups[f.node] == groups.get(first.node) and f.time < first.time + SAME_MOMENT for f in ends)


def _stands_apart(first: Fact, rest: Sequence[Fact]) -> bool:
    lead = rest[0].time - first.time
    if lead and all(other.detail != first.detail for other in rest):
        return True
    # A bug at start-up ends each pod equally soon after its own start, whenever that was.
    lasted = [other.lasted for other in rest if other.lasted is not None]
    own = first.lasted
    if lasted and own is not None and own < 600 and abs(median_low(lasted) - own) < lead.total_seconds() / 2:
        return False
    # Those that lose a peer time out together, so a true lead is long beside their own spread.
    return lead >= CLEAR_LEAD and lead > 2 * (rest[len(rest) // 2].time - rest[0].time)


def weak_sign(incident: Incident) -> Outcome | None:
    """A few hosts show something that would not by itself explain a failure, and nothing else does."""
    weak = (fact for fact in incident.near if fact.sign.part is Part.WEAK or _is_chronic(fact))
    found = sorted(weak, key=lambda fact: (fact.sign.survivable, SIGNS.index(fact.sign)))
    # Among pods that ended, it must be that of the first, and come shortly before that end.
    first_end = min(incident.left_at.values(), default=ALWAYS)
    waited = any(fact.time < first_end for fact in incident.of(Part.ECHO))
    if incident.left_at and not waited:
        recent = (f for f in found if f.sign.part is Part.WEAK and f.end >= first_end - MINUTE)
        found = [fact for fact in recent if incident.left_at.get(fact.node) == first_end]
    elif not incident.left_at and all(fact.sign is causes.JOB_FAILED for fact in incident.harm):
        # With no end on record, the controller's word is the nearest time for it.
        found = [fact for fact in found if fact.end >= incident.began - MINUTE]
    if not found or len({fact.node for fact in found}) > len(incident.hosts) / 2:
        return None
    return blame(found[0], found, incident)


def _is_chronic(fact: Fact) -> bool:
    """A fault with no known beginning, or one that the job has lived with and that still holds."""
    return fact.sign.part is Part.OWN and (not fact.onset or (fact.sign.survivable and not fact.until))


def failed_alike(incident: Incident) -> Outcome | None:
    errors = _errors(incident)
    # Errors that follow a hang are only the time-outs of hosts that waited.
    waited = errors and any(
        f.time < errors[0].time and f.sign is not causes.JOB_FAILED for f in incident.of(Part.ECHO)
    )
    if not errors or waited or not (incident.size == 1 or incident.are_many(errors)):
        return None
    # When a bug fails the job, the controller removes many pods or none.
    unrecorded = _unrecorded(incident)
    if len(unrecorded) == 1 and len(errors) == len(incident.hosts) - 1 and len(errors) > 3:
        return _may_have_gone_first(unrecorded, errors)
    if len(errors) < incident.size and all(fact.detail == _ABORTED for fact in errors):
        why = "JAX aborts so on every host that loses a peer, so look among the pods that did not"
        return Outcome(Cause.UNKNOWN, errors, missing=why)
    return Outcome(Cause.PROGRAM, errors)
