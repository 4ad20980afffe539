"""The chart, rendered by the real helm."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.needs import need_program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/tpuguard"


class Objects(list):
    def all(self, kind):
        return [each for each in self if each["kind"] == kind]

    def one(self, kind):
        (found,) = self.all(kind)
        return found

    @property
    def installed(self):
        return Objects(each for each in self if "helm.sh/hook" not in each["metadata"].get("annotations", {}))

    @property
    def hooks(self):
        return Objects(each for each in self if each not in self.installed)

    @property
    def template(self):
        return self.one("DaemonSet")["spec"]["template"]

    @property
    def pod(self):
        return self.template["spec"]

    @property
    def agent(self):
        (container,) = self.pod["containers"]
        return container

    @property
    def env(self):
        return {each["name"]: each.get("value", each.get("valueFrom")) for each in self.agent["env"]}

    @property
    def host_mounts(self):
        """Path in the container -> path on the node."""
        paths = {each["name"]: each["hostPath"]["path"] for each in self.pod["volumes"] if "hostPath" in each}
        return {m["mountPath"]: paths[m["name"]] for m in self.agent["volumeMounts"] if m["name"] in paths}

    @property
    def permissions(self):
        """(namespace or None, resource, verb) for all that the installed roles allow."""
        return {
            (role["metadata"].get("namespace"), resource, verb)
            for role in self.installed.all("ClusterRole") + self.installed.all("Role")
            for rule in role["rules"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
        }


def parse(text):
    return Objects(each for each in yaml.safe_load_all(text) if each)


def _template(settings, values, release="tpuguard", namespace="tpuguard"):
    need_program("helm")
    command = ["helm", "template", release, CHART, "--namespace", namespace, "--kube-version", "1.30.5-gke.1"]
    command += ["--values", "-", *(f"--set={each}" for each in ("image.repository=tpuguard", *settings))]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True, timeout=60)


def render(*settings, values=None, **names):
    """Settings are written as for --set, and values as in a file."""
    result = _template(settings, values, **names)
    assert result.returncode == 0, result.stderr
    return parse(result.stdout)


def refusal(*settings):
    result = _template(settings, None)
    assert result.returncode != 0, "the chart rendered"
    return result.stderr
