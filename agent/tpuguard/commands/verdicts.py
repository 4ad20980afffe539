"""For a command whose exit code 1 is a finding. Python and click would also exit with 1 on a failure."""

import os
import sys
from typing import Any, NoReturn

import click

from tpuguard.process.errors import SetupError, UnreachableError, error_line

# The exit codes that are no verdict. FAILED is a failure of our own.
CANNOT_ASK, FAILED, INTERRUPTED = 3, 4, 130


class VerdictCommand(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SetupError, click.Abort, click.UsageError):
            raise
        except Exception as error:
            _fail(f"{self.name} itself failed, so there is no verdict. Please report this: {error!r}")


class _AskingCommand(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnreachableError as error:
            click.echo(error_line(error), err=True)
            return CANNOT_ASK
        except KeyboardInterrupt:
            # Python would wait for each request to a silent host, and nothing is left to finish or undo.
            os._exit(INTERRUPTED)


class ClusterCommand(VerdictCommand, _AskingCommand):
    """It gets its verdict by asking a cluster, and changes nothing."""


def print_report(text: str) -> None:
    try:
        click.echo(text)
    except OSError as error:
        # Python would fail again when it flushes its output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        _fail(f"the report could not be written ({error.strerror}).")


def _fail(problem: str) -> NoReturn:
    click.echo(error_line(problem[:500]), err=True)
    sys.exit(FAILED)
