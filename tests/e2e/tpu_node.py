"""A node made to look like one of GKE's: its labels, its device plugin's pod, and TPU jobs."""

import base64
import json

from tests.e2e.kubectl import Pod, container, get, kubectl, until

ROOT = "/var/lib/tpuguard-e2e"
LABELS = {
    "cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice",
    "cloud.google.com/gke-tpu-topology": "2x2",
    "cloud.google.com/gke-nodepool": "pool-a",
    "cloud.google.com/gke-spot": "true",
    "topology.kubernetes.io/zone": "us-east5-b",
}
JOB_LABELS = {"jobset.sigs.k8s.io/jobset-name": "llama", "kueue.x-k8s.io/queue-name": "research"}
NON_ROOT = {"runAsUser": 1000, "runAsGroup": 1000, "runAsNonRoot": True}
PRIVILEGED = {"privileged": True}

_FOLDERS = {"sim": ROOT, "socket": "/var/run/tpu-plugin"}
_VOLUMES = [{"name": n, "hostPath": {"path": p, "type": "DirectoryOrCreate"}} for n, p in _FOLDERS.items()]


class TpuNode:
    def __init__(self):
        node = get("nodes")["items"][0]
        assert "gke" not in node["status"]["nodeInfo"]["kubeletVersion"], (
            "these tests are for a spare cluster"
        )
        self.name = node["metadata"]["name"]
        self.ip = next(a["address"] for a in node["status"]["addresses"] if a["type"] == "InternalIP")
        self.plugin = Pod("tpu-device-plugin-e2e", "kube-system")
        self.jobs = []

    def _part(self, name, part, *arguments, **details):
        mounts = [{"name": folder, "mountPath": f"/{folder}"} for folder in _FOLDERS]
        command = ["tpuguard", "sim", "--root=/sim", f"--part={part}", f"--chips={self._chips}", *arguments]
        if part in self._replies:
            feed = (
                f'echo {base64.b64encode(self._replies[part]).decode()} | base64 -d >/tmp/reply && exec "$@"'
            )
            command = ["sh", "-c", feed, "sh", *command, "--reply=/tmp/reply"]
        return container(name, *command, volumeMounts=mounts, **details)

    def set_up(self, chips=4, **replies):
        """A reply is the bytes that the part of that name serves in place of its own."""
        self._chips, self._replies = chips, replies
        self._set(LABELS, str(chips), "google.com/tpu=present:NoSchedule")
        vbar = ("--vbar-address=unix:///socket/vbar.sock", "--vbar-address=0.0.0.0:8353")
        containers = [
            self._part("tpu-device-plugin", "host", "--plugin-address=:2112"),
            self._part("vbar-control-agent", "vbar", *vbar, resources={"limits": {"memory": "150Mi"}}),
        ]
        spec = {"nodeName": self.name, "hostNetwork": True, "shareProcessNamespace": True}
        self.plugin.create(spec | {"containers": containers, "volumes": _VOLUMES})
        until(lambda: "Simulating" in self.plugin.log)

    def tear_down(self):
        self.stop_jobs()
        self.plugin.delete()
        self._set(dict.fromkeys(LABELS), None, "google.com/tpu-")

    def _set(self, labels, chips, taint):
        kubectl("patch", "node", self.name, "--patch", json.dumps({"metadata": {"labels": labels}}))
        status = {"status": {key: {"google.com/tpu": chips} for key in ("capacity", "allocatable")}}
        kubectl("patch", "node", self.name, "--subresource=status", "--patch", json.dumps(status))
        kubectl("taint", "node", self.name, taint, "--overwrite")

    def start_job(
        self, name="train-0", security=None, *, namespace="default", chip=None, duty=None, port=8431
    ):
        """With a `chip` it has that one alone, and otherwise the whole node."""
        limits = {"google.com/tpu": self._chips if chip is None else 1}
        details = {"resources": {"limits": limits}, "securityContext": security}
        if port != 8431:
            details["env"] = [{"name": "TPU_RUNTIME_METRICS_PORTS", "value": str(port)}]
        flags = {"runtime-address": f"0.0.0.0:{port}", "open-chip": chip, "duty-cycle": duty}
        job = self._part("jax", "job", *(f"--{k}={v}" for k, v in flags.items() if v is not None), **details)
        spec = {"restartPolicy": "Never", "shareProcessNamespace": True, "volumes": _VOLUMES}
        opened = self.resets + limits["google.com/tpu"]
        self.jobs.append(Pod(name, namespace))
        self.jobs[-1].create(spec | {"containers": [job]}, JOB_LABELS)
        # The pod is ready before its job has opened the chips, which resets each of them once.
        until(lambda: self._resets_begun_and_ended()[1] >= opened)
        return self.jobs[-1]

    def stop_jobs(self):
        while self.jobs:
            self.jobs.pop().delete()

    def inject(self, fault):
        self.plugin.shell(f"printf '{fault}' >/sim/sim/fault")

    @property
    def reads(self):
        """Every read that the simulated vBAR agent has served, from whichever client."""
        lines = self.plugin.shell("cat /sim/sim/reads.jsonl || true").split("\n")[:-1]
        return [json.loads(line) for line in lines]

    @property
    def resets(self):
        return self._resets_begun_and_ended()[0]

    def _resets_begun_and_ended(self):
        return [int(count) for count in self.plugin.shell("cat /sim/sim/resets || echo 0 0").split()]

    def events(self, reason):
        return get("events", f"--field-selector=involvedObject.name={self.name},reason={reason}")["items"]

    def condition(self, name):
        return next((c for c in get("node", self.name)["status"]["conditions"] if c["type"] == name), None)
