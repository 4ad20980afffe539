"""Kinds of failure and of non-failure. Each plays what happens to a job, and returns the truth of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from math import inf

from benchmarks import mock_pods as pods
from benchmarks.mock_cluster import GKE, Node, Pod
from benchmarks.mock_job import NAMESPACE, TOPOLOGIES, Ending, Job
from tpuguard.model.events import Event, Kind
from tpuguard.model.job import JOB, JOBSET, LEADER_WORKER_SET, RAY_CLUSTER, JobId
from tpuguard.slice.causes import Cause

BATCH = (JOBSET, JOB)
# Under Ray a program's error ends a task, and no container.
NOT_RAY = (*BATCH, LEADER_WORKER_SET)
ALL = (*NOT_RAY, RAY_CLUSTER)
LOW_ON_DISK = "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi, available: 9Gi."


@dataclass(frozen=True)
class Truth:
    cause: Cause
    # Any of them is right as the first suspect. With none, there must be no suspect.
    suspects: Collection[Node] = ()
    # They had a part in the cause, and are still not to be named.
    involved: Collection[Node] = ()


Play = Callable[[Job], Truth]


@dataclass(frozen=True)
class Failure:
    play: Play
    jobs: tuple[str, ...] = ALL
    # Kubernetes never learns of it, so it is played only on hosts that have an agent.
    needs_agents: bool = False
    least_hosts: int = 2
    # The public report from which it was written.
    source: str = ""

    @property
    def name(self) -> str:
        return self.play.__name__


KINDS: list[Failure] = []


def kind(
    jobs: tuple[str, ...] = ALL, *, needs_agents: bool = False, least_hosts: int = 2, source: str = ""
) -> Callable[[Play], Play]:
    def register(play: Play) -> Play:
        KINDS.append(Failure(play, jobs, needs_agents, least_hosts, source))
        return play

    return register


def one_dies(job: Job, code: int, reason: str = "") -> Truth:
    job.exit(victim := job.victim, job.time, code, reason)
    job.collapse(victim.versions[-1][0])
    return Truth(Cause.POD, [victim.node])


def one_is_held_up(job: Job, hold: Callable[[Pod], None]) -> Truth:
    job.create()
    job.launch(job.others)
    job.place(victim := job.victim, job.soon(1))
    hold(victim)
    job.time_out(job.others)
    return Truth(Cause.POD, [victim.node])


def all_hang(job: Job, which: Collection[Pod]) -> None:
    job.wait(60, 300)
    for pod in which:
        pod.node.alert("JobHung", job.soon(30), "The job reports a hang.", job.id)
        pod.node.duty = 0
    job.catch_up()


def ends(job: Job, ending: Ending) -> None:
    job.shape = replace(job.shape, ending=ending)


# One pod.


@kind()
def one_pod_out_of_memory(job: Job) -> Truth:
    job.run()
    return one_dies(job, 137, "OOMKilled")


@kind()
def out_of_memory_and_every_pod_deleted(job: Job) -> Truth:
    ends(job, Ending.RESTARTED if job.shape.ending is Ending.RESTARTED else Ending.DELETED)
    return one_pod_out_of_memory(job)


@kind(NOT_RAY)
def one_pod_raises_an_error(job: Job) -> Truth:
    job.run()
    return one_dies(job, 1)


@kind()
def one_pod_segfaults(job: Job) -> Truth:
    job.run()
    return one_dies(job, 139)


@kind(BATCH)
def one_pod_is_slow_to_exit_after_its_error(job: Job) -> Truth:
    job.run()
    job.close(victim := job.victim, job.time)
    job.exit(victim, job.time + min(20, job.notices_after / 2), 1)
    job.collapse(victim.versions[-1][0])
    return Truth(Cause.POD, [victim.node])


@kind(BATCH, least_hosts=4)
def one_pod_leaves_with_code_0(job: Job) -> Truth:
    job.run()
    job.exit(victim := job.victim, job.time, 0)
    job.collapse()
    return Truth(Cause.POD, [victim.node])


def pull_fails(job: Job, pod: Pod) -> None:
    pod.update(time := job.soon(3, job.time + 2), pods.waiting(pod.item, "ErrImagePull", "not found"))
    pod.update(time + 12, pods.image_missing(pod.item))
    job.tell(pod, time, "Failed", f'Failed to pull image "{pods.IMAGE}": not found')


@kind()
def one_pod_cannot_pull_its_image(job: Job) -> Truth:
    return one_is_held_up(job, lambda pod: pull_fails(job, pod))


def init_fails(job: Job, pod: Pod, time: float) -> None:
    job.tell(pod, time - 1, "Started", f"Started container {pods.INIT}", pods.INIT)
    pod.update(time, pods.init_failing(pod.item, time))


@kind()
def one_init_container_fails(job: Job) -> Truth:
    job.init = True
    job.create()
    job.launch(job.others)
    job.place(victim := job.victim, job.soon(1))
    job.catch_up()
    init_fails(job, victim, job.wait(1, 20))
    job.notices_after = 300
    job.collapse(job.time)
    return Truth(Cause.POD, [victim.node])


@kind()
def one_pod_cannot_mount_its_volume(job: Job) -> Truth:
    message = 'MountVolume.SetUp failed for volume "data": rpc error: code = Internal'
    return one_is_held_up(
        job, lambda pod: job.tell(pod, job.soon(5, job.time + 2), "FailedMount", message, "")
    )


@kind(NOT_RAY)
def one_pod_fails_its_liveness_probe(job: Job) -> Truth:
    job.run()
    job.tell(job.victim, job.time, "Unhealthy", "Liveness probe failed: connection refused")
    job.tell(
        job.victim, job.time, "Killing", f"Container {pods.MAIN} failed liveness probe, will be restarted"
    )
    job.wait(pods.GRACE, pods.GRACE)
    return one_dies(job, 137)


@kind()
def one_pod_passes_its_storage_limit(job: Job) -> Truth:
    job.run()
    evict(
        job,
        victim := job.victim,
        "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.",
    )
    return Truth(Cause.POD, [victim.node])


@kind(BATCH)
def a_sidecar_runs_out_of_memory_and_its_worker_fails(job: Job) -> Truth:
    job.sidecar = True
    job.run()
    job.victim.update(job.time, pods.exited(job.victim.item, job.time, 137, "OOMKilled", pods.SIDECAR))
    job.wait(1, 30)
    return one_dies(job, 1)


@kind((JOBSET,))
def one_worker_dies_and_all_restart_in_place(job: Job) -> Truth:
    job.policy = "OnFailure"
    job.run()
    job.exit(job.victim, job.time, *job.chance.choice(((1, "Error"), (137, "OOMKilled"))))
    job.wait(8, 16)
    for pod in job.workers:
        job.close(pod, time := job.soon(1))
        pod.update(time + 3, pods.restarted_in_place(pod.item, time + 3))
        job.tell(pod, time + 3, "Started", f"Started container {pods.MAIN}")
        job.open(pod, time + 9)
    return Truth(Cause.POD, [job.victim.node])


@kind((JOBSET, RAY_CLUSTER))
def the_head_runs_out_of_memory(job: Job) -> Truth:
    job.has_head = True
    job.run()
    head = job.head
    assert head
    job.exit(head, job.time, 137, "OOMKilled")
    job.collapse(job.time + 2)
    return Truth(Cause.POD, [head.node])


@kind(needs_agents=True)
def a_process_is_stopped_after_an_older_crash(job: Job) -> Truth:
    job.run(100, 300)
    crash(job.chance.choice(job.others).node, job.time)
    job.wait(900, 1500)
    job.victim.node.alert("JobStopped", job.time + 30, "Process 7 (python3) has been stopped.", job.id)
    all_hang(job, job.others)
    job.wait(500, 700)
    return Truth(Cause.POD, [job.victim.node])


@kind(BATCH, needs_agents=True, least_hosts=4)
def one_process_never_opens_its_chips(job: Job) -> Truth:
    job.create()
    job.launch(job.others)
    job.place(victim := job.victim, job.soon(1))
    job.start(victim, job.soon(5, job.time + 2), opens=False)
    job.fail({pod: pod.versions[-1][0] + 308 for pod in job.others})
    return Truth(Cause.POD, [victim.node])


@kind(BATCH, least_hosts=4)
def one_process_deadlocks_and_the_rest_time_out(job: Job) -> Truth:
    job.run()
    job.wait(300, 600)
    job.fail({pod: job.time + job.chance.uniform(0, 4) for pod in job.others})
    return Truth(Cause.POD, [job.victim.node])


@kind((JOBSET, LEADER_WORKER_SET))
def the_same_pod_fails_in_every_attempt(job: Job) -> Truth:
    ends(job, Ending.RESTARTED)
    job.run(100, 300)
    for _ in range(3):
        one_dies(job, 1)
        job.wait(60, 200)
    return one_dies(job, 1)


@kind((JOBSET, LEADER_WORKER_SET), least_hosts=4)
def another_pod_fails_after_an_earlier_preemption(job: Job) -> Truth:
    ending = job.shape.ending
    ends(job, Ending.RESTARTED)
    one_pod_is_preempted(job)
    ends(job, ending)
    job.rank = (job.rank + 1) % len(job.nodes)
    job.wait(100, 1200)
    return one_dies(job, 137, "OOMKilled")


@kind(least_hosts=4)
def a_slice_spans_two_pools(job: Job) -> Truth:
    for number, node in enumerate(job.nodes):
        pool = node.labels[f"{GKE}gke-nodepool"]
        node.labels |= {f"{GKE}gke-nodepool": f"{pool}-{number % 2}", f"{GKE}gke-tpu-slice": pool}
    job.notices_after, job.patient = 20, job.shape.kind in BATCH
    job.run()
    return one_dies(job, 139 if job.shape.kind == RAY_CLUSTER else 1)


# One host.


def evict(job: Job, pod: Pod, message: str) -> None:
    job.tell(pod, job.time, "Evicted", message, "")
    job.tell(pod, job.time, "Killing", f"Stopping container {pods.MAIN}")
    job.close(pod, job.wait(0, 2))
    pod.update(
        job.time + 1, pods.evicted(pod.item, job.time + 1, message, for_its_own_limit="limit" in message)
    )
    job.collapse(job.time + 2)


@kind()
def evicted_for_disk_pressure(job: Job) -> Truth:
    job.run()
    (node := job.victim.node).set("DiskPressure", "True", job.time, "kubelet has disk pressure")
    job.tell_of_node(node, job.time, "NodeHasDiskPressure")
    evict(job, job.victim, LOW_ON_DISK)
    return Truth(Cause.HOST, [node])


@kind()
def refused_for_lack_of_chips(job: Job) -> Truth:
    job.create()
    job.launch(job.others)
    job.place(victim := job.victim, time := job.soon(1), accepted=False)
    why = (
        "Allocate failed due to no healthy devices present; cannot allocate unhealthy devices google.com/tpu"
    )
    victim.update(
        time, pods.refused(victim.item, time, "UnexpectedAdmissionError", f"Pod was rejected: {why}")
    )
    job.tell(victim, time, "UnexpectedAdmissionError", why, "")
    victim.node.allocatable, job.notices_after = 0, 300
    job.catch_up()
    job.collapse(job.time)
    return Truth(Cause.HOST, [victim.node])


@kind(least_hosts=4)
def one_node_offers_no_chips(job: Job) -> Truth:
    (node := job.nodes[job.rank]).allocatable = 0
    job.launch(job.create())
    job.time_out(job.others)
    return Truth(Cause.HOST, [node])


def goes_down(job: Job, node: Node) -> None:
    node.down_at = job.time
    node.set(
        "Ready", "Unknown", noticed := job.soon(10, job.time + 40), "Kubelet stopped posting node status."
    )
    job.tell_of_node(node, noticed, "NodeNotReady")


@kind()
def a_node_dies(job: Job) -> Truth:
    job.run()
    goes_down(job, node := job.victim.node)
    job.collapse()
    return Truth(Cause.HOST, [node])


@kind(least_hosts=4)
def a_node_dies_and_is_deleted(job: Job) -> Truth:
    truth = a_node_dies(job)
    for node in truth.suspects:
        node.deleted = True
        job.tell_of_node(node, job.wait(60, 300), "RemovingNode")
        for pod in job.cluster.pods:
            pod.removed |= pod.node is node and pod.is_placed
    return truth


@kind(BATCH)
def a_node_reboots(job: Job) -> Truth:
    ends(job, Ending.KEPT)
    went = job.run()
    goes_down(job, node := (victim := job.victim).node)
    job.collapse()
    back = job.wait(30, 120)
    node.down_at, victim.holds_chips = inf, False
    node.set("Ready", "True", back)
    node.history.append(Event(back + 20, Kind.GAP, "", "The host restarted.", earliest=went))
    job.tell_of_node(node, back, "Rebooted", f"Node {node.name} has been rebooted")
    job.tell_of_node(node, back, "NodeReady")
    victim.update(back, pods.exited(victim.item, back, 255, "Unknown"))
    victim.removed = "deletionTimestamp" in victim.item["metadata"]
    job.wait(30, 60)
    return Truth(Cause.HOST, [node])


def crash(node: Node, time: float, reason: str = "Segfault", collector: str | None = None) -> None:
    message = f"vbar_control_agent crashed ({reason})."
    node.history.append(
        Event(time, Kind.VBAR_AGENT_CRASH, "vbar_control_agent", message, reason=reason, detail=collector)
    )


def a_fault_breaks_the_slice(job: Job) -> Truth:
    """Every process loses the slice at once, so the faulty host's need not be the first to end."""
    node = job.victim.node
    job.collapse()
    return Truth(Cause.HOST, [node])


