"""A pod's JSON -> what has happened to it. The exporter records these, and `slice` also reads them live."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from tpuguard.kube import Json
from tpuguard.model.events import HEAD, INIT, SIDECAR, Event, Kind, about
from tpuguard.model.job import job_of_pod

TPU_RESOURCES = ("google.com/tpu", "deviceclass.resource.kubernetes.io/tpu.google.com")
# The time of an event for which Kubernetes gives none.
UNDATED = 0.0
# Reasons of our own: for a deletion with no cause on record, and for a pod that is still on its way.
DELETED, PENDING = "Deleted", "Pending"
RESTARTING = "RestartingAllContainers"

# A container that waits for one of these is on its way, or its exit says more.
_PASSING = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff", RESTARTING)
_STOP_CODES = (0, 137, 143)


def seconds(timestamp: str | None) -> float:
    return max(UNDATED, datetime.fromisoformat(timestamp).timestamp()) if timestamp else UNDATED


def has_chips(container: Json) -> bool:
    resources = container.get("resources") or {}
    limits = resources.get("limits") or {}
    return bool(resources.get("claims")) or any(str(limits.get(name, 0)) != "0" for name in TPU_RESOURCES)


def wants_chips(spec: Json) -> bool:
    return bool(spec.get("resourceClaims")) or any(map(has_chips, spec.get("containers", ())))


def pod_events(item: Json) -> list[Event]:
    """Times are in seconds since 1970, and whole, so the list's order decides within one second."""
    metadata, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    name, roles = f"{metadata['namespace']}/{metadata['name']}", _roles(spec)
    statuses = [
        each for key in ("initContainerStatuses", "containerStatuses") for each in status.get(key, ())
    ]
    since = seconds(status.get("startTime") or metadata.get("creationTimestamp"))
    found = [event for each in statuses for event in _of_a_container(name, each, roles, since)]
    exits = [event for event in found if event.exit_code is not None and event.role in (None, HEAD)]
    found += _stops(name, metadata, status, exits)
    if status.get("phase", PENDING) == PENDING and not any(each.kind is Kind.POD_BLOCKED for each in found):
        found.append(_pending(name, status, since))
    job = job_of_pod(metadata)
    return [about(replace(event, subject=name), job, metadata["name"]) for event in found]


def _roles(spec: Json) -> dict[str, str | None]:
    containers, main = spec.get("containers", ()), None if wants_chips(spec) else HEAD
    workers = [each for each in containers if has_chips(each)] or containers
    roles = {each["name"]: main if each in workers else SIDECAR for each in containers}
    first = spec.get("initContainers", ())
    return roles | {
        each["name"]: SIDECAR if each.get("restartPolicy") == "Always" else INIT for each in first
    }


def _of_a_container(pod: str, status: Json, roles: dict[str, str | None], since: float) -> Iterator[Event]:
    state, role = status.get("state", {}), roles.get(status["name"], SIDECAR)
    base = Event(since, Kind.POD_STARTED, "", "", container=status["name"], role=role)
    which, is_main = f"The container {status['name']} of {pod}", role in (None, HEAD)
    runs = (status.get("lastState", {}).get("terminated"), state.get("terminated"), state.get("running"))
    for run in filter(None, runs):
        code, reason, ended = run.get("exitCode"), run.get("reason", "Error"), seconds(run.get("finishedAt"))
        # The kernel can kill a child of a shell that then exits with 0.
        failed = bool(code) or reason == "OOMKilled"
        if is_main and (started := seconds(run.get("startedAt"))):
            yield replace(base, time=started, message=f"{which} started.")
        if reason == RESTARTING and is_main:
            # It has no times, so it is dated just before the next start.
            time = ended or max(UNDATED, seconds(state.get("running", {}).get("startedAt")) - 1)
            message = f"{pod} was restarted in place."
            yield replace(base, time=time, kind=Kind.POD_STOPPED, message=message, reason=reason)
        elif (
            code is not None and reason not in (RESTARTING, "ContainerStatusUnknown") and (failed or is_main)
        ):
            yield replace(
                base,
                time=ended,
                kind=Kind.POD_FAILED if failed else Kind.POD_COMPLETED,
                message=f"{which} exited with code {code} ({reason}).",
                exit_code=code,
                reason=reason,
                detail=run.get("message"),
            )
    if (reason := state.get("waiting", {}).get("reason")) and reason not in _PASSING:
        message = f"{which} cannot start ({reason}). {state['waiting'].get('message', '')}".strip()
        yield replace(base, kind=Kind.POD_BLOCKED, message=message, reason=reason)


def _stops(pod: str, metadata: Json, status: Json, exits: list[Event]) -> Iterator[Event]:
    disruption = _condition(status, "DisruptionTarget", "True")
    ended = max((each.time for each in exits), default=UNDATED)
    if reason := status.get("reason") or disruption.get("reason"):
        unready = _condition(status, "Ready", "False").get("lastTransitionTime") or status.get("startTime")
        time = seconds(disruption.get("lastTransitionTime")) or ended or seconds(unready)
        words = status.get("message") or disruption.get("message", "")
        yield Event(
            time, Kind.POD_STOPPED, "", f"{pod} was stopped ({reason}). {words}".strip(), reason=reason
        )
    elif deadline := seconds(metadata.get("deletionTimestamp")):
        # The timestamp is when the grace period ends.
        grace = metadata.get("deletionGracePeriodSeconds") or 0
        time = deadline - grace
        # A pod that has failed gets no grace, and deleting it only tidies up.
        if grace or ended > time or all(each.exit_code in _STOP_CODES for each in exits[-1:]):
            yield Event(time, Kind.POD_STOPPED, "", f"{pod} was deleted.", reason=DELETED)


def _pending(pod: str, status: Json, since: float) -> Event:
    if unplaced := _condition(status, "PodScheduled", "False"):
        reason = unplaced.get("reason") or "Unschedulable"
        message = f"{pod} has no node ({reason}). {unplaced.get('message', '')}".strip()
        return Event(since, Kind.POD_BLOCKED, "", message, reason=reason)
    return Event(since, Kind.POD_BLOCKED, "", f"{pod} has not started.", reason=PENDING)


def _condition(status: Json, kind: str, value: str) -> Json:
    return next((c for c in status.get("conditions", ()) if (c["type"], c["status"]) == (kind, value)), {})
