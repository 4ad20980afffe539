"""Every host that has a finding, the most likely first, and whether it failed first or followed. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum, auto

from tpuguard.slice.early import INCIDENT_GAP, early_hosts
from tpuguard.slice.findings import Finding, Weight, findings
from tpuguard.slice.slices import restarts, short_pools
from tpuguard.slice.stragglers import stragglers
from tpuguard.slice.survey import Host, Survey, jobset_of

# Hosts look about once a second, so closer onsets than this have no known order.
_SAME_MOMENT = timedelta(seconds=2)


class Order(StrEnum):
    FIRST = auto()
    # It and others failed first, at the same moment.
    TIED = auto()
    FOLLOWED = auto()
    # Its finding has no time.
    UNKNOWN = auto()


@dataclass(frozen=True)
class Suspect:
    node: str
    slice: str
    order: Order
    weight: Weight
    # The one that gives it its place comes first.
    findings: tuple[Finding, ...]
    # If it followed: which host, and by how many seconds.
    after: tuple[str, float] | None = None


# Suspects are sorted by their weight, then the latest incident first, and then by their place within it.
_Ranked = tuple[tuple[Weight, float, float, str], Suspect]
_Timed = tuple[datetime, Host, Finding]


def suspects(slices: Mapping[str, Sequence[Host]], survey: Survey) -> list[Suspect]:
    ranked = [each for name, hosts in slices.items() for each in _of_a_slice(name, hosts, survey)]
    by_node: dict[str, Suspect] = {}
    others: dict[str, list[Finding]] = defaultdict(list)
    for _, suspect in sorted(ranked, key=lambda each: each[0]):
        by_node.setdefault(suspect.node, suspect)
        others[suspect.node] += suspect.findings
    return [replace(suspect, findings=tuple(others[node])) for node, suspect in by_node.items()]


def relevant_from(survey: Survey) -> datetime:
    """What was over well before a JobSet came to its hosts is an earlier job's trouble."""
    hosts = survey.hosts if survey.jobset else ()
    own = (event for host in hosts for event in host.events if jobset_of(event) == survey.jobset)
    first = min(own, key=lambda event: event.time, default=None)
    return first.time - INCIDENT_GAP if first and first.is_start else datetime.min.replace(tzinfo=UTC)


def _of_a_slice(name: str, hosts: Sequence[Host], survey: Survey) -> Iterator[_Ranked]:
    now, horizon = survey.time, relevant_from(survey)
    found = [(host, finding) for host in hosts for finding in findings(host, survey.start, now)]
    # A host that is silent, or has been deleted, may have gone before any that we can hear.
    if not any(finding.weight is Weight.SILENT for _, finding in found) and not any(short_pools(hosts)):
        found += early_hosts(hosts, now)
    found = [(host, finding) for host, finding in found if (finding.until or now) >= horizon]
    for host, finding in (*found, *stragglers(hosts)):
        if finding.onset is None:
            yield (
                (finding.weight, 0, 0, host.node),
                Suspect(host.node, name, Order.UNKNOWN, finding.weight, (finding,)),
            )
    timed = sorted(((f.onset, host, f) for host, f in found if f.onset), key=lambda each: each[0])
    again = list(restarts(hosts))
    for incident in _incidents(timed, again, now):
        # Complaining early is no evidence against a host once another's fault has come before it.
        kept = [each for each in incident if each[2].weight is Weight.FAULT or each is incident[0]]
        yield from _in_order(name, kept, _weight(kept, again, now))


def _incidents(timed: Sequence[_Timed], again: Sequence[datetime], now: datetime) -> list[list[_Timed]]:
    """An incident ends with a quiet spell, or when the job restarts with all of its faults over."""
    incidents: list[list[_Timed]] = []
    over_at = now
    for each in timed:
        onset, _, finding = each
        quiet = not incidents or onset - incidents[-1][-1][0] > INCIDENT_GAP
        if quiet or any(over_at <= time <= onset for time in again):
            incidents.append([])
            over_at = onset
        incidents[-1].append(each)
        over_at = max(over_at, finding.until or now)
    return incidents


def _weight(incident: Sequence[_Timed], again: Sequence[datetime], now: datetime) -> Weight:
    began, leader, _ = incident[0]
    over_at = max(finding.until or now for _, _, finding in incident)
    # Another host that was merely late to start does not show that the job has recovered.
    starts = (*again, *(event.time for event in leader.events if event.is_start))
    if now - over_at > INCIDENT_GAP and any(time > began for time in starts):
        return Weight.PAST
    # A job can live with a bad link for days, so an old one does not explain what has just gone wrong.
    if now - began > INCIDENT_GAP and all(each.kind == "IciLinkUnhealthy" for _, _, each in incident):
        return Weight.SLOW
    return min(finding.weight for _, _, finding in incident)


def _in_order(name: str, incident: Sequence[_Timed], weight: Weight) -> Iterator[_Ranked]:
    began, leader, _ = incident[0]
    leaders = {host.node for onset, host, _ in incident if onset - began < _SAME_MOMENT}
    # On the host that led, its own fault says more than the early end that went with it.
    for onset, host, finding in sorted(incident, key=lambda each: each[2].weight):
        suspect = Suspect(
            host.node, name, Order.TIED if len(leaders) > 1 else Order.FIRST, weight, (finding,)
        )
        delay = 0.0 if host.node in leaders else (onset - began).total_seconds()
        if delay:
            suspect = replace(suspect, order=Order.FOLLOWED, after=(leader.node, delay))
        yield (weight, -began.timestamp(), delay, host.node), suspect