@kind(needs_agents=True)
def the_vbar_agent_runs_out_of_memory(job: Job) -> Truth:
    job.run()
    crash(job.victim.node, job.time, "OOMKilled")
    return a_fault_breaks_the_slice(job)


@kind(needs_agents=True)
def an_unguarded_collector_crashes_the_vbar_agent(job: Job) -> Truth:
    message = "Process 41 (wandb-symon) polls TPU metrics with no guard. Install tpuguard-job."
    job.run()
    for node in job.nodes:
        node.alert("UnguardedCollector", job.time - 300, message, job.id)
    crash(job.victim.node, job.time, collector=message)
    truth = a_fault_breaks_the_slice(job)
    for node in job.nodes:
        node.resolve("UnguardedCollector", job.time)
    return truth


@kind(needs_agents=True)
def a_chip_goes_missing(job: Job) -> Truth:
    job.run()
    job.victim.node.alert("ChipMissing", job.soon(2), "The chip 0000:00:05.0 has gone.")
    return a_fault_breaks_the_slice(job)


@kind(BATCH, needs_agents=True)
def a_leftover_process_keeps_the_chips(job: Job) -> Truth:
    (node := job.nodes[job.rank]).alert("LeftoverHolder", job.time - 600, "Process 9 keeps the chips.")
    job.create()
    job.launch(job.others)
    job.place(job.victim, job.soon(1))
    job.start(job.victim, job.soon(5, job.time + 2), opens=False)
    job.catch_up()
    job.notices_after = 300
    ends(job, Ending.KEPT)
    one_dies(job, 1)
    return Truth(Cause.HOST, [node])


