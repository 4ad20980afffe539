"""Real failures of an indexed Job, and what `slice` says of each.

The benchmark of causes plays such failures with mock pods, so those are compared with the real ones here.
"""

import contextlib
import json
import time

import pytest

from benchmarks import mock_pods as mock
from tests.e2e import release
from tests.e2e.indexed_job import SIZE, IndexedJob
from tests.e2e.kubectl import IMAGE, Pod, container, create, kubectl, run, until
from tests.e2e.oncall import PATH, User
from tpuguard.kube.pod_events import pod_events

# The times of the mock pods.
BORN, STARTED, FAILED = 1000, 1005, 1060


@pytest.fixture(scope="module")
def oncall(tmp_path_factory):
    return User("oncall", tmp_path_factory.mktemp("users"))


@pytest.fixture(scope="module")
def agent(_tpu_node, oncall):
    """One install serves every test, so each job also has its forerunners in the host's history."""
    yield release.install(*oncall.slice_role)
    release.uninstall()


@pytest.fixture(autouse=True)
def node(_tpu_node, agent):
    return _tpu_node


@pytest.fixture
def submit(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **details: stack.enter_context(contextlib.closing(IndexedJob(tmp_path, **details)))


@pytest.fixture
def job(submit, agent):
    """It runs, and the agent has seen each of its pods take a chip."""
    job = submit()
    pods = {job.pod(index).name for index in range(SIZE)}
    until(lambda: pods <= {each["workload"]["workload_pod"] for each in agent.status["jobs"]})
    return job


def explained(user, job, cause, *options):
    """The report, once its verdict and its next step have been checked."""
    result = user.tpuguard(job.name, "--output=json", *options)
    # Shown only when the test has failed.
    print(result.stdout)
    report = json.loads(result.stdout or "null")
    assert (result.returncode, result.stderr) == (cause == "pod", "")
    assert (report["verdict"]["cause"], bool(report["suspects"])) == (cause, cause == "pod")
    assert report["job"] == {"namespace": "default", "kind": "Job", "name": job.name}
    assert not [note for note in report["notes"] if "permission" in note]
    command = (report["verdict"]["next_step"] or "").partition(": ")[2]
    # The role gives no pod's log, so this is run as the job's owner would.
    output = run("env", PATH, "sh", "-c", command).stdout if command.startswith("kubectl ") else None
    return report | {"summary": report["verdict"]["summary"], "next_step_shows": output}


def shown(report):
    return [line for line in report["timeline"] if not line["routine"]]


def blamed(report):
    (suspect,) = report["suspects"]
    return suspect["node"], suspect["findings"][0]["pod"], suspect["findings"][0]["kind"]


def story(pod):
    return [(each.kind, each.reason, each.role, each.exit_code) for each in pod_events(pod)]


def mock_pod(**details):
    return mock.scheduled(mock.new("default", "train-0", {}, BORN, **details), "host", BORN)


def running_mock():
    return mock.running(mock_pod(), STARTED)


def version_like(job, index, wanted):
    """Waits for a state that a pod keeps leaving and coming back to."""
    with contextlib.suppress(AssertionError):
        until(lambda: story(wanted) in map(story, job.versions(index)), 45)
    assert story(wanted) in list(map(story, job.versions(index)))


def test_an_oom_kill_is_explained_while_its_pod_lasts_and_after(oncall, job, agent, node, tmp_path):
    expected = (node.name, job.pod(1).name, "OOMKilled")
    job.run_on(1, """echo Growing.; exec python -c 'b"x" * 2**30'""")
    job.wait_until_failed()

    report = explained(oncall, job, "pod")
    assert blamed(report) == expected
    assert "Growing." in report["next_step_shows"]
    assert story(job.versions(1)[-1]) == story(mock.oom_killed(running_mock(), FAILED))
    stopped = mock.exited(mock.deleted(running_mock(), FAILED), FAILED + 1, 143)
    assert story(job.versions(0)[-1]) == story(stopped)

    job.delete()
    assert blamed(explained(oncall, job, "pod")) == expected

    (log := tmp_path / "agent.log").write_text(agent.log)
    assert blamed(explained(User("stranger", tmp_path), job, "pod", "--from-logs", log)) == expected


def test_an_error_of_one_pod_names_it(oncall, job, node):
    # In a job's first minute, one pod's error may be only the first of a bug that awaits them all.
    time.sleep(62)
    job.run_on(2, "echo No such shard.; exit 1")
    job.wait_until_failed()

    report = explained(oncall, job, "pod")
    assert blamed(report) == (node.name, job.pod(2).name, "FailedFirst")
    assert "No such shard." in report["next_step_shows"]
    assert story(job.versions(2)[-1]) == story(mock.exited(running_mock(), FAILED, 1))


def test_an_error_of_every_pod_is_the_programs(oncall, job):
    moment = time.time() + 3
    for index in range(SIZE):
        job.run_on(index, f"until [ $(date +%s) -gt {moment:.0f} ]; do sleep 0.1; done; echo A bug.; exit 1")
    job.wait_until_failed()

    assert "code 1" in explained(oncall, job, "program")["summary"]


def test_a_missing_image_blames_no_host(oncall, submit):
    job = submit(image=f"{IMAGE}-missing")
    for index in range(SIZE):
        version_like(job, index, mock.image_missing(mock_pod()))

    report = explained(oncall, job, "never_started")
    assert f"{SIZE} pods could not start" in report["summary"]
    assert "Failed to pull image" in report["next_step_shows"]


def test_an_init_container_that_fails_everywhere_blames_no_host(oncall, submit):
    job = submit(init="echo No bucket.; exit 1", restart="OnFailure")
    for index in range(SIZE):
        version_like(job, index, mock.init_failing(mock_pod(init=True, restart="OnFailure"), FAILED))

    report = explained(oncall, job, "never_started")
    assert f"{SIZE} pods failed in an init container" in report["summary"]
    assert "No bucket." in report["next_step_shows"]


def test_an_init_container_that_fails_in_one_pod_names_it(oncall, submit, node):
    job = submit(init='[ "$JOB_COMPLETION_INDEX" != 1 ] || { sleep 3; echo No bucket.; exit 1; }')
    job.wait_until_failed()

    report = explained(oncall, job, "pod")
    assert blamed(report) == (node.name, job.pod(1).name, "InitFailed")
    assert "No bucket." in report["next_step_shows"]
    assert story(job.versions(1)[-1]) == story(mock.init_failing(mock_pod(init=True), FAILED))


def test_a_pod_that_the_kubelet_evicts_for_its_own_limit_is_named(oncall, job, node):
    job.run_on(1, "head -c 40M /dev/zero >/tmp/checkpoint; wait")
    job.wait_until_failed()

    report = explained(oncall, job, "pod")
    assert blamed(report) == (node.name, job.pod(1).name, "Evicted")
    assert "ephemeral" in report["next_step_shows"]
    real = job.versions(1)[-1]
    evicted = mock.evicted(running_mock(), FAILED, real["status"]["message"], for_its_own_limit=True)
    # The kubelet often removes the container before it has read its exit, and then only the eviction is left.
    lost = real["status"]["containerStatuses"][0]["state"]["terminated"]["reason"] == "ContainerStatusUnknown"
    # The exit code is 143 or 137, by whether its signal or its kill came first.
    told, expected = ([step[:-1] for step in story(each)] for each in (real, evicted))
    assert told == (expected[-1:] if lost else expected)


def test_an_eviction_through_the_api_is_an_interruption(oncall, job, node):
    name = job.pod(1).name
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/default/pods/{name}/eviction"
    kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))
    job.wait_until_failed()

    report = explained(oncall, job, "interrupted")
    assert f"pod {name} on host {node.name} got evicted through the API" in report["summary"]
    assert node.name in report["next_step_shows"]
    drained = mock.deleted(mock.disrupted(running_mock(), FAILED, "EvictionByEvictionAPI", ""), FAILED)
    assert story(job.versions(1)[-1]) == story(mock.exited(drained, FAILED + 1, 143))


