"""Showing /status once, or again and again."""

import json
import threading
from collections.abc import Callable

import click
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tpuguard.agents.client import Status
from tpuguard.process.errors import UnreachableError, error_line
from tpuguard.process.signals import stop_on_signals
from tpuguard.status.view import view

WATCH_PERIOD = 2.0


def show(ask: Callable[[], Status], output: str, *, watch: bool) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not watch:
        _show_once(ask, console, output)
    elif console.is_terminal and output == "text":
        _watch_in_place(ask, console, stop_on_signals())
    else:
        stop = stop_on_signals()
        while not stop.is_set():
            try:
                _show_once(ask, console, output)
            except UnreachableError as error:
                click.echo(error_line(error), err=True)
            if output == "text":
                console.print()
            stop.wait(WATCH_PERIOD)


def _view_of(status: Status) -> Group:
    try:
        return view(status)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UnreachableError(f"the agent's /status is not one that we understand: {error!r}.") from None


def _show_once(ask: Callable[[], Status], console: Console, output: str) -> None:
    if output == "json":
        click.echo(json.dumps(ask()))
    else:
        console.print(_view_of(ask()))


def _watch_in_place(ask: Callable[[], Status], console: Console, stop: threading.Event) -> None:
    with Live(console=console, auto_refresh=False) as live:
        while not stop.is_set():
            try:
                live.update(_view_of(ask()), refresh=True)
            except UnreachableError as error:
                # The old numbers must not stay on the screen.
                live.update(Text(error_line(error), style="red"), refresh=True)
            stop.wait(WATCH_PERIOD)
