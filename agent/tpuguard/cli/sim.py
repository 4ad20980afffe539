import contextlib
from pathlib import Path

import click

from tpuguard.cli.signals import stop_on_signals
from tpuguard.cli.types import ADDRESS, DURATION
from tpuguard.host.chips import GENERATIONS
from tpuguard.model import SetupError
from tpuguard.sim.host import SimHost
from tpuguard.sim.node import SimNode, play


@click.command("sim")
@click.option("--root", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new folder.")
@click.option("--generation", type=click.Choice([g.name for g in GENERATIONS.values()]), default="v6e")
@click.option("--chips", type=click.IntRange(1, 8), default=4)
@click.option("--vbar-address", type=ADDRESS, help="Without it: GKE's socket under --root.")
@click.option("--runtime-address", type=ADDRESS, help="Without it: run/runtime.sock under --root.")
@click.option("--crash-every", type=DURATION, help="Crash and restart the job this often.")
def command(
    root: Path,
    generation: str,
    chips: int,
    vbar_address: str | None,
    runtime_address: str | None,
    crash_every: float | None,
) -> None:
    """Simulate a TPU host with a job, for trying the agent without one."""
    if any((root / name).exists() for name in ("sys", "proc", "sim")):
        raise SetupError(f"--root {root} already holds a host's files. Name a new or empty folder.")
    stop = stop_on_signals()
    try:
        host = SimHost(root, generation=generation, chips=chips)
    except OSError as error:
        raise SetupError(
            f"cannot write under --root {root}: {error.strerror}. Name another folder."
        ) from None
    node = SimNode(host, chips, vbar_address=vbar_address, runtime_address=runtime_address)
    with contextlib.closing(node):
        click.echo(
            f"Simulating. Read it with: tpuguard run --host-root {root} "
            f"--vbar-address {node.vbar_server.address} --runtime-address {node.runtime_server.address}"
        )
        while not stop.is_set():
            job = host.new_job()
            play(host.open(job), sleep=stop.wait)
            stop.wait(crash_every)
            play(host.crash(job), sleep=stop.wait)
