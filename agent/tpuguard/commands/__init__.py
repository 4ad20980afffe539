"""The `tpuguard` command. Each subcommand is one file or folder, loaded only when it is used."""

import importlib
import os
import sys
import textwrap

import click

from tpuguard import __version__
from tpuguard.commands.menu import COMMANDS, MENU
from tpuguard.process.errors import SetupError, UnreachableError, error_line

_HELP = ["-h", "--help"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"tpuguard.commands.{cmd_name}").command
        # The mark \b keeps click from folding the line.
        command.epilog = f"\b\nExample:\n  tpuguard {COMMANDS[cmd_name].example}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS)) + 2
        for title, entries in MENU.items():
            formatter.write(f"\n{title}:\n")
            for name, (summary, example) in entries.items():
                folded = textwrap.wrap(f"$ tpuguard {example}", 74 - width, break_on_hyphens=False)
                formatter.write(f"  {name:{width}}{summary}\n")
                formatter.write(textwrap.indent(" \\\n  ".join(folded), " " * (width + 2)) + "\n")


@click.group(cls=_Commands, context_settings={"help_option_names": _HELP, "show_default": True})
@click.version_option(__version__, prog_name="tpuguard")
def tpuguard() -> None:
    """A TPU metrics agent that does not race with device resets."""


def kubectl_main() -> None:
    """`kubectl tpuguard` is `tpuguard slice`, unless it names another command that acts on a cluster."""
    arguments = sys.argv[1:]
    if arguments[:1] not in (["slice"], ["fleet"], ["headroom"], ["--version"], ["--help"], ["-h"]):
        if name := _command_for_a_node(arguments):
            arguments.remove(name)
        sys.argv[1:] = [name or "slice", *arguments]
    main()


def _command_for_a_node(arguments: list[str]) -> str | None:
    """`status` or `doctor`, if more follows than `slice` would take. One word alone is a job's name."""
    from tpuguard.commands.slice import command

    # Click keeps the help option that a command's first context names, so this one must name both.
    context = command.make_context(
        "", list(arguments), resilient_parsing=True, ignore_unknown_options=True, help_option_names=_HELP
    )
    word = job.name if (job := context.params.get("job")) and not job.kind else None
    return word if word in ("status", "doctor") and (context.args or {*_HELP} & {*arguments}) else None


def main() -> None:
    # gRPC reads these when it loads. Its own log would break up ours, and we never fork without exec.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        sys.exit(tpuguard(prog_name="tpuguard", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        click.echo(error_line(error.format_message() + hint), err=True)
    except (SetupError, UnreachableError) as error:
        click.echo(error_line(error), err=True)
        sys.exit(1 if isinstance(error, UnreachableError) else 2)
    except click.Abort:
        sys.exit(130)
    sys.exit(2)
