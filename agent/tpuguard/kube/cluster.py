"""What Kubernetes says about this node, cut down to the fields that we use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tpuguard.model.events import Event
from tpuguard.model.job import JobId
from tpuguard.model.look import cgroup_is_in_pod

VBAR_CONTAINER = "vbar-control-agent"
VBAR_CONDITION = "VbarAgentUnhealthy"
HOST_CONDITION = "TPUHostUnhealthy"


# The exit codes of SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS, which no kubelet sends.
FAULT_CODES = frozenset(128 + signal for signal in (4, 5, 6, 7, 8, 11, 31))


@dataclass(frozen=True)
class Exit:
    """How one run of a container ended."""

    # Empty if Kubernetes does not say.
    container_id: str
    code: int
    reason: str

    @property
    def by_a_fault(self) -> bool:
        return self.reason == "OOMKilled" or self.code in FAULT_CODES


@dataclass(frozen=True)
class Container:
    name: str
    id: str = ""
    chips: int = 0
    running: bool = False
    # It has ended and will not be restarted.
    done: bool = False
    restarts: int = 0
    # The latest one or two, newest first.
    exits: tuple[Exit, ...] = ()
    crash_looping: bool = False
    # Those that its spec names for the runtime's metrics.
    runtime_ports: tuple[int, ...] = ()

    @property
    def last_exit(self) -> str:
        return self.exits[0].reason if self.exits else ""

    def end_of(self, container_id: str) -> Exit | None:
        """A last state with no id is that of the run before the present one."""
        is_over = not self.running or self.id != container_id
        return next(
            (e for e in self.exits if e.container_id == container_id or (is_over and not e.container_id)),
            None,
        )


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    job: JobId | None = None
    worker: str = ""
    ip: str | None = None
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
    # What has happened to it, if it may be part of a TPU job.
    events: tuple[Event, ...] = ()

    @property
    def tpu_containers(self) -> tuple[Container, ...]:
        return () if self.finished else tuple(c for c in self.containers if c.chips and not c.done)

    @property
    def changing(self) -> bool:
        return any(self.terminating or not container.running for container in self.tpu_containers)

    @property
    def vbar_container(self) -> Container | None:
        return next((each for each in self.containers if each.name == VBAR_CONTAINER), None)

    def owns(self, cgroup: str) -> bool:
        return cgroup_is_in_pod(cgroup, self.uid)

    def container_of(self, cgroup: str) -> Container | None:
        return next((c for c in self.containers if c.id and c.id in cgroup), None)


@dataclass(frozen=True)
class Node:
    paused: bool = False
    maintenance: bool = False
    # Its kubelet has begun a graceful shutdown.
    shutting_down: bool = False
    generation: str = ""
    topology: str = ""
    node_pool: str = ""
    zone: str = ""
    capacity_type: str = ""
    # The status and reason of each of our own conditions that the Node has.
    conditions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # How many GKE says that it has.
    chips: int | None = None
    # How many hosts its slice has, if its labels say.
    slice_hosts: int | None = None
    # The machine's id, which Google's support asks for.
    physical_host: str = ""


@dataclass(frozen=True)
class Cluster:
    """`pods` and `node` are None when they are unknown or out of date."""

    pods: tuple[Pod, ...] | None = None
    node: Node | None = None
    # However old: a pause outlasts the API server, and a pod's address never changes.
    last_pods: tuple[Pod, ...] = ()
    last_node: Node | None = None
    # The pods that were deleted last, as they then were.
    deleted_pods: tuple[Pod, ...] = ()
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
    def node_is_stopping(self) -> bool:
        return self.maintenance or bool(self.node and self.node.shutting_down)

    @property
    def vbar_agent_leaving(self) -> bool:
        vbar = self.vbar_container
        return self.node_is_stopping or bool(vbar and vbar[0].terminating)

    def pod_of(self, cgroup: str) -> Pod | None:
        return next((pod for pod in self.last_pods if pod.owns(cgroup)), None)

    @property
    def vbar_container(self) -> tuple[Pod, Container] | None:
        found = [(pod, each) for pod in self.last_pods if not pod.finished and (each := pod.vbar_container)]
        # Under the DRA driver it runs in another namespace.
        return max(
            found, key=lambda pair: (pair[0].namespace == "kube-system", pair[1].running), default=None
        )
