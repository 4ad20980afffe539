"""`--help`, as a new user reads it, and what a command loads."""

import pkgutil
import shlex
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from tpuguard import commands
from tpuguard.commands.menu import COMMANDS


def help_of(*words):
    return CliRunner().invoke(commands.tpuguard, [*words, "--help"]).output


def test_every_command_is_listed_whole_in_80_columns():
    modules = (each.name for each in pkgutil.iter_modules(commands.__path__))
    found = {
        name for name in modules if hasattr(pkgutil.resolve_name(f"tpuguard.commands.{name}"), "command")
    }
    lines = help_of().splitlines()
    assert {line.split()[2] for line in lines if "$ tpuguard" in line} == found
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_shows_an_example_that_it_takes(name, monkeypatch):
    # The example may name a folder that this machine lacks.
    monkeypatch.setattr(click.Path, "convert", lambda _, value, *__: value)
    _, word, *arguments = shlex.split(help_of(name).partition("Example:\n")[2])
    assert word == name
    commands.tpuguard.get_command(None, name).make_context(name, arguments)


def test_the_agent_loads_the_kubernetes_client_only_for_a_cluster():
    """The client takes 25 MiB."""
    code = "import sys, tpuguard.commands.run; sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
