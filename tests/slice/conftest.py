import json
import sys

import pytest

from tpuguard import commands


@pytest.fixture
def run(cluster, monkeypatch, capsys):
    """Returns the exit code, the output and the errors."""
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))

    def run(*arguments, entry=commands.main, first=("slice",)):
        cluster.first_asked_at = None
        monkeypatch.setattr(sys, "argv", ["tpuguard", *first, *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            entry()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def ask(run):
    def ask(*arguments):
        code, output, errors = run(*arguments, "--output=json")
        assert output, errors
        report = json.loads(output)
        assert code == int(bool(report["suspects"]))
        return report

    return ask
