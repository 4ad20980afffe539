"""Nodes, by GKE's labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tpuguard.agents.access import Access
from tpuguard.kube import Json
from tpuguard.kube.objects import parse_node
from tpuguard.kube.pod_events import TPU_RESOURCES
from tpuguard.process.errors import SetupError

TPU_LABEL = "cloud.google.com/gke-tpu-accelerator"
POOL_LABEL = "cloud.google.com/gke-nodepool"
# Dynamic slicing joins several pools into one slice, and names it here.
SLICE_LABEL = "cloud.google.com/gke-tpu-slice"
_WHEN_TRUE = ("DiskPressure", "MemoryPressure", "PIDPressure", "MegascaleHangDetected", "SliceErrorDetected")


class Trouble(NamedTuple):
    """Something that the Node says against itself. `since` is as the API writes it."""

    reason: str
    message: str
    since: str | None = None


@dataclass(frozen=True)
class Node:
    name: str
    pool: str
    ready: bool
    # When `ready` last changed, as the API writes it.
    changed_at: str | None
    # How many hosts its slice has, or None if its labels do not say.
    slice_hosts: int | None
    # It is not ready because its kubelet has fallen silent, and not because the kubelet said so.
    lost: bool
    slice: str
    physical_host: str
    has_chips: bool
    troubles: tuple[Trouble, ...]


def list_nodes(access: Access, selectors: Mapping[str, str], most: int | None = None) -> dict[str, Node]:
    return {node.name: node for node in map(_node, islice(access.items("nodes", selectors), most))}


def require_nodes(access: Access, selectors: Mapping[str, str], complaint: str) -> dict[str, Node]:
    """A name that matches nothing is refused, since it is probably misspelt."""
    if not (nodes := list_nodes(access, selectors)):
        raise SetupError(f"{complaint} at {access.server}. See `kubectl get nodes -L {POOL_LABEL}`.")
    return nodes


def in_pool(pool: str) -> dict[str, str]:
    return {"labelSelector": f"{POOL_LABEL}={pool}"}


def named(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"}


def _node(item: Json) -> Node:
    labels, status = item["metadata"].get("labels", {}), item.get("status", {})
    ready: Json = next((each for each in status.get("conditions", []) if each["type"] == "Ready"), {})
    facts = parse_node(item)
    return Node(
        name=item["metadata"]["name"],
        pool=facts.node_pool,
        ready=ready.get("status") == "True",
        changed_at=ready.get("lastTransitionTime"),
        slice_hosts=facts.slice_hosts,
        lost=ready.get("status") == "Unknown",
        slice=labels.get(SLICE_LABEL, ""),
        physical_host=facts.physical_host,
        has_chips=TPU_LABEL in labels or TPU_RESOURCES[0] in status.get("capacity", {}),
        troubles=(
            *_troubles(item),
            *[Trouble("Maintenance", "Google has announced its maintenance or termination.")]
            * facts.maintenance,
            *[Trouble("Shutdown", "It is shutting down.", ready.get("lastTransitionTime"))]
            * facts.shutting_down,
        ),
    )


def _troubles(item: Json) -> Iterator[Trouble]:
    status, chips = item.get("status", {}), TPU_RESOURCES[0]
    for each in status.get("conditions", []):
        if each["type"] in _WHEN_TRUE and each["status"] == "True":
            message = f"Its Node has the condition {each['type']}. {each.get('message', '')}".strip()
            yield Trouble(each["type"], message, each.get("lastTransitionTime"))
    capacity = status.get("capacity", {}).get(chips)
    if capacity and (offered := status.get("allocatable", {chips: capacity}).get(chips, "0")) != capacity:
        yield Trouble("NoAllocatableChips", f"Its Node has {offered} of {capacity} TPU chips allocatable.")
    if item.get("spec", {}).get("unschedulable"):
        yield Trouble("Cordoned", "Its Node is cordoned.")
