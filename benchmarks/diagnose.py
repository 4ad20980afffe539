"""`tpuguard diagnose` on 1 GB of each form of log, beside `grep -c`. The file is in the page cache."""

import json
import os
import random
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.tables import show

SIZE = 10**9
KILL = "Memory cgroup out of memory: Killed process {} (vbar_control_ag) total-vm:2444816kB"
NOISE = (
    "IPv6: ADDRCONF(NETDEV_CHANGE): veth{:x}: link becomes ready",
    "audit: type=1400 audit({}): apparmor=STATUS operation=profile_load name=cri-containerd",
    "Memory cgroup out of memory: Killed process {} (python3) total-vm:9120044kB, anon-rss:8011204kB",
    "systemd[1]: run-containerd-runc-k8s.io-{:x}.mount: Deactivated successfully. → ok",
)
TIME = "2026-03-14T09:31:07Z"


def _record(text: str, indent: int | None = None) -> str:
    labels = {"compute.googleapis.com/resource_name": "node-a"}
    resource = {"type": "gce_instance", "labels": {"instance_id": "1234567890", "zone": "us-east5-b"}}
    record = {"insertId": "1x2y3z", "labels": labels, "resource": resource, "textPayload": text}
    return json.dumps(record | {"timestamp": TIME}, indent=indent)


# The start of the file, each entry, and the end.
FORMS: dict[str, tuple[str, Callable[[str], str], str]] = {
    "Lines": ("", lambda text: f"{TIME} node-a kernel: {text}\n", ""),
    "JSON lines": ("", lambda text: _record(text) + "\n", ""),
    "JSON array": (
        "[\n",
        lambda text: textwrap.indent(_record(text, 2), "  ") + ",\n",
        _record("end") + "]\n",
    ),
    "CSV": ("timestamp,resource_name,textPayload\n", lambda text: f'{TIME},node-a,"{text}"\n', ""),
}


def _write(path: Path, form: str) -> int:
    """Returns the number of kills in it."""
    head, entry, tail = FORMS[form]
    chance = random.Random(1)
    block = "".join(entry(chance.choice(NOISE).format(chance.randrange(10**7))) for _ in range(100_000))
    kills = 0
    with path.open("w") as file:
        file.write(head)
        while file.tell() < SIZE:
            kills += 1
            file.write(block + entry(KILL.format(kills)))
        file.write(tail)
    return kills


def _run(*command: str | Path) -> tuple[str, float, float]:
    """Its output, its seconds and its peak MiB."""
    began = time.monotonic()
    # Through GNU time, since a child of ours would inherit our own peak.
    result = subprocess.run(["time", "-q", "-f", "%M", *command], capture_output=True, text=True, timeout=600)
    return result.stdout, time.monotonic() - began, int(result.stderr.split()[-1]) / 1024


def _rows(path: Path) -> Iterator[tuple[str, ...]]:
    for form in FORMS:
        kills = _write(path, form)
        os.sync()
        count, grep_seconds, _ = _run("grep", "-c", "vbar_control", path)
        options = ("--node=node-a", f"--at={TIME}", "--output=json")
        report, seconds, mib = _run(sys.executable, "-m", "tpuguard", "diagnose", *options, path)
        assert json.loads(report)["counts"]["oom_kills"] == int(count) == kills
        megabytes = path.stat().st_size / 1e6
        yield form, f"{megabytes / seconds:.0f}", f"{mib:.0f}", f"{megabytes / grep_seconds:.0f}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        show(("Form", "diagnose, MB/s", "Peak MiB", "`grep -c`, MB/s"), _rows(Path(folder, "log")))
