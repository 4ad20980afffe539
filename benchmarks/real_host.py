"""Inside `isolated`: the simulator as real processes on the real /proc, at the real ports."""

import contextlib
import subprocess
from pathlib import Path

from benchmarks.processes import TPUGUARD, start, until

TOOLS = Path(__file__).parents[1] / ".tools/bin"
NODE_EXPORTER = "http://127.0.0.1:9100/metrics"
AGENT = "http://127.0.0.1:10431/metrics"
VBAR = "127.0.0.1:8353"


def fetch_node_exporter() -> None:
    name = "prometheus-node-exporter"
    subprocess.run([TOOLS.parents[1] / "tools/debian-program.sh", name, name], check=True)


def start_node_exporter(stack: contextlib.ExitStack) -> "subprocess.Popen[bytes]":
    # Debian's build adds this collector to upstream's defaults. It would call the machine's D-Bus.
    options = ("--web.listen-address=127.0.0.1:9100", "--no-collector.systemd")
    return start(stack, TOOLS / "prometheus-node-exporter", *options)


def start_host(stack: contextlib.ExitStack, folder: Path, *, busy: bool) -> Path:
    """Returns the agent's host root."""
    part = (*TPUGUARD, "sim", "--root", folder / "sim", "--part")
    start(stack, *part, "host")
    until((folder / "sim/dev/vfio/3").exists)
    start(stack, *part, "vbar", "--vbar-address", VBAR)
    if busy:
        job = start(stack, *part, "job", "--runtime-address", "127.0.0.1:8431", stdout=subprocess.PIPE)
        assert job.stdout
        job.stdout.readline()
    (root := folder / "root").mkdir()
    (root / "sys").symlink_to(folder / "sim/sys")
    (root / "proc").symlink_to("/proc")
    return root


def add_processes(stack: contextlib.ExitStack, count: int) -> None:
    """Each with ten open descriptors."""
    script = f"exec 3<&0 4<&0 5<&0 6<&0 7<&0 8<&0 9<&0; for _ in $(seq {count}); do sleep 3600 & done"
    start(stack, "sh", "-c", script, stdin=subprocess.DEVNULL).wait()
