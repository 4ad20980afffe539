"""The node-local Service, through the real kube-proxy and DNS, from pods that mount nothing of the node."""

import base64
import json
import sys

import pytest

from tests.e2e.kubectl import Pod, container, get, run, until
from tests.e2e.release import GATEWAY_CLIENT, SDK, install, uninstall
from tests.support.chart import ROOT
from tpuguard.wire.vbar_pb2 import HostMetrics

HOST = "tpuguard-gateway.tpuguard.svc"
# The base image's own Python, which knows nothing of tpuguard.
PYTHON = "/usr/local/bin/python"
POLL = """
import json, time
from libtpu.sdk import tpumonitoring
tpumonitoring.get_metric("tensorcore_util")
time.sleep(1)
print(json.dumps(tpumonitoring.get_metric("tensorcore_util").data()))
"""


@pytest.fixture
def wheel(tmp_path):
    """As for the image, a wheelhouse that holds anything replaces the index."""
    wheelhouse = ROOT / "wheelhouse"
    source = ["--no-index", f"--find-links={wheelhouse}"] if any(wheelhouse.glob("*.whl")) else []
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={tmp_path}", *source, ROOT / "job")
    (built,) = tmp_path.glob("*.whl")
    return built


@pytest.fixture
def start_client(request):
    def start(name, **spec):
        pod = Pod(name)
        request.addfinalizer(pod.delete)
        spec |= {"containers": [container("main", "sleep", "infinity")], "terminationGracePeriodSeconds": 0}
        return pod.create(spec | {"automountServiceAccountToken": False})

    return start


def test_a_pod_with_no_host_mount_is_served_and_outlives_the_agent(node, wheel, start_client):
    node.start_job()
    agent = install("gateway.service.enabled=true")
    client = start_client("client")
    assert "volumes" not in get("pod", *client.where)["spec"]
    client.shell(
        f"echo {base64.b64encode(wheel.read_bytes()).decode()} | base64 -d >{wheel.name} && "
        f"{PYTHON} -m pip install --no-index {wheel.name} && mkdir libtpu && echo '{SDK}' >libtpu/sdk.py"
    )

    def poll():
        return json.loads(client.shell(f"{PYTHON} -c '{POLL}'"))

    def call_gateway(pod):
        return bytes.fromhex(pod.shell(f"python -c '{GATEWAY_CLIENT}' {HOST}:10432", check=False))

    values = until(poll)
    assert len(values) == 4
    assert all(0 < float(value) <= 100 for value in values)
    assert "Guard: on" in client.shell(f"{PYTHON} -m tpuguard_job")
    assert len(HostMetrics.FromString(until(lambda: call_gateway(client))).chips) == 4
    assert agent.page.value("tpuguard_gateway_requests_total", outcome="ok") >= 1

    # The jobs' port tells nothing else.
    fetch = f"import urllib.request as u; u.urlopen('http://{HOST}:10433/status')"
    assert "404" in client.shell(f'{PYTHON} -c "{fetch}" 2>&1', check=False)

    on_the_host = start_client("on-the-host", hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")
    assert until(lambda: call_gateway(on_the_host))

    uninstall()
    assert poll() == []
