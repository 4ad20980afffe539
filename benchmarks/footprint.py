"""CPU and memory at the default pace, beside `tpu-info --streaming` and node_exporter."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import real_host
from benchmarks.processes import (
    TPUGUARD,
    cpu_seconds,
    get,
    isolated,
    refuse_unless_isolated,
    resident_mib,
    result_of,
    start,
)
from benchmarks.tables import show
from tpuguard.sim.journal import Journal

WARM_UP = 90
# Ten intervals, so that it takes in one full scan of procfs.
SECONDS = 300
SCRAPE_EVERY = 30


def _measure(busy: bool, processes: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        root = real_host.start_host(stack, Path(folder), busy=busy)
        real_host.add_processes(stack, processes)
        subprocess.run(["mount", "--bind", root / "sys/bus", "/sys/bus"], check=True)
        sdk = {"VBAR_CONTROL_SERVICE_URL": real_host.VBAR, "TPU_LOG_DIR": "disabled"}
        peers = {
            "tpuguard": start(stack, *TPUGUARD, "run", "--host-root", root),
            "tpu-info": start(
                stack, Path(sys.executable).with_name("tpu-info"), "--streaming", env=os.environ | sdk
            ),
            "node_exporter": real_host.start_node_exporter(stack),
        }
        time.sleep(WARM_UP)
        began, before = time.monotonic(), {name: cpu_seconds(peer.pid) for name, peer in peers.items()}
        for _ in range(SECONDS // SCRAPE_EVERY):
            page = get(real_host.AGENT)
            get(real_host.NODE_EXPORTER)
            time.sleep(SCRAPE_EVERY)
        assert ("0.7916" in page) == busy
        # tpuguard makes one read in 30 s, so these are tpu-info's.
        assert len(Journal(Path(folder, "sim")).reads()) > SECONDS / 5
        assert all(peer.poll() is None for peer in peers.values())
        seconds = time.monotonic() - began
        return {
            name: (1000 * (cpu_seconds(peer.pid) - before[name]) / seconds, resident_mib(peer.pid))
            for name, peer in peers.items()
        }


def main() -> None:
    real_host.fetch_node_exporter()
    runs = {case: isolated(__name__, *case) for case in itertools.product((0, 3000), ("busy", "idle"))}
    rows = []
    for (processes, state), run in runs.items():
        costs = result_of(run, 2 * (WARM_UP + SECONDS))
        cells = [f"{cpu:.2f} ms/s, {mib:.0f} MiB" for cpu, mib in costs.values()]
        host = f"{processes:,} processes" if processes else "Bare"
        rows.append((f"{host}, {state}", *cells, f"{costs['tpu-info'][0] / costs['tpuguard'][0]:.1f}"))
    show(("Host", *costs, "Times less CPU than tpu-info"), rows)


if __name__ == "__main__":
    refuse_unless_isolated()
    print(json.dumps(_measure(sys.argv[2] == "busy", int(sys.argv[1]))))
