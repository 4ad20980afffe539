"""What 200 agents ask of a real API server, at rest and through its restart. Counts are from its audit log.

The peer is the same code with every wait replaced by one second. It gets a restart of its own, so that
neither fleet slows the other.
"""

import bisect
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cluster_programs import ROOT, program, wait_until
from benchmarks.control_plane import ControlPlane, Request
from benchmarks.tables import show
from benchmarks.watch_agents import agents
from tpuguard.kube.cluster import Cluster
from tpuguard.kube.watch import HEALTHY_AFTER, SILENCE
from tpuguard.model.job import JOBSET

NODES = [f"node-{number}" for number in range(200)]
# No real watch ends within the run, so these few have short ones, to show what a renewal costs.
RENEWING, SHORT_WATCH = [f"renewing-{number}" for number in range(10)], 70
# Long enough for a watch that got no bookmarks to be given up.
REST = SILENCE + 5
LARGEST_CLUSTER, WATCH_LIMIT = 65_000, 200_000

Views = Callable[[], list[Cluster]]


@dataclass(frozen=True)
class Restart:
    down: float
    recovered: float
    requests: list[Request]
    lost_data: int
    saw_forbidden: int

    def peak(self, seconds: float) -> float:
        """Requests a second, in the busiest window of that length."""
        times = sorted(request.time for request in self.requests)
        return max(bisect.bisect_left(times, each + seconds) - n for n, each in enumerate(times)) / seconds

    def column(self) -> dict[str, str]:
        refused = Counter(request.status for request in self.requests if request.status >= 400)
        return {
            "From the kill until the server is ready, s": f"{self.down:.1f}",
            "Requests a node": f"{len(self.requests) / len(NODES):.1f}",
            "Refused": ", ".join(f"{n} with {code}" for code, n in sorted(refused.items())) or "0",
            "Peak requests a second": f"{self.peak(1):.0f}",
            "Requests a second in the busiest 5 s": f"{self.peak(5):.0f}",
            "From then until all watch again, s": f"{self.recovered:.1f}",
            "Agents whose data expired": str(self.lost_data),
            "Agents that reported a missing permission": str(self.saw_forbidden),
        }


def _populate(plane: ControlPlane) -> None:
    container = {"name": "job", "image": "job", "resources": {"limits": {"google.com/tpu": "4"}}}
    for node in (*NODES, *RENEWING):
        plane.ask("POST", "/api/v1/nodes", {"metadata": {"name": node}})
        pod = {"metadata": {"name": node}, "spec": {"nodeName": node, "containers": [container]}}
        plane.ask("POST", "/api/v1/namespaces/default/pods", pod)


def _change_another_node(plane: ControlPlane) -> None:
    plane.ask("PATCH", f"/api/v1/nodes/{RENEWING[0]}", {"metadata": {"labels": {"at": str(time.time_ns())}}})


def _of(nodes: Sequence[str], requests: list[Request]) -> list[Request]:
    return [request for request in requests if request.node in nodes]


def _all_watch(plane: ControlPlane, since: float) -> bool:
    # A watch from a version that the server has lost opens, and ends a moment later.
    lasting = [r for r in _of(NODES, plane.requests(since)) if r.open and r.time < time.time() - 4]
    return len({(request.node, request.resource) for request in lasting}) == 2 * len(NODES)


def _check_that_changes_arrive(plane: ControlPlane, views: Views) -> None:
    mark = f"at-{time.time_ns()}"
    labels = {"jobset.sigs.k8s.io/jobset-name": mark, "topology.kubernetes.io/zone": mark}
    for node in NODES:
        for kind in ("nodes", "namespaces/default/pods"):
            plane.ask("PATCH", f"/api/v1/{kind}/{node}", {"metadata": {"labels": labels}})

    def heard(view: Cluster) -> bool:
        return bool(
            view.node
            and view.pods
            and view.node.zone == mark
            and view.pods[0].job == ("default", JOBSET, mark)
        )

    wait_until("every agent to hear of a change", lambda: all(map(heard, views())), 20)


def _restart(plane: ControlPlane, views: Views) -> Restart:
    lost: set[int] = set()
    forbidden: set[int] = set()

    def note_then(done: bool) -> bool:
        for number, view in enumerate(views()):
            if view.pods is None or view.node is None:
                lost.add(number)
            if view.forbidden:
                forbidden.add(number)
        return done

    # As in a large cluster, the versions that the agents hold are behind the store's.
    _change_another_node(plane)
    killed = time.time()
    plane.restart()
    wait_until("the API server", lambda: note_then(plane.ready()), 90)
    ready = time.time()
    wait_until("every watch to be back", lambda: note_then(_all_watch(plane, killed)), 120)
    requests = _of(NODES, plane.requests(killed))
    _check_that_changes_arrive(plane, views)
    last = max(request.time for request in requests)
    return Restart(ready - killed, max(0, last - ready), requests, len(lost), len(forbidden))


