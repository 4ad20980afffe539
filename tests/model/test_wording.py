"""Messages name a setting as its reader sets it."""

import functools

import yaml

from tests.support.chart import CHART, ROOT, render
from tests.support.process import eventually
from tpuguard.model.wording import HELM_VALUES, HELM_VARIABLE


def test_under_the_chart_a_message_names_the_helm_value(node, run_agent):
    variable = {HELM_VARIABLE: render().agent.env[HELM_VARIABLE]}
    agent = run_agent("--settle", "1m", env=variable)
    line = eventually(lambda: next((each for each in agent.log if "[settling]" in each["message"]), None))
    assert line["message"].startswith("Not reading for ")
    assert ("the Helm value settle" in line["message"], "--" in line["message"]) == (True, False)
    assert HELM_VARIABLE not in (ROOT / "deploy/manifests/tpuguard.yaml").read_text()


def test_each_named_value_is_one_of_the_chart():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    for name in HELM_VALUES.values():
        assert functools.reduce(dict.get, name.split("."), values) is not None, name
