"""The documented upgrade from 0.1, run by the real helm on a release that it keeps in memory."""

import http.server
import json
import os
import re
import shlex
import subprocess
import threading

import pytest

from tests.support.chart import CHART, RELEASED_CHART, ROOT, parse
from tests.support.needs import need_program

PAGE = (ROOT / "docs/kubernetes.md").read_text().replace("\\\n", "")


class EmptyCluster(http.server.BaseHTTPRequestHandler):
    """With its releases in memory, helm asks a cluster only for its version and its APIs."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"gitVersion": "v1.34.0", "major": "1", "minor": "34"}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def helm(tmp_path):
    """Runs one install or upgrade, on the release that the last one left."""
    need_program("helm")
    stored = tmp_path / "releases.json"
    stored.write_text("[]")
    server = http.server.HTTPServer(("127.0.0.1", 0), EmptyCluster)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "HELM_DRIVER": "memory",
        "HELM_MEMORY_DRIVER_DATA": str(stored),
        "HELM_KUBEAPISERVER": f"http://127.0.0.1:{server.server_port}",
        "HELM_NAMESPACE": "tpuguard",
    }

    def run(*arguments):
        command = ["helm", *arguments, "--output=json"]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        if result.returncode:
            raise RuntimeError(result.stderr)
        stored.write_text(f"[{result.stdout}]")
        return parse(json.loads(result.stdout)["manifest"])

    with server:
        yield run
        server.shutdown()


def documented_upgrade(tag):
    (line,) = re.findall(r"^ *helm (upgrade .*image\.tag.*)", PAGE, re.MULTILINE)
    line = line.replace("deploy/helm/tpuguard", shlex.quote(str(CHART)))
    return shlex.split(line.replace("image.tag=0.3.0", f"image.tag={tag}"))


def test_a_release_with_a_numeric_tag_takes_the_documented_upgrade_and_later_ones(helm):
    helm("install", "tpuguard", RELEASED_CHART, "--set=image.repository=r,image.tag=123")
    later = ("upgrade", "tpuguard", CHART, "--reuse-values", "--set=observeOnly=false")
    assert helm(*later).agent["image"] == "r:123"
    assert helm(*documented_upgrade("124")).agent["image"] == "r:124"
    assert helm(*later).agent["image"] == "r:124"


def test_a_reused_tag_of_the_first_release_is_refused_until_the_documented_upgrade(helm):
    helm("install", "tpuguard", RELEASED_CHART, "--set=image.repository=r,image.tag=0.1.0")
    with pytest.raises(RuntimeError, match=r"too old.*--set-string image\.tag=0\.3\.0"):
        helm("upgrade", "tpuguard", CHART, "--reuse-values")
    assert helm(*documented_upgrade("0.3.0")).agent["image"] == "r:0.3.0"


def test_a_slow_scrape_with_no_rules_and_a_short_folder_of_its_own_still_upgrade(helm):
    settings = (
        "image.repository=r,monitoring.interval=10m,gateway.enabled=true,gateway.socketDir=/var/tpuguard"
    )
    helm("install", "tpuguard", RELEASED_CHART, f"--set={settings}")
    assert "/var/tpuguard" in helm(*documented_upgrade("0.3.0")).agent.host_mounts.values()
