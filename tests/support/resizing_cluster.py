"""A stand-in API server with many nodes, whose kubelets resize as a test tells them to."""

import copy
import http.server
import json
import threading
from urllib.parse import parse_qsl, urlsplit

VBAR = "vbar-control-agent"
_LABELS = "cloud.google.com/gke-"
_STATUSES = {"containers": "containerStatuses", "initContainers": "initContainerStatuses"}


def vbar_pod(node, limit="150Mi", namespace="kube-system"):
    resources = {"requests": {"memory": "100Mi"}, "limits": {"memory": limit} if limit else {}}
    running = {"containerID": "c0", "restartCount": 0, "state": {"running": {}}}
    return {
        "metadata": {"name": f"plugin-{node}", "namespace": namespace, "uid": "u0", "resourceVersion": "1"},
        "spec": {
            "nodeName": node,
            "containers": [{"name": "plugin"}, {"name": VBAR, "resources": resources}],
        },
        "status": {
            "phase": "Running",
            "qosClass": "Burstable",
            "containerStatuses": [
                {"name": "plugin", **running},
                {"name": VBAR, **running, "resources": copy.deepcopy(resources)},
            ],
        },
    }


def vbar_spec(pod):
    return pod["spec"]["containers"][1]


def vbar_status(pod):
    return pod["status"]["containerStatuses"][1]


def add_container(pod, name, limit, *, init=False, restart_policy=None, **status):
    resources = {"limits": {"memory": limit}}
    spec = {"name": name, "resources": resources, "restartPolicy": restart_policy}
    state = {"name": name, "state": {"running": {}}, "resources": copy.deepcopy(resources), **status}
    field = "initContainers" if init else "containers"
    pod["spec"].setdefault(field, []).append(spec)
    pod["status"].setdefault(_STATUSES[field], []).append(state)


def obey(pod):
    for field, statuses in _STATUSES.items():
        for spec, status in zip(pod["spec"].get(field, []), pod["status"].get(statuses, []), strict=True):
            status["resources"] = copy.deepcopy(spec.get("resources", {}))


class ResizingCluster(http.server.ThreadingHTTPServer):
    """Each of the tables has a node's name for its key.

    `kubelets` has what happens to a pod once its resize is accepted, and `before_patch` what happens to it
    once just before. `statuses` has the /status of each node that has an agent. Lists come two to a page.
    """

    daemon_threads = True

    def __init__(self, folder, names):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pools = dict.fromkeys(names, "a")
        self.pods = {name: vbar_pod(name) for name in names}
        self.kubelets, self.before_patch, self.statuses = {}, {}, {}
        self.forbidden = set()
        self.patches = []
        self.kubeconfig = folder / "kubeconfig"
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def limits(self):
        return [vbar_spec(pod)["resources"]["limits"].get("memory") for pod in self.pods.values()]

    def listed(self, resource, query):
        label, field = query.get("labelSelector", ""), query.get("fieldSelector", "").partition("=")[2]
        names = [name for name in self.pools if field in ("", name)]
        if resource == "nodes":
            ready = {"conditions": [{"type": "Ready", "status": "True"}]}
            return [
                {"metadata": {"name": name}, "status": ready}
                for name in names
                if label in ("", f"{_LABELS}tpu-accelerator", f"{_LABELS}nodepool={self.pools[name]}")
            ]
        if not label:
            return [self.pods[name] for name in names]
        return [
            {
                "metadata": {"name": f"agent-{name}", "namespace": "tpuguard"},
                "spec": {"nodeName": name, "containers": [{"name": "agent"}]},
                "status": {"phase": "Running"},
            }
            for name in names
            if name in self.statuses
        ]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        parts, query = url.path.split("/"), dict(parse_qsl(url.query))
        if self.server.forbidden & set(parts):
            self._answer(403, {"message": 'User "me" cannot do that'})
        elif "proxy" in parts:
            self._answer(200, self.server.statuses[parts[6].split(":")[1].removeprefix("agent-")])
        elif len(parts) == 4:
            items, start = self.server.listed(parts[3], query), int(query.get("continue", 0))
            more = {"continue": str(start + 2)} if items[start + 2 :] else {}
            self._answer(200, {"metadata": more, "items": items[start : start + 2]})
        else:
            self._answer(200, self.server.pods[parts[6].removeprefix("plugin-")])

    def do_PATCH(self):
        patch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        node = self.path.split("/")[6].removeprefix("plugin-")
        pod = self.server.pods[node]
        if change := self.server.before_patch.pop(node, None):
            change(pod)
            pod["metadata"]["resourceVersion"] += "1"
        version = pod["metadata"]["resourceVersion"]
        specs = {(field, each["name"]): each for field in _STATUSES for each in pod["spec"].get(field, [])}
        changes = {(field, each["name"]): each for field, listed in patch["spec"].items() for each in listed}
        if "resize" in self.server.forbidden:
            self._answer(403, {"message": 'User "me" cannot do that'})
        elif patch.get("metadata", {}).get("resourceVersion", version) != version:
            self._answer(409, {"message": "the object has been modified"})
        elif changes.keys() - specs.keys():
            self._answer(422, {"message": "containers may not be added or removed on resize"})
        else:
            self.server.patches.append((self.path, patch["spec"]))
            for key, each in changes.items():
                specs[key]["resources"] |= each["resources"]
            self.server.kubelets.get(node, obey)(pod)
            self._answer(200, pod)

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
