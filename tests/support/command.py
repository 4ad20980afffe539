"""The command, run in the test's own process against a stand-in cluster."""

import sys

import pytest

from tpuguard import commands


def runner(name, cluster, monkeypatch, capsys):
    """A function that runs the command `name`, and returns its exit code, its output and its errors."""
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))

    def run(*arguments, entry=commands.main, first=(name,)):
        cluster.first_asked_at = None
        monkeypatch.setattr(sys, "argv", ["tpuguard", *first, *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            entry()
        return stop.value.code, *capsys.readouterr()

    return run
