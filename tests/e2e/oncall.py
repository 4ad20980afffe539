"""People who run `kubectl tpuguard`, each with a service account that has no rights of its own."""

import json
import os
import sys
from pathlib import Path

from tests.e2e.kubectl import kubectl, run

PATH = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"


class User:
    def __init__(self, name, folder):
        self.name, self._kubeconfig = name, folder / name
        kubectl("delete", "serviceaccount", name, "--ignore-not-found")
        kubectl("create", "serviceaccount", name)
        config = json.loads(kubectl("config", "view", "--minify", "--flatten", "--output=json"))
        config["users"][0]["user"] = {"token": kubectl("create", "token", name).strip()}
        self._kubeconfig.write_text(json.dumps(config))

    @property
    def slice_role(self):
        """The chart's settings that give this user the role."""
        subject = {"kind": "ServiceAccount", "name": self.name, "namespace": "default"}
        return ["sliceRole.create=true", *(f"sliceRole.subjects[0].{k}={v}" for k, v in subject.items())]

    def tpuguard(self, *arguments):
        return run(
            "env", PATH, f"KUBECONFIG={self._kubeconfig}", "kubectl", "tpuguard", *arguments, check=False
        )
