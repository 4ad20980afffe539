"""A finding in one sentence. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tpuguard.slice import causes
from tpuguard.slice.causes import Cause, Weight
from tpuguard.slice.fact import Fact
from tpuguard.slice.incident import Outcome
from tpuguard.slice.judgement import Finding, Judgement

_OPENINGS = {
    Cause.HOST: "has a bad host",
    Cause.POD: "has a bad pod",
    Cause.PROGRAM: "failed in its program, and no host stands out",
    Cause.INTERRUPTED: "was interrupted",
    Cause.NEVER_STARTED: "never started",
    Cause.UNKNOWN: "is in trouble, and the cause is unknown",
}


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    summary: str
    # The facts that decided it, the first first.
    facts: Sequence[Fact] = ()


def verdict(scope: str, finding: Finding, judgement: Judgement) -> Verdict:
    outcome, opening = finding.outcome, _OPENINGS[finding.outcome.cause]
    if outcome.cause is Cause.UNKNOWN and not finding.harmed:
        opening = "shows no failure, but not every host can be seen"
    elif finding.weight is Weight.PAST:
        opening = f"{opening.replace('has ', 'had ').replace('is in', 'was in')} earlier, and has run since"
    again = f"; {habit}" if outcome.blames and (habit := _habit(outcome.facts[0].node, judgement)) else ""
    return Verdict(outcome.cause, f"{scope} {opening}: {describe(outcome)}{again}.", outcome.facts)


def all_clear(scope: str, judgements: Sequence[Judgement]) -> Verdict:
    if len(judgements) != 1:
        return Verdict(Cause.NONE, f"{scope} shows no failure.")
    (judgement,) = judgements
    if (restarts := len(judgement.attempts) - 1) >= 3:
        return Verdict(
            Cause.UNKNOWN, f"{scope} has restarted {restarts} times, and nothing on record says why."
        )
    if not restarts and _began_with_a_restart(judgement):
        return Verdict(Cause.UNKNOWN, f"{scope} has been restarted, and nothing on record says why.")
    return Verdict(Cause.NONE, f"{scope} shows no failure: it {state_of(judgement, restarts)}.")


def _began_with_a_restart(judgement: Judgement) -> bool:
    survey, facts = judgement.setting.survey, judgement.attempts[0].facts
    is_recent = bool(facts) and facts[0].sign is causes.STARTED and facts[0].time >= survey.start
    return is_recent and any(pod.after_restart for pod in survey.pods or ())


def state_of(judgement: Judgement, number: int) -> str:
    """How an attempt with no finding ended."""
    attempt = judgement.attempts[number]
    signs = {fact.sign for fact in attempt.facts}
    if attempt is judgement.attempts[-1] and judgement.setting.running - attempt.left.keys():
        is_whole = not any(fact.sign is causes.PENDING and not fact.until for fact in attempt.facts)
        return "is running" if is_whole else "is starting"
    if causes.COMPLETED in signs:
        return "completed"
    if causes.STOPPED in signs:
        return "was stopped"
    return "ended, and no error is on record" if attempt.left else "has left no record of an end"


def describe(outcome: Outcome) -> str:
    first, count = outcome.facts[0], len({fact.place for fact in outcome.facts})
    if count > 1 and not outcome.blames:
        who = f"{count:,} {'pods' if first.pod else 'hosts'}"
    else:
        places = (first.pod and f"pod {first.pod}", first.node and f"host {first.node}")
        who = " on ".join(filter(None, places)) or "it"
        who += f", and {count - 1:,} more," * (count > 1)
    return f"{who} {first.words}{f'; {outcome.missing}' * bool(outcome.missing)}"


def _habit(node: str, judgement: Judgement) -> str:
    firsts = {f.attempt: f.outcome for f in reversed(judgement.findings) if f.attempt is not None}
    times = Counter(outcome.facts[0].node for outcome in firsts.values() if outcome.blames)[node]
    return f"that host came first in {times} of {len(firsts)} failed attempts" if times > 1 else ""