@kind(NOT_RAY, needs_agents=True, least_hosts=4)
def a_slice_error_names_another_worker(job: Job) -> Truth:
    job.rank = job.rank or 2
    job.run()
    name = job.victim.item["spec"].get("hostname", job.victim.name)
    message = f"The job reports a slice error: lost the session from worker {name}.llama:8471"
    job.nodes[0].alert("SliceError", job.time, message, job.id)
    return a_fault_breaks_the_slice(job)


@kind(needs_agents=True)
def a_bad_link_hangs_the_job(job: Job) -> Truth:
    job.run()
    job.victim.node.alert("IciLinkUnhealthy", job.time + 30, "The link ici0 has the health 10.")
    all_hang(job, job.workers)
    return Truth(Cause.HOST, [job.victim.node])


@kind(needs_agents=True, least_hosts=4)
def one_host_straggles(job: Job) -> Truth:
    job.run()
    for node in job.nodes:
        node.duty = job.chance.gauss(0.95 if node is job.victim.node else 0.55, 0.01)
    return Truth(Cause.HOST, [job.victim.node])


# All hosts alike.


@kind(NOT_RAY)
def a_bug_hits_every_host_at_one_step(job: Job) -> Truth:
    job.run()
    job.peer_code = 1
    job.fail({pod: job.time + job.chance.uniform(0, 2) for pod in job.workers})
    return Truth(Cause.PROGRAM)


