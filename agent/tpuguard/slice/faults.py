"""The rules that find a cause in what one host shows, and whom such a sign blames. Pure."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from tpuguard.slice import causes
from tpuguard.slice.causes import SIGNS, Cause, Part
from tpuguard.slice.fact import ALWAYS, NEVER, Fact
from tpuguard.slice.incident import (
    CLEAR_LEAD,
    INCIDENT_GAP,
    LONGEST_WAIT,
    MINUTE,
    SAME_MOMENT,
    Incident,
    Outcome,
    one_each,
)

# A process whose connection breaks fails within this. Those that notice later time out together.
_FELT_WITHIN = timedelta(seconds=30)
# A pod that keeps failing its probe misses it at least this often.
_PROBED_WITHIN = timedelta(minutes=2)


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
    doubt = _not_alone(first, incident) or _maybe_harmless(first, incident)
    return doubt or blame(first, [*found, *incident.harm], incident)


def _not_alone(first: Fact, incident: Incident) -> Outcome | None:
    """The first pod with a sign that spreads is not to blame if others showed it, or if it was waiting."""
    if not first.sign.spreads:
        return None
    signs = [f for f in incident.attempt.facts if f.sign.kind == first.sign.kind]
    # Every pod misses its startup probe until it is up, so misses that ceased well before do not count.
    # A kubelet soon stops reporting repeats, so they are compared with the last that it reported of this pod.
    own = (f.time for f in signs if f.place == first.place and f.sign is not first.sign)
    last_miss = max(
        (time for time in own if timedelta() <= first.time - time < INCIDENT_GAP), default=first.time
    )
    near = (f for f in signs if last_miss - _PROBED_WITHIN < f.time < first.time + LONGEST_WAIT)
    alike = one_each((first, *(f for f in near if f.time <= incident.left_at.get(f.node, NEVER))))
    if len(alike) > 1:
        cause = incident.are_many(alike) and first.sign.if_alike
        why = f"{len(alike):,} pods in all showed signs of that"
        return Outcome(cause or Cause.UNKNOWN, [f for f in alike if f.sign is first.sign], missing=why)
    if any(fact.node == first.node for fact in incident.of(Part.ECHO)):
        return Outcome(Cause.UNKNOWN, [first], missing="it may only have been waiting for another")
    return None


def _maybe_harmless(fault: Fact, incident: Incident) -> Outcome | None:
    """A host's fault had passed, and then one pod elsewhere failed alone. Either may be the cause."""
    error, rest = incident.harm[0], incident.of(Part.ERROR)[1:]
    if not (fault.sign.survivable and fault.sign.cause is Cause.HOST) or incident.was_starting(fault):
        return None
    if error.sign.part is not Part.ERROR or error.node == fault.node or error.time - _FELT_WITHIN < fault.end:
        return None
    if any(f.detail == error.detail and f.time - error.time < CLEAR_LEAD for f in rest):
        return None
    why = f"host {fault.node} {fault.words} shortly before, and nothing shows whether the job survived that"
    return Outcome(Cause.UNKNOWN, [error], missing=why)


def _outlived(fact: Fact, incident: Incident) -> bool:
    if not fact.sign.survivable:
        return False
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


def weak_sign(incident: Incident) -> Outcome | None:
    """A few hosts show something that would not by itself explain a failure, and nothing else does."""
    weak = (fact for fact in incident.near if fact.sign.part is Part.WEAK or _is_chronic(fact))
    found = sorted(weak, key=lambda fact: (fact.sign.survivable, SIGNS.index(fact.sign)))
    # Among pods that ended, it must be that of the first, and come shortly before that end.
    first_end = min(incident.left_at.values(), default=ALWAYS)
    waited = any(f.time < first_end and f.sign is not causes.JOB_FAILED for f in incident.of(Part.ECHO))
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
