"""Rollouts and kills of a device plugin's pod that a DaemonSet runs, as GKE's is."""

import json
import time

import pytest

from tests.e2e.kubectl import Pod, container, create, get, kubectl, until
from tests.e2e.release import install

NAME, WHERE = "tpu-device-plugin-rolled", "--namespace=kube-system"
# It leaves as fast as the real one may, which is before the API has told anybody why.
VBAR_AGENT = """
import ctypes, os, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
ctypes.CDLL(None).prctl(15, b"vbar_control_agent")
signal.pause()
"""


def running_pod():
    """The last pod may be listed for a moment after its successor's process has begun."""
    for item in get("pods", WHERE, f"--selector=app={NAME}")["items"]:
        states = [each["state"] for each in item["status"].get("containerStatuses", ())]
        if (
            "deletionTimestamp" not in item["metadata"]
            and states
            and all("running" in each for each in states)
        ):
            return Pod(item["metadata"]["name"], "kube-system")
    return None


@pytest.fixture
def plugin(node):
    """It takes the place of the usual pod. Returns a function that waits for its one running pod."""
    node.plugin.delete()
    labels = {"app": NAME}
    containers = [
        container("tpu-device-plugin", "sleep", "infinity"),
        container("vbar-control-agent", "python", "-c", VBAR_AGENT),
    ]
    spec = {"containers": containers, "shareProcessNamespace": True, "tolerations": [{"operator": "Exists"}]}
    template = {"metadata": {"labels": labels}, "spec": spec | {"terminationGracePeriodSeconds": 1}}
    metadata = {"name": NAME, "namespace": "kube-system"}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    create({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec})
    yield lambda: until(running_pod)
    kubectl("delete", "daemonset", NAME, WHERE, "--cascade=foreground")
    node.set_up()


def test_rollouts_and_deletions_are_no_crashes_and_kills_are(plugin):
    agent, seen = install(), set()

    def next_process():
        seen.add(
            until(lambda: (found := agent.status["vbar_agent"]) and found["pid"] not in seen and found["pid"])
        )
        plugin()

    def replace_pod(by_rollout):
        if by_rollout:
            kubectl("rollout", "restart", f"daemonset/{NAME}", WHERE)
        else:
            kubectl("delete", "pod", *plugin().where, "--wait=false")
        next_process()

    next_process()
    for number in range(20):
        replace_pod(by_rollout=number % 2)
    time.sleep(11)
    assert (agent.page.value("tpuguard_vbar_agent_crashes_total"), agent.alerts("VbarAgentCrashed")) == (
        0,
        [],
    )
    for _ in range(5):
        plugin().kill("vbar_control_ag")
        next_process()
        # A new pod spares the test the kubelet's growing delay before each restart.
        replace_pod(by_rollout=False)
    time.sleep(11)
    events = json.loads(agent.get("/history"))["events"]
    assert [each["reason"] for each in events if each["kind"] == "vbar_agent_crash"] == ["Killed"] * 5
    assert agent.page.value("tpuguard_vbar_agent_crashes_total") == 5
