"""`tpuguard slice` and `fleet` on 2,048 hosts, 5% of them silent, through a real API server's pod proxy.

The peer is what an operator would write: `kubectl get --raw` for each host, as many at a time. It fetches
one of the two documents and reads neither. It is so slow that it gets only some of the hosts.
The job has been restarted a few times, and the server still has the Events of its last two attempts.
The load is from the server's audit log.
"""

import asyncio
import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from benchmarks import slice_job as job
from benchmarks.cluster_programs import program
from benchmarks.control_plane import ControlPlane
from benchmarks.processes import TPUGUARD, isolated, refuse_unless_isolated
from benchmarks.slice_agents import PORT, Agents
from benchmarks.tables import show
from tpuguard.agents.fan_out import MOST_AT_ONCE
from tpuguard.kube import Json

HOSTS = {f"host-{n:04}": f"10.244.{n // 128}.{n % 128 + 1}" for n in range(2048)}
PEER_HOSTS = 128
# That is 9 Events for each host.
ATTEMPTS_WITH_EVENTS = 2
PODS, EVENTS = (f"/api/v1/namespaces/{job.NAMESPACE}/{each}" for each in ("pods", "events"))
_GKE = "cloud.google.com/gke-"


def _add_host(plane: ControlPlane, name: str) -> None:
    number = int(name[-4:])
    gke = {
        "tpu-accelerator": "tpu-v6e-slice",
        "tpu-topology": "16x16",
        "accelerator-count": "4",
        "nodepool": f"pool-{number // 64}",
    }
    metadata = {"name": name, "labels": {_GKE + key: value for key, value in gke.items()}} | job.BULK
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    plane.ask("POST", "/api/v1/nodes", {"metadata": metadata, "status": ready})
    labels = {"app.kubernetes.io/name": "tpuguard", "app.kubernetes.io/component": "agent"}
    agent: Json = {
        "metadata": {"name": f"agent-{name}", "labels": labels} | job.BULK,
        "spec": {"nodeName": name, "containers": [{"name": "agent", "image": "agent"}]},
        "status": {"phase": "Running", "podIP": HOSTS[name], "podIPs": [{"ip": HOSTS[name]}]},
    }
    for pod in (agent, job.pod(number, name, job.RESTARTS)):
        plane.ask("POST", PODS, pod)
        plane.ask("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": pod["status"]})
    for attempt in range(job.RESTARTS + 1)[-ATTEMPTS_WITH_EVENTS:]:
        for event in job.kube_events(number, name, attempt):
            plane.ask("POST", EVENTS, event)


def _run(audit: Path, *command: object, stdin: str = "") -> tuple[str, list[str]]:
    """Its output, and its row of the table."""
    read_from, began = audit.stat().st_size, time.monotonic()
    timed = ["time", "-q", "-f", "%U %S %M", *map(str, command)]
    result = subprocess.run(timed, input=stdin, capture_output=True, text=True, timeout=900)
    seconds, (user, system, peak) = time.monotonic() - began, map(float, result.stderr.split()[-3:])
    time.sleep(1)
    events = map(json.loads, audit.read_bytes()[read_from:].splitlines())
    spans = {e["auditID"]: (e["requestReceivedTimestamp"], e["stageTimestamp"]) for e in events}
    steps = sorted(
        (datetime.fromisoformat(t), step)
        for span in spans.values()
        for t, step in zip(span, (1, -1), strict=True)
    )
    at_once = max(itertools.accumulate(step for _, step in steps))
    return result.stdout, [
        f"{seconds:.1f}",
        f"{user + system:.1f}",
        f"{peak / 1024:.0f}",
        f"{len(spans):,}",
        str(at_once),
    ]


def _measure(folder: Path) -> None:
    # The proxy refuses a loopback address, so the pods' range is made local to this namespace.
    subprocess.run(["ip", "route", "add", "local", "10.244.0.0/16", "dev", "lo"], check=True)
    crashed, *silent = random.Random(1).sample(list(HOSTS), 1 + round(0.05 * len(HOSTS)))
    agents = Agents(list(HOSTS.values()), {HOSTS[name] for name in silent}, HOSTS[crashed])
    threading.Thread(target=asyncio.run, args=[agents.serve()], daemon=True).start()
    with contextlib.ExitStack() as stack:
        plane = ControlPlane(folder, stack)
        kubeconfig = plane.account(
            {"pods": ["list"], "nodes": ["list"], "events": ["list"], "pods/proxy": ["get"]}
        )
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda name: _add_host(plane, name), HOSTS))
        audit, cluster = folder / "audit.log", f"--kubeconfig={kubeconfig}"
        output, ours = _run(audit, *TPUGUARD, "slice", job.NAME, cluster, "--output=json")
        found = [suspect["node"] for suspect in json.loads(output)["suspects"]]
        if found != [crashed, *sorted(silent)]:
            sys.exit(f"The command named {len(found)} suspects, and not the planted ones.")
        output, fleet = _run(audit, *TPUGUARD, "fleet", cluster, "--output=json")
        nodes = json.loads(output)["nodes"]
        if [each["node"] for each in nodes if not each["protected"]] != sorted(silent):
            sys.exit("fleet did not find just the silent hosts unprotected.")
        paths = "\n".join(f"{PODS}/agent-{name}:{PORT}/proxy/status" for name in list(HOSTS)[:PEER_HOSTS])
        kubectl = (program("kubectl"), cluster, "--request-timeout=5s", "get", "--raw")
        _, peer = _run(audit, "xargs", "-n1", f"-P{MOST_AT_ONCE}", *kubectl, stdin=paths)
    print(
        f"{len(silent)} silent hosts. The rest have {agents.event_count} events, "
        f"and a status of {agents.status_bytes:,} bytes.\n"
    )
    head = ("", "Seconds", "CPU seconds", "Peak MiB of a process", "Requests", "Most at once")
    rows = [
        (f"`tpuguard {name}`, {len(HOSTS):,} hosts", *row)
        for name, row in (("slice", ours), ("fleet", fleet))
    ]
    show(head, [*rows, (f"kubectl, {PEER_HOSTS} hosts", *peer)])


def main() -> None:
    program("kube-apiserver")
    with tempfile.TemporaryDirectory() as folder, isolated("benchmarks.slice", folder) as process:
        print(process.communicate()[0])
    if process.returncode:
        sys.exit(process.returncode)


if __name__ == "__main__":
    refuse_unless_isolated()
    _measure(Path(sys.argv[1]))
