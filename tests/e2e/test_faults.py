import json

from tests.e2e.kubectl import Pod, container, kubectl, until
from tests.e2e.release import NAMESPACE, AgentPod, install, uninstall
from tests.support.rig import BUSY

RELAY = """
import asyncio, os, signal

async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def relay(reader, writer):
    api = await asyncio.open_connection(os.environ["KUBERNETES_SERVICE_HOST"], 443)
    await asyncio.gather(copy(reader, api[1]), copy(api[0], writer))

async def main():
    await (await asyncio.start_server(relay, port=16443)).serve_forever()

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
asyncio.run(main())
"""


def test_a_checksum_fault_reaches_the_log_and_an_event(node):
    node.start_job()
    agent = install()
    agent.after_more_reads()
    node.inject("checksum")
    assert "corrupt data" in until(lambda: agent.alerts("ChecksumError"))[0]["message"]
    assert agent.page.tensorcore == []
    assert until(lambda: node.events("ChecksumError"))[0]["type"] == "Warning"
    node.inject("")
    assert agent.after_more_reads().tensorcore == BUSY

    node.inject("plugin-checksum")
    page = agent.page_when(lambda page: page.value("tpuguard_hold_seconds_total", reason="corruption"))
    assert page.value("tpuguard_plugin_checksum_errors_total") == 1
    assert len(node.events("ChecksumError")) == 1


def test_a_killed_vbar_agent_reaches_the_log_an_event_and_the_condition(node):
    node.start_job()
    agent = install("kubernetes.nodeCondition=true")
    agent.after_more_reads()
    node.plugin.kill("vbar_control_ag")
    assert until(lambda: agent.alerts("VbarAgentCrashed"))[0]["severity"] == "CRITICAL"
    until(lambda: node.events("VbarAgentCrashed"))
    assert "VbarAgentCrashed" in kubectl("describe", "node", node.name).partition("Events:")[2]
    agent.page_when(lambda page: page.value("tpuguard_vbar_agent_container_restarts", last_reason="Killed"))
    assert agent.after_more_reads().tensorcore == BUSY
    until(lambda: node.condition("VbarAgentUnhealthy")["status"] == "False")

    uninstall()
    removal = {"status": {"conditions": [{"type": "VbarAgentUnhealthy", "$patch": "delete"}]}}
    kubectl("patch", "node", node.name, "--subresource=status", "--patch", json.dumps(removal))
    assert (node.condition("VbarAgentUnhealthy"), node.condition("Ready")["status"]) == (None, "True")


def test_metrics_go_on_without_the_api_server_and_the_watches_recover(node, request):
    relay = Pod("api-relay")
    request.addfinalizer(relay.delete)
    spec = {"hostNetwork": True, "containers": [container("relay", "python", "-c", RELAY)]}
    relay.create(spec)
    node.start_job()
    agent = install(
        f"extraEnv[0].name=KUBERNETES_SERVICE_HOST,extraEnv[0].value={node.ip}",
        "extraEnv[1].name=KUBERNETES_SERVICE_PORT,extraEnv[1].value=16443",
    )
    agent.page_when(lambda page: page.series("tpu_workload_info"))
    relay.delete()
    until(lambda: agent.alerts("KubernetesUnavailable"))
    page = agent.after_more_reads()
    assert (page.tensorcore, page.series("tpu_workload_info")) == (BUSY, [])

    node.stop_jobs()
    node.start_job("train-1")
    relay.create(spec)
    agent.page_when(lambda page: page.series("tpu_ici_utilization_ratio", workload_pod="train-1"))
    until(lambda: agent.alerts("KubernetesUnavailable", "resolved"))


def test_a_missing_permission_is_one_line_and_metrics_go_on(node):
    node.start_job()
    agent = install()
    rules = {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}]}
    kubectl("patch", "clusterrole", f"tpuguard:{NAMESPACE}:tpuguard", "--patch", json.dumps(rules))
    agent.delete()
    agent = AgentPod()
    assert agent.after_more_reads(20).tensorcore == BUSY
    assert [line["message"] for line in agent.alerts("PermissionMissing")] == [
        "The agent may not list nodes."
    ]
