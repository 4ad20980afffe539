"""Kubernetes' Events, which for an hour outlive the pods and the Nodes that they are about."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from tpuguard.agents.access import Access, ClusterError
from tpuguard.kube import Json
from tpuguard.kube.pod_events import PENDING, seconds
from tpuguard.model.events import INIT, Kind
from tpuguard.model.job import JOB, JOBSET, KINDS, POD, JobId
from tpuguard.slice import causes
from tpuguard.slice.names import family, is_named_after, stem
from tpuguard.slice.survey import MISSED_PROBE, OF_JOB, OF_NODE, Event

MOST_EVENTS = 50_000
_OF_PODS: dict[str, str] = {
    "Scheduled": Kind.POD_BLOCKED,
    "Started": Kind.POD_STARTED,
    "Unhealthy": MISSED_PROBE,
    **dict.fromkeys(causes.OF_STOPS, Kind.POD_STOPPED),
    **dict.fromkeys(
        (
            "Failed",
            "FailedMount",
            "FailedAttachVolume",
            "FailedCreatePodSandBox",
            "FailedPrepareDynamicResources",
        ),
        Kind.POD_BLOCKED,
    ),
}
_WANTED = {*_OF_PODS, *causes.OF_NODES, *causes.OF_JOBS, causes.NODE_IS_BACK}

# Over half of a job's Events have these reasons. A selector cannot list those that are wanted instead.
_QUERY = {
    "limit": "1000",
    "fieldSelector": ",".join(
        f"reason!={each}" for each in ("Pulling", "Pulled", "Created", "SuccessfulCreate", "SuccessfulDelete")
    ),
}


class KubeEvent(NamedTuple):
    object: JobId
    reason: str
    message: str
    first: datetime
    last: datetime
    # The node whose kubelet reported it, or that the scheduler chose.
    node: str
    of_init: bool
    container: str


def list_events(access: Access, namespace: str, notes: list[str]) -> list[KubeEvent]:
    """Those of a namespace, or of all, and those of the Nodes, which are kept in `default`."""
    found: list[KubeEvent] = []
    for space in dict.fromkeys((namespace, "default")) if namespace else ("",):
        items = access.items("events", _QUERY, space)
        try:
            found += map(_parse, filter(_is_wanted, itertools.islice(items, MOST_EVENTS)))
            if next(items, None):
                notes.append(f"Only the first {MOST_EVENTS:,} Events were read.")
        except ClusterError as error:
            notes.append(f"Events are left out: {error}")
    return found


def _is_wanted(item: Json) -> bool:
    # Pods are often unready as they start and stop, and the kubelet names the probe only in words.
    return item.get("reason") in _WANTED and not (item.get("message") or "").startswith("Readiness probe")


def _parse(item: Json) -> KubeEvent:
    about, message = item.get("involvedObject", {}), (item.get("message") or "")[:640]
    first = item.get("firstTimestamp") or item.get("eventTime") or item["metadata"].get("creationTimestamp")
    last = item.get("lastTimestamp") or (item.get("series") or {}).get("lastObservedTime") or first
    chosen = re.search(r"assigned \S+ to (\S+)", message) if item["reason"] == "Scheduled" else None
    by_kubelet = item.get("reportingInstance", "") if item.get("reportingComponent") == "kubelet" else ""
    return KubeEvent(
        JobId(about.get("namespace", ""), about.get("kind", ""), about.get("name", "")),
        item["reason"],
        message,
        datetime.fromtimestamp(seconds(first or last), UTC),
        datetime.fromtimestamp(seconds(last), UTC),
        chosen[1] if chosen else (item.get("source") or {}).get("host") or by_kubelet,
        about.get("fieldPath", "").startswith("spec.init"),
        about.get("fieldPath", "").partition("{")[2].rstrip("}"),
    )


def jobs_in(events: Sequence[KubeEvent]) -> set[JobId]:
    return {each.object for each in events if each.object.kind in KINDS and each.object.kind != POD}


def of_nodes(events: Sequence[KubeEvent]) -> Iterator[tuple[str, Event]]:
    for each in (each for each in events if each.object.kind == "Node"):
        message = f"{each.reason}: {each.message}"
        yield each.object.name, Event(each.last, OF_NODE, each.reason, message, reason=each.reason)


def of_a_job(
    events: Sequence[KubeEvent],
    job: JobId,
    live: dict[str, str],
    known: Collection[str],
    others: Collection[JobId] = (),
) -> Iterator[tuple[str, Event]]:
    """Each with its node. `live` has the node of each pod that exists, and `known` names other pods."""
    near = [each for each in events if each.object.namespace == job.namespace]
    # The pods of llama-2 are named as if they were llama's too.
    longer = [
        j for j in (*jobs_in(near), *others) if j.kind == job.kind and j.name.startswith(f"{job.name}-")
    ]
    stems = set(map(stem, (*live, *known)))
    families = set(map(family, stems))

    def is_ours(pod: str) -> bool:
        if pod in live or not is_named_after(pod, job):
            return pod in live or pod in known
        # A pod that has been deleted differs from those that are left only by its numbers.
        is_like_the_rest = not stems or family(stem(pod)) in families
        return stem(pod) in stems or (is_like_the_rest and not any(is_named_after(pod, j) for j in longer))

    of_pods = [each for each in near if each.object.kind == POD and is_ours(each.object.name)]
    nodes = {each.object.name: each.node for each in of_pods if each.node} | live
    # A pod that is made anew under its old name is scheduled again.
    placed_at = {
        e.object.name: e.last for e in sorted(of_pods, key=lambda e: e.last) if e.reason == "Scheduled"
    }
    never_ran = _never_ran(of_pods)
    for each in of_pods:
        pod, kind = each.object.name, _OF_PODS.get(each.reason)
        if each.reason == "Scheduled" and each not in never_ran:
            continue
        # A pod that exists says more exactly when it started.
        exists = pod in live and each.last >= placed_at.get(pod, each.last)
        if kind and not (each.reason in ("Scheduled", "Started") and (exists or each.of_init)):
            name, time = f"{job.namespace}/{pod}", each.first if kind is Kind.POD_BLOCKED else each.last
            event = Event(time, str(kind), name, f"{each.reason}, for {name}: {each.message}", pod=pod)
            event.reason = PENDING if each.reason == "Scheduled" else each.reason
            event.role, event.container = INIT * each.of_init, each.container
            yield each.node or nodes.get(pod, ""), event.about(job)
    for each in (
        each for each in near if each.reason in causes.OF_JOBS and _is_about(each.object, job, longer)
    ):
        message = f"{each.reason}, for {each.object}: {each.message}"
        yield "", Event(each.last, OF_JOB, job.name, message, reason=each.reason).about(job)


def _never_ran(events: Sequence[KubeEvent]) -> set[KubeEvent]:
    """Each scheduling of a pod after which its kubelet neither started nor stopped a main container."""
    waiting: dict[JobId, KubeEvent] = {}
    found = set()
    # The scheduler gives microseconds and the kubelet whole seconds, so a quick start can seem to come first.
    for each in sorted(events, key=lambda e: (e.last.replace(microsecond=0), e.reason != "Scheduled")):
        if each.reason == "Scheduled":
            waiting[each.object] = each
            found.add(each)
        elif each.reason in ("Started", "Killing") and not each.of_init and each.object in waiting:
            found.discard(waiting.pop(each.object))
    return found


def _is_about(thing: JobId, job: JobId, longer: Sequence[JobId]) -> bool:
    """The job itself, a Job of a JobSet, or the Workload that Kueue makes for it."""
    if thing.kind == "Workload":
        return stem(thing.name) == f"{job.kind.lower()}-{job.name}"
    if (thing.kind, job.kind) == (JOB, JOBSET) and re.fullmatch(rf"{re.escape(job.name)}-.+-\d+", thing.name):
        return not any(thing.name.startswith(f"{other.name}-") for other in longer)
    return thing == job