@kind(BATCH)
def a_bug_hits_every_host_as_it_starts(job: Job) -> Truth:
    """Each gets as far as the barrier at which they meet, and fails just after it."""
    job.run(3, 20)
    job.peer_code = 1
    job.fail({pod: job.time + job.chance.uniform(0, 4) for pod in job.workers})
    return Truth(Cause.PROGRAM)


@kind(BATCH)
def an_import_fails_on_every_host(job: Job) -> Truth:
    """Each fails equally soon after its own start. The controller may stop the late ones before they do."""
    spread, takes, job.peer_code = job.chance.choice((2, 10, 40)), job.chance.uniform(2, 20), 1
    starts = {pod: job.time + 3 + job.chance.uniform(0, spread) for pod in job.create()}
    last_start = inf if job.patient else min(starts.values()) + takes + 3
    for pod, time in starts.items():
        job.place(pod, job.time)
        if time < last_start:
            job.start(pod, time, opens=False)
    job.fail({pod: time + takes for pod, time in starts.items() if pod.is_running})
    return Truth(Cause.PROGRAM)


@kind(NOT_RAY)
def every_host_runs_out_of_memory(job: Job) -> Truth:
    job.run()
    crashes = {pod: job.time + job.chance.uniform(0, 3) for pod in job.workers}
    job.fail(crashes, end=lambda pod, time: job.exit(pod, time, 137, "OOMKilled"))
    return Truth(Cause.PROGRAM)


