"""Finds a job by its name, and what its pods and its own object say."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from tpuguard.agents.access import Access, ClusterError
from tpuguard.kube import Json
from tpuguard.kube.pod_events import has_chips, pod_events, seconds, wants_chips
from tpuguard.model.job import JOB, JOBSET, LABELS, POD, SLURM, JobId, job_of_pod
from tpuguard.slice.causes import NO_PODS
from tpuguard.slice.names import choose, fits
from tpuguard.slice.survey import OF_JOB, Event, Pod

# Some kinds have no label, so pods are read one by one. Fewer are read if it is only to rule out a namesake.
MOST_PODS_SEARCHED, MOST_FOR_A_NAMESAKE = 100_000, 1000
# Within this many seconds of its creation, a job that must wait has been marked as suspended.
_QUEUED_WITHIN = 120
_SUB_SLICE = "cloud.google.com/gke-tpu-slice-topology"
_ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"
_APIS = {JOBSET: ("jobsets", "/apis/jobset.x-k8s.io/v1alpha2"), JOB: ("jobs", "/apis/batch/v1")}


@dataclass
class Listing:
    """What the API server has of one job."""

    pods: list[Pod] = field(default_factory=list)
    # By node. Those of the job itself, and of pods with no node, are under "".
    events: dict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    has_chips: bool = False
    # The nodes of its pods that have chips.
    tpu_nodes: set[str] = field(default_factory=set)
    # It has only part of its pool.
    sub_sliced: bool = False
    # It has had other pods before, perhaps on other hosts.
    restarted: bool = False
    # The containers that run beside those with chips.
    sidecars: set[str] = field(default_factory=set)

    def add(self, item: Json) -> None:
        metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
        node, statuses = spec.get("nodeName", ""), status.get("containerStatuses", [])
        restarted = [
            each for each in (*statuses, *status.get("initContainerStatuses", ())) if each.get("lastState")
        ]
        self.pods.append(
            Pod(
                metadata["name"],
                node,
                aliases=list(filter(None, (spec.get("hostname"), status.get("podIP")))),
                running=status.get("phase") == "Running"
                and "deletionTimestamp" not in metadata
                and (not statuses or any("running" in each.get("state", {}) for each in statuses)),
                after_restart=(metadata.get("labels") or {}).get(_ATTEMPT, "0") != "0",
                containers=len(spec["containers"]) + len(spec.get("initContainers", ())),
                restarted=[each["name"] for each in restarted if "terminated" not in each.get("state", {})],
            )
        )
        self.events[node] += map(Event.of, pod_events(item))
        if wants_chips(spec):
            self.has_chips = True
            if any(map(has_chips, spec["containers"])):
                self.sidecars |= {each["name"] for each in spec["containers"] if not has_chips(each)}
            self.tpu_nodes |= {node} - {""}
        self.sub_sliced |= _SUB_SLICE in (metadata.get("annotations") or {})
        self.restarted |= self.pods[-1].after_restart


@dataclass
class Found:
    job: JobId | None = None
    listing: Listing = field(default_factory=Listing)
    # Whether the job's pods could be listed, even if it has none.
    listed: bool = False
    # The TPU jobs that were passed on the way, for a name that is misspelt.
    others: set[JobId] = field(default_factory=set)


def look_up(access: Access, wanted: JobId) -> Found:
    found = Found()
    try:
        listings = {} if wanted.kind == SLURM else _search(access, wanted, found.others)
        found.job = choose([job for job, each in listings.items() if each.has_chips] or listings)
        if found.job and not fits(wanted, found.job):
            # The name was that of a pod, or of a Job in a JobSet. The whole job is meant.
            return look_up(access, found.job)
    except ClusterError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return found
    found.listed, listings = True, listings or _objects(access, wanted)
    if job := found.job or choose(listings):
        found.job, found.listing = job, listings[job]
    return found


def _search(access: Access, wanted: JobId, others: set[JobId]) -> dict[JobId, Listing]:
    listings: dict[JobId, Listing] = defaultdict(Listing)
    for kind, label in LABELS.items():
        # No label's value is longer than this, and the server would refuse to select by one.
        if wanted.kind in ("", kind) and len(wanted.name) <= 63:
            for item in access.items("pods", {"labelSelector": f"{label}={wanted.name}"}, wanted.namespace):
                listings[job_of_pod(item["metadata"])].add(item)
            if listings and (kind == JOBSET or wanted.kind):
                return listings
    labelled = set(listings)
    everything: Iterable[Json] = access.items("pods", {}, wanted.namespace)
    for item in itertools.islice(everything, MOST_FOR_A_NAMESAKE if labelled else MOST_PODS_SEARCHED):
        job = job_of_pod(item["metadata"])
        is_the_pod = wanted.kind in ("", POD) and item["metadata"]["name"] == wanted.name
        if job not in labelled and (is_the_pod or fits(wanted, job)):
            listings[job].add(item)
        elif wants_chips(item["spec"]):
            others.add(job)
    return listings


def _objects(access: Access, wanted: JobId) -> dict[JobId, Listing]:
    """A job with no pod may be waiting in a queue, or have deleted its pods as it failed."""
    listings: dict[JobId, Listing] = defaultdict(Listing)
    for kind, (resource, api) in _APIS.items():
        selector = {"fieldSelector": f"metadata.name={wanted.name}"}
        # Most clusters have no JobSets, and the hosts' histories may still know the job.
        with contextlib.suppress(ClusterError):
            for item in (
                access.items(resource, selector, wanted.namespace, api) if wanted.kind in ("", kind) else ()
            ):
                if fits(wanted, job := JobId(item["metadata"]["namespace"], kind, item["metadata"]["name"])):
                    listings[job].events[""] += list(_conditions(item, job)) or [_has_no_pods(item, job)]
    return listings


def _has_no_pods(item: Json, job: JobId) -> Event:
    time = datetime.fromtimestamp(seconds(item["metadata"].get("creationTimestamp")), UTC)
    message = f"{job} has no pods, though it has neither ended nor been suspended."
    return Event(time, OF_JOB, job.name, message, reason=NO_PODS).about(job)


def _conditions(item: Json, job: JobId) -> Iterable[Event]:
    for each in item.get("status", {}).get("conditions", ()):
        if each["status"] == "True" and each["type"] in ("Failed", "Suspended", "Complete", "Completed"):
            reason = each.get("reason", "") if each["type"] == "Failed" else each["type"]
            message = f"{job} is {each['type']} ({each.get('reason')}). {each.get('message', '')}".strip()
            time = datetime.fromtimestamp(seconds(each.get("lastTransitionTime")), UTC)
            # A queue suspends a job as it is made. One that was suspended later had been let in.
            created = seconds(item["metadata"].get("creationTimestamp"))
            was_let_in = bool(created) and time.timestamp() - created > _QUEUED_WITHIN
            yield Event(time, OF_JOB, job.name, message, reason=reason, already_running=was_let_in).about(job)
