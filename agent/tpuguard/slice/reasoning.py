"""The rules that explain one incident, in the order that they are tried. slice/causes.py says why. Pure."""

from tpuguard.slice import absence, exits, faults, silence
from tpuguard.slice.causes import Cause, Part
from tpuguard.slice.incident import Incident, Outcome, one_each
from tpuguard.slice.names import some_of

# Each gives an outcome, or None to leave the incident to those below it.
RULES = (
    faults.own_cause,  # A host or a pod shows something that explains a failure by itself.
    absence.never_joined,  # The others waited for a pod that never started, or never opened its chips.
    absence.not_placed,  # A pod found no node.
    silence.came_back,  # A host was down then, and is back.
    silence.vanished,  # A host has not been heard of since.
    exits.ended_unseen,  # Every pod but one was told to stop, and that one's end is not on record.
    silence.forgotten,  # A host's agent is newer than the failure, and its pod has gone.
    exits.stopped,  # An order to stop came before any error.
    exits.odd_one_out,  # One pod's error sets it apart.
    faults.weak_sign,  # A few hosts show something slight, and nothing else explains it.
    exits.failed_alike,  # Many pods failed, and none stands out.
)


def explain(incident: Incident) -> Outcome:
    for rule in RULES:
        if outcome := rule(incident):
            return outcome
    telling = incident.of(Part.ECHO) or incident.of(Part.ERROR) or incident.harm
    same = one_each(fact for fact in telling if fact.sign is telling[0].sign)
    why = "no host showed a cause of its own when the trouble began"
    if unwatched := [host.node for host in incident.unwatched]:
        why += f", but no agent can say what happened on {some_of(unwatched)}"
    return Outcome(Cause.UNKNOWN, same, missing=why)
