"""CPU and memory at the default pace, beside `tpu-info --streaming` and node_exporter."""

import contextlib
import importlib
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import agents, real_host
from benchmarks.memory import proportional_mib, resident_mib
from benchmarks.processes import cpu_seconds, get, isolated, refuse_unless_isolated, result_of, start, until
from benchmarks.tables import show
from tpuguard.sim.journal import Journal

INTERVAL = 30
WARM_UP_INTERVALS = 3
# So that the measurement takes in one full scan of procfs.
INTERVALS = 10
# A trial only shows that the measurement works. It leaves out the peers, which must be installed.
TRIAL_INTERVAL = 0.3
TRIAL_FLAGS = {"--interval": f"{TRIAL_INTERVAL}s", "--settle": "0.2s", "--allow-fast-polling": None}
OTHER_PODS = 30
EXPORTER = "127.0.0.1:10441"
# Without the SDK, tpu-info still walks procfs and asks the job, but it reads no vBAR and is far smaller.
WITH_SDK = importlib.util.find_spec("libtpu") is not None
TPU_INFO = "tpu-info" if WITH_SDK else "tpu-info without the SDK"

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
    sensor, exporter = agents.start_halves(stack, root / "state", flags)
    until(lambda: api.asked("watch", "pods") and api.asked("watch", "nodes"))
    return {"sensor": sensor, "exporter": exporter}


def _start_peers(stack: contextlib.ExitStack, root: Path) -> Programs:
    subprocess.run(["mount", "--bind", root / "sys/bus", "/sys/bus"], check=True)
    sdk = {"VBAR_CONTROL_SERVICE_URL": real_host.VBAR, "TPU_LOG_DIR": "disabled"}
    # Without the SDK it would run `pip list` twice a refresh to find its version, which would flatter us.
    environment = os.environ | sdk | {"PATH": str(root / "no-programs")}
    return {
        TPU_INFO: start(stack, Path(sys.executable).with_name("tpu-info"), "--streaming", env=environment),
        "node_exporter": real_host.start_node_exporter(stack),
    }


def _memory(peers: Programs) -> dict[str, float]:
    """In MiB: proportional for the two halves, and resident for the rest."""
    mib = {name: resident_mib(peer.pid) for name, peer in peers.items()}
    mib["sensor"], mib["exporter"] = proportional_mib([peers["sensor"].pid, peers["exporter"].pid])
    return mib


def _measure(processes: int, *, busy: bool, trial: bool) -> dict[str, tuple[float, float]]:
    """Each program's CPU in ms/s and its MiB."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        root = real_host.start_host(stack, Path(folder), busy=busy)
        if busy:
            real_host.finish_opening(Path(folder))
        real_host.add_processes(stack, processes)
        interval, pace = (TRIAL_INTERVAL, TRIAL_FLAGS) if trial else (INTERVAL, {})
        peers = {
            "run": agents.start_run(stack, {"--host-root": root, **pace}),
            **({} if trial else _start_peers(stack, root)),
            **_start_pod(stack, real_host.twin_of(root), pace, busy=busy),
        }
        until(lambda: get(real_host.AGENT) and get(f"http://{EXPORTER}/metrics"))
        time.sleep(WARM_UP_INTERVALS * interval)
        # A machine may reclaim idle pages of the libraries, so the end alone would flatter everyone.
        first = _memory(peers)
        began, before = time.monotonic(), {name: cpu_seconds(peer.pid) for name, peer in peers.items()}
        with_values = set()
        for _ in range(INTERVALS):
            for url in (real_host.AGENT, f"http://{EXPORTER}/metrics"):
                if "0.7916" in get(url):
                    with_values.add(url)
            if not trial:
                get(real_host.NODE_EXPORTER)
            time.sleep(interval)
        assert len(with_values) == (2 if busy else 0)
        # Each agent makes one read an interval. Many more are tpu-info's.
        assert trial or (len(Journal(Path(folder, "sim")).reads()) > 6 * INTERVALS) == WITH_SDK
        assert all(peer.poll() is None for peer in peers.values())
        seconds = time.monotonic() - began
        cpu = {name: 1000 * (cpu_seconds(peer.pid) - before[name]) / seconds for name, peer in peers.items()}
        return {name: (cpu[name], max(first[name], last)) for name, last in _memory(peers).items()}


def _cell(cpu: float, mib: float) -> str:
    return f"{cpu:.2f} ms/s, {mib:.1f} MiB"


def main() -> None:
    real_host.fetch_node_exporter()
    runs = {case: isolated(__name__, *case) for case in itertools.product((0, 3000), ("busy", "idle"))}
    beside_peers, halves = [], []
    for (processes, state), run in runs.items():
        costs = result_of(run, 2 * (WARM_UP_INTERVALS + INTERVALS) * INTERVAL)
        host = f"{processes:,} processes, {state}" if processes else f"Bare, {state}"
        sensor, exporter = costs.pop("sensor"), costs.pop("exporter")
        both = sensor[0] + exporter[0], sensor[1] + exporter[1]
        halves.append((host, *itertools.starmap(_cell, (sensor, exporter, both))))
        ratios = (f"{theirs / ours:.1f}" for theirs, ours in zip(costs[TPU_INFO], costs["run"], strict=True))
        beside_peers.append((host, *itertools.starmap(_cell, costs.values()), *ratios))
    show(("Host", *costs, "Times less CPU", "Times less memory"), beside_peers)
    show(("Host", "Sensor", "Exporter", "Both"), halves)


if __name__ == "__main__":
    refuse_unless_isolated()
    print(json.dumps(_measure(int(sys.argv[1]), busy="busy" in sys.argv, trial="trial" in sys.argv)))
