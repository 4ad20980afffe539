"""An indexed Job whose pods each hold one simulated chip, and every version that those pods have had."""

import json
import secrets
import subprocess

from tests.e2e.kubectl import Pod, container, create, get, kubectl, until
from tests.e2e.tpu_node import ROOT

SIZE = 3
# It holds its chip until it is told to stop, or until it is given something else to do.
_WORKER = """
trap 'exit 143' TERM
tpuguard sim --root=/sim --part=job --open-chip=$JOB_COMPLETION_INDEX --runtime-address=0.0.0.0:8431 &
until [ -e /tmp/next ]; do sleep 0.2; done
. /tmp/next
"""
_INDEX = "batch.kubernetes.io/job-completion-index"


class IndexedJob:
    """`init` is the script of an init container. With the policy Never, one failed pod fails the Job."""

    def __init__(self, folder, *, image=None, init=None, restart="Never"):
        # Events and histories outlive a job, so each has a name of its own.
        self.name = f"train{secrets.token_hex(3)}"
        self._selector = f"batch.kubernetes.io/job-name={self.name}"
        limits = {"google.com/tpu": 1, "memory": "512Mi", "ephemeral-storage": "20Mi"}
        mounts = [{"name": "sim", "mountPath": "/sim"}]
        main = container("main", "sh", "-c", _WORKER, resources={"limits": limits}, volumeMounts=mounts)
        pod = {
            "restartPolicy": restart,
            "terminationGracePeriodSeconds": 5,
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "sim", "hostPath": {"path": ROOT}}],
            "initContainers": [container("setup", "sh", "-c", init)] if init else [],
            "containers": [main | ({"image": image, "imagePullPolicy": "IfNotPresent"} if image else {})],
        }
        spec = {
            "completionMode": "Indexed",
            "completions": SIZE,
            "parallelism": SIZE,
            "template": {"spec": pod},
        }
        spec["backoffLimit"] = 0 if restart == "Never" else 100
        create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": self.name}, "spec": spec})
        self._changes = folder / f"{self.name}.jsonl"
        with self._changes.open("w") as changes:
            path = f"/api/v1/namespaces/default/pods?watch=true&labelSelector={self._selector}"
            self._watch = subprocess.Popen(["kubectl", "get", "--raw", path], stdout=changes)

    def close(self):
        self.delete()
        self._watch.kill()
        self._watch.wait()

    def delete(self):
        kubectl("delete", "job", self.name, "--ignore-not-found", "--wait=false")
        until(lambda: not self.pods)

    @property
    def pods(self):
        return get("pods", f"--selector={self._selector}")["items"]

    def versions(self, index):
        """Those of the pod with that index, oldest first, including the last one of a pod that has gone."""
        pods = (json.loads(line)["object"] for line in self._changes.read_text().split("\n")[:-1])
        return [pod for pod in pods if pod["metadata"]["labels"][_INDEX] == str(index)]

    def pod(self, index):
        return Pod(until(lambda: self.versions(index))[-1]["metadata"]["name"])

    def run_on(self, index, script):
        """The pod's first process runs it."""
        kubectl("exec", "--stdin", *self.pod(index).where, "--", "sh", "-c",
            "cat >/tmp/part && mv /tmp/part /tmp/next", stdin=script, check=False)  # fmt: skip

    def wait_until_failed(self):
        """The controller says so only once it has stopped the other pods."""
        kubectl("wait", "job", self.name, "--for=condition=Failed", "--timeout=90s")
        until(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.pods))
