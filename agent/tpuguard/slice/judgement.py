"""Every finding about one job or slice: its attempts' incidents, and the faults that did no harm. Pure."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

from tpuguard.model.job import DEPLOYMENT
from tpuguard.slice import absence, causes, reasoning
from tpuguard.slice.attempts import Attempt, attempts_of, is_an_end
from tpuguard.slice.causes import Cause, Part, Weight
from tpuguard.slice.early import early_end
from tpuguard.slice.fact import ALWAYS, NEVER, Fact
from tpuguard.slice.facts import facts_of
from tpuguard.slice.faults import blame
from tpuguard.slice.incident import INCIDENT_GAP, Incident, Outcome, Setting, one_each
from tpuguard.slice.names import stem
from tpuguard.slice.slices import short_pools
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
        harm = [fact for fact in attempt.facts if _is_harm(fact, setting)]
        if lead:
            end, is_proven = lead
            is_a_habit = leads[end.node] >= max(HABIT, (len(attempts) - 1) / 2)
            harm += [end] if is_proven or is_a_habit else []
        found += _incidents(setting, attempt, number, sorted(harm, key=lambda fact: fact.time))
    found = _across_attempts(_without_tidying(found, attempts))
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
    last: Outcome | None = None
    for spell, over_at in _spells_of_harm(harm, attempt):
        incident = Incident(setting, attempt, spell)
        outcome, is_past = reasoning.explain(incident), over_at < setting.survey.time - INCIDENT_GAP
        no_pod_ended = attempt.end == NEVER and not attempt.left and not incident.left_at
        got_over_it = is_past and no_pod_ended and not any(fact.sign is causes.JOB_FAILED for fact in spell)
        if outcome.cause is Cause.NONE or (not outcome.blames and (got_over_it or _is_rolling(incident))):
            continue
        # Peers may take many minutes to miss a worker that died.
        follows_a_death = last and last.blames and any(map(is_an_end, last.facts))
        if last and follows_a_death and outcome.cause in (Cause.PROGRAM, Cause.UNKNOWN):
            outcome = last
        last = outcome
        was_made_anew = over_at < NEVER and all(fact.sign is causes.STOPPED for fact in spell)
        weight = (
            Weight.PAST if is_past or (was_made_anew and not outcome.blames) else outcome.facts[0].sign.weight
        )
        yield Finding(outcome, weight, incident.began, True, number, _followers(outcome, incident))


def _spells_of_harm(harm: Sequence[Fact], attempt: Attempt) -> Iterator[tuple[list[Fact], datetime]]:
    """Each with the time at which it was over."""
    spell, over_at = list[Fact](), ALWAYS
    for fact in harm:
        if spell and fact.time - INCIDENT_GAP > over_at:
            yield spell, over_at
            spell = []
        spell.append(fact)
        over_at = max(over_at, fact.time, min(fact.end, attempt.end))
    if spell:
        yield spell, over_at


def _followers(outcome: Outcome, incident: Incident) -> list[Fact]:
    blamed = {fact.node for fact in outcome.facts}
    since = min(incident.began, *(fact.onset or NEVER for fact in outcome.facts))
    until = min(incident.began + INCIDENT_GAP, incident.attempt.end)
    faults = (f for f in (*incident.harm, *incident.setting.states) if f.sign.part is Part.OWN)
    return [
        f for f in faults if f.sign is not causes.NAMED and f.node not in blamed and since <= f.time <= until
    ]


def _without_tidying(found: list[Finding], attempts: Sequence[Attempt]) -> list[Finding]:
    """People delete a job that has failed, or make it anew. That must not hide the failure."""
    failures = [each for each in found if each.outcome.facts[0].sign is not causes.STOPPED]

    def tidies_up(finding: Finding) -> bool:
        number = finding.attempt or 0
        has_run_since = attempts[number].end < NEVER
        had_just_restarted = finding.time - attempts[number].start < INCIDENT_GAP
        earlier = [each for each in failures if each.time < finding.time]
        return bool(earlier) and (has_run_since or (had_just_restarted and earlier[-1].attempt == number - 1))

    return [each for each in found if each in failures or not tidies_up(each)]


def _is_rolling(incident: Incident) -> bool:
    """Each pod was back before the next was stopped, and nothing else happened."""
    ends = one_each(incident.harm)
    all_came_back = all(fact.sign is causes.STOPPED and fact.until for fact in incident.harm)
    the_rest_ran_on = incident.left_at.keys() <= {fact.node for fact in ends}
    return all_came_back and the_rest_ran_on and all(a.end <= b.time for a, b in pairwise(ends))


def _across_attempts(found: list[Finding]) -> list[Finding]:
    """A failure that moves between hosts is the program's. One that stays, with any pod, is the host's."""
    if not found or (last := found[-1]).outcome.cause is not Cause.POD:
        return found
    kind = last.outcome.facts[0].sign.kind
    alike = {each.attempt: each.outcome for each in found if each.outcome.facts[0].sign.kind == kind}
    firsts = [outcome.facts[0] for outcome in reversed(alike.values())]
    here = [fact for fact in firsts if fact.node == firsts[0].node]
    on_one_host = max(Counter(fact.node for fact in firsts).values())
    of_one_rank = max(Counter(stem(fact.pod) for fact in firsts).values()) if _has_ranks(firsts) else 0
    it_moves = max(on_one_host, of_one_rank) <= len(firsts) / 2
    if len(firsts) >= HABIT and it_moves:
        found[-1] = replace(last, outcome=Outcome(Cause.PROGRAM, firsts))
    elif len(here) >= HABIT and len({stem(fact.pod) for fact in here}) > 1:
        found[-1] = replace(last, outcome=replace(last.outcome, cause=Cause.HOST))
    return found


def _has_ranks(facts: Sequence[Fact]) -> bool:
    return all(stem(fact.pod)[-1:].isdecimal() for fact in facts)


def _harmless_after(setting: Setting, last: Attempt) -> datetime:
    """A job that has ended cannot be harmed by what came later, nor a completed one by anything."""
    ends = [fact for fact in last.facts if is_an_end(fact)]
    most_have_left = len(last.left) > len(last.came) / 2
    if not setting.survey.job or not most_have_left or setting.running - last.left.keys():
        return NEVER
    if all(fact.sign is causes.COMPLETED for fact in ends):
        return ALWAYS
    return min(fact.time for fact in ends if fact.node in last.left)


def _doubt(fact: Fact, setting: Setting, last: Attempt) -> Finding:
    weight = fact.sign.weight
    # A job cannot work without one of its hosts. So if the rest are busy, only the agent is down.
    if fact.sign is causes.SILENT and setting.survey.job and not last.left and setting.is_busy:
        weight = Weight.UNSEEN
    cause = fact.sign.cause if weight in (Weight.FAULT, Weight.SLOW) else Cause.UNKNOWN
    return Finding(
        Outcome(cause, [fact], blames=True), Weight.SLOW if _is_lived_with(fact, setting) else weight
    )


def _is_lived_with(fact: Fact, setting: Setting) -> bool:
    is_old = bool(fact.onset) and fact.time < setting.survey.time - INCIDENT_GAP
    return fact.sign.survivable and is_old and not fact.until


def _harmless(setting: Setting, attempts: Sequence[Attempt], used: set[Fact]) -> Iterator[Finding]:
    """The faults and doubts that no incident has accounted for."""
    survey, limit, faults = setting.survey, _harmless_after(setting, attempts[-1]), list[Fact]()
    first_attempt = Incident(setting, attempts[0], ())
    for fact in (each for each in setting.states if each not in used):
        sign = fact.sign
        if sign is causes.BRIEFLY_NOT_READY or first_attempt.was_mended(fact):
            continue
        only_slows = (
            _is_lived_with(fact, setting) and sign.cause is Cause.HOST and sign.kind != causes.CRASH.kind
        )
        started_after_all = sign.if_alike is Cause.NEVER_STARTED and fact.until
        # Whatever a silent host might say, the job has completed.
        if sign is causes.SILENT and limit == ALWAYS:
            continue
        if sign in (causes.SILENT, causes.STRAGGLER) or sign.weight is Weight.UNSEEN:
            yield _doubt(fact, setting, attempts[-1])
        elif sign.part is not Part.OWN or fact.time > limit:
            continue
        elif only_slows or not fact.onset:
            yield _doubt(fact, setting, attempts[-1])
        elif sign is not causes.NAMED and not started_after_all:
            faults.append(fact)
    for number, attempt in enumerate(attempts):
        own = sorted((f for f in faults if attempt.start <= f.time < attempt.end), key=lambda fact: fact.time)
        for spell in _spells(own):
            first, over_at = spell[0], max(fact.end for fact in spell)
            outcome = blame(first, spell, Incident(setting, attempt, spell))
            ran_again = attempt.end < NEVER or any(
                f.sign is causes.OPENED and f.node == first.node and f.time > first.time
                for f in attempt.facts
            )
            is_past = over_at < survey.time - INCIDENT_GAP and (ran_again or setting.is_busy)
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


def _not_running(incident: Incident, number: int) -> Iterator[Finding]:
    """Nothing has gone wrong in the last attempt, but it may still be waiting for something."""
    attempt, setting = incident.attempt, incident.setting
    outcome = absence.never_joined(incident) or absence.not_placed(incident)
    pending = [fact for fact in attempt.facts if fact.sign is causes.PENDING and not fact.until]
    a_worker_runs = any(host.node in setting.running for host in incident.hosts)
    if not outcome and pending and not a_worker_runs and not attempt.left:
        outcome = Outcome(Cause.NEVER_STARTED, pending)
    ends = one_each(fact for fact in attempt.facts if fact.sign is causes.ENDED and fact.node in attempt.left)
    pods_run_on = any(pod.running for pod in setting.survey.pods or ())
    if not outcome and len(ends) > 1 and pods_run_on and short_pools(incident.hosts):
        why = "some hosts of the slice cannot be judged, as they have been deleted"
        facts = [replace(end, sign=causes.HOSTS_MISSING) for end in ends]
        yield Finding(Outcome(Cause.UNKNOWN, facts, missing=why), Weight.FAULT, ends[0].time, True, number)
    if outcome:
        yield Finding(outcome, Weight.FAULT, outcome.facts[0].time, False, number)
