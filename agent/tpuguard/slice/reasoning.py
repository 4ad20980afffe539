"""The rules that explain one incident, in the order that they are tried. slice/causes.py says why. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from statistics import median_low

from tpuguard.model.events import Kind
from tpuguard.slice import causes
from tpuguard.slice.causes import SIGNS, Cause, Part
from tpuguard.slice.fact import ALWAYS, Fact
from tpuguard.slice.incident import CLEAR_LEAD, INCIDENT_GAP, MINUTE, SAME_MOMENT, Incident, Outcome, one_each
from tpuguard.slice.slices import short_pools
from tpuguard.slice.survey import Host

# An error is dated by its container's exit, which can come this long after the others were stopped for it.
_SLOW_TO_EXIT = timedelta(seconds=5)
# A job's controller or queue says why it stopped the pods only once they have gone.
_REASON_FOLLOWS = timedelta(minutes=2)


def explain(incident: Incident) -> Outcome:
    for rule in (
        own_cause,
        never_joined,
        not_placed,
        vanished,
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
    named_stop = incident.harm[0].sign.part is Part.STOP and incident.harm[0].sign is not causes.STOPPED
    if named_stop or any(fact.sign.hurts for fact in found):
        found = [f for f in found if not (f.sign.survivable and f.time < incident.began - MINUTE)]
    # A peer's word is the last resort, and the host that most of them name is taken.
    if not (found := [fact for fact in found if fact.sign is not causes.NAMED] or _most_named(found)):
        return None
    began = min(fact.time for fact in found)
    first = min(
        (f for f in found if f.time - began < SAME_MOMENT), key=lambda f: (SIGNS.index(f.sign), f.time)
    )
    return blame(first, [*found, *incident.harm], incident)


def _outlived(fact: Fact, incident: Incident) -> bool:
    if not fact.sign.survivable:
        return False
    opened = (f for f in incident.on_node.get(fact.node, ()) if f.sign is causes.OPENED)
    worked_since = any(fact.end < each.time - MINUTE and each.time < incident.began for each in opened)
    return worked_since or min(fact.until or fact.time, incident.began) < incident.began - INCIDENT_GAP


def _most_named(facts: Sequence[Fact]) -> list[Fact]:
    votes = Counter(fact.node for fact in facts if fact.sign is causes.NAMED).most_common(2)
    is_clear = len(votes) == 1 or (len(votes) == 2 and votes[0][1] > votes[1][1])
    return [fact for fact in facts if is_clear and fact.node == votes[0][0]]


def blame(first: Fact, among: Sequence[Fact], incident: Incident) -> Outcome:
    """The host of `first` is the suspect, with the deepest sign that it shows, unless many had that sign."""
    beside = [f for f in incident.near if f.node == first.node and f.sign.part is Part.OWN and first.node]
    fresh = (
        f
        for f in beside
        if not f.onset
        or (
            first.time - INCIDENT_GAP <= f.end
            and f.time - SAME_MOMENT <= first.time + timedelta(seconds=f.sign.late)
        )
    )
    first = min(
        (first, *(f for f in fresh if not f.sign.survivable or first.sign.part is not Part.OWN)),
        key=lambda f: SIGNS.index(f.sign),
    )
    alike = one_each(
        f for f in (first, *sorted(among, key=lambda f: f.time)) if f.sign.kind == first.sign.kind
    )
    if first.sign.if_alike and incident.are_many(alike):
        return Outcome(first.sign.if_alike, alike)
    together = [f for f in alike if abs(f.time - first.time) < SAME_MOMENT or not f.sign.hurts]
    return Outcome(first.sign.cause, together, blames=first.sign.part is not Part.STOP)


def never_joined(incident: Incident) -> Outcome | None:
    """Most hosts had started, or had opened their chips, long before. One never did."""
    patience, facts = 2 * MINUTE if incident.harm else INCIDENT_GAP, incident.attempt.facts
    present = {fact.node: fact for fact in reversed(facts) if fact.pod}
    for sign, words in ((causes.STARTED, "started"), (causes.OPENED, "opened its chips")):
        times = {f.node: f.time for f in reversed(facts) if f.sign is sign and f.time <= incident.began}
        hosts = [host for host in incident.hosts if host.node not in times]
        if (
            len(hosts) > len(times)
            or not times
            or incident.began - (since := median_low(times.values())) < patience
        ):
            continue
        absent = [host for host in hosts if host.node in present and _would_show(sign, host, incident)]
        if absent:
            text = f"It never {words}, though {len(times):,} other hosts had."
            found = [
                replace(
                    present[h.node],
                    sign=causes.NEVER_JOINED,
                    text=text,
                    onset=since,
                    until=None,
                    detail=words,
                )
                for h in absent
            ]
            return _why_absent({host.node for host in absent}, incident) or Outcome(
                Cause.POD, found, blames=True
            )
    return None


def _would_show(sign: causes.Sign, host: Host, incident: Incident) -> bool:
    """Whether its start is really missing, and not merely unknown to us."""
    own = [f for f in incident.on_node.get(host.node, ()) if f.time <= incident.began]
    if sign is causes.STARTED:
        return any(f.sign is causes.PENDING and f.end > incident.began for f in own)
    blind = any(
        f.node == host.node and f.sign.weight is causes.Weight.UNSEEN for f in incident.setting.states
    )
    since = min((fact.time for fact in own), default=incident.began)
    had_chips = any(e.kind in (Kind.JOB_START, Kind.JOB_END) and e.time >= since for e in host.events)
    is_watched = bool(host.status and not host.gap and not blind and since >= incident.setting.survey.start)
    return (
        is_watched
        and not had_chips
        and not (host.status and host.status.jobs)
        and incident.left_at.get(host.node, incident.began) >= incident.began
    )


def _why_absent(nodes: set[str], incident: Incident) -> Outcome | None:
    found = [
        fact for fact in incident.setting.states if fact.node in nodes and fact.sign.part is Part.CONTEXT
    ]
    return Outcome(Cause.HOST, one_each(found), blames=True) if found else None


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


def vanished(incident: Incident) -> Outcome | None:
    """A host that has not been heard of since may have gone before any that we can hear."""
    setting, hosts = incident.setting, incident.hosts
    complaints = incident.of(Part.ERROR) or incident.of(Part.ECHO)
    # One error among hosts that still run does not need a dead peer to explain it.
    if len(incident.left_at) < len(hosts) / 2 and not incident.of(Part.ECHO) and incident.of(Part.ERROR):
        return None
    lacking, silence = short_pools(hosts), {f.node: f for f in setting.states if f.sign.part is Part.SILENCE}
    unheard = [host for host in hosts if not host.status and not _heard_since(host, incident)]
    found = [
        silence[h.node]
        for h in unheard
        if h.node in silence and (lacking or not h.gone or h.node in setting.running)
    ]
    if not found and complaints and len(unheard) == 1 and len(incident.left_at) >= max(2, len(hosts) - 1):
        (host,) = unheard
        if host.node in incident.attempt.came - setting.running - incident.left_at.keys():
            found = [
                Fact(
                    causes.SILENT,
                    host.node,
                    "Every other host's end is on record, and nothing of this one's.",
                )
            ]
    if found and len(found) <= len(hosts) / 2 and (complaints or found[0].sign is causes.NODE_GONE):
        return blame(found[0], found, incident)
    if lacking and complaints:
        why = "their logs are missing" if setting.survey.from_logs else "they have been deleted"
        return Outcome(
            Cause.UNKNOWN, complaints[:1], missing=f"some hosts of the slice cannot be judged, as {why}"
        )
    return None


def _heard_since(host: Host, incident: Incident) -> bool:
    """Whether its agent or its kubelet spoke. A deletion is the API server's word, and not theirs."""
    own = (
        e for e in host.events if e.kind != "node" and (e.kind != Kind.POD_STOPPED or e.reason == "Killing")
    )
    return any(incident.began - SAME_MOMENT <= event.time < incident.attempt.end for event in own)


