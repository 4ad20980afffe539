"""`tpuguard headroom`, with the faults that a real kubelet will not produce on request."""

import json
import re
import threading

import click
import pytest

from tests.support.chart import ROOT
from tests.support.resizing_cluster import (
    VBAR,
    ResizingCluster,
    add_container,
    obey,
    vbar_pod,
    vbar_spec,
    vbar_status,
)
from tpuguard.commands.headroom import command
from tpuguard.headroom import resize
from tpuguard.headroom.plan import MIB, Action, plan_node
from tpuguard.process.errors import SetupError, UnreachableError

APPLY = ("--pool", "a", "--apply", "--watch-first", "0.01s")
PLUGIN, LOGS = "tpu-device-plugin", "sidecar-log-collector"
BOTH = ("--container", f"{PLUGIN}=512Mi", "--container", f"{LOGS}=128Mi")
KILLED_AT = "2026-03-01T10:00:00Z"
KILLED = {"terminated": {"reason": "OOMKilled", "finishedAt": KILLED_AT}}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(resize, "_POLL_PERIOD", 0.01)
    with ResizingCluster(tmp_path, ["n1", "n2", "n3"]) as server:
        yield server
        server.shutdown()


@pytest.fixture
def headroom(cluster, capsys):
    def run(*arguments):
        code = command.main(["--kubeconfig", str(cluster.kubeconfig), *arguments], standalone_mode=False)
        return code, capsys.readouterr().out

    return run


def give(limit):
    def change(pod):
        vbar_spec(pod)["resources"]["limits"]["memory"] = limit
        obey(pod)

    return change


def rows(text, container):
    """The plan's cells after that container's name."""
    cells = (re.split(" {2,}", line) for line in text.splitlines())
    return [each[3:] for each in cells if each[2:3] == [container]]


def test_without_apply_it_shows_each_limit_peak_and_plan_and_changes_nothing(cluster, headroom):
    give("1Gi")(cluster.pods["n2"])
    cluster.statuses["n1"] = {"version": 1, "vbar_agent_peak_memory_bytes": 148 * MIB}
    cluster.statuses["n2"] = {"version": 1, "vbar_agent_peak_memory_bytes": "\x1b[2J"}
    code, text = headroom()
    assert (code, cluster.patches) == (0, [])
    assert rows(text, VBAR) == [
        ["150Mi", "148Mi", "-", "raise to 512Mi"],
        ["1024Mi", "-", "-", "nothing: already enough"],
        ["150Mi", "-", "-", "raise to 512Mi"],
    ]
    assert "No peak for 1 node: tpuguard does not run there." in text
    assert "on 2 nodes. That changes pods that Google manages." in text


def test_only_the_limit_of_the_chosen_nodes_is_patched_and_only_once(cluster, headroom):
    cluster.pools["n2"] = "b"
    assert headroom(*APPLY, "--memory", "0.75Gi")[0] == 0
    spec = {"containers": [{"name": VBAR, "resources": {"limits": {"memory": "768Mi"}}}]}
    expected = [(f"/api/v1/namespaces/kube-system/pods/plugin-{n}/resize", spec) for n in ("n1", "n3")]
    assert cluster.patches == expected
    code, text = headroom(*APPLY)
    assert (code, text.splitlines()[-1], cluster.patches) == (0, "0 nodes raised, 2 unchanged.", expected)


def test_other_containers_are_shown_and_left_alone_and_raised_is_not_said_plainly(cluster, headroom):
    add_container(cluster.pods["n1"], PLUGIN, "80Mi", lastState={"terminated": {"reason": "Error"}})
    add_container(cluster.pods["n2"], PLUGIN, "512Mi", lastState=KILLED)
    add_container(cluster.pods["n3"], PLUGIN, "512Mi")
    add_container(cluster.pods["n3"], "setup", "10Mi", init=True)
    code, text = headroom(*APPLY)
    assert rows(text, PLUGIN) == [
        ["80Mi", "-", "-", "nothing: at risk"],
        ["512Mi", "-", KILLED_AT, "nothing: at risk"],
        ["512Mi", "-", "-", "nothing"],
    ]
    assert (code, {each["name"] for _, spec in cluster.patches for each in spec["containers"]}) == (0, {VBAR})
    done = f"{VBAR} to 512Mi, with no restart"
    assert f"n1: raised, but still at risk: {done}. But {PLUGIN} has only 80Mi.\n" in text
    assert f"n2: raised, but still at risk: {done}. But {PLUGIN} was OOM-killed at {KILLED_AT}.\n" in text
    assert f"n3: raised: {done}\n3 nodes raised (2 still at risk)." in text

    advice = text.splitlines()[-1].partition("add: ")[2]
    assert advice == f"--container {PLUGIN}=1024Mi"
    assert headroom(*APPLY)[1].endswith(f"{advice}\n")
    text = headroom(*APPLY, *advice.split())[1]
    assert f"n2: raised: {PLUGIN} to 1024Mi, with no restart" in text
    assert "risk" not in text


