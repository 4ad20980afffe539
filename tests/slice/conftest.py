import json

import pytest

from tests.support.command import runner


@pytest.fixture
def run(cluster, monkeypatch, capsys):
    return runner("slice", cluster, monkeypatch, capsys)


@pytest.fixture
def ask(run):
    def ask(*arguments):
        code, output, errors = run(*arguments, "--output=json")
        assert output, errors
        report = json.loads(output)
        assert code == int(bool(report["suspects"]))
        return report

    return ask
