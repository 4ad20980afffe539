"""A survey's conclusions, and their JSON. Keys may be added within a version, and never change or go."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tpuguard.model.alerts import Role, has_role
from tpuguard.process.log import timestamp
from tpuguard.slice.early import INCIDENT_GAP, is_symptom
from tpuguard.slice.slices import short_pools, slices
from tpuguard.slice.survey import Host, Survey
from tpuguard.slice.suspects import Suspect, relevant_from, suspects
from tpuguard.slice.timeline import Line, timeline

VERSION = 1


@dataclass(frozen=True)
class Report:
    survey: Survey
    suspects: list[Suspect]
    # By the alert, or PodFailed: the hosts that had it and are not suspects.
    affected: dict[str, list[str]]
    timeline: list[Line]
    notes: list[str]

    @property
    def answered(self) -> int:
        return sum(host.status is not None for host in self.survey.hosts)


def conclude(survey: Survey) -> Report:
    grouped = slices(survey)
    found, horizon = suspects(grouped, survey), relevant_from(survey)
    blamed, affected = {suspect.node for suspect in found}, defaultdict(list)
    for host in (each for each in survey.hosts if each.node not in blamed):
        symptoms = (event for event in host.events if is_symptom(event) and event.time >= horizon)
        names = {event.subject if event.kind == "alert" else "PodFailed" for event in symptoms}
        names |= {
            each.alert
            for each in (host.status.alerts if host.status else ())
            if has_role(each.alert, Role.SYMPTOM)
        }
        for name in sorted(names):
            affected[name].append(host.node)
    notes = [*survey.notes, *_notes(survey.hosts)]
    onset = found[0].findings[0].onset if found else None
    if onset and abs(onset - survey.start) < INCIDENT_GAP:
        notes.append("The first suspect failed near the start of --since. Look further back for a cause.")
    return Report(survey, found, affected, timeline(grouped), notes)


def some_of(nodes: Sequence[str]) -> str:
    if len(nodes) <= 2:
        return " and ".join(nodes)
    return f"{nodes[0]} and {len(nodes) - 1:,} more hosts"


def _notes(hosts: Sequence[Host]) -> Iterator[str]:
    for pool, size, wanted in short_pools(hosts):
        yield f"The pool {pool} has {size} of the {wanted} nodes of its slice. The rest have gone."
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
    return {
        "version": VERSION,
        "scope": survey.scope,
        "time": _timestamp(survey.time),
        "since_seconds": survey.since_seconds,
        "hosts": len(survey.hosts),
        "answered": report.answered,
        "suspects": [_suspect(suspect) for suspect in report.suspects],
        "affected": report.affected,
        "timeline": [
            {"time": _timestamp(line.time), "until": _timestamp(line.until), "slice": line.slice}
            | {"kind": line.kind, "subject": line.subject, "message": line.message, "count": line.count}
            | {"routine": line.routine, "nodes": list(line.nodes)}
            for line in report.timeline
        ],
        "notes": report.notes,
    }


def _suspect(suspect: Suspect) -> dict[str, Any]:
    return {
        "node": suspect.node,
        "slice": suspect.slice,
        "order": suspect.order,
        "weight": suspect.weight.name.lower(),
        "after": suspect.after and {"node": suspect.after[0], "seconds": round(suspect.after[1], 3)},
        "findings": [
            {"kind": each.kind, "evidence": each.evidence, "next_step": each.next_step}
            | {"onset": _timestamp(each.onset), "until": _timestamp(each.until)}
            for each in suspect.findings
        ],
    }


def _timestamp(time: datetime | None) -> str | None:
    return timestamp(time) if time else None
