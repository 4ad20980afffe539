import contextlib
import json
import sys

import pytest

from tests.support.slice_cluster import SliceCluster
from tpuguard import commands


@pytest.fixture
def cluster(root):
    with contextlib.closing(SliceCluster(root)) as cluster:
        yield cluster


@pytest.fixture
def run(cluster, monkeypatch, capsys):
    """Returns the exit code, the output and the errors."""
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))

    def run(*arguments, entry=commands.main):
        monkeypatch.setattr(sys, "argv", ["tpuguard", "fleet", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            entry()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def ask(run):
    def ask(*arguments):
        _, output, errors = run(*arguments, "--output=json")
        assert output, errors
        return json.loads(output)

    return ask
