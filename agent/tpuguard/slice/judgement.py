"""Every finding about one job or slice: its attempts' incidents, and the faults that did no harm. Pure."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

from tpuguard.model.job import DEPLOYMENT
from tpuguard.slice import causes, reasoning
from tpuguard.slice.attempts import Attempt, attempts_of, is_an_end
from tpuguard.slice.causes import Cause, Part, Weight
from tpuguard.slice.early import early_end
from tpuguard.slice.fact import ALWAYS, NEVER, Fact
from tpuguard.slice.facts import facts_of
from tpuguard.slice.incident import INCIDENT_GAP, Incident, Outcome, Setting, one_each
from tpuguard.slice.names import stem
from tpuguard.slice.stragglers import stragglers
from tpuguard.slice.survey import Host, Survey

# This many attempts make a pattern.
HABIT = 3


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    weight: Weight
    time: datetime = ALWAYS
    # The job came to harm. Otherwise a host has a fault, and the job shows nothing of it so far.
    harmed: bool = False
    # The number of its attempt, from 0.
    attempt: int | None = None
    # Faults of other hosts that came after it.
    followers: Sequence[Fact] = ()

    @property
    def rank(self) -> tuple[int, bool, float]:
        """The lowest gives the verdict. A failure explains more than a doubt does, even if it is over."""
        is_present = self.weight in (Weight.FAULT, Weight.EARLY) or (
            self.harmed and self.weight is not Weight.PAST
        )
        return 0 if is_present else 1 if self.harmed else self.weight, not self.harmed, -self.time.timestamp()


@dataclass(frozen=True)
class Judgement:
    setting: Setting
    attempts: Sequence[Attempt]
    # The one that matters most comes first.
    findings: Sequence[Finding]


def judge(hosts: Sequence[Host], survey: Survey) -> Judgement:
    facts = _while_it_ran([*facts_of(hosts, survey), *stragglers(hosts, survey.job)], hosts, survey)
    setting = Setting(
        survey, hosts, [f for f in facts if not f.sign.hurts and f.sign.cause is not Cause.NONE]
    )
    attempts = attempts_of(facts, hosts)
    early = [early_end(attempt, setting) for attempt in attempts]
    leads = Counter(fact.node for fact, _ in filter(None, early[:-1]))
    found: list[Finding] = []
    for number, (attempt, lead) in enumerate(zip(attempts, early, strict=True)):
        # A host that keeps leaving first, in a job that keeps restarting, needs no exit code against it.
        counts = lead and (lead[1] or leads[lead[0].node] >= max(HABIT, (len(attempts) - 1) / 2))
        harm = [fact for fact in attempt.facts if _is_harm(fact, setting)] + (
            [lead[0]] if lead and counts else []
        )
        found += _incidents(setting, attempt, number, sorted(harm, key=lambda fact: fact.time))
    found = _across_attempts(found)
    found += _harmless(
        setting, attempts, {f for each in found for f in (*each.outcome.facts, *each.followers)}
    )
    if not any(each.attempt == len(attempts) - 1 and each.weight is not Weight.PAST for each in found):
        found += _not_running(Incident(setting, attempts[-1], ()), len(attempts) - 1)
    return Judgement(setting, attempts, sorted(found, key=lambda finding: finding.rank))


def relevant_from(hosts: Sequence[Host], survey: Survey) -> datetime:
    """When the job came to its hosts, if that is known. What was over well before is an earlier job's."""
    own = (event for host in hosts for event in host.events if survey.job and event.job == survey.job)
    first = min(own, key=lambda event: event.time, default=None)
    return (
        first.time if first and (first.is_start or first.kind in ("pod_started", "pod_blocked")) else ALWAYS
    )


def _while_it_ran(facts: list[Fact], hosts: Sequence[Host], survey: Survey) -> list[Fact]:
    came = relevant_from(hosts, survey)
    return [
        f
        for f in facts
        if f.end >= came - INCIDENT_GAP
        and not (f.sign.part is Part.ECHO and f.node and f.onset and f.time < came)
    ]