def _rest(plane: ControlPlane, kubeconfig: Path, began: float) -> tuple[float, float]:
    """Returns the watches of one node, and its requests an hour in a cluster where things change.

    The server sends bookmarks only for a kind of which some object has changed. So another Node keeps
    changing and no pod does, and the two watches show the two cases.
    """
    start, resting = _of(NODES, plane.requests(began)), time.time()
    with agents(kubeconfig, RENEWING, watch_seconds=SHORT_WATCH):
        while time.time() < resting + REST:
            _change_another_node(plane)
            time.sleep(1)
        short = _of(RENEWING, plane.requests(resting))
    at_rest = Counter(request.resource for request in _of(NODES, plane.requests(resting)))
    watches = [request for request in start if request.open]
    ended = [request for request in short if request.verb == "watch" and not request.open]
    first_end = min(request.time for request in ended) + SHORT_WATCH - 1
    renewal = sum(request.time > first_end for request in short) / len(ended)
    length = statistics.mean(request.timeout for request in watches)
    changing, still = (
        3600 * len(watches) / len(NODES) * max(renewal / length, at_rest[kind] / len(NODES) / REST)
        for kind in ("nodes", "pods")
    )
    show(
        ("At rest", "Value", "How"),
        [
            ("Requests a node at start", f"{len(start) / len(NODES):.1f}", "counted"),
            ("Open watches a node", f"{len(watches) / len(NODES):.1f}", "counted"),
            (f"Requests in {REST:.0f} s for Nodes, while another Node changes", at_rest["nodes"], "counted"),
            (f"Requests in {REST:.0f} s for pods, while no pod changes", at_rest["pods"], "counted"),
            ("Mean length that a watch asks for, s", f"{length:.0f}", "counted"),
            ("Requests a renewal", f"{renewal:.1f}", f"counted on {len(ended)} watches of {SHORT_WATCH} s"),
            ("Requests a node and hour", f"{changing:.1f}", "extrapolated"),
            ("The same, if no Node or pod in the cluster changes", f"{still:.0f}", "extrapolated"),
        ],
    )
    return len(watches) / len(NODES), changing


def _measure(folder: Path) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with contextlib.ExitStack() as stack:
        plane = ControlPlane(folder, stack)
        kubeconfig = plane.account({"pods": ["list", "watch"], "nodes": ["list", "watch"]})
        _populate(plane)
        version = plane.ask("GET", "/version")["gitVersion"]
        print(f"{len(NODES)} agents as threads of one process, kube-apiserver {version}\n", flush=True)
        began = time.time()
        with agents(kubeconfig, NODES) as views:
            wait_until("the agents to start", lambda: _all_watch(plane, began), 180)
            watches, hourly = _rest(plane, kubeconfig, began)
            # A watch that has only just been reopened would skip its first, short wait, and flatter the peak.
            time.sleep(HEALTHY_AFTER)
            ours = _restart(plane, views)
        began = time.time()
        with agents(kubeconfig, NODES, retry=1) as views:
            wait_until("the peers to start", lambda: _all_watch(plane, began), 180)
            peer = _restart(plane, views).column()
    show(
        ("Through a restart", "tpuguard", "Retry every second"),
        [(name, value, peer[name]) for name, value in ours.column().items()],
    )
    scale, total = LARGEST_CLUSTER / len(NODES), LARGEST_CLUSTER * watches
    show(
        (f"{LARGEST_CLUSTER:,} nodes, on paper", "Value"),
        [
            ("Watches", f"{total:,.0f}, or {total / WATCH_LIMIT:.0%} of {WATCH_LIMIT:,}"),
            ("Requests a second at rest", f"{LARGEST_CLUSTER * hourly / 3600:,.0f}"),
            ("Requests after a restart", f"{len(ours.requests) * scale:,.0f}"),
            ("Requests a second in its busiest 5 s", f"{ours.peak(5) * scale:,.0f}"),
        ],
    )


def main() -> None:
    program("kube-apiserver")
    # With a pid namespace too, no server outlives the run, however that ends.
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child"]
    with tempfile.TemporaryDirectory() as folder:
        command = [*isolated, sys.executable, "-m", "benchmarks.watches", folder]
        subprocess.run(command, cwd=ROOT, check=True, timeout=900)


if __name__ == "__main__":
    _measure(Path(sys.argv[1]))
