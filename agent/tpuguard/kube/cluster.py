"""What Kubernetes says about this node, cut down to the fields that we use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tpuguard.model.look import cgroup_is_in_pod

VBAR_CONTAINER = "vbar-control-agent"
VBAR_CONDITION = "VbarAgentUnhealthy"
HOST_CONDITION = "TPUHostUnhealthy"


@dataclass(frozen=True)
class Container:
    name: str
    id: str = ""
    chips: int = 0
    running: bool = False
    # It has ended and will not be restarted.
    done: bool = False
    restarts: int = 0
    last_exit: str | None = None
    crash_looping: bool = False
    # When we heard of its latest end, if that was while we watched.
    exit_heard_at: float | None = None
    # Those that its spec names for the runtime's metrics.
    runtime_ports: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    ip: str | None = None
    jobset: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    containers: tuple[Container, ...] = ()
    # It is privileged or claims devices, and so can get TPUs without requesting any.
    may_use_devices: bool = False
    # It claims devices through DRA, and we do not see which or how many.
    has_claims: bool = False
    finished: bool = False
    terminating: bool = False
    # When we first saw it unsteady, and when it last came to rest. A crash loop is one long spell.
    unsteady_since: float | None = None
    steady_since: float | None = None

    @property
    def tpu_containers(self) -> tuple[Container, ...]:
        return () if self.finished else tuple(c for c in self.containers if c.chips and not c.done)

    @property
    def changing(self) -> bool:
        return any(self.terminating or not container.running for container in self.tpu_containers)

    def owns(self, cgroup: str) -> bool:
        return cgroup_is_in_pod(cgroup, self.uid)

    def container_of(self, cgroup: str) -> Container | None:
        return next((c for c in self.containers if c.id and c.id in cgroup), None)


@dataclass(frozen=True)
class Node:
    paused: bool = False
    maintenance: bool = False
    generation: str = ""
    topology: str = ""
    node_pool: str = ""
    zone: str = ""
    capacity_type: str = ""
    # The status and reason of each of our own conditions that the Node has.
    conditions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # How many GKE says that it has.
    chips: int | None = None


@dataclass(frozen=True)
class Cluster:
    """`pods` and `node` are None when they are unknown or out of date."""

    pods: tuple[Pod, ...] | None = None
    node: Node | None = None
    # However old: a pause outlasts the API server, and a pod's address never changes.
    last_pods: tuple[Pod, ...] = ()
    last_node: Node | None = None
    # "list pods" -> the API server's refusal.
    forbidden: Mapping[str, str] = field(default_factory=dict)
    outage: str | None = None
    # We have only just started, and the API server has yet to answer.
    awaited: bool = False
    # There is a cluster at all. Without one, no pod can have been given a chip.
    watched: bool = False

    @property
    def maintenance(self) -> bool:
        return bool(self.node and self.node.maintenance)

    @property
    def vbar_agent_leaving(self) -> bool:
        """Its pod or its node is being stopped, so its end would be no crash."""
        vbar = self.vbar_container
        return self.maintenance or bool(vbar and vbar[0].terminating)

    def pod_of(self, cgroup: str) -> Pod | None:
        return next((pod for pod in self.last_pods if pod.owns(cgroup)), None)

    @property
    def vbar_container(self) -> tuple[Pod, Container] | None:
        found = [
            (pod, container)
            for pod in self.last_pods
            for container in pod.containers
            if container.name == VBAR_CONTAINER and not pod.finished
        ]
        # Under the DRA driver it runs in another namespace.
        return max(
            found, key=lambda pair: (pair[0].namespace == "kube-system", pair[1].running), default=None
        )