def _is_harm(fact: Fact, setting: Setting) -> bool:
    """A Deployment deletes pods all the time, and so does any rolling restart."""
    job = setting.survey.job
    is_routine = fact.sign is causes.STOPPED and job and job.kind == DEPLOYMENT and setting.running
    return fact.sign.hurts and not is_routine


def _incidents(setting: Setting, attempt: Attempt, number: int, harm: Sequence[Fact]) -> Iterator[Finding]:
    now, spells, reach = setting.survey.time, list[list[Fact]](), [ALWAYS]
    for fact in harm:
        if fact.time - INCIDENT_GAP > reach[-1]:
            spells.append([])
            reach.append(fact.time)
        spells[-1].append(fact)
        reach[-1] = max(reach[-1], min(fact.end, attempt.end))
    last: Outcome | None = None
    for spell, over_at in zip(spells, reach[1:], strict=True):
        incident = Incident(setting, attempt, spell)
        outcome, signs = reasoning.explain(incident), {fact.sign for fact in spell}
        is_past = over_at < now - INCIDENT_GAP
        # A job that was deleted and made anew, or rolled, did not fail. Nor did one that got over a hang.
        renewed = (signs == {causes.STOPPED} and over_at < NEVER and len(outcome.facts) != 1) or _is_rolling(
            spell
        )
        recovered = (
            is_past
            and not outcome.blames
            and attempt.end == NEVER
            and not attempt.left
            and not incident.left_at
        )
        # Peers may take many minutes to miss a worker that died.
        is_an_echo = (
            last
            and last.blames
            and any(map(is_an_end, last.facts))
            and outcome.cause in (Cause.PROGRAM, Cause.UNKNOWN)
        )
        if outcome.cause is Cause.NONE or recovered or (renewed and not outcome.blames):
            continue
        last = outcome = last if last and is_an_echo else outcome
        blamed = {fact.node for fact in outcome.facts}
        later = (
            f for f in (*spell, *setting.states) if f.sign.part is Part.OWN and f.sign is not causes.NAMED
        )
        since = min(incident.began, *(fact.onset or NEVER for fact in outcome.facts))
        followers = [
            f
            for f in later
            if f.node not in blamed and since <= f.time <= min(incident.began + INCIDENT_GAP, attempt.end)
        ]
        weight = Weight.PAST if is_past else outcome.facts[0].sign.weight
        yield Finding(outcome, weight, incident.began, True, number, followers)


def _is_rolling(spell: Sequence[Fact]) -> bool:
    """Each pod was back before the next was stopped, and nothing else happened."""
    ends = one_each(spell)
    return all(f.sign is causes.STOPPED and f.until for f in spell) and all(
        a.end <= b.time for a, b in pairwise(ends)
    )


def _across_attempts(found: list[Finding]) -> list[Finding]:
    """A failure that moves between hosts is the program's. One that stays, with any pod, is the host's."""
    if not found or (last := found[-1]).outcome.cause is not Cause.POD:
        return found
    kind = last.outcome.facts[0].sign.kind
    alike = {each.attempt: each.outcome for each in found if each.outcome.facts[0].sign.kind == kind}
    firsts = [outcome.facts[0] for outcome in reversed(alike.values())]
    here = [fact for fact in firsts if fact.node == firsts[0].node]
    often = max(
        Counter(fact.node for fact in firsts).most_common(1)[0][1],
        Counter(stem(f.pod) for f in firsts).most_common(1)[0][1] * _has_ranks(firsts),
    )
    if len(firsts) >= HABIT and often <= len(firsts) / 2:
        found[-1] = replace(last, outcome=Outcome(Cause.PROGRAM, firsts))
    elif len(here) >= HABIT and len({stem(fact.pod) for fact in here}) > 1:
        found[-1] = replace(last, outcome=replace(last.outcome, cause=Cause.HOST))
    return found


