"""A host whose job ended before anything happened to the others, with no error on record. Pure.

Jobs that finish well also end at different times. So an early end is proven to be a failure only if its peers
then came to harm, or are still running without it.
"""

from dataclasses import replace

from tpuguard.slice import causes
from tpuguard.slice.attempts import Attempt
from tpuguard.slice.causes import Part
from tpuguard.slice.fact import NEVER, Fact
from tpuguard.slice.incident import CLEAR_LEAD, INCIDENT_GAP, MINUTE, SAME_MOMENT, Setting

_QUIET_ENDS = (causes.ENDED, causes.COMPLETED)


def early_end(attempt: Attempt, setting: Setting) -> tuple[Fact, bool] | None:
    """The end, and whether it is proven to be a failure."""
    harmed_at = next((fact.time - INCIDENT_GAP for fact in attempt.facts if fact.sign.hurts), attempt.end)
    # A host that came back before any other was affected, as in a rolling restart, does not count.
    marks = [f for f in attempt.facts if f.sign.hurts or (f.sign in _QUIET_ENDS and f.end >= harmed_at)]
    if not marks or (first := marks[0]).sign not in _QUIET_ENDS or not first.node:
        return None
    peers = {node for node, group in setting.groups.items() if group == setting.groups[first.node]} - {
        first.node
    }
    rest = [fact for fact in marks if fact.node != first.node]
    if not peers or any(fact.sign is causes.COMPLETED for fact in rest):
        return None
    if not rest:
        running = len(peers & setting.running)
        # One host may go on for a while to write the last checkpoint. Most of a slice does not.
        most_run_on = attempt.end == NEVER and running >= max(2, len(peers) / 2)
        if not most_run_on or setting.survey.time - first.time < MINUTE:
            return None
        return _left(first, f"while the job went on running on {running} other hosts"), True
    # Those that were told to stop, or that complain, did not end by themselves, however soon they followed.
    # An end with no code on record may have been an error like theirs. One with code 0 was not.
    errors_are_rivals = first.sign is causes.ENDED
    rivals = (f for f in rest if f.sign in _QUIET_ENDS or (errors_are_rivals and f.sign.part is Part.ERROR))
    lead = rest[0].time - first.time
    if lead < SAME_MOMENT or any(rival.time - first.time < CLEAR_LEAD for rival in rivals):
        return None
    harm = [fact for fact in rest if fact.sign.hurts and (fact.node in peers or not fact.node)]
    # With code 0 it may have been done, and a job may be complete when one of its pods is.
    complaints = {fact.node for fact in harm if fact.sign.part is not Part.STOP}
    proven = len(complaints) >= 2 if first.sign is causes.COMPLETED else bool(harm)
    return _left(first, f"{lead.total_seconds():.0f}s before any other"), proven


def _left(end: Fact, how: str) -> Fact:
    return replace(end, sign=causes.LEFT_EARLY, text=f"{end.text} That was {how}.", detail=how)
