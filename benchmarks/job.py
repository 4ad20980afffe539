"""What tpuguard-job costs: at the start of Python, at JAX's exit, and in a call beside any agent.

The jobs use a pod's default address, so the C library's resolver really looks its name up. The SDK is
the tests' stand-in, of which a guarded call runs nothing.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.agents import start_run
from benchmarks.processes import get, isolated, refuse_unless_isolated, result_of, until
from benchmarks.tables import show
from tests.support import libtpu_stand_in
from tests.support.job_python import PROJECT, make_python
from tpuguard.sim.host import SimHost
from tpuguard.sim.node import SimNode, play

STARTS = 300
# How long each job goes on calling. A first call is the slowest, and the last job outlives an answer.
JOB_SECONDS = [0.05] * 19 + [4.0]
JAX = PROJECT / ".tools/collectors"
SERVICE = "tpuguard-gateway.tpuguard.svc"
URL = f"http://{SERVICE}:10433/sdk"

JOB = """
import sys, threading, time
from libtpu.sdk import tpumonitoring
def spin():
    while True: pass
if sys.argv[2] == "True":
    threading.Thread(target=spin, daemon=True).start()
calls, end = [], time.monotonic() + float(sys.argv[1])
while not calls or time.monotonic() < end:
    began = time.perf_counter()
    rows = tpumonitoring.get_metric("tensorcore_util").data()
    calls.append([time.perf_counter() - began, len(rows)])
    time.sleep(0.005)
print(calls)
"""

EXITS = 10
JAX_JOB = """
import os, sys, time, jax
os.open(sys.argv[1], os.O_RDONLY)
jax.numpy.ones(8).sum().block_until_ready()
print(time.monotonic(), flush=True)
"""

Row = tuple[str, ...]


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.2f}" if seconds < 0.1 else f"{1e3 * seconds:,.0f}"


def _starts(folder: Path) -> Iterator[Row]:
    """The Pythons take turns, to cancel drift. With -B, one that has no bytecode never gets any."""
    names = ("Peer: without it", "With it", "With it, and no bytecode")
    pythons = [make_python(folder / f"start{n}", guarded=n > 0) for n in range(3)]
    subprocess.run([pythons[1], "-c", "import tpuguard_job"], env={}, check=True)
    for cache in list((folder / "start2").rglob("__pycache__")):
        shutil.rmtree(cache)
    seconds: list[list[float]] = [[], [], []]
    for _ in range(STARTS):
        for python, times in zip(pythons, seconds, strict=True):
            began = time.perf_counter()
            subprocess.run([python, "-B", "-c", ""], env={}, check=True)
            times.append(time.perf_counter() - began)
    for name, times in zip(names, seconds, strict=True):
        added = statistics.median(ours - peer for ours, peer in zip(times, seconds[0], strict=True))
        yield name, _ms(statistics.median(times)), _ms(added) if times is not seconds[0] else ""


def _exits(folder: Path) -> Iterator[Row]:
    """From the last line of a real JAX job on the CPU until its process has ended. A file is its chip."""
    pythons = [make_python(folder / f"exit{n}", guarded=n > 0) for n in range(2)]
    (chip := folder / "vfio/0").parent.mkdir()
    chip.touch()
    env = {"PYTHONPATH": str(JAX), "JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    cases = {"Peer: without it": (0, chip), "With it": (1, chip), "With it, and no chip": (1, os.devnull)}
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(EXITS):
        for name, (python, node) in cases.items():
            began = subprocess.check_output([pythons[python], "-c", JAX_JOB, str(node)], env=env)
            seconds[name].append(time.monotonic() - float(began))
    for name, times in seconds.items():
        yield name, _ms(statistics.median(times)), _ms(max(times))


def _calls(name: str, python: Path, sdk: Path, *, live: bool = False) -> Row:
    env = {"PYTHONPATH": str(sdk), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    alone, busy = (
        [
            json.loads(subprocess.check_output([python, "-c", JOB, str(seconds), str(spin)], env=env))
            for seconds in JOB_SECONDS
        ]
        for spin in (False, True)
    )
    assert all(bool(jobs[-1][-1][1]) == live for jobs in (alone, busy)), f"{name}: the wrong answer"
    times, busy_times = ([seconds for job in jobs for seconds, _ in job] for jobs in (alone, busy))
    began = time.perf_counter()
    with contextlib.suppress(OSError):
        get(URL, timeout=1)
    peer = time.perf_counter() - began
    first = " and ".join(str(sum(bool(job[0][1]) for job in jobs)) for jobs in (alone, busy))
    return name, _ms(statistics.median(times)), _ms(max(times)), _ms(max(busy_times)), first, _ms(peer)


def _replace(target: str, text: str, folder: Path) -> Path:
    ours = folder / Path(target).name
    ours.write_text(text)
    subprocess.run(["mount", "--bind", ours, target], check=True)
    return ours


def _fates(folder: Path, stack: contextlib.ExitStack) -> Iterator[Row]:
    python, sdk = make_python(folder / "job", guarded=True), libtpu_stand_in.build(folder / "sdk")
    hosts = _replace("/etc/hosts", f"127.0.0.1 {SERVICE}\n", folder)
    _replace("/etc/resolv.conf", "nameserver 127.0.0.1\n", folder)
    root = folder / "host"
    node = stack.enter_context(contextlib.closing(SimNode(SimHost(root, chips=4, generation="v6e"), 4)))
    play(node.host.open(node.host.new_job()), speed=1000)
    agent = start_run(stack, {"--host-root": root, "--settle": "10s", "--job-listen": "127.0.0.1:10433"})
    until(lambda: "79.16" in get(URL))
    yield _calls("Live", python, sdk, live=True)
    agent.send_signal(signal.SIGSTOP)
    yield _calls("Hung", python, sdk)
    agent.kill()
    agent.wait()
    yield _calls("Dead", python, sdk)
    stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 53))
    hosts.write_text("")
    yield _calls("The DNS never answers", python, sdk)


def main() -> None:
    subprocess.run(["make", "-s", "-C", PROJECT, f"{JAX.relative_to(PROJECT)}/.done"], check=True)
    results = result_of(isolated(__name__), 900)
    show(("Start of Python", "Median, ms", "Added, ms"), results["starts"])
    show(("Exit of JAX", "Median, ms", "Worst, ms"), results["exits"])
    head = ("The agent", "Median call, ms", "Worst, ms", "Worst beside a busy thread, ms")
    show(
        (*head, f"First calls with values, of {len(JOB_SECONDS)} each", "Peer: urllib, ms"), results["calls"]
    )


if __name__ == "__main__":
    refuse_unless_isolated()
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as cleanup:
        place = Path(temporary)
        parts = {"starts": _starts(place), "exits": _exits(place), "calls": _fates(place, cleanup)}
        print(json.dumps({name: list(rows) for name, rows in parts.items()}))