def _has_ranks(facts: Sequence[Fact]) -> bool:
    return all(stem(fact.pod)[-1:].isdecimal() for fact in facts)


def _harmless(setting: Setting, attempts: Sequence[Attempt], used: set[Fact]) -> Iterator[Finding]:
    """The faults and doubts that no incident has accounted for."""
    survey, last = setting.survey, attempts[-1]
    ends = [fact for fact in last.facts if is_an_end(fact)]
    is_over = survey.job and not setting.running - last.left.keys() and len(last.left) > len(last.came) / 2
    # A job that has ended cannot be harmed by what came later, nor a completed one by anything.
    limit = (
        ALWAYS
        if all(f.sign is causes.COMPLETED for f in ends)
        else min(f.time for f in ends if f.node in last.left)
        if is_over
        else NEVER
    )
    faults, unused = list[Fact](), (fact for fact in setting.states if fact not in used)
    for fact in (
        each for each in unused if not is_over or each.time <= limit or each.sign.part is not Part.OWN
    ):
        sign = fact.sign
        # Whatever a silent host might say, the job has completed.
        if sign is causes.SILENT and is_over and limit == ALWAYS:
            continue
        is_old = sign.survivable and not fact.until and fact.onset and fact.time < survey.time - INCIDENT_GAP
        if (
            sign.part is Part.OWN
            and fact.onset
            and not (is_old and sign.cause is Cause.HOST and sign.kind != causes.CRASH.kind)
        ):
            if sign is not causes.NAMED and not (sign.if_alike is Cause.NEVER_STARTED and fact.until):
                faults.append(fact)
        elif (
            sign.part is Part.OWN or sign in (causes.SILENT, causes.STRAGGLER) or sign.weight is Weight.UNSEEN
        ):
            cause = sign.cause if sign.weight in (Weight.FAULT, Weight.SLOW) else Cause.UNKNOWN
            yield Finding(Outcome(cause, [fact], blames=True), Weight.SLOW if is_old else sign.weight)
    for number, attempt in enumerate(attempts):
        own = sorted((f for f in faults if attempt.start <= f.time < attempt.end), key=lambda fact: fact.time)
        for spell in _spells(own):
            first, over_at = spell[0], max(fact.end for fact in spell)
            outcome = reasoning.blame(first, spell, Incident(setting, attempt, spell))
            ran_again = attempt.end < NEVER or any(
                f.sign is causes.OPENED and f.node == first.node and f.time > first.time
                for f in attempt.facts
            )
            is_past = over_at < survey.time - INCIDENT_GAP and (ran_again or _is_busy(setting))
            followers = [fact for fact in spell if fact not in outcome.facts]
            yield Finding(
                outcome, Weight.PAST if is_past else Weight.FAULT, first.time, False, number, followers
            )


def _spells(faults: Sequence[Fact]) -> list[list[Fact]]:
    spells: list[list[Fact]] = []
    for fact in faults:
        if not spells or fact.time - spells[-1][-1].time > INCIDENT_GAP:
            spells.append([])
        spells[-1].append(fact)
    return spells


def _is_busy(setting: Setting) -> bool:
    uses = [
        h.status.recent_use.get("tpu_duty_cycle_ratio") for h in setting.hosts if h.status and h.has_chips
    ]
    return bool(uses) and all(use and max(use) > 0.1 for use in uses)


def _not_running(incident: Incident, number: int) -> Iterator[Finding]:
    """Nothing has gone wrong in the last attempt, but it may still be waiting for something."""
    attempt, setting = incident.attempt, incident.setting
    outcome = reasoning.never_joined(incident) or reasoning.not_placed(incident)
    pending = [fact for fact in attempt.facts if fact.sign is causes.PENDING and not fact.until]
    if not outcome and pending and not setting.running and not attempt.left:
        outcome = Outcome(Cause.NEVER_STARTED, pending)
    if outcome:
        yield Finding(outcome, Weight.FAULT, outcome.facts[0].time, False, number)
