"""A survey's conclusions, and their JSON. Keys may be added within a version, and never change or go."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from tpuguard.model.alerts import Role, has_role
from tpuguard.model.events import SIDECAR, Kind
from tpuguard.process.log import timestamp
from tpuguard.slice.causes import Cause, Weight
from tpuguard.slice.fact import ALWAYS
from tpuguard.slice.incident import INCIDENT_GAP
from tpuguard.slice.judgement import Finding, Judgement, judge, relevant_from
from tpuguard.slice.names import some_of
from tpuguard.slice.slices import short_pools, slices
from tpuguard.slice.steps import Steps
from tpuguard.slice.survey import Host, Survey
from tpuguard.slice.suspects import Suspect, suspects
from tpuguard.slice.timeline import Line, timeline
from tpuguard.slice.verdict import Verdict, all_clear, describe, state_of, verdict

VERSION = 1


@dataclass(frozen=True)
class Ending:
    """How one attempt of a job ended."""

    # None if it began before what is known.
    start: datetime | None
    cause: Cause
    summary: str
    # The host that failed first, if one did.
    node: str | None = None


@dataclass(frozen=True)
class Report:
    survey: Survey
    verdict: Verdict
    suspects: list[Suspect]
    attempts: list[Ending]
    # By the alert, or PodFailed: the hosts that had it and are not suspects.
    affected: dict[str, list[str]]
    timeline: list[Line]
    notes: list[str]
    steps: Steps

    @property
    def answered(self) -> int:
        return sum(self.survey.from_logs or host.status is not None for host in self.survey.hosts)

    @property
    def next_step(self) -> str | None:
        return self.steps.after(self.verdict.facts[0]) if self.verdict.facts else None


def conclude(survey: Survey) -> Report:
    grouped = slices(survey)
    judged = {name: judge(hosts, survey) for name, hosts in grouped.items()}
    ranked = [(name, finding) for name, each in judged.items() for finding in each.findings]
    # Among many jobs, a bad host matters more than any one job's own trouble.
    ranked.sort(key=lambda pair: (not (survey.job or pair[1].outcome.blames), pair[1].rank))
    counted = _counted(ranked) if survey.job else ranked
    found = suspects(counted, [fact for each in judged.values() for fact in each.setting.states])
    if counted:
        name, finding = counted[0]
        # That a host cannot be seen says less than that a job is in trouble.
        if finding.outcome.cause is Cause.UNKNOWN:
            name, finding = next((pair for pair in counted if pair[1].harmed), counted[0])
        result = verdict(survey.scope, finding, judged[name])
    else:
        result = all_clear(survey.scope, list(judged.values()))
    blamed = {suspect.node for suspect in found}
    notes = [*survey.notes, *_notes(survey), *_asides(ranked, blamed, result)]
    if (onset := found[0].facts[0].onset if found else None) and abs(onset - survey.start) < INCIDENT_GAP:
        notes.append("The first suspect failed near the start of --since. Look further back for a cause.")
    attempts = _endings(*judged.values()) if survey.job else []
    lines = timeline(
        {name: [*hosts, Host("", events=survey.events)] for name, hosts in grouped.items()}, survey.job
    )
    return Report(survey, result, found, attempts, _affected(survey, blamed), lines, notes, Steps(survey))


def _counted(ranked: list[tuple[str, Finding]]) -> list[tuple[str, Finding]]:
    """Of one job, no host is a suspect unless the verdict blames one. Nor is a host that is merely unseen."""
    telling = [pair for pair in ranked if pair[1].weight is not Weight.UNSEEN]
    return telling if not telling or telling[0][1].outcome.blames else telling[:1]


def _asides(ranked: list[tuple[str, Finding]], blamed: set[str], result: Verdict) -> Iterator[str]:
    """What was found of hosts that are not suspects."""
    nodes: dict[str, dict[str, None]] = defaultdict(dict)
    texts = {}
    for finding in (each for _, each in ranked if not each.harmed):
        for fact in (
            f for f in finding.outcome.facts if f.node and f.node not in blamed and f not in result.facts[:1]
        ):
            if finding.outcome.blames:
                nodes[fact.sign.kind][fact.node] = None
                texts[fact.sign.kind] = fact.text
    for kind, names in nodes.items():
        yield f"{kind} on {some_of(list(names))}. {texts[kind]}"


def _endings(judgement: Judgement) -> list[Ending]:
    findings = {each.attempt: each.outcome for each in reversed(judgement.findings)}
    endings = []
    for number, attempt in enumerate(judgement.attempts):
        start = attempt.facts[0].time if attempt.came and attempt.start == ALWAYS else attempt.start
        ending = Ending(None if start == ALWAYS else start, Cause.NONE, f"it {state_of(judgement, number)}")
        if outcome := findings.get(number):
            node = outcome.facts[0].node if outcome.blames else None
            ending = Ending(ending.start, outcome.cause, describe(outcome), node)
        endings.append(ending)
    return endings


def _affected(survey: Survey, blamed: set[str]) -> dict[str, list[str]]:
    horizon, affected = relevant_from(survey.hosts, survey) - INCIDENT_GAP, defaultdict(list)
    for host in (each for each in survey.hosts if each.node not in blamed):
        own = [
            e for e in host.events if e.time >= horizon and (not survey.job or e.job in (None, survey.job))
        ]
        firing = (
            a
            for a in (host.status.alerts if host.status else ())
            if not survey.job or a.job in (None, survey.job)
        )
        alerts = {
            *(event.subject for event in own if event.kind == Kind.ALERT),
            *(each.alert for each in firing),
        }
        names = {name for name in alerts if has_role(name, Role.SYMPTOM)}
        names |= {"PodFailed" for event in own if event.kind == Kind.POD_FAILED and event.role != SIDECAR}
        for name in sorted(names):
            affected[name].append(host.node)
    return affected


def _notes(survey: Survey) -> Iterator[str]:
    hosts = survey.hosts
    for pool, size, wanted in short_pools(hosts):
        rest = "The rest have no line in these logs." if survey.from_logs else "The rest have gone."
        yield f"The pool {pool} has {size} of the {wanted} nodes of its slice. {rest}"
    gaps = defaultdict(list)
    for host in (each for each in hosts if each.gap):
        gaps[host.gap].append(host.node)
    for gap, nodes in gaps.items():
        yield f"The history of {some_of(nodes)} is not whole: {gap}"
    if skewed := [host for host in hosts if host.clock_offset]:
        names, worst = some_of([host.node for host in skewed]), max(abs(each.clock_offset) for each in skewed)
        yield f"The clock of {names} is off by up to {worst:.0f}s. The times here are corrected."


def as_json(report: Report) -> dict[str, Any]:
    survey = report.survey
    physical_hosts = {host.node: host.physical_host for host in survey.hosts}
    return {
        "version": VERSION,
        "scope": survey.scope,
        "time": _timestamp(survey.time),
        "since_seconds": survey.since_seconds,
        "hosts": len(survey.hosts),
        "answered": report.answered,
        "job": survey.job and survey.job._asdict(),
        "verdict": {"cause": report.verdict.cause, "summary": report.verdict.summary}
        | {"evidence": [fact.text for fact in report.verdict.facts[:3]], "next_step": report.next_step},
        "suspects": [_suspect(each, physical_hosts[each.node], report.steps) for each in report.suspects],
        "attempts": [asdict(each) | {"start": _timestamp(each.start)} for each in report.attempts],
        "affected": report.affected,
        "timeline": [
            {"time": _timestamp(line.time), "until": _timestamp(line.until), "slice": line.slice}
            | {"kind": line.kind, "subject": line.subject, "message": line.message, "count": line.count}
            | {"routine": line.routine, "nodes": list(line.nodes)}
            for line in report.timeline
        ],
        "notes": report.notes,
    }


def _suspect(suspect: Suspect, physical_host: str, steps: Steps) -> dict[str, Any]:
    return {
        "node": suspect.node,
        "physical_host": physical_host or None,
        "slice": suspect.slice,
        "order": suspect.order,
        "weight": suspect.weight.name.lower(),
        "after": suspect.after and {"node": suspect.after[0], "seconds": round(suspect.after[1], 3)},
        "findings": [
            {
                "kind": each.sign.kind,
                "evidence": each.text,
                "next_step": steps.after(each),
                "pod": each.pod or None,
            }
            | {"onset": _timestamp(each.onset), "until": _timestamp(each.until)}
            for each in suspect.facts
        ],
    }


def _timestamp(time: datetime | None) -> str | None:
    return timestamp(time) if time else None
