"""A real etcd and kube-apiserver, and the requests in its audit log. The ports are fixed: use a namespace."""

import contextlib
import json
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from benchmarks.cluster_programs import running, wait_until
from tpuguard.kube import Json
from tpuguard.kube.api import Api, ApiError

_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_FLAGS = """
    --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1
    --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --authorization-mode=RBAC
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=tls.key
    --service-account-signing-key-file=tls.key --audit-policy-file=audit.json --audit-log-path=audit.log
"""
_CERTIFICATE = """
    openssl req -x509 -newkey rsa:2048 -nodes -days 1 -keyout tls.key -out tls.crt -subj /CN=benchmark
    -addext subjectAltName=IP:127.0.0.1
"""


@dataclass(frozen=True)
class Request:
    time: float
    node: str
    resource: str
    verb: str
    status: int
    timeout: int
    open: bool


class ControlPlane:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        subprocess.run(_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
        (folder / "tokens.csv").write_text("admin,admin,admin,system:masters\n")
        rules = [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Metadata"}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
        (folder / "audit.json").write_text(json.dumps(policy | {"rules": rules}))
        self._admin = Api(self._kubeconfig("admin", "admin"))
        self._requests: dict[str, Request] = {}
        self._audit = stack.enter_context((folder / "audit.log").open("a+"))
        self._unread = ""
        stack.enter_context(running("etcd", folder, "--data-dir=etcd", "--unsafe-no-fsync"))
        self._start()
        wait_until("the API server", self.ready, 90)

    def _start(self) -> None:
        self._server = self._stack.enter_context(running("kube-apiserver", self._folder, *_FLAGS.split()))

    def ready(self) -> bool:
        with contextlib.suppress(ApiError), self._admin.stream("ask", "/readyz", {}, 5):
            return True
        return False

    def restart(self) -> None:
        """A kill cuts every watch at the same moment, which is the worst case."""
        self._server.kill()
        self._server.wait()
        self._start()

    def ask(self, method: str, path: str, body: Json | None = None) -> Json:
        return self._admin.request(path, method, path, body=body)

    def _kubeconfig(self, name: str, token: str) -> Path:
        cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": str(self._folder / "tls.crt")}
        config = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        path = self._folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def account(self, verbs: Mapping[str, list[str]]) -> Path:
        """The kubeconfig of a service account, so that RBAC and fair queuing treat it as they would a pod."""
        named: Json = {"metadata": {"name": "tpuguard"}}
        rules = [{"apiGroups": [""], "resources": [name], "verbs": each} for name, each in verbs.items()]
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": "tpuguard"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "tpuguard"}],
        }
        self.ask("POST", _ACCOUNTS, named)
        # No controller runs to make the account that a pod gets by default.
        self.ask("POST", _ACCOUNTS, {"metadata": {"name": "default"}})
        self.ask("POST", f"{_RBAC}/clusterroles", named | {"rules": rules})
        self.ask("POST", f"{_RBAC}/clusterrolebindings", named | binding)
        token = self.ask("POST", f"{_ACCOUNTS}/tpuguard/token", {"spec": {}})["status"]["token"]
        return self._kubeconfig("agent", token)

    def requests(self, since: float) -> list[Request]:
        """Every request by an agent that has been answered, refusals included."""
        *lines, self._unread = (self._unread + self._audit.read()).split("\n")
        for event in map(json.loads, lines):
            url = urlsplit(event["requestURI"])
            query = dict(parse_qsl(url.query))
            if node := re.fullmatch(r"[\w.]+=(.+)", query.get("fieldSelector", "")):
                self._requests[event["auditID"]] = Request(
                    time=datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
                    node=node[1],
                    resource=url.path.rpartition("/")[2],
                    verb=event["verb"],
                    status=event["responseStatus"]["code"],
                    timeout=int(query.get("timeoutSeconds", 0)),
                    open=event["stage"] == "ResponseStarted" and event["responseStatus"]["code"] == 200,
                )
        return [request for request in self._requests.values() if request.time >= since]
