"""The gateway, with real gRPC clients, the real SDK and the real tpu-info."""

import contextlib
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tests.support.needs import need_root, need_sdk
from tests.support.process import PATIENT, assert_refused, eventually, tpuguard
from tests.support.rig import BUSY
from tpuguard.model.samples import Quantity
from tpuguard.sensor.backends.vbar import parse_reply
from tpuguard.sim import replies
from tpuguard.sim.node import play
from tpuguard.wire import GET_HOST_METRICS, JOB_METHODS
from tpuguard.wire.channel import open_channel

SDK_CLIENT = """
import json, sys
from libtpu.sdk import tpumonitoring
for line in sys.stdin:
    print(json.dumps(tpumonitoring.get_metric(line.strip()).data()), flush=True)
"""


@pytest.fixture
def address(root):
    return f"unix://{root}/new/gateway.sock"


@pytest.fixture
def run_gateway(run_agent, address):
    def run(*arguments, ready=lambda page: page.tensorcore):
        agent = run_agent("--gateway-address", address, *arguments, prefix=PATIENT)
        agent.page_when(ready)
        return agent

    return run


@pytest.fixture
def channel(address):
    with open_channel(address) as channel:
        yield channel


def call(channel, method=GET_HOST_METRICS, request=b""):
    try:
        return channel.unary_unary(method)(request, timeout=20)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"


def tensorcore(reply):
    return [
        v.number for v in parse_reply(reply).values if v.quantity is Quantity.TENSORCORE_UTILIZATION_RATIO
    ]


def requests(agent, outcome):
    return agent.page.value("tpuguard_gateway_requests_total", outcome=outcome)


def resident_mib(agent):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{agent.process.pid}/status").read_text())[1]) / 1024


def test_the_upstream_reply_is_passed_on_whole(node, run_gateway, channel):
    node.vbar.reply += b"\xf8\x07\x2a"  # a field that we do not know
    agent = run_gateway()
    assert call(channel) == node.vbar.reply
    assert requests(agent, "ok") == 1


def test_tcp_and_a_backend_with_no_upstream_reply(node, run_agent):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    agent = run_agent("--gateway-address", address, "--backend=fake", "--fake-script=12.34", prefix=PATIENT)
    agent.page_when(lambda page: page.tensorcore)
    with open_channel(address) as channel:
        assert tensorcore(call(channel)) == [0.1234] * 4


def test_a_dying_job_gives_the_reason_and_an_idle_host_zeros(node, run_gateway, channel):
    agent = run_gateway()
    crash = node.host.crash(node.job)
    next(crash)
    agent.page_when(lambda page: "holder_exiting" in page.holds)
    assert re.match("UNAVAILABLE: .*holder_exiting", call(channel))
    play(crash, speed=1000)
    agent.page_when(lambda page: page.tensorcore)
    assert tensorcore(call(channel)) == [0] * 4


def test_a_corrupt_reading_withdraws_the_reply(node, run_gateway, channel):
    agent = run_gateway()
    node.host.journal.fault = "checksum"
    agent.page_when(lambda page: page.reads("checksum"))
    assert call(channel).startswith("UNAVAILABLE")


def test_a_jobs_methods_are_refused_and_raise_an_alert(node, run_gateway, channel):
    agent = run_gateway()
    for method in JOB_METHODS:
        assert re.match("FAILED_PRECONDITION: .*never for the job", call(channel, method))
    assert eventually(lambda: agent.alerts("JobUsesGateway")) == ["firing"]
    assert (requests(agent, "job_method"), node.vbar_server.methods_called) == (7, {GET_HOST_METRICS})


def test_a_live_socket_a_file_and_the_vbar_agents_own_address_are_refused(node, root):
    def run(address):
        own = ("--listen=127.0.0.1:0", "--backend=fake")
        return tpuguard("run", "--host-root", root, *own, "--gateway-address", address)

    (root / "notes").write_text("mine")
    assert_refused(run(f"unix://{root}/notes"), "not a socket")
    assert_refused(run(node.runtime_server.address), "in use")
    assert_refused(run(node.vbar_server.address), "jobs would fail")
    assert (root / "notes").read_text() == "mine"


@pytest.mark.slow
def test_bad_clients_get_errors_and_cost_no_memory(node, run_gateway, channel, address):
    agent = run_gateway()
    before, release = resident_mib(agent), threading.Event()
    assert call(channel, "/other.Service/Method").startswith("UNIMPLEMENTED")
    assert re.match("RESOURCE_EXHAUSTED|INVALID_ARGUMENT", call(channel, request=bytes(200 * 2**20)))
    reads, codes = agent.page.reads("ok"), Counter()
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(open_channel(address)) for _ in range(100)]
        silent = iter(release.wait, True)
        stalled = [each.stream_unary(GET_HOST_METRICS).future(silent, timeout=20) for each in others[:20]]
        assert tensorcore(call(channel)) == BUSY
        assert {future.code().name for future in stalled} == {"INVALID_ARGUMENT"}
        release.set()
        for request in (b"", bytes(100_000)):
            futures = [each.unary_unary(GET_HOST_METRICS).future(request, timeout=60) for each in others * 15]
            codes.update(future.code().name for future in futures)
    assert "DEADLINE_EXCEEDED" not in codes
    assert agent.page.reads("ok") > reads
    assert resident_mib(agent) - before < 20
    assert eventually(lambda: call(channel) == node.vbar.reply)


