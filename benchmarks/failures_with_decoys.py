"""Kinds in which something draws the eye to a host that has no part in the cause."""

from benchmarks import mock_pods as pods
from benchmarks.failure_kinds import BATCH, NOT_RAY, Truth, all_hang, crash, ends, goes_down, kind, one_dies
from benchmarks.mock_cluster import Node
from benchmarks.mock_job import Ending, Job
from tpuguard.slice.causes import Cause


def bystander(job: Job) -> Node:
    return job.nodes[(job.rank + 1) % len(job.nodes)]


def is_not_ready(job: Job, node: Node, time: float, seconds: float) -> None:
    node.set("Ready", "False", time)
    job.tell_of_node(node, time, "NodeNotReady")
    node.set("Ready", "True", time + seconds)
    job.tell_of_node(node, time + seconds, "NodeReady")


def all_meet_a_bug(job: Job) -> Truth:
    job.peer_code = 1
    job.fail({pod: job.time + job.chance.uniform(0, 2) for pod in job.workers})
    return Truth(Cause.PROGRAM)


# Before the failure.


@kind()
def a_host_rebooted_just_before_the_job_came(job: Job) -> Truth:
    job.tell_of_node(bystander(job), job.time - 30, "Rebooted")
    job.run(30, 150)
    return one_dies(job, 137, "OOMKilled")


@kind(NOT_RAY)
def a_new_node_was_slow_to_be_ready(job: Job) -> Truth:
    is_not_ready(job, bystander(job), job.time - 50, 45)
    job.run(70, 150)
    return all_meet_a_bug(job)


@kind(needs_agents=True)
def a_leftover_process_went_just_in_time(job: Job) -> Truth:
    bystander(job).alert("LeftoverHolder", job.time - 600, "Process 9 keeps the chips.")
    bystander(job).resolve("LeftoverHolder", job.time - 5)
    job.run(30, 200)
    return one_dies(job, 137, "OOMKilled")


@kind()
def a_kubelet_restarts_and_the_job_runs_on(job: Job) -> Truth:
    is_not_ready(job, bystander(job), job.run(), 10)
    job.wait(20, 100)
    return Truth(Cause.NONE)


@kind(NOT_RAY)
def a_kubelet_restarted_minutes_before_an_error(job: Job) -> Truth:
    is_not_ready(job, bystander(job), job.run(), 10)
    job.wait(120, 280)
    return one_dies(job, 1)


@kind(needs_agents=True)
def a_job_that_lived_with_a_bad_link_is_deleted(job: Job) -> Truth:
    """The link is truly bad, but it is not why the job ended."""
    job.nodes[0].alert("IciLinkUnhealthy", job.run(), "The link ici0 has the health 10.")
    job.wait(310, 900)
    job.stop()
    return Truth(Cause.INTERRUPTED)


