"""A Prometheus that is down, refuses or talks nonsense, and the token and CA that one may need."""

import codecs
import contextlib
import http.server
import json
import socket
import ssl
import threading
import time

import pytest

from tests.support.certificate import make_certificate

EMPTY = b'{"status": "success", "data": {"result": []}}'


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path.partition("?")[0], self.headers["Authorization"]))
        status, body = self.server.answer
        if status is None:
            self.trickle(body)
            return
        self.send_response(status)
        if status == 302:
            self.send_header("Location", body.decode())
        self.end_headers()
        self.wfile.write(b'{"data": []}' if status == 200 and "/labels" in self.path else body)

    def trickle(self, beginning):
        with contextlib.suppress(OSError):
            self.wfile.write(beginning)
            for _ in range(40):
                time.sleep(0.05)
                self.wfile.write(b" ")

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(cluster):
    cluster.add("a").agent_pod = None
    with contextlib.ExitStack() as stack:

        def serve(status, body, certificate=None):
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            if certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*certificate)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            server.asked, server.answer = [], (status, body)
            server.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield serve


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (401, b"", "Give --prometheus-token-file"),
        (403, b'{"error": {"message": "Permission denied \\u001b"}}', "Permission denied"),
        (422, b'{"error": "too many samples"}', "too many samples. Try a shorter --since"),
        (404, b"<html>", "404 Not Found"),
        (200, b"<html>", "does not answer as Prometheus does"),
        (200, b"{}", "does not answer as Prometheus does"),
        (200, b'{"x": ' + b"[" * 100_000, "does not answer as Prometheus does"),
        (200, b'{"data": {"result": [{"metric": {}, "value": [1, "NaN"]}]}}', "no counter can have"),
        (200, EMPTY, "has no series"),
        (302, b"http://[", "Check --prometheus"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_cause_is_named_and_the_protection_still_prints(serve, run, status, body, words):
    code, output, errors = run("--prometheus", serve(status, body).url)
    assert (code, output.splitlines()[0]) == (1, "0 of 1 TPU node is protected.")
    assert (words in errors, errors.strip().isprintable()) == (True, True), errors


def test_one_that_is_down(serve, run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        _, output, errors = run("-o", "json", "--prometheus", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert "Connection refused" in errors
    assert (json.loads(output)["cost"], "refused" in json.loads(output)["cost_problem"]) == (None, True)


@pytest.mark.parametrize(
    "saved", [b"t0ken", b"Bearer t0ken\n", codecs.BOM_UTF8 + b"t0ken\r\n", "t0ken\r\n".encode("utf-16")]
)
def test_the_token_and_the_ca_come_from_files(serve, run, tmp_path, saved):
    certificate = make_certificate(tmp_path)
    server = serve(200, EMPTY, certificate)
    (token := tmp_path / "token").write_bytes(saved)
    options = ("--prometheus", server.url, "--prometheus-token-file", token)
    assert ("--prometheus-ca-file" in run(*options)[2], server.asked) == (True, [])
    assert "t0ken" not in "".join(run(*options, "--prometheus-ca-file", certificate[0])[1:])
    assert {header for _, header in server.asked} == {"Bearer t0ken"}


def test_a_redirect_does_not_get_the_token(serve, run, tmp_path):
    other = serve(401, b"")
    (token := tmp_path / "token").write_text("t0ken")
    run("--prometheus", serve(302, other.url.encode()).url, "--prometheus-token-file", token)
    assert other.asked == [("/", None)]


@pytest.mark.parametrize("ending", ["", "/", "/api/v1/", "/graph?g0.expr=up", "/query"])
def test_a_url_is_taken_as_people_paste_it(serve, run, ending):
    server = serve(200, EMPTY)
    run("--prometheus", f"{server.url}/prefix{ending}")
    assert server.asked[0][0] == "/prefix/api/v1/labels"


@pytest.mark.parametrize(
    "beginning", [b"HTTP/1.0 200 OK\r\nA:", b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 500 No\r\n\r\n"]
)
def test_one_that_trickles_is_given_up(serve, run, monkeypatch, beginning):
    monkeypatch.setattr("tpuguard.fleet.prometheus.FIRST_TIMEOUT", 0.2)
    _, output, errors = run("--prometheus", serve(None, beginning).url)
    assert (output.startswith("0 of 1"), "did not answer within 0.2s" in errors) == (True, True), errors
