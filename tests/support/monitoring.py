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
# A whole selector of a recorded series or of ALERTS.
_WRITTEN = r"(?<![\w:])(?:ALERTS|[a-z_]+:\w+:[\w:]++)(?:{[^}]*})?+"
_OPERATORS = {"and", "or", "unless", "bool", "offset"}


def write_rules(path, *settings, pod_labels=()):
    """Settings are written as for --set, below `monitoring`."""
    need_program("helm")
    command = [ROOT / "tools/rules.sh", *(f"--set=monitoring.{each}" for each in settings)]
    command += [f"--set=kubernetes.podLabels[{index}]={key}" for index, key in enumerate(pod_labels)]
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
    return yaml.load(path.read_text(), yaml.CSafeLoader)["groups"]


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
    values |= {"$__range": "1h", "$team": chosen.get("team", "workload_namespace")}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "constant":
            values[f"${variable['name']}"] = variable["query"]
        elif variable["name"] == "team":
            series = re.fullmatch(r"label_names\((.+)\)", variable["query"])[1]
            found.append((variable["label"], f"last_over_time({series}[1h])"))
        elif variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            found.append((variable["label"], f"group by ({label}) ({series})"))
        if "allValue" in variable:
            values[f"${variable['name']}"] = chosen.get(variable["name"], variable["allValue"])
    return [(title, re.sub(r"\$(?!\d)(\w+|{[\w:]+})", lambda m: values[m[0]], text)) for title, text in found]


def selector(labels):
    return "{" + ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items()) + "}"


def expect(expression, minute, *samples):
    """Each sample is (labels, value)."""
    expected = [{"labels": selector(labels), "value": value} for labels, value in samples]
    return {"expr": expression, "eval_time": f"{round(60 * minute)}s", "exp_samples": expected}


class Stored(list):
    """(series, values) for promtool, a value every `step` seconds. `lingers` means no staleness markers."""

    def __init__(self, series, *, lingers, step=60):
        super().__init__(series)
        self.lingers, self.step = lingers, step


def _lingering(expression):
    """Reads what the rules write as if it had no staleness markers, which a range ignores."""
    expression = re.sub(rf"timestamp\(({_WRITTEN})\)", r"(0 + last_over_time(time_of:\1[5m]))", expression)
    return re.sub(
        rf"{_STRING}|({_WRITTEN})(?!\[)",
        lambda m: f"last_over_time({m[0]}[5m])" if m[1] else m[0],
        expression,
    )


def _without_markers(groups):
    """promtool always marks the end of what a rule writes, so the rules are rewritten not to see that."""
    timed = set(re.findall(r"timestamp\(([\w:]+)", json.dumps(groups)))
    for group in groups:
        rules, group["rules"] = group["rules"], []
        for rule in rules:
            group["rules"].append(rule | {"expr": _lingering(rule["expr"])})
            if (name := rule.get("record")) in timed:
                group["rules"].append({"record": f"time_of:{name}", "expr": f"timestamp({name})"})
    return [*groups, {"name": "last", "rules": [{"record": "time_of:ALERTS", "expr": "timestamp(ALERTS)"}]}]


def promtool_test(folder, rules, series, expressions=(), alerts=()):
    """Runs `promtool test rules`, with an evaluation at every step of the series."""
    need_program("promtool")
    groups, step = groups_in(rules), f"{series.step}s"
    if series.lingers:
        groups = _without_markers(groups)
        expressions = [each | {"expr": _lingering(each["expr"])} for each in expressions]
    (folder / "tested.json").write_text(json.dumps({"groups": groups}))
    test = {
        "interval": step,
        "input_series": [{"series": name, "values": values} for name, values in series],
        "promql_expr_test": list(expressions),
        "alert_rule_test": list(alerts),
    }
    order = [group["name"] for group in groups]
    suite = {"rule_files": ["tested.json"], "evaluation_interval": step, "group_eval_order": order}
    (folder / "test.json").write_text(json.dumps(suite | {"tests": [test]}))
    result = subprocess.run(
        ["promtool", "test", "rules", folder / "test.json"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
