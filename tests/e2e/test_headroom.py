"""`tpuguard headroom` against the real API server and kubelet, as a user with the documented permissions."""

import json
import re

import pytest
import yaml

from tests.e2e.kubectl import Pod, container, get, kubectl, until
from tests.e2e.release import install
from tests.support.chart import ROOT
from tests.support.process import tpuguard

VBAR, PLUGIN, LOGS = "vbar-control-agent", "tpu-device-plugin", "sidecar-log-collector"
MIB = 2**20


@pytest.fixture
def roles():
    """The page's own example, for the account `operator`."""
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/collectors.md").read_text(), re.S)
    kubectl("create", "serviceaccount", "operator")
    kubectl("create", "--filename=-", stdin=example)
    yield
    kubectl("delete", "--filename=-", stdin=example)
    kubectl("delete", "serviceaccount/operator", "clusterrolebinding/operator", "--ignore-not-found")


@pytest.fixture
def headroom(roles, tmp_path):
    config = yaml.safe_load(kubectl("config", "view", "--raw", "--minify", "--flatten"))
    config["users"][0]["user"] = {"token": kubectl("create", "token", "operator").strip()}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return lambda *arguments: tpuguard("headroom", "--kubeconfig", tmp_path / "kubeconfig", *arguments)


def grant_the_role():
    role, account = "--clusterrole=tpuguard-headroom", "--serviceaccount=default:operator"
    kubectl("create", "clusterrolebinding", "operator", role, account)


@pytest.fixture
def _old_limit_afterwards(node):
    yield
    patch = {"spec": {"containers": [{"name": VBAR, "resources": {"limits": {"memory": "150Mi"}}}]}}
    kubectl("patch", "pod", *node.plugin.where, "--subresource=resize", "--patch", json.dumps(patch))
    until(lambda: node.plugin.container_status(VBAR)["resources"]["limits"]["memory"] == "150Mi")


@pytest.mark.usefixtures("_old_limit_afterwards")
def test_the_limit_rises_in_the_kernel_with_no_restart(node, headroom):
    agent = install()
    until(lambda: agent.status["vbar_agent_peak_memory_bytes"])
    before = node.plugin.container_status(VBAR)

    assert "you lack the permission to list nodes" in headroom().stderr
    grant_the_role()
    (plan,) = json.loads(until(lambda: headroom("--output", "json").stdout))["nodes"]
    assert (plan["node"], plan["limit_bytes"], plan["plan"]) == (node.name, 150 * MIB, "raise")
    assert MIB < plan["peak_bytes"] <= 150 * MIB
    assert node.plugin.container_status(VBAR) == before

    applied = headroom("--pool", "pool-a", "--apply", "--watch-first", "1s")
    print(applied.stdout, applied.stderr)
    assert applied.returncode == 0
    assert f"{node.name}: raised: {VBAR} to 512Mi, with no restart" in applied.stdout
    # The sensor reads this figure from the container's cgroup.
    agent.page_when(lambda page: page.value("tpuguard_vbar_agent_memory_limit_bytes") == 512 * MIB)
    resources = {"limits": {"memory": "512Mi"}, "requests": {"memory": "150Mi"}}
    assert node.plugin.container_status(VBAR) == before | {"resources": resources}

    version = get("pod", *node.plugin.where)["metadata"]["generation"]
    for memory in ("512Mi", "256Mi"):
        again = headroom("--node", node.name, "--apply", "--memory", memory)
        assert (again.returncode, again.stdout.splitlines()[-1]) == (0, "0 nodes raised, 1 unchanged.")
    assert get("pod", *node.plugin.where)["metadata"]["generation"] == version


@pytest.fixture
def tight_pod(node):
    """A pod with GKE's three limits, in place of the simulated plugin's, since a node may have only one."""
    limits = {VBAR: "150Mi", PLUGIN: "80Mi", LOGS: "20Mi"}
    containers = [
        container(name, "sleep", "infinity", resources={"limits": {"memory": limit}})
        for name, limit in limits.items()
    ]
    node.plugin.delete()
    pod = Pod("tight-plugin", "kube-system")
    try:
        pod.create({"nodeName": node.name, "containers": containers, "terminationGracePeriodSeconds": 0})
        yield pod
    finally:
        pod.delete()
        node.set_up()


def test_other_containers_rise_only_when_named_and_an_absent_one_does_no_harm(node, tight_pod, headroom):
    def limits():
        statuses = [tight_pod.container_status(name) for name in (VBAR, PLUGIN, LOGS)]
        assert [each["restartCount"] for each in statuses] == [0, 0, 0]
        return [each["resources"]["limits"]["memory"] for each in statuses]

    grant_the_role()
    until(lambda: headroom().returncode == 0)
    apply = ("--node", node.name, "--apply", "--watch-first", "1s")
    alone = headroom(*apply)
    assert f"{node.name}: raised, but still at risk" in alone.stdout
    assert (alone.returncode, limits()) == (0, ["512Mi", "80Mi", "20Mi"])

    advice = alone.stdout.splitlines()[-1].partition("add: ")[2].split()
    named = headroom(*apply, *advice, "--container", "absent=1Gi")
    assert f"{node.name}: raised: {PLUGIN} to 512Mi and {LOGS} to 128Mi, with no restart" in named.stdout
    assert (named.returncode, limits()) == (0, ["512Mi", "512Mi", "128Mi"])
