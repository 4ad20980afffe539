"""`tpuguard sim` without --part: a whole node in one process, with its own jobs or a recording's."""

import contextlib
import shutil
import threading
from pathlib import Path

import click

from tpuguard.model import recording
from tpuguard.process.errors import SetupError
from tpuguard.sim.host import SimHost
from tpuguard.sim.node import SimNode, play
from tpuguard.sim.replay import Replay

_HOST_FOLDERS = ("sys", "proc", "dev", "sim")
_MARKER = "sim/simulated"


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
