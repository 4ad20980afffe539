"""Following an agent into event files, and uploading them if that was asked for."""

import contextlib
import signal
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tpuguard.agents.client import Client
from tpuguard.process.errors import SetupError, UnreachableError
from tpuguard.process.signals import stop_on_signals
from tpuguard.process.text import printable

if TYPE_CHECKING:
    from tpuguard.tensorboard.event_files import EventFiles


def export(client: Client, logdir: str, duration: float | None, vertex: dict[str, str]) -> None:
    try:
        from tpuguard.tensorboard.event_files import EventFiles

        if vertex["project"]:
            from tpuguard.tensorboard.vertex import uploading
    except ImportError as error:
        extra = "vertex" if vertex["project"] else "tensorboard"
        raise SetupError(f"{error}: install tpuguard's {extra} extra.") from None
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
                    url = upload.enter_context(uploading(Path(logdir), **vertex))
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