@kind((JOBSET, LEADER_WORKER_SET), least_hosts=4)
def a_leak_kills_another_host_in_each_attempt(job: Job) -> Truth:
    ends(job, Ending.RESTARTED)
    job.run(200, 300)
    for rank in job.chance.sample(range(len(job.nodes)), 4):
        job.rank = rank
        job.wait(100, 200)
        one_dies(job, 137, "OOMKilled")
    return Truth(Cause.PROGRAM)


@kind()
def no_pod_can_pull_its_image(job: Job) -> Truth:
    for pod in job.create():
        job.place(pod, job.soon(1))
        pull_fails(job, pod)
    job.wait(20, 600)
    return Truth(Cause.NEVER_STARTED)


@kind((LEADER_WORKER_SET, JOBSET, JOB))
def every_init_container_fails(job: Job) -> Truth:
    job.init, job.policy = True, job.policy.replace("Never", "OnFailure")
    for pod in job.create():
        job.place(pod, job.soon(1))
        init_fails(job, pod, job.soon(10, job.time + 3))
    return Truth(Cause.NEVER_STARTED)


@kind()
def no_pod_finds_a_node(job: Job) -> Truth:
    for node in job.nodes:
        node.deleted = True
    job.launch(job.create())
    job.wait(60, 3000)
    return Truth(Cause.NEVER_STARTED)