@kind(NOT_RAY)
def the_kernel_killed_a_stranger_minutes_before_a_bug(job: Job) -> Truth:
    job.run()
    for node in job.nodes[: len(job.nodes) // 2]:
        job.tell_of_node(node, job.time, "OOMKilling", "Killed process 9 (fluent-bit)")
    job.wait(90, 280)
    return all_meet_a_bug(job)


@kind(NOT_RAY, needs_agents=True)
def a_vbar_agent_crashed_harmlessly_before_an_error(job: Job) -> Truth:
    crash(bystander(job), job.run())
    job.wait(40, 290)
    return one_dies(job, 1)


@kind(NOT_RAY, needs_agents=True)
def a_vbar_agent_crashed_harmlessly_minutes_before_a_bug(job: Job) -> Truth:
    crash(bystander(job), job.run())
    job.wait(120, 290)
    return all_meet_a_bug(job)


# With it.


@kind(needs_agents=True)
def one_agent_is_down_as_another_host_hangs_the_job(job: Job) -> Truth:
    job.run()
    bystander(job).agent_answers = False
    all_hang(job, job.workers)
    return Truth(Cause.POD, [job.victim.node])


@kind(BATCH, least_hosts=4)
def the_peers_of_a_deadlocked_process_give_up_one_by_one(job: Job) -> Truth:
    job.patient = True
    job.run()
    first, *rest = job.chance.sample(job.others, len(job.others))
    later, spread = job.time + job.chance.uniform(10, 100), job.chance.choice((4, 30))
    job.fail({first: job.time} | {pod: job.soon(spread, later) for pod in rest})
    return Truth(Cause.POD, [job.victim.node])


@kind(NOT_RAY)
def every_pod_fails_its_probe_in_its_own_time(job: Job) -> Truth:
    """The program stalls everywhere. Each kubelet probes at its own moments, and kills at the third miss."""
    job.run()
    period = job.chance.choice((10, 30, 120))
    kills = {pod: job.time + job.chance.uniform(2, 3) * period for pod in job.workers}
    job.fail(
        {pod: time + pods.GRACE for pod, time in kills.items()}, end=lambda pod, t: job.exit(pod, t, 137)
    )
    for pod, time in kills.items():
        deleted_at = next((t for t, item in pod.versions if "deletionTimestamp" in item["metadata"]), time)
        job.tell(pod, time - 2 * period, "Unhealthy", "Liveness probe failed: no step was taken")
        if time <= deleted_at:
            job.tell(pod, time, "Killing", f"Container {pods.MAIN} failed liveness probe, will be restarted")
    return Truth(Cause.PROGRAM)


@kind(NOT_RAY, needs_agents=True, least_hosts=4)
def one_agent_is_down_as_a_bug_hits_every_host(job: Job) -> Truth:
    job.run()
    bystander(job).agent_answers = False
    truth = all_meet_a_bug(job)
    job.wait(60, 120)
    return truth


@kind(NOT_RAY, needs_agents=True)
def a_worker_of_a_deleted_job_misses_its_peer(job: Job) -> Truth:
    job.run()
    name = job.victim.item["spec"].get("hostname", job.victim.name)
    message = f"The job reports a slice error: lost the session from worker {name}.llama:8471"
    bystander(job).alert("SliceError", job.time + job.chance.uniform(1, 2), message, job.id)
    job.stop()
    return Truth(Cause.INTERRUPTED)


@kind(NOT_RAY)
def one_peer_of_a_deadlocked_process_aborts_first(job: Job) -> Truth:
    job.run()
    job.peer_code = 134
    job.fail({pod: job.time + job.chance.uniform(0, 9) for pod in job.others})
    return Truth(Cause.POD, [job.nodes[job.rank]])


@kind(NOT_RAY, needs_agents=True)
def the_one_worker_that_reports_a_slice_error_exits_first(job: Job) -> Truth:
    job.run()
    faulty, job.rank = job.victim.node, job.nodes.index(bystander(job))
    job.victim.node.alert("SliceError", job.time, "The job reports a slice error.", job.id)
    job.wait(5, 30)
    one_dies(job, 1)
    return Truth(Cause.HOST, [faulty])


@kind()
def every_node_is_cut_off(job: Job) -> Truth:
    job.run()
    for node in job.nodes:
        goes_down(job, node)
    job.wait(60, 100)
    return Truth(Cause.INTERRUPTED, involved=job.nodes)


# After it.


@kind(BATCH, least_hosts=4)
def a_node_is_scaled_down_after_a_bug(job: Job) -> Truth:
    job.run()
    truth = all_meet_a_bug(job)
    job.wait(600, 700)
    (node := bystander(job)).deleted = True
    job.tell_of_node(node, job.time, "RemovingNode")
    for pod in job.cluster.pods:
        pod.removed |= pod.node is node
    return truth


@kind(BATCH, least_hosts=4)
def a_node_is_upgraded_after_an_error(job: Job) -> Truth:
    ends(job, Ending.KEPT)
    job.patient = False
    job.run()
    truth = one_dies(job, 1)
    is_not_ready(job, node := bystander(job), job.wait(400, 700), 90)
    node.agent_since = job.wait(90, 91)
    return truth


@kind(BATCH, needs_agents=True, least_hosts=4)
def an_agent_is_replaced_after_a_bug(job: Job) -> Truth:
    """The new agent has no record that the job ever opened its chips."""
    job.run()
    truth = all_meet_a_bug(job)
    bystander(job).agent_since = job.wait(60, 300)
    return truth


@kind(BATCH, needs_agents=True, least_hosts=4)
def the_agent_that_saw_the_cause_is_replaced(job: Job) -> Truth:
    ends(job, Ending.DELETED)
    job.run()
    truth = one_dies(job, 137, "OOMKilled")
    job.victim.node.agent_since = job.wait(60, 300)
    return truth
