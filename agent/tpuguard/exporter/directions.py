"""What the sensor needs to know of the cluster. Pure."""

from collections.abc import Set

from tpuguard.kube.cluster import Cluster, Pod
from tpuguard.model.state import MAX_CHIPS_OF_A_POD, Directions, PodState, TpuContainer


def directions(cluster: Cluster, serving: Set[str], now: float, *, observe_only: bool) -> Directions:
    """`serving` has the uids of the pods whose metrics port answers."""
    pods, vbar = cluster.pods, cluster.vbar_container
    # A privileged pod can hold chips that it never asked for, so any pod's end may bring a reset.
    relevant = [pod for pod in pods or () if pod.tpu_containers or (pod.terminating and not pod.finished)]
    return Directions(
        time=now,
        informed=not cluster.awaited,
        observe_only=observe_only,
        paused=bool(cluster.last_node and cluster.last_node.paused),
        maintenance=cluster.maintenance,
        pods=None if pods is None else tuple(_state(pod, pod.uid in serving) for pod in relevant),
        vbar_container_id=vbar[1].id if vbar and vbar[1].running else None,
    )


def _state(pod: Pod, serving: bool) -> PodState:
    # One pod that asks for the impossible must not spoil the file, and so stop every read.
    containers = tuple(
        TpuContainer(c.name, c.id, min(c.chips, MAX_CHIPS_OF_A_POD)) for c in pod.tpu_containers if c.running
    )
    return PodState(
        pod.uid, pod.terminating, pod.changing, pod.unsteady_since, containers[:MAX_CHIPS_OF_A_POD], serving
    )
