import contextlib
import signal
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tpuguard.agents.client import Client
from tpuguard.commands.agent_options import AGENT_OPTIONS, to_client
from tpuguard.commands.types import DURATION, Parsed, matching
from tpuguard.process.errors import SetupError, UnreachableError
from tpuguard.process.signals import stop_on_signals
from tpuguard.process.text import printable

if TYPE_CHECKING:
    from tpuguard.tensorboard.event_files import EventFiles

EXPERIMENT = Parsed(
    "name", matching(r"[a-z0-9][a-z0-9-]{0,127}"), "up to 128 lower-case letters, digits and -"
)


@click.command("tensorboard", params=list(AGENT_OPTIONS))
@click.option(
    "--logdir", required=True, type=click.Path(file_okay=False), help="A local folder for this host."
)
@click.option("--duration", type=DURATION, help="Stop after this long. Without it: when interrupted.")
@click.option("--vertex-project", "project", help="With the next three: upload the folder to Vertex AI.")
@click.option("--vertex-location", "location")
@click.option("--vertex-experiment", "experiment", type=EXPERIMENT, help="Made if it is missing.")
@click.option("--vertex-tensorboard", "tensorboard", help="The instance's name. Made if it is missing.")
def command(
    agent_url: str | None, insecure: bool, logdir: str, duration: float | None, **vertex: str
) -> None:
    """Write a running agent's chip metrics for TensorBoard."""
    if any(vertex.values()) and (
        missing := [f"--vertex-{name}" for name, value in vertex.items() if not value]
    ):
        raise SetupError(f"an upload to Vertex AI also needs {', '.join(missing)}.")
    if "://" in logdir:
        raise SetupError(
            f"--logdir {logdir} is not a local folder. Mount the bucket, or upload to Vertex AI."
        )
    try:
        from tpuguard.tensorboard.event_files import EventFiles

        if vertex["project"]:
            from tpuguard.tensorboard.vertex import Destination, uploading
    except ImportError as error:
        extra = "vertex" if vertex["project"] else "tensorboard"
        raise SetupError(f"{error}: install tpuguard's {extra} extra.") from None
    client = to_client(agent_url, insecure)
    # A call to Vertex AI may hang, so until we follow the agent a signal unwinds the stack.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    client.status()
    # The files are closed before the uploader stops, so that it sends their last events.
    with contextlib.ExitStack() as upload:
        try:
            with contextlib.closing(EventFiles(Path(logdir).absolute())) as files:
                if vertex["project"]:
                    url = upload.enter_context(uploading(Destination(**vertex), Path(logdir)))
                    click.echo(f"Uploading to {url}", err=True)
                click.echo(f"Following {client.url}. Ctrl-C ends it.", err=True)
                _follow(client, files, stop_on_signals(), time.monotonic() + (duration or float("inf")))
        except OSError as error:
            raise SetupError(f"cannot write to --logdir {logdir}: {error}") from None


def _follow(client: Client, files: "EventFiles", stop: threading.Event, deadline: float) -> None:
    period, lost = 1.0, False
    while not stop.is_set() and time.monotonic() < deadline:
        try:
            status = client.status()
            files.write(status, time.time())
            period, lost = max(1.0, status["agent"]["interval_seconds"]), False
        except UnreachableError as error:
            if not lost:
                click.echo(f"Leaving a gap: {printable(str(error))}", err=True)
            lost = True
        stop.wait(min(period, deadline - time.monotonic()))
