"""How a TPU job's kubelets, its controller and its JAX processes behave. It knows nothing of `slice`.

- A Job's first failed pod fails it, and the controller deletes the pods that still run. The failed pod stays.
  With a limit for each index it is `patient`, and leaves them to fail by themselves.
- A JobSet does the same through its Jobs, and deletes every pod when it restarts.
- A LeaderWorkerSet's containers always restart. Its controller then recreates the group, with the same names.
- KubeRay replaces only the pod that failed. The others run on, though their tasks let go of the chips.
- A JAX process that loses a peer ends within seconds, or else when the heartbeat times out after 100 s.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from math import inf
from random import Random

from benchmarks import mock_pods as pods
from benchmarks.mock_cluster import Cluster, Node, Pod
from tpuguard.model.events import Event, Kind, about
from tpuguard.model.job import JOB, JOBSET, LABELS, LEADER_WORKER_SET, POD, RAY_CLUSTER, JobId

NAMESPACE = "ml"
TOPOLOGIES = {2: "2x4", 4: "4x4", 8: "4x8", 16: "8x8", 32: "8x16", 64: "16x16"}
# How long jax.distributed.initialize waits for every process.
JOIN_TIMEOUT = 300
NO_ROOM = "0/9 nodes are available: 1 node(s) had untolerated taint, 8 Insufficient google.com/tpu."


class Ending(StrEnum):
    """What becomes of a job that has failed."""

    KEPT = auto()
    DELETED = auto()
    RESTARTED = auto()


@dataclass(frozen=True)
class Shape:
    kind: str
    hosts: int
    slices: int
    ending: Ending


class Job:
    """`time` is that of the last thing that has happened. Each method moves it on."""

    def __init__(
        self, cluster: Cluster, shape: Shape, chance: Random, time: float, name: str = "llama"
    ) -> None:
        self.cluster, self.shape, self.chance, self.time = cluster, shape, chance, time
        self.id, self.attempt, self.created = JobId(NAMESPACE, shape.kind, name), -1, pods.stamp(time)
        self.nodes = [
            cluster.add_node(
                f"{name}-tpu-{number}-{self._suffix()}",
                {"gke-tpu-accelerator": "tpu-v6e-slice", "gke-accelerator-count": "4"}
                | {"gke-nodepool": f"{name}-{number}", "gke-tpu-topology": TOPOLOGIES[shape.hosts]},
                time - 7200,
            )
            for number in range(shape.slices)
            for _ in range(shape.hosts)
        ]
        self.workers: list[Pod] = []
        self.head: Pod | None = None
        self.has_head = shape.kind == RAY_CLUSTER
        self.init = self.sidecar = False
        self.policy = "Always" if shape.kind == LEADER_WORKER_SET else "Never"
        self.patient = shape.kind in (JOB, JOBSET) and chance.random() < 0.3
        # How its processes take a SIGTERM: they die, they save and leave, or a shell ignores it.
        self.stop_code = chance.choice((143, 143, 0, 137))
        self.peer_code = chance.choice((1, 134))
        self.notices_after = chance.choice((chance.uniform(4, 30), 100, 100))
        # The rank to which it happens.
        self.rank = chance.randrange(len(self.nodes))
        self._record({})

    @property
    def victim(self) -> Pod:
        return self.workers[self.rank]

    @property
    def others(self) -> list[Pod]:
        return [pod for pod in self.workers if pod is not self.victim]

    @property
    def present(self) -> list[Pod]:
        return [pod for pod in (*self.workers, self.head) if pod and not pod.removed]

    def wait(self, least: float, most: float) -> float:
        self.time += self.chance.uniform(least, most)
        return self.time

    def soon(self, most: float, after: float | None = None) -> float:
        """A time for one of several things that happen side by side."""
        time = (after or self.time) + self.chance.uniform(0, most)
        self.cluster.now = max(self.cluster.now, time)
        return time

    def catch_up(self) -> None:
        self.time = max(self.time, self.cluster.now)

    # What a kubelet and an agent do with one pod.

    def tell(self, pod: Pod, time: float, reason: str, message: str, container: str = pods.MAIN) -> None:
        path = f"spec.{'containers' if container == pods.MAIN else 'initContainers'}{{{container}}}"
        host = pod.node.name * (reason not in ("Scheduled", "FailedScheduling", "Preempted"))
        self.cluster.event(
            time, JobId(NAMESPACE, POD, pod.name), reason, message, host, path * bool(host and container)
        )

    def tell_of_node(self, node: Node, time: float, reason: str, message: str = "") -> None:
        message = message or f"Node {node.name} status is now: {reason}"
        self.cluster.event(time, JobId("", "Node", node.name), reason, message)

    def place(self, pod: Pod, time: float, *, accepted: bool = True) -> None:
        pod.update(time, (pods.scheduled if accepted else pods.bound)(pod.item, pod.node.name, time))
        self.tell(pod, time, "Scheduled", f"Successfully assigned {NAMESPACE}/{pod.name} to {pod.node.name}")

    def start(self, pod: Pod, time: float, *, opens: bool = True) -> None:
        for name in [pods.SIDECAR] * self.sidecar + [pods.INIT] * self.init + [pods.MAIN]:
            self.tell(pod, time, "Started", f"Started container {name}", name)
        pod.update(time, pods.running(pod.item, time))
        if opens and pod.node.has_chips:
            self.open(pod, self.soon(3, time + 5))

    def open(self, pod: Pod, time: float) -> None:
        pod.holds_chips = True
        self._note(pod, time, Kind.JOB_START, "started")

    def close(self, pod: Pod, time: float) -> None:
        if pod.holds_chips:
            pod.holds_chips = False
            self._note(pod, time, Kind.JOB_END, "ended, or closed its chips")
            for name in ("JobHung", "SliceError", "JobStopped"):
                pod.node.resolve(name, time + 1)

    def exit(self, pod: Pod, time: float, code: int, reason: str = "") -> None:
        """A process lets go of its chips first, and its container ends once its memory is freed."""
        self.close(pod, time)
        ended = self.soon(2, time)
        pod.update(ended, pods.exited(pod.item, ended, code, reason))

    def delete(self, pod: Pod, time: float, crashes_at: float = inf) -> None:
        """It may crash by itself before it has obeyed. A dead node never confirms a deletion."""
        pod.update(time, pods.deleted(pod.item, time))
        if pod.node.down_at < inf and pod.is_placed and not pod.node.deleted:
            return
        if pod.is_running and not pod.node.deleted:
            self.tell(pod, time, "Killing", f"Stopping container {pods.MAIN}")
            obeys_at = time + {143: 0, 0: 10, 137: pods.GRACE}[self.stop_code] + self.chance.random()
            self.exit(
                pod, min(obeys_at, crashes_at), self.stop_code if obeys_at < crashes_at else self.peer_code
            )
        pod.removed = True

    # What the controller does.

    def create(self, ranks: Iterable[int] | None = None) -> list[Pod]:
        """The new pods, not yet placed."""
        if ranks is None:
            self.attempt, self.workers, ranks = self.attempt + 1, [], range(len(self.nodes))
            self._record({})
            if self.has_head:
                node = self.cluster.add_node("cpu-0", {"gke-nodepool": "cpu"}, self.time - 7200)
                middle = "head" if self.shape.kind == RAY_CLUSTER else "pathways-head-0-0"
                self.head = self._new(f"{self.id.name}-{middle}-{self._suffix()}", node)
                self.launch([self.head])
        made = {rank: self._new(self._name(rank), self.nodes[rank]) for rank in ranks}
        self.workers = list((dict(enumerate(self.workers)) | made).values())
        return list(made.values())

    def launch(self, which: Iterable[Pod]) -> None:
        spread = self.chance.choice((2, 10, 40))
        for pod in which:
            if pod.node.takes_pods:
                self.place(pod, placed := self.soon(1))
                self.start(pod, self.soon(spread, placed + 2))
            else:
                pod.update(self.time, pods.unschedulable(pod.item, self.time, NO_ROOM))
                self.tell(pod, self.time, "FailedScheduling", NO_ROOM)

    def run(self, least: float = 400, most: float = 5000) -> float:
        """It starts, and works for a while."""
        self.launch(self.create())
        self.catch_up()
        return self.wait(least, most)

    def collapse(self, known_at: float = inf, *, lost_at: float | None = None) -> None:
        """A worker was lost, and Kubernetes learnt of it at `known_at`. The rest follows by itself."""
        alive = [pod for pod in self.workers if pod.is_running and pod.node.down_at == inf]
        noticed = (lost_at or self.time) + self.notices_after
        crashes = {pod: noticed + self.chance.uniform(0, 4) for pod in alive}
        self.fail(crashes, known_at)

    def fail(
        self,
        crashes: dict[Pod, float],
        known_at: float = inf,
        end: Callable[[Pod, float], None] | None = None,
    ) -> None:
        """Each of those pods would `end` at that time, unless the controller stops it first."""
        if self.shape.kind == RAY_CLUSTER and not end:
            self._fail_as_ray(crashes)
            return
        told_at = min((known_at, *(time + 2 for time in crashes.values()))) + self.chance.uniform(1, 4)
        for pod, time in crashes.items():
            if time < told_at or self.patient:
                (end or (lambda pod, time: self.exit(pod, time, self.peer_code)))(pod, time)
        if self.patient:
            self.catch_up()
            told_at = self.time + 1
        for pod in self.present:
            if self.policy == "Always" or pod.item["status"]["phase"] not in ("Failed", "Succeeded"):
                time = self.soon(0.5 + len(self.workers) / 20, told_at)
                self.delete(pod, time, crashes.get(pod, inf))
        self.catch_up()
        self._conclude()

    def stop(self, reason: str = "", message: str = "", condition: str = "") -> None:
        """The controller deletes every pod, for a reason that it may give."""
        began = self.time
        for pod in self.present:
            self.delete(pod, self.soon(0.5 + len(self.workers) / 20), began + 10 + self.notices_after)
        self.catch_up()
        if reason:
            time = self.time if condition == "Failed" else began
            self.cluster.event(time, self.id, reason, message)
            self._record({"type": condition, "reason": reason, "lastTransitionTime": pods.stamp(time)})
        else:
            self.cluster.objects.clear()

    def restart(self) -> None:
        for pod in self.present:
            self.delete(pod, self.soon(1))
        self.catch_up()
        # The old pods must be gone first.
        if not self.present:
            self.wait(1, 10)
            self.launch(self.create())
            self.catch_up()

    def time_out(self, waiting: Collection[Pod]) -> None:
        """Those pods wait for one that never joins. They may be found waiting, or having given up."""
        self.catch_up()
        if self.chance.random() < 0.5 and self.shape.kind != RAY_CLUSTER:
            self.fail({pod: pod.versions[-1][0] + JOIN_TIMEOUT + 8 for pod in waiting})
        else:
            self.wait(30, 60)

    def _conclude(self) -> None:
        kind, ending = self.shape.kind, self.shape.ending
        if kind in (JOB, JOBSET):
            name = f"{self.id.name}-w-{self.rank // self.shape.hosts}" if kind == JOBSET else self.id.name
            message = "Job has reached the specified backoff limit"
            self.cluster.event(self.time, JobId(NAMESPACE, JOB, name), "BackoffLimitExceeded", message)
        if kind == LEADER_WORKER_SET:
            self.cluster.event(self.time, self.id, "RecreateGroupOnPodRestart", "Recreating the group 0")
        if ending is Ending.RESTARTED or kind == LEADER_WORKER_SET:
            if kind == JOBSET:
                self.cluster.event(self.time, self.id, "RestartJobSetFailurePolicyAction", "restarting")
            self.restart()
            return
        reason = "FailedJobs" if kind == JOBSET else "BackoffLimitExceeded"
        self._record({"type": "Failed", "reason": reason, "lastTransitionTime": pods.stamp(self.time)})
        if kind == JOBSET:
            self.cluster.event(self.time, self.id, reason, "jobset failed due to one or more job failures")
        if ending is Ending.DELETED:
            self.wait(5, 120)
            self.stop()

    def _fail_as_ray(self, crashes: dict[Pod, float]) -> None:
        ended = [n for n, pod in enumerate(self.workers) if not pod.is_running]
        for pod in (self.workers[rank] for rank in ended if not self.workers[rank].removed):
            self.delete(pod, self.soon(3, pod.versions[-1][0] + 1))
        self.catch_up()
        self.launch(self.create(ended))
        for pod, time in crashes.items():
            self.close(pod, self.soon(0, time))
        self.catch_up()
        self.wait(10, 60)
        if self.shape.ending is Ending.DELETED:
            self.stop()
        elif self.shape.ending is Ending.RESTARTED and all(node.takes_pods for node in self.nodes):
            for pod in (each for each in self.workers if not each.holds_chips):
                self.open(pod, self.soon(3))

    def _record(self, condition: dict[str, str]) -> None:
        if self.shape.kind in (JOB, JOBSET):
            self.cluster.objects[f"{self.shape.kind.lower()}s"] = {
                "metadata": {"namespace": NAMESPACE, "name": self.id.name, "creationTimestamp": self.created},
                "status": {"conditions": [condition | {"status": "True"}] * bool(condition)},
            }

    def _new(self, name: str, node: Node) -> Pod:
        labels = {LABELS[self.shape.kind]: self.id.name}
        if self.shape.kind == JOBSET:
            labels |= {
                LABELS[JOB]: name.rsplit("-", 2)[0],
                "jobset.sigs.k8s.io/restart-attempt": str(self.attempt),
            }
        item = pods.new(
            NAMESPACE,
            name,
            labels,
            self.time,
            chips=4 * node.has_chips,
            restart=self.policy,
            init=self.init,
            sidecar=self.sidecar,
        )
        if self.shape.kind in (JOB, JOBSET):
            item["spec"]["hostname"] = name.rpartition("-")[0]
        self.cluster.pods.append(pod := Pod(node, [(self.time, item)]))
        return pod

    def _name(self, rank: int) -> str:
        name, (number, index) = self.id.name, divmod(rank, self.shape.hosts)
        return {
            JOBSET: f"{name}-w-{number}-{index}-{self._suffix()}",
            JOB: f"{name}-{rank}-{self._suffix()}",
            LEADER_WORKER_SET: f"{name}-0-{rank}" if rank else f"{name}-0",
            RAY_CLUSTER: f"{name}-tpu-worker-{self._suffix()}",
        }[self.shape.kind]

    def _suffix(self) -> str:
        return "".join(self.chance.choices("bcdfghjklmnpqrstvwxz2456789", k=5))

    def _note(self, pod: Pod, time: float, kind: Kind, words: str) -> None:
        """An agent looks once a second."""
        name = f"{NAMESPACE}/{pod.name}"
        pod.node.history.append(
            about(Event(self.soon(1, time), kind, name, f"{name} {words}."), pod.job, pod.name)
        )