def suspend(job: Job) -> None:
    job.stop("Suspended" if job.shape.kind == JOB else "SuspendedJobs", "It is suspended", "Suspended")


@kind(BATCH)
def it_waits_in_its_queue(job: Job) -> Truth:
    suspend(job)
    job.wait(60, 3000)
    return Truth(Cause.NEVER_STARTED)


# Interruptions.


@kind()
def somebody_deletes_the_job(job: Job) -> Truth:
    job.run()
    job.stop()
    return Truth(Cause.INTERRUPTED)


def one_is_removed(job: Job) -> Truth:
    job.delete(victim := job.victim, job.time)
    # A Job counts a pod as failed once it is being deleted.
    job.collapse(job.time, lost_at=victim.versions[-1][0])
    return Truth(Cause.INTERRUPTED, involved=[victim.node])


@kind()
def somebody_deletes_one_pod(job: Job) -> Truth:
    job.run()
    return one_is_removed(job)


@kind()
def one_pod_is_preempted(job: Job) -> Truth:
    job.run()
    job.victim.update(job.time, pods.preempted(job.victim.item, job.time))
    job.tell(job.victim, job.time, "Preempted", f"Preempted by pod 1f3a on node {job.victim.node.name}")
    return one_is_removed(job)


@kind()
def a_node_is_drained(job: Job) -> Truth:
    job.run()
    job.victim.node.spec["unschedulable"] = True
    job.tell_of_node(job.victim.node, job.time, "NodeNotSchedulable")
    item = pods.disrupted(job.victim.item, job.wait(1, 5), "EvictionByEvictionAPI", "Eviction API: evicting")
    job.victim.update(job.time, item)
    return one_is_removed(job)


@kind((JOB,))
def it_passes_its_deadline(job: Job) -> Truth:
    job.run()
    job.stop("DeadlineExceeded", "Job was active longer than specified deadline", "Failed")
    return Truth(Cause.INTERRUPTED)


@kind(BATCH)
def its_queue_takes_the_quota_back(job: Job) -> Truth:
    job.run()
    workload = JobId(NAMESPACE, "Workload", f"{job.shape.kind.lower()}-{job.id.name}-3f9a1")
    job.cluster.event(job.time, workload, "Preempted", "Preempted to accommodate a workload")
    suspend(job)
    return Truth(Cause.INTERRUPTED)


def shuts_down(job: Job, pod: Pod) -> None:
    message, time = "Pod was terminated in response to imminent node shutdown.", job.soon(2)
    pod.node.set("Ready", "False", time, "node is shutting down")
    job.tell_of_node(pod.node, time, "Shutdown", "Shutdown manager detected shutdown event")
    job.tell_of_node(pod.node, time, "NodeNotReady")
    job.tell(pod, time, "Killing", f"Stopping container {pods.MAIN}")
    ended = job.soon(1, time + (0 if job.stop_code == 143 else 15))
    job.close(pod, ended)
    item = pods.disrupted(pod.item, ended, "TerminationByKubelet", message)
    pod.update(ended, pods.killed_by_kubelet(item, ended, "Terminated", message, job.stop_code or 137))
    pod.node.down_at = time + 30


@kind()
def a_spot_node_shuts_down(job: Job) -> Truth:
    job.run()
    shuts_down(job, victim := job.victim)
    job.catch_up()
    job.collapse(job.time)
    return Truth(Cause.INTERRUPTED, [victim.node])


@kind(BATCH)
def a_whole_spot_slice_shuts_down(job: Job) -> Truth:
    job.run()
    lost = job.workers[: job.shape.hosts]
    for pod in lost:
        shuts_down(job, pod)
    job.catch_up()
    job.collapse(job.time)
    nodes = [pod.node for pod in lost]
    return Truth(Cause.INTERRUPTED, nodes if job.shape.slices > 1 else (), nodes)