def stopped(incident: Incident) -> Outcome | None:
    """An order to stop came before anything went wrong."""
    stops, errors = _stops(incident), _errors(incident)
    wrong = min(
        (
            fact.time
            for fact in (*errors, *(f for f in incident.of(Part.ECHO) if f.sign is not causes.JOB_FAILED))
        ),
        default=None,
    )
    if not (ahead := [stop for stop in stops if not wrong or stop.time <= wrong]):
        return None
    reasons = [f for f in incident.harm if f.sign.part is Part.STOP and f.sign is not causes.STOPPED]
    reasons = [f for f in reasons if f.time - ahead[0].time <= (_SLOW_TO_EXIT if f.node else _REASON_FOLLOWS)]
    if reasons:
        first = min(reasons, key=lambda fact: (SIGNS.index(fact.sign), fact.time))
        return blame(first, reasons, incident)
    # The controller stops many at once, and for an error that Kubernetes may date a little later.
    if (
        errors
        and len(errors) == 1
        and errors[0].time - ahead[0].time <= (_SLOW_TO_EXIT if len(ahead) > 1 else timedelta())
    ):
        return None
    if any(
        f.sign is causes.COMPLETED and -SAME_MOMENT <= ahead[0].time - f.time <= INCIDENT_GAP
        for f in incident.attempt.facts
    ):
        return Outcome(Cause.NONE, ())
    together = [stop for stop in ahead if stop.time - ahead[0].time < SAME_MOMENT]
    # A controller that says that the job failed stopped these pods itself, for a cause not on record.
    if len(together) > 1 and any(fact.sign is causes.JOB_FAILED for fact in incident.harm):
        return None
    return blame(together[0], together, incident)


