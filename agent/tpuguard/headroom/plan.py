"""What to do about the containers of one node's vBAR agent pod, judged from that pod alone. Pure."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from kubernetes.utils.quantity import parse_quantity

from tpuguard.kube import Json
from tpuguard.kube.cluster import VBAR_CONTAINER

MIB = 2**20
_STATUSES = {"containers": "containerStatuses", "initContainers": "initContainerStatuses"}
# A limit is low under what has been enough on 2,048 hosts: 512Mi for the device plugin, and 128Mi for its log
# collector. The smaller figure stands for any container of which nothing is known.
_ADVISED = {"tpu-device-plugin": 512 * MIB}
_ADVISED_OTHERWISE = 128 * MIB

# The limit to give, in bytes, by a container's name. It always names the vBAR agent's.
Targets = Mapping[str, int]


class Action(StrEnum):
    RAISE = auto()
    # The pod already asks for enough, and the kubelet has yet to give it.
    WAIT = auto()
    # It has enough, or the node has no vBAR agent.
    NONE = auto()
    # It may need more, and cannot be given it safely now.
    SKIP = auto()


@dataclass(frozen=True)
class Container:
    """A limit is in bytes, and None is no limit."""

    name: str
    # Which of the pod's two lists has it.
    field: str
    asked_limit: int | None
    # What the kubelet says is in force. Where it does not say, the limit that was asked for.
    limit: int | None
    # When it was killed for memory, or nothing. A pod's status remembers only a container's latest end.
    oom_kill: str
    # Why a resize could not work or would do harm, or nothing.
    obstacle: str

    @property
    def advised_limit(self) -> int:
        return _ADVISED.get(self.name, _ADVISED_OTHERWISE)


@dataclass(frozen=True)
class VbarPod:
    """A pod with the vBAR agent's container."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    # By name, with the vBAR agent's first. An init container that only runs to its end is left out.
    containers: Mapping[str, Container]
    # The kubelet's word on a resize that it has not finished, or nothing.
    resizing: str
    infeasible: bool
    # Each container's name, id and restart count. A restart changes its entry.
    runs: frozenset[tuple[str, str, int]]

    def obstacle_to(self, names: Iterable[str]) -> str:
        return next(filter(None, (self.containers[name].obstacle for name in names)), "")


@dataclass(frozen=True)
class Risk:
    """Why a container beside the vBAR agent can run out of memory. Its end can cost the job too."""

    container: str
    reason: str
    # The limit to propose, or None if it has no limit to raise.
    remedy: int | None


@dataclass(frozen=True)
class Step:
    node: str
    action: Action
    reason: str = ""
    pod: VbarPod | None = None
    # The pod's containers that are short of their targets, by name, each with the limit that it is to have.
    short: tuple[tuple[str, int], ...] = ()

    @property
    def risks(self) -> list[Risk]:
        """Those that remain once this step is done."""
        raised = {} if self.action is Action.SKIP else dict(self.short)
        others = [each for each in self.containers if each.name != VBAR_CONTAINER]
        return [risk for each in others if (risk := _risk(each, raised.get(each.name)))]

    @property
    def containers(self) -> list[Container]:
        return list(self.pod.containers.values()) if self.pod else []


def size(count: int) -> str:
    return f"{math.ceil(count / MIB)}Mi"


def plan_node(node: str, pods: Iterable[Json], targets: Targets, *, ready: bool) -> Step:
    found = [pod for item in pods if _is_a_node_service(item) and (pod := parse_pod(item))]
    found = [pod for pod in found if pod.namespace == "kube-system"] or found
    if not found:
        return Step(node, Action.NONE, f"no {VBAR_CONTAINER} container")
    if len(found) > 1:
        return Step(node, Action.SKIP, f"{len(found)} pods have a {VBAR_CONTAINER} container")
    step = plan_pod(node, found[0], targets)
    if not ready and step.action is not Action.NONE:
        return Step(node, Action.SKIP, "the node is not ready", step.pod, step.short)
    return step


