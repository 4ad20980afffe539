"""Waiting for each moment, and capturing it."""

import contextlib
import shlex
import time
from collections.abc import Sequence

import click

from tpuguard.agents.client import Client
from tpuguard.process.errors import UnreachableError
from tpuguard.process.text import printable
from tpuguard.profile import gcloud
from tpuguard.profile.trigger import Trigger

POLL_SECONDS = 0.5


def capture(
    client: Client,
    name: str,
    options: Sequence[str],
    count: int,
    when_below: float | None,
    lasting: float,
    timeout: float,
    dry_run: bool,
) -> None:
    """`options` are gcloud's. `lasting` is how long a stall lasts, or else the time between captures."""
    if not dry_run:
        gcloud.check_installed()
    client.status()
    for number in range(1, count + 1):
        if number > 1 and when_below is None:
            time.sleep(lasting)
        if unmet := _wait(client, Trigger(when_below, lasting), timeout):
            raise UnreachableError(f"waited {timeout:g}s for {unmet}. Captures made: {number - 1}.")
        command = [*gcloud.CAPTURE, name if number == 1 else f"{name}-{number}", *options]
        click.echo(printable(shlex.join(command)), err=not dry_run)
        if not dry_run:
            click.echo(gcloud.run(command, timeout), err=True, nl=False)


def _wait(client: Client, trigger: Trigger, timeout: float) -> str | None:
    """What it was still waiting for, if the time ran out."""
    deadline, shown = time.monotonic() + timeout, None
    while True:
        status = None
        with contextlib.suppress(UnreachableError):
            status = client.status()
        unmet = trigger.waiting_for(status, time.monotonic())
        if unmet is None or time.monotonic() >= deadline:
            return unmet
        if unmet != shown:
            click.echo(f"Waiting for {unmet}.", err=True)
        shown = unmet
        time.sleep(POLL_SECONDS)
