"""Real processes for the benchmarks: starting them, and reading what they cost."""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tpuguard.sim.node import SimNode

T = TypeVar("T")

TPUGUARD = (sys.executable, "-m", "tpuguard")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start(stack: contextlib.ExitStack, *command: object, **options: Any) -> "subprocess.Popen[bytes]":
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), **(quiet | options))
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def until(check: Callable[[], T], seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(OSError):
            if result := check():
                return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"not so after {seconds}s")
        time.sleep(0.05)


def during_a_read(node: "SimNode", action: Callable[[], object]) -> int:
    """Acts while the vBAR agent has a request, so that no other is on its way. Returns that read's number."""
    usual, numbers = node.vbar.sleep, list[int]()

    def act(_seconds: float) -> None:
        node.vbar.sleep = usual
        action()
        numbers.append(len(node.host.journal.reads()) + 1)

    node.vbar.sleep = act
    return until(lambda: numbers, 30)[0]


def get(url: str, timeout: float = 20) -> str:
    with _DIRECT.open(url, timeout=timeout) as response:
        return str(response.read().decode())


def cpu_seconds(pid: int) -> float:
    """Of its threads, dead ones too, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def isolated(module: str, *arguments: object) -> "subprocess.Popen[str]":
    """Run a module with a /proc, mounts and a loopback of its own. Its processes all end with it."""
    unshare = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net")
    command = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, "-m", module]
    return subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def refuse_unless_isolated() -> None:
    if os.getpid() != 1:
        sys.exit("This takes real ports and mounts. Run it with `make bench`, which gives it namespaces.")


def result_of(process: "subprocess.Popen[str]", seconds: float) -> Any:
    try:
        return json.loads(process.communicate(timeout=seconds)[0])
    finally:
        process.kill()
