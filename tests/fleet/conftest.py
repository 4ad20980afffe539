import contextlib
import json

import pytest

from tests.support.command import runner
from tests.support.slice_cluster import SliceCluster


@pytest.fixture
def cluster(root):
    with contextlib.closing(SliceCluster(root)) as cluster:
        yield cluster


@pytest.fixture
def run(cluster, monkeypatch, capsys):
    return runner("fleet", cluster, monkeypatch, capsys)


@pytest.fixture
def ask(run):
    def ask(*arguments):
        _, output, errors = run(*arguments, "--output=json")
        assert output, errors
        return json.loads(output)

    return ask
