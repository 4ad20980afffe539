"""A stand-in API server with a pod proxy, in front of the documents of many agents."""

import http.server
import json
import threading
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from tests.support.rig import NOON

GKE = "cloud.google.com/gke-"
JOBSET = "jobset.sigs.k8s.io/jobset-name"


def at(seconds):
    """A time as the API and /history write it, counted from the rigs' noon."""
    return datetime.fromtimestamp(NOON + seconds, UTC).isoformat().replace("+00:00", "Z")


class StandInHost:
    """`status` and `history` are its agent's JSON. `failure` is "hang", "trickle", the bytes of an answer, or
    an HTTP status and text.
    """

    def __init__(self, name, pool, topology, jobset):
        self.status, self.history, self.failure, self.clock = {}, {}, None, 0
        self.doctor = None
        labels = {"tpu-accelerator": "tpu-v6e-slice", "nodepool": pool, "tpu-topology": topology}
        self.node = {
            "metadata": {"name": name, "labels": {GKE + key: value for key, value in labels.items()}},
            "status": {
                "capacity": {"google.com/tpu": "4"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        labels = {"app.kubernetes.io/name": "tpuguard", "app.kubernetes.io/component": "agent"}
        self.agent_pod = _pod(f"agent-{name}", "tpuguard", name, labels, {"name": "agent"})
        job = {"name": "jax", "resources": {"limits": {"google.com/tpu": "4"}}}
        job["env"] = [{"name": "HF_TOKEN", "value": "secret-of-the-pod"}]
        self.job_pod = _pod(f"{jobset}-{name}", "ml", name, {JOBSET: jobset}, job)

    def go_down(self, seconds):
        self.failure, self.job_pod = "hang", None
        ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": at(seconds)}
        self.node["status"]["conditions"] = [ready]


def _pod(name, namespace, node, labels, container):
    return {
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"nodeName": node, "containers": [container]},
        "status": {"phase": "Running"},
    }


class SliceCluster(http.server.ThreadingHTTPServer):
    """A path that ends in one of `forbidden` is refused. `now` is the hosts' time, in seconds from noon."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hosts, self.forbidden, self.asked = {}, [], []
        # By resource: the answer to a request for its list.
        self.lists = {name: {"items": []} for name in ("events", "jobs", "jobsets")}
        self.now, self.first_asked_at = 0, None
        self.closed = threading.Event()
        self.kubeconfig = folder / "kubeconfig"
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "me"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "me", "user": {"token": "secret-of-the-operator"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, name, pool="pool-a", topology="8x8", jobset="llama"):
        self.hosts[name] = StandInHost(name, pool, topology, jobset)
        return self.hosts[name]

    def handle_error(self, *_):
        """The command hangs up on a silent host."""

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        parts, query = url.path.split("/"), dict(parse_qsl(url.query))
        self.server.asked.append(url.path)
        if url.path.endswith(tuple(self.server.forbidden)):
            self._answer(403, {"message": 'User "me" cannot do that'})
        elif parts[-1] in self.server.lists:
            self._answer(200, self.server.lists[parts[-1]])
        elif "proxy" in parts:
            self._proxy(self.server.hosts[parts[6].split(":")[1].removeprefix("agent-")], parts[-1])
        else:
            hosts = self.server.hosts.values()
            kinds = ("node",) if parts[-1] == "nodes" else ("agent_pod", "job_pod")
            items = filter(None, (getattr(host, kind) for host in hosts for kind in kinds))
            items = [each for each in items if len(parts) == 4 or each["metadata"]["namespace"] == parts[4]]
            self._answer(200, {"metadata": {}, "items": [each for each in items if _selected(each, query)]})

    def _proxy(self, host, route):
        server = self.server
        if host.failure == "hang":
            server.closed.wait(30)
        elif host.failure == "trickle":
            self._answer(200, b"{")
            while not server.closed.wait(0.05):
                self.wfile.write(b" ")
        elif isinstance(host.failure, bytes):
            self._answer(200, host.failure)
        elif host.failure:
            self._answer(host.failure[0], {"message": host.failure[1]})
        elif route == "status":
            self._answer(200, host.status)
        elif route == "doctor":
            self._answer(200 if host.doctor else 404, host.doctor)
        elif host.history is None:
            self._answer(404, {})
        else:
            server.first_asked_at = server.first_asked_at or time.monotonic()
            now = server.now + host.clock + time.monotonic() - server.first_asked_at
            self._answer(200, host.history | {"time": at(now)})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def _selected(item, query):
    labels = item["metadata"]["labels"]
    fields = {
        "metadata.name": item["metadata"]["name"],
        "spec.nodeName": item.get("spec", {}).get("nodeName"),
    }
    for selector, values in (("labelSelector", labels), ("fieldSelector", fields)):
        for key, _, value in (each.partition("=") for each in query.get(selector, "").split(",") if each):
            if key == "reason!":
                if item.get("reason") == value:
                    return False
            elif key not in values or value not in ("", values[key]):
                return False
    return True
