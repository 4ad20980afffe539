"""What to do about one node's vBAR agent, judged from its pod alone. Pure."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from kubernetes.utils.quantity import parse_quantity

from tpuguard.kube.api import Json
from tpuguard.kube.cluster import VBAR_CONTAINER

MIB = 2**20
_STATUSES = {"containers": "containerStatuses", "initContainers": "initContainerStatuses"}


class Action(StrEnum):
    RAISE = auto()
    # The pod already asks for enough, and the kubelet has yet to give it.
    WAIT = auto()
    # It has enough, or the node has no vBAR agent.
    NONE = auto()
    # It may need more, and cannot be given it safely now.
    SKIP = auto()


@dataclass(frozen=True)
class VbarPod:
    """A pod with the vBAR agent's container. A limit is in bytes, and None is no limit."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    # Which of the pod's two lists has the container.
    field: str
    asked_limit: int | None
    # What the kubelet says is in force. Where it does not say, the limit that was asked for.
    limit: int | None
    # The kubelet's word on a resize that it has not finished, or nothing.
    resizing: str
    infeasible: bool
    # Why a resize could not work or would do harm, or nothing.
    obstacle: str
    # Each container's name, id and restart count. A restart changes its entry.
    runs: frozenset[tuple[str, str, int]]


@dataclass(frozen=True)
class Step:
    node: str
    action: Action
    reason: str = ""
    pod: VbarPod | None = None


def size(count: int) -> str:
    return f"{math.ceil(count / MIB)}Mi"


def plan_node(node: str, pods: Iterable[Json], target: int, *, ready: bool) -> Step:
    found = [pod for item in pods if _is_a_node_service(item) and (pod := parse_pod(item))]
    found = [pod for pod in found if pod.namespace == "kube-system"] or found
    if not found:
        return Step(node, Action.NONE, f"no {VBAR_CONTAINER} container")
    if len(found) > 1:
        return Step(node, Action.SKIP, f"{len(found)} pods have a {VBAR_CONTAINER} container")
    step = plan_pod(node, found[0], target)
    if not ready and step.action is not Action.NONE:
        return Step(node, Action.SKIP, "the node is not ready", step.pod)
    return step


def plan_pod(node: str, pod: VbarPod, target: int) -> Step:
    asks_enough, has_enough = (each is None or each >= target for each in (pod.asked_limit, pod.limit))
    if asks_enough and has_enough:
        return Step(node, Action.NONE, "already enough" if pod.limit else "no limit", pod)
    if pod.obstacle:
        return Step(node, Action.SKIP, pod.obstacle, pod)
    if asks_enough:
        return Step(node, Action.WAIT, pod.resizing, pod)
    # Ours would be applied together with the other, which may lower a limit or restart a container.
    if pod.resizing or pod.limit != pod.asked_limit:
        return Step(node, Action.SKIP, "another resize is under way", pod)
    return Step(node, Action.RAISE, "", pod)


def _is_a_node_service(item: Json) -> bool:
    """A job may name its containers as it likes. The DRA driver's pod is a DaemonSet's, in any namespace."""
    metadata = item["metadata"]
    owners = {owner["kind"] for owner in metadata.get("ownerReferences", [])}
    ended = item.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not ended and (metadata["namespace"] == "kube-system" or "DaemonSet" in owners)


def parse_pod(item: Json) -> VbarPod | None:
    metadata, status = item["metadata"], item.get("status", {})
    field = next((each for each in _STATUSES if _vbar_entry(item["spec"].get(each, []))), None)
    if field is None:
        return None
    container, state = _vbar_entry(item["spec"][field]), _vbar_entry(status.get(_STATUSES[field], []))
    resizes = [
        each
        for each in status.get("conditions", [])
        if each["type"] in ("PodResizePending", "PodResizeInProgress") and each["status"] == "True"
    ]
    return VbarPod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        field=field,
        asked_limit=_memory_limit(container),
        limit=_memory_limit(state if state.get("resources") else container),
        resizing="; ".join(each.get("message") or each.get("reason") or each["type"] for each in resizes),
        infeasible=any(each.get("reason") == "Infeasible" for each in resizes),
        obstacle=_obstacle(item, container, state),
        runs=frozenset(
            (each["name"], each.get("containerID", ""), each.get("restartCount", 0))
            for key in _STATUSES.values()
            for each in status.get(key, [])
        ),
    )


def _obstacle(item: Json, container: Json, state: Json) -> str:
    if "deletionTimestamp" in item["metadata"]:
        return "its pod is being deleted"
    if "running" not in state.get("state", {}):
        return "the container is not running"
    if {"resourceName": "memory", "restartPolicy": "RestartContainer"} in container.get("resizePolicy", []):
        return "its resizePolicy would restart it"
    if item["status"].get("qosClass") == "Guaranteed":
        return "its pod is Guaranteed, so the request would have to change too"
    if _memory_limit(item["spec"]):
        return "its pod has a memory limit as a whole"
    if not state.get("resources"):
        return "its kubelet cannot resize in place, which needs Kubernetes 1.33"
    return ""


def _vbar_entry(entries: list[Json]) -> Json:
    return next((each for each in entries if each["name"] == VBAR_CONTAINER), {})


def _memory_limit(holder: Json) -> int | None:
    """To the kubelet, a limit of zero is no limit."""
    quantity = holder.get("resources", {}).get("limits", {}).get("memory", 0)
    return math.ceil(parse_quantity(quantity)) or None
