"""A real Prometheus that discovers the agents, and reaches them through the API server's proxy."""

import json
import re
import subprocess
from urllib.parse import urlencode

from tests.e2e.kubectl import until
from tests.support.process import DIRECT

_META = "__meta_kubernetes_"


def _scrape_job(proxy):
    port = [f"{_META}pod_label_app_kubernetes_io_name", f"{_META}pod_container_port_name"]
    pod = [f"{_META}namespace", f"{_META}pod_name", f"{_META}pod_container_port_number"]
    path = "/api/v1/namespaces/$1/pods/$2:$3/proxy/metrics"
    return {
        "job_name": "tpuguard",
        "kubernetes_sd_configs": [{"role": "pod", "api_server": f"http://{proxy}"}],
        "relabel_configs": [
            {"source_labels": port, "regex": "tpuguard;metrics", "action": "keep"},
            {"source_labels": [f"{_META}pod_node_name"], "target_label": "node"},
            {"source_labels": pod, "regex": "(.+);(.+);(.+)", "target_label": "__metrics_path__"}
            | {"replacement": path},
            {"target_label": "__address__", "replacement": proxy},
        ],
    }


class Prometheus:
    def __init__(self, folder, stack, rule_files=()):
        self._folder, self._stack = folder, stack
        proxy = self._start("kubectl", ["proxy", "--port=0"], r"serve on (\S+)\n")
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [_scrape_job(proxy)],
            "rule_files": list(map(str, rule_files)),
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self.address = "127.0.0.1:19090"
        self._start("prometheus", [f"--web.listen-address={self.address}"], "(ready to receive)")

    def _start(self, program, arguments, ready):
        log = self._folder / f"{program}.log"
        with log.open("w") as output:
            process = subprocess.Popen([program, *arguments], cwd=self._folder, stdout=output, stderr=output)
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        return until(lambda: re.search(ready, log.read_text()))[1]

    def ask(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}"
        return json.load(DIRECT.open(url, timeout=20))["data"]

    def query(self, expression):
        return [
            (row["metric"], float(row["value"][1])) for row in self.ask("query", query=expression)["result"]
        ]
