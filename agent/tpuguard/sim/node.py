"""A whole simulated node in real time: the host's files, the vBAR server and the job's metrics port."""

import contextlib
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

import click

from tpuguard.model import recording
from tpuguard.process.errors import SetupError
from tpuguard.sim import replies
from tpuguard.sim.host import Script, SimHost
from tpuguard.sim.replay import Replay
from tpuguard.sim.server import SimServer, runtime_methods
from tpuguard.sim.vbar import RefusedError, SimVbar
from tpuguard.wire import GET_HOST_METRICS

SOCKET = "run/tpu-plugin/vbar.sock"
_HOST_FOLDERS = ("sys", "proc", "dev", "sim")
_MARKER = "sim/simulated"


def gke_socket(root: Path) -> str:
    (root / SOCKET).parent.mkdir(parents=True, exist_ok=True)
    return f"unix://{root.absolute() / SOCKET}"


def play(script: Script, speed: float = 1.0, sleep: Callable[[float], object] = time.sleep) -> None:
    for seconds in script:
        sleep(seconds / speed)


class SimNode:
    def __init__(
        self,
        host: SimHost,
        chips: int,
        *,
        vbar_address: str | None = None,
        runtime_address: str | None = None,
        restart_seconds: float = 1.0,
    ) -> None:
        self.host = host
        self._restart_seconds = restart_seconds
        self._closed = threading.Event()
        self._restart = threading.Timer(0, lambda: None)
        reply = replies.host_metrics(chips).SerializeToString()
        self.vbar = SimVbar(host.journal, reply, self._crash, sleep=self._closed.wait)
        self.runtime_replies = replies.runtime_metrics(chips, cores=host.cores_per_chip)
        root = host.root.absolute()
        default_address = gke_socket(root)
        host.start_vbar_agent()
        self.vbar_server = SimServer(vbar_address or default_address, {GET_HOST_METRICS: self._read})
        self.runtime_server = SimServer(
            runtime_address or f"unix://{root}/run/runtime.sock", runtime_methods(self.runtime_replies)
        )

    def close(self) -> None:
        self._closed.set()
        self.vbar_server.close()
        self.runtime_server.close()
        self._restart.cancel()

    def _read(self, request: bytes) -> bytes:
        if self.host.vbar_agent is None:
            raise RefusedError("UNAVAILABLE", "the simulated vBAR agent is down")
        return self.vbar.get_host_metrics(request)

    def _crash(self) -> None:
        if self.host.vbar_agent is not None:
            self.host.kill_vbar_agent()
            self._restart = threading.Timer(self._restart_seconds, self.host.start_vbar_agent)
            self._restart.start()


def run_node(
    host: SimHost,
    chips: int,
    vbar_address: str | None,
    runtime_address: str | None,
    stop: threading.Event,
    *,
    timeline: recording.Recording | None,
    crash_every: float | None,
) -> None:
    node = SimNode(host, chips, vbar_address=vbar_address, runtime_address=runtime_address)
    with contextlib.closing(node):
        click.echo(
            f"Simulating. Read it with: tpuguard run --host-root {host.root} --vbar-address "
            f"{node.vbar_server.address} --runtime-address {node.runtime_server.address}"
        )
        if timeline:
            _replay(host, timeline, stop)
        else:
            _run_jobs(host, crash_every, stop)


def new_host(root: Path, generation: str, chips: int) -> SimHost:
    if (root / _MARKER).exists():
        for name in _HOST_FOLDERS:
            shutil.rmtree(root / name, ignore_errors=True)
    elif any((root / name).exists() for name in ("sys", "proc", "dev")):
        raise SetupError(
            f"--root {root} holds a host's files that are not a simulation's. Name a new folder."
        )
    host = SimHost(root, generation=generation, chips=chips)
    (root / _MARKER).touch()
    return host


def _run_jobs(host: SimHost, crash_every: float | None, stop: threading.Event) -> None:
    while not stop.is_set():
        job = host.new_job()
        play(host.open(job), sleep=stop.wait)
        stop.wait(crash_every)
        play(host.crash(job), sleep=stop.wait)


def _replay(host: SimHost, timeline: recording.Recording, stop: threading.Event) -> None:
    play(Replay(host, timeline).script(), sleep=stop.wait)
    reads = host.journal.reads()
    click.echo(
        f"Replayed {len(timeline.frames)} frames: {host.journal.resets()[1]} resets, {len(reads)} reads, "
        f"{sum(read.met_reset for read in reads)} in a reset."
    )
