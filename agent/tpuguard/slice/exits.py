"""The rules that compare how and when the pods ended, where no host shows a cause of its own. Pure."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from statistics import median_low

from tpuguard.model.job import JOB
from tpuguard.slice import causes
from tpuguard.slice.attempts import is_an_end
from tpuguard.slice.causes import SIGNS, Cause, Part
from tpuguard.slice.fact import NEVER, Fact
from tpuguard.slice.faults import blame
from tpuguard.slice.incident import (
    ABORTED,
    CLEAR_LEAD,
    INCIDENT_GAP,
    MINUTE,
    SAME_MOMENT,
    Incident,
    Outcome,
    may_have_gone_first,
    one_each,
)
from tpuguard.slice.names import some_of

# An error is dated by its container's exit, which can come this long after the others were stopped for it.
_SLOW_TO_EXIT = timedelta(seconds=5)
# A job's controller or queue says why it stopped the pods only once they have gone.
_REASON_FOLLOWS = timedelta(minutes=2)
# For how many seconds jax.distributed.initialize waits for every process, by default.
_JOIN_TIMEOUT = 300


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
    # The Event of a start expires while its pod runs, and then only the pod's host is known. That host's
    # agent may merely have lost the record of a stop, so the kubelets' own word is needed.
    if not rest and _has_events(incident):
        rest = [Fact(causes.STARTED, node, "") for node in _unrecorded(incident)]
    # Of two pods, either may have given up on the other.
    if len(rest) != 1 or len(stopped) < max(2, len(incident.hosts) - 1):
        return None
    # So soon after its start, it may only have been the first to meet a bug that awaited them all.
    if incident.began - rest[0].time < MINUTE:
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
        if is_watched and all(told_at < stop.time for stop in ahead[1:]):
            return blame(ahead[0], (), incident)
        # A controller can follow within the second. A plain Job has no head that could have failed unseen.
        job = incident.setting.survey.job
        if not (is_watched and job and job.kind == JOB):
            return None
    return blame(together[0], together, incident)


def _killed_together(incident: Incident) -> list[Fact]:
    """A controller's kill has the usual code, but comes to many at once, or after the first failure."""
    killed = [fact for fact in incident.of(Part.ERROR) if fact.sign is causes.KILLED]
    # If the controller's orders are on record and came later, these kills were not its doing.
    if killed and (orders := incident.of(Part.STOP)) and incident.harm[0] is killed[0]:
        return [fact for fact in killed if fact.time > orders[0].time]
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
        return may_have_gone_first(unrecorded, errors)
    if _may_await_them_all(first, incident):
        why = "no other pod got to run for longer, so the same error may have awaited them all"
        return Outcome(Cause.UNKNOWN, errors, missing=why) if not incident.are_many(errors) else None
    if rest and first.sign is not causes.LEFT_EARLY and not _stands_apart(first, rest):
        return None
    others = (f for f in incident.harm if f.place != first.place and f.node and f.time >= first.time)
    second = next(others, None)
    others_run_on = not second and (incident.size == 1 or incident.setting.running - {first.node})
    if not others_run_on and (why := _may_have_only_waited(first, errors, incident)):
        return Outcome(Cause.UNKNOWN, [first], missing=why)
    if second and first.sign is not causes.LEFT_EARLY:
        first = replace(
            first,
            text=f"{first.text} The next followed {(second.time - first.time).total_seconds():.0f}s later.",
        )
    return blame(first, (), incident)


def _may_have_only_waited(first: Fact, errors: Sequence[Fact], incident: Incident) -> str:
    """Why being first says nothing against it, if so. Of those that wait for a peer, one gives up first."""
    if first.detail == ABORTED:
        return "JAX also aborts so when it has waited too long for a peer"
    alike = [f for f in incident.of(Part.ERROR) if f.sign is first.sign and f.detail == first.detail]
    # Only the kubelets' Events would tell of a probe, and of others that were about to be killed for it.
    if first.sign is causes.KILLED and not _has_events(incident) and (len(alike) > 1 or not errors[1:]):
        return "it may have been only the first to fail a probe, and no Event says whether it was"
    # A pod's death brings all of its peers down. One that stayed up may be what the rest gave up on.
    failed = {fact.node for fact in errors}
    if len(alike) > 1 and (rest := [host.node for host in incident.hosts if host.node not in failed]):
        return f"others ended so too, and may all have given up on {some_of(rest)}, where no pod failed"
    return ""


def _has_events(incident: Incident) -> bool:
    """Whether the kubelets' Events of that time are still there. A kubelet writes one for each stop."""
    return any(fact.detail == "Killing" for fact in incident.harm)


def _unrecorded(incident: Incident) -> list[str]:
    """The hosts of whose pods nothing at all is known."""
    known = {fact.node for fact in incident.attempt.facts if fact.pod}
    return [h.node for h in incident.hosts if h.node not in known and not incident.runs_on(h.node)]


def _may_await_them_all(first: Fact, incident: Incident) -> bool:
    """The first pod to start is the first to meet a bug at start-up, or to give up on one that never joins.

    The rest are then stopped for it.
    """
    if first.sign is not causes.FAILED or first.lasted is None:
        return False
    if not (first.lasted <= MINUTE.total_seconds() or 0 <= first.lasted - _JOIN_TIMEOUT <= 30):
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
        return may_have_gone_first(unrecorded, errors)
    if len(errors) < incident.size and all(fact.detail == ABORTED for fact in errors):
        why = "JAX aborts so on every host that loses a peer, so look among the pods that did not"
        return Outcome(Cause.UNKNOWN, errors, missing=why)
    return Outcome(Cause.PROGRAM, errors)
