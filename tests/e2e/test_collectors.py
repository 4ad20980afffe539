import json

import yaml

from tests.e2e.kubectl import IMAGE, Pod, until
from tests.e2e.release import install
from tests.support.chart import ROOT

# The image has no libtpu. This stands in for tpu-info: its name, and the same call to the same address.
POLLER = """
import ctypes, os, time, grpc
ctypes.CDLL(None).prctl(15, b"tpu-info")
channel = grpc.insecure_channel(os.environ["VBAR_CONTROL_SERVICE_URL"])
while True:
    try:
        print("got", len(channel.unary_unary("/libtpu.tpunetd.VBARControl/GetHostMetrics")(b"")), flush=True)
    except grpc.RpcError as error:
        print(error.code(), flush=True)
    time.sleep(0.1)
"""


def test_a_polling_pod_is_named_and_then_moved_to_the_gateway(node, request):
    node.start_job()
    agent = install("gateway.enabled=true")
    spec = yaml.safe_load((ROOT / "deploy/examples/collector.yaml").read_text())["spec"]["template"]["spec"]
    spec["containers"][0] |= {"image": IMAGE, "command": ["python", "-c", POLLER]}
    careless = json.loads(json.dumps(spec).replace("unix:///run/tpuguard/gateway.sock", f"{node.ip}:8353"))
    poller = Pod("poller")
    request.addfinalizer(poller.delete)

    poller.create(careless)
    assert (
        "(tpu-info) in pod default/poller" in until(lambda: agent.alerts("UnguardedCollector"))[0]["message"]
    )
    assert "default/poller" in until(lambda: node.events("UnguardedCollector"))[0]["message"]
    assert agent.page.value("tpu_foreign_collectors", kind="tpu-info") == 1

    poller.delete()
    poller.create(spec)
    until(lambda: poller.log.count("got") > 20)
    assert [(each["pod"], each["guarded"]) for each in agent.status["collectors"]] == [
        ("default/poller", True)
    ]
    assert len(agent.alerts("UnguardedCollector", "resolved")) == len(agent.alerts("UnguardedCollector")) == 1
    assert agent.page.value("tpuguard_gateway_requests_total", outcome="ok") > 20
