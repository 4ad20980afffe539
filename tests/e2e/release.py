"""The chart, installed beside the simulator, and its agent as an operator sees it."""

import json

from tests.e2e.kubectl import IMAGE, Pod, get, kubectl, run, until
from tests.e2e.tpu_node import ROOT
from tests.support.chart import CHART
from tests.support.page import Page

NAMESPACE = "tpuguard"
REPOSITORY, _, TAG = IMAGE.rpartition(":")
VALUES = {
    "image": {"repository": REPOSITORY, "tag": TAG, "pullPolicy": "Never"},
    "hostPaths": {"sys": f"{ROOT}/sys"},
    "interval": "0.5s",
    "settle": "2s",
    "allowFastPolling": True,
}

# The image has no libtpu. This has its module's name, and fails the test if a call reaches it.
SDK = "import types; tpumonitoring = types.SimpleNamespace(get_metric=lambda name: 1 / 0)"

GATEWAY_SOCKET = "unix:///run/tpuguard/gateway.sock"
GATEWAY_CLIENT = """
import sys, grpc
call = grpc.insecure_channel(sys.argv[1]).unary_unary("/libtpu.tpunetd.VBARControl/GetHostMetrics")
print(call(b"", timeout=5).hex())
"""


def helm(*arguments, **options):
    return run("helm", *arguments, f"--namespace={NAMESPACE}", **options)


class AgentPod(Pod):
    def __init__(self):
        def running():
            pods = get("pods", f"--namespace={NAMESPACE}", "--selector=app.kubernetes.io/component=agent")
            return [p["metadata"]["name"] for p in pods["items"] if "deletionTimestamp" not in p["metadata"]]

        kubectl("rollout", "status", "daemonset/tpuguard", f"--namespace={NAMESPACE}", "--timeout=90s")
        super().__init__(until(running)[0], NAMESPACE)

    def get(self, path):
        return kubectl("get", "--raw", f"/api/v1/namespaces/{NAMESPACE}/pods/{self.name}:10431/proxy{path}")

    @property
    def page(self):
        return Page(self.get("/metrics"))

    @property
    def status(self):
        return json.loads(self.get("/status"))

    def page_when(self, check):
        return until(lambda: check(page := self.page) and page)

    def after_more_reads(self, count=3):
        target = self.page.reads("ok") + count
        return self.page_when(lambda page: page.reads("ok") >= target)

    def call_gateway(self, address):
        """The reply's bytes, or none if it was refused. The caller is a process in the agent's container."""
        return bytes.fromhex(
            kubectl("exec", *self.where, "--", "python", "-c", GATEWAY_CLIENT, address, check=False)
        )

    def alerts(self, name, state="firing"):
        lines = map(json.loads, self.log.splitlines())
        return [line for line in lines if (line.get("alert"), line.get("state")) == (name, state)]


def install(*settings, chart=CHART, runs=True):
    """Installs or upgrades. Settings are written as for --set."""
    options = ("--install", "--create-namespace", "--values=-", *(f"--set={each}" for each in settings))
    helm("upgrade", "tpuguard", chart, *options, stdin=json.dumps(VALUES))
    return AgentPod() if runs else None


def uninstall():
    helm("uninstall", "tpuguard", "--ignore-not-found", "--wait", "--cascade=foreground")
    # Helm can return just before it has gone, and the next install would then adopt it.
    kubectl(
        "wait", "--for=delete", "daemonset/tpuguard", f"--namespace={NAMESPACE}", "--timeout=60s", check=False
    )