def plan_pod(node: str, pod: VbarPod, targets: Targets) -> Step:
    """A target for a container that the pod lacks is ignored, or the whole patch would be refused."""
    named = [each for each in pod.containers.values() if each.name in targets]
    asks_less = {each.name for each in named if _is_below(each.asked_limit, targets[each.name])}
    has_less = {each.name for each in named if _is_below(each.limit, targets[each.name])}
    short = tuple(
        (each.name, max(targets[each.name], each.asked_limit or 0))
        for each in named
        if each.name in asks_less | has_less
    )
    if not short:
        return Step(node, Action.NONE, why_enough(pod.containers[VBAR_CONTAINER]), pod)
    if obstacle := pod.obstacle_to(dict(short)):
        return Step(node, Action.SKIP, obstacle, pod, short)
    if not asks_less:
        return Step(node, Action.WAIT, pod.resizing, pod, short)
    # Ours would be applied together with the other, which may lower a limit or restart a container.
    if pod.resizing or any(each.limit != each.asked_limit for each in named):
        return Step(node, Action.SKIP, "another resize is under way", pod, short)
    return Step(node, Action.RAISE, "", pod, short)


def why_enough(container: Container) -> str:
    return "already enough" if container.limit else "no limit"


def _is_below(limit: int | None, target: int) -> bool:
    return limit is not None and limit < target


def _risk(container: Container, raised_to: int | None) -> Risk | None:
    limit = raised_to or container.limit
    # A higher limit answers the kills before it.
    if container.oom_kill and not raised_to:
        remedy = limit and max(container.advised_limit, 2 * limit)
        return Risk(container.name, f"was OOM-killed at {container.oom_kill}", remedy)
    if limit and limit < container.advised_limit:
        return Risk(container.name, f"has only {size(limit)}", container.advised_limit)
    return None


def _is_a_node_service(item: Json) -> bool:
    """A job may name its containers as it likes. The DRA driver's pod is a DaemonSet's, in any namespace."""
    metadata = item["metadata"]
    owners = {owner["kind"] for owner in metadata.get("ownerReferences", [])}
    ended = item.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not ended and (metadata["namespace"] == "kube-system" or "DaemonSet" in owners)


def parse_pod(item: Json) -> VbarPod | None:
    metadata, status = item["metadata"], item.get("status", {})
    containers = {
        each["name"]: _parse_container(item, field, each)
        for field in _STATUSES
        for each in item["spec"].get(field, [])
        if field == "containers" or each.get("restartPolicy") == "Always" or each["name"] == VBAR_CONTAINER
    }
    if VBAR_CONTAINER not in containers:
        return None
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
        containers={VBAR_CONTAINER: containers[VBAR_CONTAINER]} | containers,
        resizing="; ".join(each.get("message") or each.get("reason") or each["type"] for each in resizes),
        infeasible=any(each.get("reason") == "Infeasible" for each in resizes),
        runs=frozenset(
            (each["name"], each.get("containerID", ""), each.get("restartCount", 0))
            for key in _STATUSES.values()
            for each in status.get(key, [])
        ),
    )


def _parse_container(item: Json, field: str, container: Json) -> Container:
    states = item.get("status", {}).get(_STATUSES[field], [])
    state: Json = next((each for each in states if each["name"] == container["name"]), {})
    ends = (state.get(key, {}).get("terminated", {}) for key in ("state", "lastState"))
    kills = (end.get("finishedAt") or "an unknown time" for end in ends if end.get("reason") == "OOMKilled")
    return Container(
        name=container["name"],
        field=field,
        asked_limit=_memory_limit(container),
        limit=_memory_limit(state if state.get("resources") else container),
        oom_kill=next(kills, ""),
        obstacle=_obstacle(item, container, state),
    )


def _obstacle(item: Json, container: Json, state: Json) -> str:
    if "deletionTimestamp" in item["metadata"]:
        return "its pod is being deleted"
    if "running" not in state.get("state", {}):
        return f"{container['name']} is not running"
    if {"resourceName": "memory", "restartPolicy": "RestartContainer"} in container.get("resizePolicy", []):
        return f"the resizePolicy of {container['name']} would restart it"
    if item["status"].get("qosClass") == "Guaranteed":
        return "its pod is Guaranteed, so the request would have to change too"
    if _memory_limit(item["spec"]):
        return "its pod has a memory limit as a whole"
    if not state.get("resources"):
        return "its kubelet cannot resize in place, which needs Kubernetes 1.33"
    return ""


def _memory_limit(holder: Json) -> int | None:
    """To the kubelet, a limit of zero is no limit."""
    quantity = holder.get("resources", {}).get("limits", {}).get("memory", 0)
    return math.ceil(parse_quantity(quantity)) or None