def test_named_containers_are_raised_in_one_patch_where_the_pod_has_them(cluster, headroom):
    add_container(cluster.pods["n1"], PLUGIN, "80Mi")
    add_container(cluster.pods["n1"], LOGS, "20Mi", init=True, restart_policy="Always")
    add_container(cluster.pods["n2"], PLUGIN, "1Gi")
    assert f"On 2 nodes the pod has no container {LOGS}" in headroom(*BOTH)[1]
    assert headroom(*APPLY, *BOTH)[0] == 0
    vbar, plugin, logs = (
        {"name": name, "resources": {"limits": {"memory": limit}}}
        for name, limit in ((VBAR, "512Mi"), (PLUGIN, "512Mi"), (LOGS, "128Mi"))
    )
    assert [spec for _, spec in cluster.patches] == [
        {"containers": [vbar, plugin], "initContainers": [logs]},
        {"containers": [vbar]},
        {"containers": [vbar]},
    ]


def test_the_json_has_each_container_and_what_is_still_at_risk(cluster, headroom):
    add_container(cluster.pods["n1"], PLUGIN, "80Mi", lastState=KILLED)
    flags = ("--container", f"{PLUGIN}=100Mi", "--container", "typo=1Gi", "--container", f"{VBAR}=1Gi")
    document = json.loads(headroom(*APPLY, *flags, "--output", "json")[1])
    node = document["nodes"][0]
    assert (document["memory_bytes"], node["limit_bytes"], node["outcome"]) == (
        1024 * MIB,
        150 * MIB,
        "raised",
    )
    plugin = {"name": PLUGIN, "limit_bytes": 80 * MIB, "target_bytes": 100 * MIB, "last_oom_kill": KILLED_AT}
    assert node["containers"][-1] == plugin
    assert node["at_risk"] == [{"container": PLUGIN, "reason": "has only 100Mi"}]
    assert node["absent_containers"] == ["typo"]


def test_a_node_is_raised_only_once_every_new_limit_is_in_force(cluster, headroom):
    add_container(cluster.pods["n1"], PLUGIN, "80Mi")
    cluster.kubelets["n1"] = lambda pod: vbar_status(pod).update(resources=vbar_spec(pod)["resources"])
    code, text = headroom(*APPLY, *BOTH, "--timeout", "0.05s")
    assert (code, "n1: failed: the resize has not taken effect" in text) == (1, True)


def test_a_container_that_cannot_be_resized_is_an_obstacle_only_if_it_is_named(cluster, headroom):
    add_container(cluster.pods["n1"], LOGS, "20Mi", state=KILLED)
    code, text = headroom(*APPLY, *BOTH)
    assert rows(text, LOGS) == [["20Mi", "-", KILLED_AT, f"skip: {LOGS} is not running"]]
    assert (code, cluster.limits[0]) == (1, "150Mi")
    assert (headroom(*APPLY)[0], cluster.limits[0]) == (0, "512Mi")


def test_a_limit_that_rises_meanwhile_is_not_lowered(cluster, headroom):
    cluster.before_patch |= {"n1": give("2Gi"), "n2": give("200Mi")}
    assert headroom(*APPLY)[0] == 0
    assert cluster.limits == ["2Gi", "512Mi", "512Mi"]


def restart(pod):
    obey(pod)
    pod["status"]["containerStatuses"][0]["restartCount"] += 1


def refuse(pod):
    reason = {"reason": "Infeasible", "message": "no room"}
    pod["status"]["conditions"] = [{"type": "PodResizePending", "status": "True", **reason}]


@pytest.mark.parametrize(
    ("kubelet", "message"),
    [
        (restart, "plugin restarted"),
        (refuse, "the kubelet refused the resize: no room"),
        (lambda pod: None, "has not taken effect after 0.05s"),
        (lambda pod: pod["metadata"].update(uid="u1"), "went away"),
    ],
)
def test_a_failure_on_the_first_node_leaves_the_others_alone(cluster, headroom, kubelet, message):
    cluster.kubelets["n1"] = kubelet
    code, text = headroom(*APPLY, "--parallel", "8", "--timeout", "0.05s", "--output", "json")
    nodes = json.loads(text)["nodes"]
    assert [node["outcome"] for node in nodes] == ["failed", "not_tried", "not_tried"]
    assert message in nodes[0]["detail"]
    assert (code, cluster.limits[1:]) == (1, ["150Mi", "150Mi"])


