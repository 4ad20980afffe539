"""The two ports that jobs reach: /sdk and the gateway. Each client has a loopback address of its own."""

import contextlib
import http.client
import json
import re
import socket

import pytest

from tests.support.api_server import node as node_object
from tests.support.cluster import tell
from tests.support.process import assert_refused, tpuguard
from tpuguard.model.samples import ReadError
from tpuguard.model.settings import Endpoint
from tpuguard.sim import replies
from tpuguard.wire import GET_HOST_METRICS, channel

ELSEWHERE = ("127.0.0.2", 0)
HTTP2_SETTINGS = 4


def sdk(rig):
    return json.loads(rig.agent.exporter.routes("/sdk", {}).body)


def get(port, path="/sdk", source=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 20, source)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def call(port):
    with channel.open_channel(f"127.0.0.1:{port}") as client:
        return channel.call(client, GET_HOST_METRICS, b"", 20)


@pytest.fixture
def agent(node, run_agent, root):
    ports = ["--job-listen", "127.0.0.1:0", "--gateway-listen", "127.0.0.1:0"]
    agent = run_agent(*ports, "--gateway-address", f"unix://{root}/gateway.sock", "--interval=2s")
    agent.page_when(lambda page: page.tensorcore)
    found = re.search(r"and \S+:(\d+), /sdk for jobs at \S+:(\d+)", agent.log[0]["message"])
    agent.gateway_port, agent.job_port = map(int, found.groups())
    return agent


def test_sdk_has_the_sdks_own_formats_and_nothing_while_holding(rig):
    reply = replies.host_metrics(4)
    reply.chips[1].health.throttling.score = reply.chips[0].health.links[0].score = 3
    rig.vbar.reply = reply.SerializeToString()
    rig.reading_job()
    answer = sdk(rig)
    assert (answer["version"], answer["reason"]) == (1, None)
    assert {name: rows[:2] for name, rows in answer["metrics"].items()} == {
        "tensorcore_util": ["79.16", "78.16"],
        "hbm_util": ["58.06", "57.06"],
        "ici_link_health": ["tray1.chip0.ici0.int: 3", "tray1.chip0.ici1.int: 0"],
        "tpu_throttle_score": ["1-0: 0", "1-1: 3"],
    }
    tell(rig, this_node=node_object(labels={"tpuguard/pause": "true"}))
    rig.run(2)
    assert (list(sdk(rig)["metrics"].values()), "paused" in sdk(rig)["reason"]) == ([[]] * 4, True)


def test_jobs_reach_sdk_and_the_gateway_and_nothing_else(node, agent):
    assert [get(agent.job_port, path) for path in ("/sdk", "/status", "/metrics", "/")] == [
        200,
        404,
        404,
        404,
    ]
    assert call(agent.gateway_port) == node.vbar.reply


def test_a_client_that_leaks_connections_loses_only_its_own(node, agent):
    with contextlib.ExitStack() as stack:
        patient = stack.enter_context(socket.create_connection(("127.0.0.1", agent.job_port), 20))
        for port in (agent.job_port, agent.gateway_port):
            for _ in range(300):
                stack.enter_context(socket.create_connection(("127.0.0.1", port), 20, ELSEWHERE))
        assert (get(agent.job_port), call(agent.gateway_port)) == (200, node.vbar.reply)
        patient.sendall(b"GET /sdk HTTP/1.1\r\nhost: a\r\n\r\n")
        assert patient.recv(12) == b"HTTP/1.1 200"


def test_a_client_past_its_rate_is_refused_and_another_is_not(make_rig):
    # The virtual clock stands still, so only the burst is allowed.
    rig = make_rig(listen=Endpoint("127.0.0.1", 0), job_listen=Endpoint("127.0.0.1", 0))
    with rig.agent.exporter.running():
        port = int(re.search(r"jobs at \S+:(\d+)", rig.message("Started"))[1])
        assert {get(port, source=ELSEWHERE) for _ in range(100)} == {200}
        with pytest.raises(ConnectionError):
            [get(port, source=ELSEWHERE) for _ in range(3)]
        assert get(port) == 200


def test_one_address_cannot_use_up_the_gateway(make_rig):
    rig = make_rig(gateway_listen=Endpoint("127.0.0.1", 0))
    rig.reading_job()
    with contextlib.closing(gateway := rig.agent.exporter.gateway):
        gateway.start()
        port = int(gateway.state.address.rpartition(":")[2])
        # The virtual clock stands still, so the address runs out, and its next call waits.
        with channel.open_channel(f"127.0.0.1:{port}") as client, pytest.raises(ReadError, match="DEADLINE"):
            [channel.call(client, GET_HOST_METRICS, b"", 2) for _ in range(300)]
        assert (gateway.state.requests["ok"] > 10, gateway.state.requests["throttled"]) == (True, 0)
        with socket.create_connection(("127.0.0.1", port), 20, ELSEWHERE) as other:
            assert other.recv(4)[3] == HTTP2_SETTINGS


def test_an_address_that_connects_in_a_loop_is_turned_away_from_the_gateway(make_rig):
    rig = make_rig(gateway_listen=Endpoint("127.0.0.1", 0))
    with contextlib.closing(gateway := rig.agent.exporter.gateway):
        gateway.start()
        address = ("127.0.0.1", int(gateway.state.address.rpartition(":")[2]))
        # The virtual clock stands still, so only the burst is allowed.
        for _ in range(110):
            socket.create_connection(address, 20, ELSEWHERE).close()
        with socket.create_connection(address, 5, ELSEWHERE) as refused:
            assert refused.recv(4) == b""
        with socket.create_connection(address, 20) as other:
            assert other.recv(4)[3] == HTTP2_SETTINGS


def test_the_vbar_agents_port_is_refused_and_a_jobs_variables_are_not(root, node, run_agent):
    assert_refused(tpuguard("run", "--host-root", root, "--gateway-listen", "127.0.0.1:8353"), "vBAR agent's")
    run_agent(env={"TPUGUARD_JOB": "off"}).page_when(lambda page: page.tensorcore)


def test_the_vbar_agents_peak_memory_outlasts_it(rig):
    for mebibytes in (100, 50):
        rig.host.set_vbar_agent_memory(mebibytes << 20)
        rig.run(2)
    rig.host.kill_vbar_agent()
    rig.run(2)
    assert rig.agent.exporter.status()["vbar_agent_peak_memory_bytes"] == 100 << 20
