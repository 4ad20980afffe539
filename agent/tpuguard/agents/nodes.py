"""Nodes, by GKE's labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tpuguard.agents.access import Access
from tpuguard.kube.api import Json
from tpuguard.kube.objects import TPU_RESOURCE
from tpuguard.process.errors import SetupError

TPU_LABEL = "cloud.google.com/gke-tpu-accelerator"
POOL_LABEL = "cloud.google.com/gke-nodepool"
_TOPOLOGY_LABEL = "cloud.google.com/gke-tpu-topology"
_CHIPS_LABEL = "cloud.google.com/gke-accelerator-count"


@dataclass(frozen=True)
class Node:
    name: str
    pool: str
    ready: bool
    # When `ready` last changed, as the API writes it.
    changed_at: str | None
    # How many hosts its slice has, or None if its labels do not say. A slice of several is a whole pool.
    slice_hosts: int | None
    # It is not ready because its kubelet has fallen silent, and not because the kubelet said so.
    lost: bool = False


def list_nodes(access: Access, selectors: Mapping[str, str]) -> dict[str, Node]:
    return {node.name: node for node in map(_node, access.items("nodes", selectors))}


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
    chips = labels.get(_CHIPS_LABEL) or status.get("capacity", {}).get(TPU_RESOURCE, "")
    sides = labels.get(_TOPOLOGY_LABEL, "").split("x")
    known = all(each.isdecimal() and int(each) for each in (chips, *sides))
    return Node(
        name=item["metadata"]["name"],
        pool=labels.get(POOL_LABEL, ""),
        ready=ready.get("status") == "True",
        changed_at=ready.get("lastTransitionTime"),
        slice_hosts=math.ceil(math.prod(map(int, sides)) / int(chips)) if known else None,
        lost=ready.get("status") == "Unknown",
    )
