"""A local stand-in for Cloud Logging, and credentials of our own making."""

import http.server
import json
import re
import threading

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.logs import AT, NODE_LABEL, QUIET, record

CONTEXT = ["--project=p", "--cluster=c", "--at", AT]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        cloud, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        cloud.paths.add(self.path)
        if self.path == "/token":
            cloud.tokens += 1
            answer = (
                {"error": "invalid_grant"} if cloud.revoked else {"access_token": "t", "expires_in": 3600}
            )
            self.answer(400 if cloud.revoked else 200, answer)
        elif status := next(cloud.failures, None):
            self.answer(status, {"error": {"message": "no"}})
        else:
            self.page(json.loads(body))

    def do_CONNECT(self):
        self.server.paths.add(self.path)
        self.answer(403, {})

    do_GET = do_CONNECT

    def page(self, request):
        """One entry a page, with an empty page before each."""
        self.server.filters.append(query := request["filter"])
        found = [entry for log, entry in self.server.entries if matches(query, log, entry)]
        step = int(request.get("pageToken", 0))
        more = {"nextPageToken": str(step + 1)} if step + 1 < 2 * len(found) else {}
        self.answer(200, ({"entries": [found[step // 2]]} if step % 2 else {}) | more)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def matches(query, log, entry):
    """As the real service does, `:` takes a literal substring."""
    node, text = entry["labels"][NODE_LABEL], entry.get("textPayload") or entry["jsonPayload"]["message"]
    phrases = re.search(r"textPayload:(.*?) OR jsonPayload", query)
    if phrases and not any(phrase in text for phrase in re.findall(r'"(.*?)"', phrases[1])):
        return False
    if "jobset-name" in query:
        return log == "jobset" and f'"{node}"' not in query
    if "instance_id" in query:
        return log == "serial" and f'"{entry["resource"]["labels"]["instance_id"]}"' in query
    return log in query and f'"{node}"' in query


@pytest.fixture(scope="module")
def key():
    pem = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode()


@pytest.fixture
def cloud(key, tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    url = f"http://127.0.0.1:{server.server_port}"
    server.paths, server.filters, server.failures, server.tokens, server.revoked = (
        set(),
        [],
        iter(()),
        0,
        False,
    )
    server.entries = [
        (log, record(QUIET, node=n)) for log in ("serial", "kube-system") for n in ("node-a", "node-b")
    ]
    server.flags = [*CONTEXT, "--logging-endpoint", url]
    account = {"type": "service_account", "client_email": "a@example.invalid", "project_id": "p"}
    (tmp_path / "key.json").write_text(
        json.dumps(account | {"private_key": key, "token_uri": f"{url}/token"})
    )
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("tpuguard.diagnose.cloud_logging.CALLS_PER_MINUTE", 1000)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
    assert server.paths <= {"/token", "/v2/entries:list"}