def test_a_restart_soon_after_the_first_resize_is_seen(cluster, headroom):
    def obey_and_then_restart(pod):
        obey(pod)
        threading.Timer(0.2, restart, [pod]).start()

    cluster.kubelets["n1"] = obey_and_then_restart
    assert (headroom(*APPLY, "--watch-first", "30s")[0], len(cluster.patches)) == (1, 1)


def test_a_later_failure_stops_the_rest_and_an_unfinished_resize_stops_the_next_run(cluster, headroom):
    cluster.kubelets["n2"] = refuse
    code, text = headroom(*APPLY)
    assert text.endswith("Stopped at the first failure: 1 node raised, 1 failed, 1 not tried.\n")
    assert (code, headroom(*APPLY)[0], cluster.limits[2]) == (1, 1, "150Mi")


def test_a_skipped_node_fails_the_run_and_stops_no_other(cluster, headroom):
    cluster.pods["n1"]["status"]["qosClass"] = "Guaranteed"
    assert (headroom(*APPLY)[0], cluster.limits) == (1, ["150Mi", "512Mi", "512Mi"])


def test_a_missing_permission_is_named(cluster, headroom):
    cluster.statuses["n1"] = {}
    cluster.forbidden = {"proxy", "resize"}
    code, text = headroom(*APPLY)
    assert code == 1
    assert "permission to get pods/proxy in the namespace tpuguard" in text
    assert "permission to patch pods/resize in the namespace kube-system" in text
    cluster.forbidden = {"nodes"}
    with pytest.raises(UnreachableError, match="permission to list nodes in the whole cluster"):
        headroom()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--apply", "needs --pool or --node"),
        ("--apply --pool a --pool typo", "no node is in the pool typo"),
        ("--apply --node n1 --node n9", "no node is named n9"),
        ("--pool a,b", "Repeat the flag"),
        *((f"--container {each}", "such as tpu-device-plugin=512Mi") for each in ("a", "=1Gi", "a=512")),
        ("--container a=1Gi --container a=2Gi", "a is given two different limits"),
        (f"--memory 1Gi --container {VBAR}=2Gi", "two different limits"),
        ("--context other", "kubectl config get-contexts"),
        *((f"--memory {size}", "such as 512Mi") for size in ("512", "512m", "512MB", "0Mi", "17Gi", "1e3Mi")),
    ],
)
def test_a_doubtful_call_changes_nothing(cluster, headroom, arguments, message):
    with pytest.raises((click.UsageError, SetupError), match=message):
        headroom(*arguments.split())
    assert not cluster.patches


def plan(*pods, ready=True):
    return plan_node("n", pods, {VBAR: 512 * MIB}, ready=ready)


@pytest.mark.parametrize(
    ("limit", "action"),
    [
        *((limit, Action.RAISE) for limit in ("511Mi", "512M", "157286400", "15e7", "536870911000m")),
        *((limit, Action.NONE) for limit in ("512Mi", "0.5Gi", "537M", "1e9", "0", None)),
    ],
)
def test_a_limit_is_understood_in_every_spelling(limit, action):
    assert plan(vbar_pod("n", limit)).action is action


RESTARTING = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda pod: vbar_spec(pod).update(resizePolicy=RESTARTING), "would restart it"),
        (lambda pod: vbar_status(pod).update(state={"waiting": {}}), "not running"),
        (lambda pod: vbar_status(pod).pop("resources"), "Kubernetes 1.33"),
        (lambda pod: pod["metadata"].update(deletionTimestamp="now"), "being deleted"),
        (lambda pod: pod["spec"].update(resources={"limits": {"memory": "1Gi"}}), "as a whole"),
        (lambda pod: vbar_spec(pod)["resources"]["limits"].update(memory="120Mi"), "another resize"),
        (lambda pod: pod.pop("status"), "not running"),
    ],
)
def test_a_resize_that_could_do_harm_is_skipped(change, reason):
    change(pod := vbar_pod("n"))
    assert plan(pod).action is Action.SKIP
    assert reason in plan(pod).reason


def test_a_jobs_container_of_that_name_is_not_taken_for_the_vbar_agent():
    real, job, driver = (vbar_pod("n", namespace=each) for each in ("kube-system", "ml", "dra"))
    driver["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    assert plan(job).action is Action.NONE
    assert plan(job, driver).pod.namespace == "dra"
    assert plan(job, driver, real).pod.namespace == "kube-system"
    assert plan(real, real).action is plan(real, ready=False).action is Action.SKIP


def test_the_page_names_only_real_flags():
    section = (
        (ROOT / "docs/collectors.md").read_text().partition("### Running pods")[2].partition("\n### ")[0]
    )
    named = set(re.findall(r"--[a-z-]+", section))
    assert named
    assert named <= {flag for each in command.params for flag in each.opts}