def test_the_size_of_a_request_and_the_number_of_connections(node, run_gateway, channel, address):
    run_gateway()
    assert call(channel, request=bytes(4096)) == node.vbar.reply
    assert re.match("RESOURCE_EXHAUSTED|INVALID_ARGUMENT", call(channel, request=bytes(4097)))
    with contextlib.ExitStack() as stack:
        answers = [call(stack.enter_context(open_channel(address))) for _ in range(128)]
    assert [answer == node.vbar.reply for answer in answers] == [True] * 127 + [False]


def test_clients_cannot_take_the_last_descriptors(node, run_agent, address):
    agent = run_agent("--gateway-address", address, "--interval=2s", prefix=["prlimit", "--nofile=64"])
    agent.page_when(lambda page: page.tensorcore)
    with contextlib.ExitStack() as stack:
        answers = [call(stack.enter_context(open_channel(address))) for _ in range(17)]
    assert [answer == node.vbar.reply for answer in answers] == [True] * 16 + [False]


def test_calls_past_the_rate_are_refused(make_rig, address, channel):
    rig = make_rig(gateway_address=address)
    rig.reading_job()
    with contextlib.closing(rig.agent.exporter.gateway):
        rig.agent.exporter.gateway.start()
        # The virtual clock stands still, so only the burst is allowed.
        answers = [call(channel) for _ in range(210)]
        assert [str(answer).startswith("RESOURCE_EXHAUSTED") for answer in answers] == [False] * 200 + [
            True
        ] * 10
        rig.run(1)
        assert tensorcore(call(channel)) == BUSY


def crash_jobs_under_twenty_clients(node, address, between):
    done, answers = threading.Event(), []

    def poll():
        with open_channel(address) as channel:
            while not done.wait(0.05):
                answers.append(call(channel))

    with ThreadPoolExecutor(20) as pool:
        clients = [pool.submit(poll) for _ in range(20)]
        try:
            for _ in range(3):
                between()
                play(node.host.crash(node.job))
                node.job = node.host.new_job()
                play(node.host.open(node.job))
        finally:
            done.set()
    assert [client.result() for client in clients] == [None] * 20
    return answers


@pytest.mark.slow
def test_twenty_clients_add_no_read_and_meet_no_reset(node, run_gateway, address):
    agent = run_gateway()

    def two_more_reads():
        target = agent.page.reads("ok") + 2
        agent.page_when(lambda page: page.reads("ok") >= target)

    answers = crash_jobs_under_twenty_clients(node, address, two_more_reads)
    reads = node.host.journal.reads()
    assert answers.count(node.vbar.reply) > len(reads)
    assert not any(read.met_reset for read in reads)
    assert min(after.started - before.ended for before, after in itertools.pairwise(reads)) >= 0.2


@pytest.mark.slow
def test_the_same_clients_without_the_gateway_meet_resets(node):
    crash_jobs_under_twenty_clients(node, node.vbar_server.address, lambda: time.sleep(0.2))
    assert any(read.started_in_reset for read in node.host.journal.reads())


@pytest.fixture
def ask_sdk(address):
    need_sdk()
    env = os.environ | {"VBAR_CONTROL_SERVICE_URL": address, "TPU_LOG_DIR": "disabled"}
    with subprocess.Popen(
        [sys.executable, "-c", SDK_CLIENT], stdin=-1, stdout=-1, text=True, env=env
    ) as client:

        def ask(metric):
            print(metric, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        yield ask


@pytest.mark.parametrize("backend", ["vbar", "libtpu"])
def test_the_real_sdk_reads_through_the_gateway(node, run_gateway, ask_sdk, backend):
    reply = replies.host_metrics(4)
    reply.chips[2].health.throttling.score = 3
    reply.chips[1].health.links[3].score = 7
    node.vbar.reply = reply.SerializeToString()
    run_gateway("--backend", backend, ready=lambda page: page.reads("ok") >= 4)
    assert ask_sdk("tensorcore_util") == ["79.16", "78.16", "77.16", "76.16"]
    assert ask_sdk("hbm_util") == ["58.06", "57.06", "56.06", "55.06"]
    assert [row[-1] for row in ask_sdk("tpu_throttle_score")] == list("0030")
    assert "tray1.chip1.ici3.int: 7" in ask_sdk("ici_link_health")


def test_the_real_sdk_outlives_a_killed_agent_and_sees_an_idle_host(node, run_gateway, ask_sdk):
    agent = run_gateway()
    assert ask_sdk("tensorcore_util")[0] == "79.16"
    agent.stop()
    assert ask_sdk("tensorcore_util") == []
    play(node.host.crash(node.job), speed=1000)
    run_gateway()
    assert eventually(lambda: ask_sdk("tensorcore_util")) == ["0.00"] * 4


def test_the_real_tpu_info_reads_through_the_gateway(node, run_gateway, address, root):
    need_sdk()
    need_root()
    agent = run_gateway()
    # It has /sys and localhost:8431 built in, so it gets a /sys and a network of its own.
    inside = [
        "unshare",
        "--net",
        "--mount",
        "sh",
        "-c",
        'mount --bind "$0/sys/bus" /sys/bus && exec "$@"',
        root,
    ]
    tpu_info = [Path(sys.executable).with_name("tpu-info"), "--metric", "tensorcore_utilization"]
    env = os.environ | {"VBAR_CONTROL_SERVICE_URL": address, "TPU_LOG_DIR": "disabled"}
    result = subprocess.run([*inside, *tpu_info], env=env, capture_output=True, text=True, timeout=90)
    assert re.findall(r"([\d.]+)%", result.stdout) == ["79.16", "78.16", "77.16", "76.16"], result
    assert requests(agent, "ok") >= 1
