"""CPU and memory at the default pace, beside node_exporter."""

import contextlib
import importlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import agents, real_host
from benchmarks.memory import proportional_mib, resident_mib
from benchmarks.processes import cpu_seconds, get, isolated, refuse_unless_isolated, result_of, until
from benchmarks.tables import show

INTERVAL = 30
WARM_UP_INTERVALS = 3
# So that the measurement takes in one full scan of procfs.
INTERVALS = 10
# A trial only shows that the measurement works. It leaves out the peer, which must be installed.
TRIAL_INTERVAL = 0.3
TRIAL_FLAGS = {"--interval": f"{TRIAL_INTERVAL}s", "--settle": "0.2s", "--allow-fast-polling": None}
OTHER_PODS = 30
EXPORTER = "127.0.0.1:10441"
GRPC_THREADS = ("event_engine", "lifeguard", "grpc_global_tim")
# Python does not tell the kernel its threads' names, and the agent writes nothing outside its own folder.
_NAMING = """
import threading, tpuguard.commands
run = threading.Thread.run
def named(thread):
    with open("/proc/thread-self/comm", "w") as name:
        name.write(thread.name)
    run(thread)
threading.Thread.run = named
tpuguard.commands.main()
"""
WITH_THREAD_NAMES = (sys.executable, "-c", _NAMING)

Programs = dict[str, "subprocess.Popen[bytes]"]


def _start_pod(stack: contextlib.ExitStack, root: Path, pace: agents.Flags, *, busy: bool) -> Programs:
    """The two halves as the chart runs them, with the Kubernetes client and the gateway."""
    # The tests have no type annotations, so this is kept from mypy.
    stand_in = importlib.import_module("tests.support.api_server")
    api = stack.enter_context(contextlib.closing(stand_in.ApiServer(root)))
    api.objects["pods"] = [stand_in.pod(f"pod-{n}", chips=0) for n in range(OTHER_PODS)]
    api.objects["pods"] += [stand_in.pod()] * busy
    flags = {
        **pace,
        "--host-root": root,
        "--listen": EXPORTER,
        "--gateway-address": f"unix://{root}/gateway.sock",
        "--node-name": stand_in.NODE,
        "--kubeconfig": api.kubeconfig,
    }
    # The chart and the systemd units keep this folder in memory too.
    (root / "state").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", root / "state"], check=True)
    stack.callback(subprocess.check_call, ["umount", "--lazy", str(root / "state")])
    sensor, exporter = agents.start_halves(stack, root / "state", flags, WITH_THREAD_NAMES)
    until(lambda: api.asked("watch", "pods") and api.asked("watch", "nodes"))
    return {"sensor": sensor, "exporter": exporter}


def _memory(peers: Programs) -> dict[str, float]:
    """In MiB: proportional for the two halves, and resident for the rest."""
    mib = {name: resident_mib(peer.pid) for name, peer in peers.items()}
    mib["sensor"], mib["exporter"] = proportional_mib([peers["sensor"].pid, peers["exporter"].pid])
    return mib


def _by_thread(peers: Programs) -> Counter[str]:
    """Nanoseconds on a CPU."""
    used = Counter[str]()
    for half in ("sensor", "exporter"):
        for task in Path(f"/proc/{peers[half].pid}/task").iterdir():
            with contextlib.suppress(OSError):
                name = (task / "comm").read_text().strip()
                used[f"{half}: {'gRPC' if name in GRPC_THREADS else name}"] += int(
                    (task / "schedstat").read_text().split()[0]
                )
    return used


def _measure(processes: int, *, busy: bool, trial: bool) -> dict[str, Any]:
    """Each program's CPU in ms/s and its MiB. Under `threads`, the halves' CPU by thread."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        root = real_host.start_host(stack, Path(folder), busy=busy)
        if busy:
            real_host.finish_opening(Path(folder))
        real_host.add_processes(stack, processes)
        interval, pace = (TRIAL_INTERVAL, TRIAL_FLAGS) if trial else (INTERVAL, {})
        peers = {
            "run": agents.start_run(stack, {"--host-root": root, **pace}),
            **({} if trial else {"node_exporter": real_host.start_node_exporter(stack)}),
            **_start_pod(stack, real_host.twin_of(root), pace, busy=busy),
        }
        until(lambda: get(real_host.AGENT) and get(f"http://{EXPORTER}/metrics"))
        time.sleep(WARM_UP_INTERVALS * interval)
        # A machine may reclaim idle pages of the libraries, so the end alone would flatter everyone.
        first = _memory(peers)
        began, before = time.monotonic(), {name: cpu_seconds(peer.pid) for name, peer in peers.items()}
        with_values, threads = set(), _by_thread(peers)
        for _ in range(INTERVALS):
            for url in (real_host.AGENT, f"http://{EXPORTER}/metrics"):
                if "0.7916" in get(url):
                    with_values.add(url)
            if not trial:
                get(real_host.NODE_EXPORTER)
            time.sleep(interval)
        assert len(with_values) == (2 if busy else 0)
        assert all(peer.poll() is None for peer in peers.values())
        seconds = time.monotonic() - began
        cpu = {name: 1000 * (cpu_seconds(peer.pid) - before[name]) / seconds for name, peer in peers.items()}
        costs = {name: (cpu[name], max(first[name], last)) for name, last in _memory(peers).items()}
        used = _by_thread(peers) - threads
        return {**costs, "threads": {name: nanoseconds / 1e6 / seconds for name, nanoseconds in used.items()}}


def _cell(cpu: float, mib: float) -> str:
    return f"{cpu:.2f} ms/s, {mib:.1f} MiB"


def main() -> None:
    real_host.fetch_node_exporter()
    runs = {case: isolated(__name__, *case) for case in itertools.product((0, 3000), ("busy", "idle"))}
    rows, threads = [], {}
    for (processes, state), run in runs.items():
        costs = result_of(run, 2 * (WARM_UP_INTERVALS + INTERVALS) * INTERVAL)
        host = f"{processes:,} processes, {state}" if processes else f"Bare, {state}"
        sensor, exporter, peer = costs["sensor"], costs["exporter"], costs["node_exporter"]
        both = sensor[0] + exporter[0], sensor[1] + exporter[1]
        cells = itertools.starmap(_cell, (costs["run"], sensor, exporter, both, peer))
        rows.append((host, *cells, f"{both[0] / peer[0]:.1f}"))
        threads[host] = costs["threads"]
    show(
        ("Host", "`run`", "Sensor", "Exporter", "Both", "Peer: node_exporter", "Both, times the peer's CPU"),
        rows,
    )
    names = sorted({name for each in threads.values() for name, cpu in each.items() if cpu >= 0.01})
    show(
        ("Thread, ms/s", *threads),
        [(n, *(f"{each.get(n, 0):.2f}" for each in threads.values())) for n in names],
    )


if __name__ == "__main__":
    refuse_unless_isolated()
    print(json.dumps(_measure(int(sys.argv[1]), busy="busy" in sys.argv, trial="trial" in sys.argv)))
