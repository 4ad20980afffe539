"""Kinds written from public reports. A report gives the events, and mock_job.py what JAX then does."""

from benchmarks import mock_pods as pods
from benchmarks.failure_kinds import BATCH, Truth, ends, goes_down, kind, one_dies, suspend
from benchmarks.mock_job import JOIN_TIMEOUT, NAMESPACE, Ending, Job
from tpuguard.model.job import JOB, JOBSET, LEADER_WORKER_SET, RAY_CLUSTER, JobId
from tpuguard.slice.causes import Cause

_JOBSET, _LWS, _KUEUE = (f"https://github.com/kubernetes-sigs/{name}" for name in ("jobset", "lws", "kueue"))
_KUBERAY = "https://github.com/ray-project/kuberay"


def creation_is_refused(job: Job, why: str) -> None:
    name = f"{job.id.name}-w-0" if job.shape.kind == JOBSET else job.id.name
    job.cluster.event(job.time, JobId(NAMESPACE, JOB, name), "FailedCreate", f"Error creating: {why}")


def is_replaced(job: Job) -> None:
    job.delete(job.victim, job.time)
    job.catch_up()
    job.launch(job.create([job.rank]))


@kind((JOBSET,), source=f"{_JOBSET}/issues/574")
def a_deleted_pod_is_replaced_with_no_restart(job: Job) -> Truth:
    lost_at = job.run()
    is_replaced(job)
    job.notices_after = 130
    job.collapse(lost_at=lost_at)
    return Truth(Cause.INTERRUPTED, involved=[job.victim.node])


@kind((JOBSET,), source=f"{_JOBSET}/issues/1187")
def the_leader_finds_no_node_and_followers_are_refused(job: Job) -> Truth:
    for node in job.nodes:
        node.deleted = True
    job.launch(job.create([0]))
    job.wait(1, 60)
    creation_is_refused(job, "a webhook denied it, as the follower has no node selector")
    return Truth(Cause.NEVER_STARTED)


@kind(BATCH, source=f"{_JOBSET}/issues/361")
def a_dead_webhook_blocks_every_pod(job: Job) -> Truth:
    creation_is_refused(job, "its webhook has no endpoints")
    return Truth(Cause.NEVER_STARTED)


@kind((JOBSET,), source=f"{_JOBSET}/issues/392")
def followers_are_refused_until_the_leader_has_a_node(job: Job) -> Truth:
    leader, *followers = job.create()
    creation_is_refused(job, "a webhook denied it, as the leader has no node yet")
    job.launch([leader])
    job.wait(1, 60)
    job.launch(followers)
    job.wait(100, 2000)
    return Truth(Cause.NONE)


@kind((JOBSET,), source=f"{_KUEUE}/issues/14811")
def a_restart_is_too_slow_for_the_queue(job: Job) -> Truth:
    ends(job, Ending.KEPT)
    job.run()
    first = one_dies(job, 1)
    job.stop()
    for pod in job.create():
        job.place(pod, job.soon(1))
    workload = JobId(NAMESPACE, "Workload", f"jobset-{job.id.name}-3f9a1")
    job.cluster.event(
        job.wait(180, 600), workload, "EvictedDueToPodsReadyTimeout", "Its pods were not ready in time"
    )
    suspend(job)
    return Truth(Cause.INTERRUPTED, involved=first.suspects)


@kind((LEADER_WORKER_SET,), source=f"{_LWS}/issues/998")
def a_deleted_worker_returns_and_its_group_hangs(job: Job) -> Truth:
    job.rank = job.rank or 1
    job.run()
    is_replaced(job)
    job.wait(60, 120)
    for pod in job.others:
        pod.node.alert("JobHung", job.soon(30), "The job reports a hang.", job.id)
    return Truth(Cause.INTERRUPTED, involved=[job.victim.node])


@kind((LEADER_WORKER_SET,), source=f"{_LWS}/issues/508")
def a_node_is_offline_for_long_and_its_group_runs_on(job: Job) -> Truth:
    job.run()
    goes_down(job, node := (victim := job.victim).node)
    time = job.wait(345, 350)
    victim.update(time, pods.disrupted(victim.item, time, "DeletionByTaintManager", "Deleted for a taint"))
    job.delete(victim, time)
    job.wait(600, 3 * 86400)
    return Truth(Cause.HOST, [node])


@kind((LEADER_WORKER_SET,), source=f"{_LWS}/pull/725")
def one_slow_image_pull_keeps_restarting_the_group(job: Job) -> Truth:
    for _ in range(3):
        job.create()
        job.launch(job.others)
        job.place(job.victim, job.soon(1))
        job.catch_up()
        job.exit(job.chance.choice(job.others), job.wait(JOIN_TIMEOUT - 40, JOIN_TIMEOUT), 1)
        job.cluster.event(job.wait(3, 5), job.id, "RecreateGroupOnPodRestart", "Recreating the group 0")
        job.stop()
    job.create()
    job.launch(job.others)
    job.place(job.victim, job.soon(1))
    return Truth(Cause.POD, [job.victim.node])


@kind((LEADER_WORKER_SET,), source=f"{_LWS}/issues/804")
def a_deleted_leader_is_recreated_twice(job: Job) -> Truth:
    job.rank, job.stop_code = 0, 0
    job.run()
    is_replaced(job)
    job.catch_up()
    job.cluster.event(job.time, job.id, "RecreateGroupOnPodRestart", "Recreating the group 0")
    job.restart()
    return Truth(Cause.INTERRUPTED, involved=[job.victim.node])


@kind((RAY_CLUSTER,), source=f"{_KUBERAY}/issues/634")
def the_head_loses_its_gcs_and_workers_fail_their_probes(job: Job) -> Truth:
    job.policy = "Always"
    job.run()
    head = job.head
    assert head
    job.exit(head, job.time, 1)
    job.start(head, job.wait(3, 12))
    job.wait(40, 120)
    for pod in job.workers:
        job.tell(
            pod,
            time := job.soon(10),
            "Killing",
            f"Container {pods.MAIN} failed liveness probe, will be restarted",
        )
        job.exit(pod, time + pods.GRACE, 137)
        job.start(pod, time + pods.GRACE + 4)
    return Truth(Cause.POD, [head.node])


@kind((RAY_CLUSTER,), source=f"{_KUBERAY}/issues/2519")
def every_worker_waits_in_its_init_container(job: Job) -> Truth:
    job.init = True
    for pod in job.create():
        job.place(pod, time := job.soon(1))
        pod.update(time + 3, pods.started(pod.item, time + 3, pods.INIT))
        job.tell(pod, time + 3, "Started", f"Started container {pods.INIT}", pods.INIT)
    job.wait(300, 3000)
    return Truth(Cause.NEVER_STARTED)


@kind(BATCH, needs_agents=True, least_hosts=4, source="https://github.com/AI-Hypercomputer/maxtext/pull/2041")
def a_chip_driver_fails_and_the_master_names_its_worker(job: Job) -> Truth:
    job.rank = job.rank or 3
    job.run()
    name = job.victim.item["spec"]["hostname"]
    for pod in job.workers:
        whose = f" from worker {name}.headless-svc:8471" * (pod is job.workers[0])
        pod.node.alert("SliceError", job.soon(3), f"SLICE_FAILURE_CHIP_DRIVER_ERROR{whose}", job.id)
    job.collapse()
    return Truth(Cause.HOST, [job.nodes[job.rank]])