def _killed_together(incident: Incident) -> list[Fact]:
    """A controller's kill has the code of any other, but comes to many at once, or after the first failure."""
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
    if rest and first.sign is not causes.LEFT_EARLY and not _stands_apart(first, rest):
        return None
    others = (f for f in incident.harm if f.place != first.place and f.node and f.time >= first.time)
    if (second := next(others, None)) and first.sign is not causes.LEFT_EARLY:
        first = replace(
            first,
            text=f"{first.text} The next followed {(second.time - first.time).total_seconds():.0f}s later.",
        )
    return blame(first, (), incident)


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
    weak = (
        f
        for f in incident.near
        if f.sign.part is Part.WEAK
        or (f.sign.part is Part.OWN and (not f.onset or (f.sign.survivable and not f.until)))
    )
    found = sorted(weak, key=lambda fact: (fact.sign.survivable, SIGNS.index(fact.sign)))
    # Among pods that ended, it must be that of the first.
    first_end = min(incident.left_at.values(), default=ALWAYS)
    waited = any(fact.time < first_end for fact in incident.of(Part.ECHO))
    if incident.left_at and not waited:
        found = [
            f for f in found if f.sign.part is Part.WEAK and incident.left_at.get(f.node, ALWAYS) == first_end
        ]
    if not found or len({fact.node for fact in found}) > len(incident.hosts) / 2:
        return None
    return blame(found[0], found, incident)


def failed_alike(incident: Incident) -> Outcome | None:
    errors = _errors(incident)
    # Errors that follow a hang are only the time-outs of hosts that waited.
    waited = errors and any(
        f.time < errors[0].time and f.sign is not causes.JOB_FAILED for f in incident.of(Part.ECHO)
    )
    if errors and not waited and (incident.size == 1 or incident.are_many(errors)):
        return Outcome(Cause.PROGRAM, errors)
    return None
