from pathlib import Path
from typing import BinaryIO, TextIO

import click

from tpuguard.commands.types import ADDRESS, DURATION, ENDPOINT
from tpuguard.model import recording
from tpuguard.model.settings import Endpoint
from tpuguard.process.errors import SetupError
from tpuguard.process.signals import stop_on_signals
from tpuguard.sensor.host.chips import GENERATIONS
from tpuguard.sim import parts, replies
from tpuguard.sim.node import gke_socket, new_host, run_node
from tpuguard.sim.replay import shape
from tpuguard.wire.channel import MAX_REPLY_BYTES


@click.command("sim")
@click.option("--root", required=True, type=click.Path(file_okay=False, path_type=Path), help="Its folder.")
@click.option("--generation", type=click.Choice([g.name for g in GENERATIONS.values()]), default="v6e")
@click.option("--chips", type=click.IntRange(1, 8), default=4)
@click.option("--vbar-address", type=ADDRESS, multiple=True, help="Without it: GKE's socket under --root.")
@click.option("--runtime-address", type=ADDRESS, help="Without it: run/runtime.sock under --root.")
@click.option("--crash-every", type=DURATION, help="Crash and restart the job this often.")
@click.option(
    "--replay",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="Play a timeline from `tpuguard doctor --record`, and end.",
)
@click.option(
    "--part",
    type=click.Choice(["host", "vbar", "job"]),
    help="Be one real process of a host, for use with the real /proc.",
)
@click.option("--plugin-address", type=ENDPOINT, help="With --part host: serve the device plugin's page.")
@click.option(
    "--reply",
    type=click.File("rb"),
    help="With --part: serve these bytes as the plugin's page, the vBAR agent's reply or a job's one metric.",
)
@click.option(
    "--open-chip",
    type=click.IntRange(0, 7),
    multiple=True,
    help="With --part job: open this chip, counting from 0. Without it: all of them.",
)
@click.option(
    "--duty-cycle",
    type=click.IntRange(0, 100),
    help="With --part job: its first chip's duty cycle, in percent. Each next chip has a point less.",
)
def command(
    root: Path,
    generation: str,
    chips: int,
    vbar_address: tuple[str, ...],
    runtime_address: str | None,
    crash_every: float | None,
    replay: TextIO | None,
    part: str | None,
    plugin_address: Endpoint | None,
    reply: BinaryIO | None,
    open_chip: tuple[int, ...],
    duty_cycle: int | None,
) -> None:
    """Simulate a TPU host, to try the agent without one."""
    stop = stop_on_signals()
    if len(vbar_address) > 1 and part != "vbar":
        raise SetupError("only --part vbar takes more than one --vbar-address.")
    if replay and (part or crash_every):
        raise SetupError("--replay brings its own jobs. Leave out --part and --crash-every.")
    if reply and not part:
        raise SetupError("--reply needs --part, to say which server gives it.")
    if (open_chip or duty_cycle is not None) and part != "job":
        raise SetupError("--open-chip and --duty-cycle need --part job.")
    if reply and duty_cycle is not None:
        raise SetupError("--reply is served as it is. Leave out --duty-cycle.")
    if max(open_chip, default=0) >= chips:
        raise SetupError(f"--open-chip counts from 0, so with --chips {chips} the last is {chips - 1}.")
    given = reply.read(MAX_REPLY_BYTES + 1) if reply else None
    if given and len(given) > MAX_REPLY_BYTES:
        raise SetupError(f"--reply is over the limit of {MAX_REPLY_BYTES} bytes.")
    timeline = recording.parse(replay, replay.name) if replay else None
    if timeline:
        generation, chips = shape(timeline)
    try:
        if part == "vbar":
            parts.run_vbar(root, chips, list(vbar_address) or [gke_socket(root)], given, stop)
        elif part == "job":
            duty = replies.DUTY_CYCLE_PERCENT if duty_cycle is None else duty_cycle
            parts.run_job(
                root, chips, runtime_address, given, stop, own_chips=set(open_chip), duty_percent=duty
            )
        elif part == "host":
            parts.run_host(new_host(root, generation, chips), chips, plugin_address, given, stop)
        else:
            address = next(iter(vbar_address), None)
            host = new_host(root, generation, chips)
            run_node(host, chips, address, runtime_address, stop, timeline=timeline, crash_every=crash_every)
    except OSError as error:
        raise SetupError(f"cannot simulate under --root {root}: {error}") from None
