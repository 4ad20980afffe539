"""Whose job has the chips. Pure."""

from tpuguard.cluster import Container, Pod
from tpuguard.model import Look, Workload


def pods_of_holders(look: Look, pods: tuple[Pod, ...]) -> list[tuple[Pod, Container | None]]:
    found = [(pod, pod.container_of(h.cgroup)) for h in look.holders for pod in pods if pod.owns(h.cgroup)]
    return list(dict.fromkeys(found))


def workloads(look: Look, pods: tuple[Pod, ...]) -> tuple[Workload, ...]:
    """The holders' pods, and those that were given chips and have not opened them."""
    holding = pods_of_holders(look, pods)
    given = [(pod, container) for pod in pods for container in pod.tpu_containers if container.running]
    return tuple(
        Workload(pod.namespace, pod.name, container.name if container else "", pod.jobset, pod.labels)
        for pod, container in holding + [pair for pair in given if pair[0] not in dict(holding)]
    )


def sole_owner(look: Look, pods: tuple[Pod, ...]) -> tuple[str, str] | None:
    """The pod to name on per-chip series. Which chip is whose is unknown, so it must have them all."""
    found = {(workload.namespace, workload.pod) for workload in workloads(look, pods)}
    owner = next((pod for pod in pods if {(pod.namespace, pod.name)} == found), None)
    if owner is None or not all(owner.owns(holder.cgroup) for holder in look.holders):
        return None
    holds_all = bool(look.devices) and all(device.holder for device in look.devices)
    given_all = sum(container.chips for container in owner.tpu_containers) >= look.layout.chips
    return (owner.namespace, owner.name) if holds_all or given_all else None
