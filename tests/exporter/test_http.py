import contextlib
import gzip
import http.client
import socket
import ssl
import urllib.error
from pathlib import Path

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tests.support.certificate import make_certificate
from tests.support.needs import need_ipv6
from tests.support.process import DIRECT, PATIENT, eventually
from tpuguard.exporter.http import MAX_CONNECTIONS


@pytest.fixture
def agent(node, run_agent):
    agent = run_agent(prefix=PATIENT)
    agent.page_when(lambda page: page.tensorcore and page.values("tpu_duty_cycle_ratio"))
    return agent


def raw(agent, request):
    with socket.create_connection(("127.0.0.1", agent.port), timeout=10) as client:
        client.sendall(request)
        return client.recv(65536)


def test_openmetrics_and_gzip(agent):
    response = agent.get("/metrics", **{"Accept": "application/openmetrics-text", "Accept-Encoding": "gzip"})
    names = {
        family.name for family in text_string_to_metric_families(gzip.decompress(response.read()).decode())
    }
    assert response.headers["content-type"].startswith("application/openmetrics-text")
    assert "tpu_chips" in names
    assert all(name.startswith(("tpu_", "tpuguard_")) for name in names)


def test_status(agent, node):
    status = agent.status
    assert (status["version"], status["chips"], status["gate"]["open"]) == (1, 4, True)
    assert status["devices"][0]["holder"] == {"pid": node.job.process.pid, "name": "python3"}
    duty = {"metric": "tpu_duty_cycle_ratio", "chip": 1, "core": None, "port": None, "value": 0.915}
    eventually(lambda: any(duty.items() <= sample.items() for sample in agent.status["samples"]))


def test_bad_requests(agent):
    with pytest.raises(urllib.error.HTTPError, match="404"):
        agent.get("/nothing")
    assert raw(agent, b"POST /metrics HTTP/1.1\r\nHost: x\r\n\r\n").startswith(b"HTTP/1.1 405")
    assert raw(agent, b"\x16\x03\x01 junk\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert raw(agent, b"GET /" + b"x" * 17000).startswith(b"HTTP/1.1 431")
    assert raw(agent, b"HEAD /healthz HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\n")
    assert [line for line in agent.log if line["severity"] != "INFO"] == []


def test_idle_clients_cannot_crowd_out_a_probe(agent):
    with contextlib.ExitStack() as stack:
        for _ in range(2 * MAX_CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", agent.port))).sendall(b"GET /met")
        assert agent.get("/healthz").status == 200
        process = Path(f"/proc/{agent.process.pid}")
        assert len(list((process / "fd").iterdir())) < MAX_CONNECTIONS + 50
        assert len(list((process / "task").iterdir())) < 50


def test_no_host_means_ipv4_and_ipv6(run_agent):
    need_ipv6()
    agent = run_agent("--listen", ":0")
    for host in ("127.0.0.1", "[::1]"):
        assert DIRECT.open(f"http://{host}:{agent.port}/readyz").status == 200


def test_tls_follows_a_renewed_certificate(run_agent, tmp_path):
    certificate, key = make_certificate(tmp_path)
    agent = run_agent("--tls-cert-file", certificate, "--tls-key-file", key)
    for _ in range(2):
        with contextlib.suppress(ConnectionError):
            assert not raw(agent, b"GET /healthz HTTP/1.0\r\n\r\n").startswith(b"HTTP")
        trust = ssl.create_default_context(cafile=certificate)
        client = http.client.HTTPSConnection("127.0.0.1", agent.port, context=trust)
        client.request("GET", "/metrics")
        assert b"tpuguard_build_info" in client.getresponse().read()
        make_certificate(tmp_path)
    assert agent.log[0]["event"] == "Started"
