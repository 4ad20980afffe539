"""Clients that idle, stall or send too much."""

import contextlib
import os
import re
import resource
import socket
import ssl
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from tests.support.certificate import make_certificate
from tests.support.process import PATIENT, TPUGUARD, eventually
from tpuguard.exporter import http
from tpuguard.exporter.http import HttpServer, Response, listen
from tpuguard.exporter.tls import Certificate
from tpuguard.model.settings import Endpoint

pytestmark = pytest.mark.slow

PROBE = b"GET /healthz HTTP/1.0\r\n\r\n"
# The start of a ClientHello that claims 128 KiB.
LONG_HELLO = b"\x16\x03\x01\x00\x08\x01\x02\x00\x00\x03\x03\x00\x00"


@pytest.fixture
def connect():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with contextlib.ExitStack() as stack:

        def connect(port, trust=None):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=20))
            return (
                stack.enter_context(trust.wrap_socket(client, server_hostname="127.0.0.1"))
                if trust
                else client
            )

        yield connect


@pytest.fixture
def files(tmp_path):
    return make_certificate(tmp_path)


@pytest.fixture
def trust(files):
    return ssl.create_default_context(cafile=files[0])


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def serve(size=2, files=None):
            listener = listen(Endpoint("127.0.0.1", 0))
            server = HttpServer(
                listener, lambda *_: Response(200, bytes(size)), files and Certificate(*files)
            )
            stack.callback(server.close)
            return listener.getsockname()[1]

        yield serve


def ask(client, request=PROBE):
    client.sendall(request)
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.parametrize("tls", [False, True])
def test_the_size_of_a_requests_head(serve, connect, files, trust, tls):
    port = serve(files=(tls and files) or None)
    for size, status in [(16_384, b"200"), (16_385, b"431"), (19_000, b"431"), (60_000, b"431")]:
        request = b"GET / HTTP/1.0\r\na: ".ljust(size - 4, b"x") + b"\r\n\r\n"
        assert ask(connect(port, tls and trust), request).split()[1] == status


@pytest.mark.parametrize("tls", [False, True])
def test_a_large_page_arrives_whole(serve, connect, files, trust, tls):
    port = serve(3_000_000, (tls and files) or None)
    assert ask(connect(port, tls and trust)).partition(b"\r\n\r\n")[2] == bytes(3_000_000)


def test_the_oldest_connection_makes_room_for_the_257th(serve, connect):
    port = serve()
    clients = [connect(port) for _ in range(257)]
    assert clients[0].recv(1) == b""
    assert b" 200 " in ask(clients[1])


def test_an_idle_connection_is_closed(serve, connect, monkeypatch):
    monkeypatch.setattr(http, "CONNECTION_TIMEOUT", 0.1)
    assert connect(serve()).recv(1) == b""


def test_clients_that_never_read_cannot_keep_a_page_each(serve, connect):
    port = serve(6 << 20)
    tracemalloc.start()
    for _ in range(20):
        client = connect(port)
        client.sendall(PROBE)
        client.recv(1)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20 << 20


@pytest.mark.parametrize("stage", ["silent", "long hello", "after the handshake"])
def test_a_thousand_idle_tls_clients_cost_little_and_print_nothing(run_agent, connect, files, trust, stage):
    agent = run_agent("--backend", "fake", "--tls-cert-file", files[0], "--tls-key-file", files[1])
    before = peak_mib(agent.process.pid)
    for _ in range(400 if stage == "after the handshake" else 1000):
        client = connect(agent.port, trust if stage == "after the handshake" else None)
        client.sendall(LONG_HELLO if stage == "long hello" else b"")
    assert b" 200 " in ask(connect(agent.port, trust))
    assert peak_mib(agent.process.pid) - before < 20
    assert [line for line in agent.log if line.get("event") == "StrayOutput"] == []


def test_a_blocked_standard_error_stops_neither_http_nor_sigterm(root, connect, files, trust):
    unread, blocked = os.pipe()
    os.set_blocking(blocked, False)
    os.write(blocked, bytes(1 << 20))
    os.set_blocking(blocked, True)
    own = ["--host-root", root, "--backend=fake", "--listen=127.0.0.1:0"]
    tls = ["--tls-cert-file", files[0], "--tls-key-file", files[1]]
    with subprocess.Popen([*TPUGUARD, "run", *own, *tls], stdout=subprocess.PIPE, stderr=blocked) as agent:
        try:
            port = int(re.search(rb"serves \S+:(\d+)\. ", agent.stdout.readline())[1])
            for _ in range(400):
                connect(port)
            assert b" 200 " in ask(connect(port, trust))
            agent.terminate()
            assert agent.wait(timeout=20) == 0
        finally:
            agent.kill()
            os.close(unread)
            os.close(blocked)


def test_clients_cannot_take_the_last_descriptors(node, run_agent, connect):
    agent = run_agent(prefix=["prlimit", "--nofile=64", *PATIENT])
    reads = agent.page_when(lambda page: page.tensorcore).reads("ok")
    for _ in range(100):
        connect(agent.port)
    agent.page_when(lambda page: page.reads("ok") > reads + 1)
    assert [line for line in agent.log if "alert" in line or line["event"] == "StrayOutput"] == []


def test_running_out_of_descriptors_is_one_line_and_is_outlived(run_agent, connect):
    agent = run_agent("--backend", "fake")
    limits = resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    clients = [connect(agent.port) for _ in range(20)]

    def complaints():
        return [line for line in agent.log if "cannot accept" in line["message"]]

    eventually(complaints)
    resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, limits)
    assert b" 200 " in ask(clients[-1])
    assert len(complaints()) == 1
