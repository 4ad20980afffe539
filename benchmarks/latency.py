"""What takes how long: a look, a job's mmap, a scrape and the gateway."""

import contextlib
import json
import mmap
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import real_host
from benchmarks.processes import TPUGUARD, get, isolated, refuse_unless_isolated, result_of, start, until
from benchmarks.tables import percentile, show
from tpuguard.model.settings import Settings
from tpuguard.run import Agent
from tpuguard.sensor.host.openers import find_openers
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.wire import GET_HOST_METRICS, channel

FAST = ("--interval=1s", "--settle=1s", "--allow-fast-polling")
MAPPINGS = 20_000

Row = tuple[str, list[float]]


def _timed(action: Callable[[], object], times: int, pause: float = 0.0) -> list[float]:
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
        time.sleep(pause)
    return seconds


def _looks(root: Path, processes: int) -> Iterator[Row]:
    with contextlib.closing(Agent(Settings(host_root=root), emit=lambda _: None)) as agent:
        assert agent.sensor.host.look()[0].holders
        yield f"A steady look, {processes:,} processes", _timed(agent.sensor.host.look, 2000)
    procfs = Procfs(root)
    yield "Peer: a walk of all their descriptors", _timed(lambda: find_openers(procfs, procfs.pids()), 10)


def _mmaps(root: Path, job_node: Path) -> Iterator[Row]:
    """We are the job here: the oldest process with a device open. Rounds alternate, to cancel drift."""
    peers = {
        "A job's mmap, beside the agent at 30 times its pace": (*TPUGUARD, "run", "--host-root", root, *FAST),
        "Peer: alone": ("true",),
        "Peer: beside a poller of its `maps`": ("sh", "-c", "while cat /proc/1/maps; do sleep 0.1; done"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in peers}
    with contextlib.ExitStack() as job:
        for node in job_node.iterdir():
            job.callback(os.close, os.open(node, os.O_RDONLY))
        for _ in range(MAPPINGS):
            job.enter_context(mmap.mmap(-1, 4096))
        for name, command in list(peers.items()) * 3:
            with contextlib.ExitStack() as stack:
                start(stack, *command)
                seconds[name] += _timed(lambda: mmap.mmap(-1, 2**20).close(), 4000, 0.001)
                if "run" in command:
                    status = json.loads(get(real_host.AGENT.replace("metrics", "status")))
                    assert status["devices"][0]["holder"]["pid"] == os.getpid()
    yield from seconds.items()


def _client(address: str, start_at: float) -> list[float]:
    with channel.open_channel(address) as connection:
        time.sleep(start_at - time.monotonic())
        channel.connect(connection, address, 5)
        time.sleep(0.5)
        return _timed(lambda: channel.call(connection, GET_HOST_METRICS, b"", 5), 200, 0.05)


def _twenty_clients(address: str) -> list[float]:
    """A process each, as real ones are: threads would measure their own wait for the GIL."""
    starts = [time.monotonic() + 20 + random.Random(seed).uniform(0, 0.05) for seed in range(20)]
    with ProcessPoolExecutor(20, multiprocessing.get_context("spawn")) as pool:
        return [seconds for client in pool.map(_client, [address] * 20, starts) for seconds in client]


def _serving(root: Path) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        gateway = f"unix://{root}/gateway.sock"
        start(stack, *TPUGUARD, "run", "--host-root", root, "--settle=10s", "--gateway-address", gateway)
        real_host.start_node_exporter(stack)
        until(lambda: "0.7916" in get(real_host.AGENT))
        yield "A scrape", _timed(lambda: get(real_host.AGENT), 300, 0.01)
        yield "Peer: a scrape of node_exporter", _timed(lambda: get(real_host.NODE_EXPORTER), 300, 0.01)
        yield "A gateway call, 20 clients at 20 a second", _twenty_clients(gateway)
        yield "Peer: the simulated vBAR agent, whose read takes 2 ms", _twenty_clients(real_host.VBAR)


def _measure(folder: Path, stack: contextlib.ExitStack) -> Iterator[Row]:
    root = real_host.start_host(stack, folder, busy=True)
    real_host.add_processes(stack, 300)
    yield from _looks(root, 300)
    yield from _mmaps(root, folder / "sim/dev/vfio")
    real_host.add_processes(stack, 2700)
    yield from _looks(root, 3000)
    yield from _serving(root)


def main() -> None:
    real_host.fetch_node_exporter()
    show(("", "Median, ms", "p99, ms", "Worst, ms"), result_of(isolated(__name__), 900))


if __name__ == "__main__":
    refuse_unless_isolated()
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as cleanup:
        rows = _measure(Path(temporary), cleanup)
        print(
            json.dumps(
                [
                    (
                        n,
                        f"{1e3 * statistics.median(s):.3g}",
                        f"{1e3 * percentile(s, 0.99):.3g}",
                        f"{1e3 * max(s):.3g}",
                    )
                    for n, s in rows
                ]
            )
        )
