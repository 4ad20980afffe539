"""The rules and dashboards as data, and promtool to run them."""

import json
import re
import subprocess

import yaml

from tests.support.chart import ROOT
from tests.support.needs import need_program

FOLDER = ROOT / "deploy/monitoring"
RULES = FOLDER / "rules.yaml"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
_STRING = r'"(?:\\.|[^"\\])*"|`[^`]*`'
_OPERATORS = {"and", "or", "unless", "bool", "offset"}


def write_rules(path, *settings):
    """Settings are written as for --set, below `monitoring`."""
    need_program("helm")
    command = [ROOT / "tools/rules.sh", *(f"--set=monitoring.{each}" for each in settings)]
    path.write_bytes(subprocess.check_output(command))
    return path


def grants(*listed):
    """Settings for write_rules, from (type, count, zone, preemptible)."""
    return [
        f"grants[{index}].{field}={str(value).lower()}"
        for index, grant in enumerate(listed)
        for field, value in zip(("type", "count", "zone", "preemptible"), grant, strict=True)
    ]


def groups_in(path):
    return yaml.safe_load(path.read_text())["groups"]


def rules_in(path, kind):
    """By name. The kind is alert or record."""
    return {rule[kind]: rule for group in groups_in(path) for rule in group["rules"] if kind in rule}


def metrics_in(expression):
    grouping = r"\b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)"
    bare = re.sub(rf"{{[^}}]*}}|\[[^]]*\]|{grouping}", " ", re.sub(_STRING, "", expression))
    return set(re.findall(r"(?<![\w:.])[a-zA-Z_][\w:]*+(?!\s*\()", bare)) - _OPERATORS


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def queries(dashboard, node, **chosen):
    """(title, expression) for each panel and variable, filled in as Grafana would."""
    found = [(panel["title"], target["expr"]) for panel in panels(dashboard) for target in panel["targets"]]
    values = {"$__rate_interval": "4m", "${node:regex}": node.replace(".", r"\."), "$node": node}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            found.append((variable["label"], f"group by ({label}) ({series})"))
        if "allValue" in variable:
            values[f"${variable['name']}"] = chosen.get(variable["name"], variable["allValue"])
    return [(title, re.sub(r"\$(\w+|{[\w:]+})", lambda m: values[m[0]], text)) for title, text in found]


def selector(labels):
    return "{" + ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items()) + "}"


def expect(expression, minute, *samples):
    """Each sample is (labels, value)."""
    expected = [{"labels": selector(labels), "value": value} for labels, value in samples]
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": expected}


def promtool_test(folder, rules, series, expressions=(), alerts=()):
    """Runs `promtool test rules` on series with one value a minute."""
    need_program("promtool")
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series],
        "promql_expr_test": list(expressions),
        "alert_rule_test": list(alerts),
    }
    order = [group["name"] for group in groups_in(rules)]
    suite = {"rule_files": [str(rules)], "evaluation_interval": "1m", "group_eval_order": order}
    (folder / "test.json").write_text(json.dumps(suite | {"tests": [test]}))
    result = subprocess.run(
        ["promtool", "test", "rules", folder / "test.json"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