def test_a_preemption_is_an_interruption(oncall, job, request):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    create(urgent | {"metadata": {"name": job.name}})
    request.addfinalizer(lambda: kubectl("delete", "priorityclass", job.name))
    request.addfinalizer((rival := Pod("urgent")).delete)
    # The node has one chip to spare, so one pod has to make room.
    script = "trap exit TERM; sleep 1000 & wait"
    needs_two = container("main", "sh", "-c", script, resources={"limits": {"google.com/tpu": 2}})
    rival.create({"priorityClassName": job.name, "containers": [needs_two]})
    job.wait_until_failed()

    report = explained(oncall, job, "interrupted")
    preempted = story(mock.exited(mock.preempted(running_mock(), FAILED), FAILED + 1, 143))
    (victim,) = (index for index in range(SIZE) if story(job.versions(index)[-1]) == preempted)
    assert f"pod {job.pod(victim).name} " in report["summary"]
    assert "got preempted" in report["summary"]
    assert "Preempted" in report["next_step_shows"]


def test_a_deleted_pod_is_an_interruption(oncall, job, node):
    job.pod(1).delete()
    job.wait_until_failed()

    report = explained(oncall, job, "interrupted")
    # The controller may delete the rest within the same second, and then none is known to be the first.
    first = f"pod {job.pod(1).name} on host {node.name} got deleted"
    assert first in report["summary"] or f"{SIZE} pods got deleted" in report["summary"]
    assert f"pod/{job.name}" in report["next_step_shows"]
    assert all(job.name in line["subject"] for line in shown(report) if line["kind"].startswith("pod_"))
    deleted = mock.exited(mock.deleted(running_mock(), FAILED), FAILED + 1, 143)
    assert story(job.versions(1)[-1]) == story(deleted)


def test_a_job_shows_no_failure_until_it_is_deleted(oncall, job, agent):
    assert "is running" in explained(oncall, job, "none")["summary"]
    assert story(job.versions(0)[-1]) == story(running_mock())

    job.delete()
    assert f"{SIZE} pods got deleted" in explained(oncall, job, "interrupted")["summary"]
    history = [
        each for each in json.loads(agent.get("/history"))["events"] if each.get("job_name") == job.name
    ]
    assert [each["reason"] for each in history if each["kind"] == "pod_stopped"] == ["Deleted"] * SIZE


def test_the_role_is_enough_to_ask_a_nodes_agent(oncall, node):
    status = oncall.tpuguard("status", node.name)
    assert (status.returncode, status.stderr) == (0, "")
    assert "v6e" in status.stdout

    doctor = oncall.tpuguard("doctor", node.name)
    assert (doctor.returncode, doctor.stderr) == (0, ""), doctor.stdout
    assert "vbar" in doctor.stdout.lower()
