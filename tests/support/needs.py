"""What some tests need from outside. They skip without it, except where TPUGUARD_TEST_ALL is set."""

import importlib.util
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

_DEBIAN_PACKAGES = {
    "cc": "gcc libc6-dev",
    **dict.fromkeys(("ip", "ss"), "iproute2"),
    **dict.fromkeys(("nsenter", "unshare"), "util-linux"),
    **dict.fromkeys(("systemctl", "systemd-analyze"), "systemd"),
    **dict.fromkeys(("sbatch", "slurmctld", "slurmd"), "slurmctld slurmd slurm-client"),
}
# These go in .tools/bin, which `make test` puts on PATH.
_OWN_TOOLS = {
    "helm": "tools/conda-program.sh kubernetes-helm helm",
    "kubectl": "tools/conda-program.sh kubernetes-client kubectl",
    "python3.10": "tools/conda-program.sh python=3.10 python3.10",
    "prometheus": "tools/debian-program.sh prometheus prometheus",
    "promtool": "tools/debian-program.sh prometheus promtool",
}


def need(condition, reason):
    """`reason` also says what to do, since it is all that the last lines of a run show."""
    if not condition:
        (pytest.fail if os.environ.get("TPUGUARD_TEST_ALL") else pytest.skip)(reason)


def need_program(name):
    command = _OWN_TOOLS.get(name) or f"sudo apt-get install {_DEBIAN_PACKAGES.get(name, name)}"
    need(shutil.which(name), f"{name} is not on PATH. Run: {command}")


def need_sdk():
    if os.environ.get("TPUGUARD_TEST_WITHOUT_SDK"):
        pytest.skip("libtpu could not be installed. Where the registry has it, run: make libtpu")
    need(importlib.util.find_spec("libtpu"), "libtpu is not installed. Run: make libtpu")


def need_root():
    need(os.geteuid() == 0, "not root. Run: sudo make test")


def need_namespaces(*options):
    """`options` are those of unshare."""
    made = subprocess.run(["unshare", *options, "true"]).returncode == 0
    need(made, "cannot make namespaces. Outside a container, or in a privileged one, run: sudo make test")


def need_ipv6():
    need(socket.has_dualstack_ipv6(), "the kernel has no IPv6. Boot it without ipv6.disable=1")


def capture(name):
    folder = os.environ.get("TPUGUARD_CAPTURES")
    if not folder:
        pytest.skip("no recorded replies (see docs/architecture.md). Run: TPUGUARD_CAPTURES=FOLDER make test")
    text = (Path(folder) / name).read_text()
    return bytes.fromhex(text) if name.endswith(".hex") else text