@kind()
def a_node_goes_into_maintenance(job: Job) -> Truth:
    job.run()
    (node := job.victim.node).labels[f"{GKE}active-node-maintenance"] = "ONGOING"
    node.spec["taints"] = [{"key": f"{GKE}impending-node-termination", "effect": "NoSchedule"}]
    node.history.append(Event(job.time, Kind.HOLD, "maintenance", "Not reading: maintenance."))
    job.wait(1, 120)
    one_is_removed(job)
    return Truth(Cause.INTERRUPTED, [node])


# Nothing is wrong.


@kind()
def it_runs_well(job: Job) -> Truth:
    job.run()
    return Truth(Cause.NONE)


@kind(BATCH)
def it_completes_and_one_host_saves_last(job: Job) -> Truth:
    job.run()
    for pod in job.workers:
        job.exit(pod, job.soon(200 if pod is job.workers[0] else 15), 0)
    job.catch_up()
    job.cluster.event(job.time, job.id, "Completed" if job.shape.kind == JOB else "AllJobsCompleted", "Done")
    return Truth(Cause.NONE)


def neighbour(job: Job) -> Job:
    """Another job, in the other half of the pool."""
    other = Job(job.cluster, replace(job.shape, kind=LEADER_WORKER_SET), job.chance, job.time, "gemma")
    job.run()
    other.run(1, 2)
    for node in (*job.nodes, *other.nodes):
        node.labels |= {f"{GKE}gke-nodepool": "shared", f"{GKE}gke-tpu-topology": TOPOLOGIES[64]}
    for pod in job.cluster.pods:
        pod.item["metadata"]["annotations"] = {f"{GKE}gke-tpu-slice-topology": TOPOLOGIES[job.shape.hosts]}
    other.time = job.time
    return other


@kind(needs_agents=True)
def a_busier_job_shares_its_pool(job: Job) -> Truth:
    for node in neighbour(job).nodes:
        node.duty = 0.95
    for node in job.nodes:
        node.duty = 0.45
    return Truth(Cause.NONE)


@kind(needs_agents=True)
def the_vbar_agent_of_a_neighbour_crashes(job: Job) -> Truth:
    other = neighbour(job)
    crash(other.victim.node, other.time)
    other.collapse()
    return Truth(Cause.NONE)


@kind()
def a_sidecar_restarts_and_the_job_runs_on(job: Job) -> Truth:
    job.sidecar = True
    job.run()
    item = pods.exited(job.victim.item, job.time, 137, "OOMKilled", pods.SIDECAR)
    job.victim.update(job.time + 2, pods.started(item, job.time + 2, pods.SIDECAR))
    return Truth(Cause.NONE)


@kind()
def an_image_is_pulled_at_the_second_try(job: Job) -> Truth:
    job.create()
    job.launch(job.others)
    job.place(job.victim, job.soon(1))
    pull_fails(job, job.victim)
    job.start(job.victim, job.wait(30, 200))
    job.wait(100, 2000)
    return Truth(Cause.NONE)


@kind()
def its_pods_wait_for_new_nodes_and_then_run(job: Job) -> Truth:
    for node in job.nodes:
        node.set("Ready", "False", job.time)
    job.launch(job.create())
    job.wait(100, 600)
    for node in job.nodes:
        job.tell_of_node(node, job.time - 10, "NodeNotReady")
        job.tell_of_node(node, job.time, "NodeReady")
        node.set("Ready", "True", job.time)
        node.agent_since = job.time
    job.launch(job.workers)
    job.wait(100, 2000)
    return Truth(Cause.NONE)


@kind(needs_agents=True)
def one_agent_is_restarting(job: Job) -> Truth:
    job.run()
    job.victim.node.agent_answers = False
    return Truth(Cause.NONE)
