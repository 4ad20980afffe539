"""The command that each alert carries, as promtool renders it."""

import json
import shlex

import pytest

from tests.support.monitoring import (
    RULES,
    Stored,
    expect,
    grants,
    promtool_test,
    rules_in,
    selector,
    write_rules,
)
from tests.support.scraped import Agent, KubeNode, both_ways, stored
from tpuguard.model.alerts import ALERTS
from tpuguard.model.job import JobId

CRASHES = "tpuguard_vbar_agent_crashes_total"
NAMES = {CRASHES, "tpu_node_info", "tpu_workload_info", "tpu_job_error", "tpuguard_build_info", "up"}
NODE = {"node": "n1", "node_pool": "a"}
POD = NODE | {"workload_namespace": "ml", "workload_pod": "train-0"}
JOBSET = POD | {"workload_jobset": "llama"}
SLICE = "kubectl tpuguard slice --namespace ml"
FIND_AGENT = "kubectl get pods -A -o wide -l app.kubernetes.io/name=tpuguard --field-selector spec.nodeName="


@pytest.fixture(scope="module")
def alerts(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.yaml"
    write_rules(path, "alerts.ChipsHeldIdle.enabled=true", *grants(("v6e-4", 1, "us-east5-b", True)))
    return rules_in(path, "alert")


def check_commands(folder, alerts, cases):
    """Each case is an alert's name, its labels and its command. A series stands in for the expression."""
    rules, series, checks = [], [], []
    for index, (name, labels, command) in enumerate(cases):
        case, template = f"{name}{index}", alerts[name]["annotations"]["command"]
        rules.append({"alert": case, "expr": case, "annotations": {"command": template}})
        series.append((case + selector(labels), "1"))
        expected = {"exp_labels": labels, "exp_annotations": {"command": command}}
        checks.append({"alertname": case, "eval_time": "0m", "exp_alerts": [expected]})
    (path := folder / "rules.json").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool_test(folder, path, Stored(series, lingers=False), alerts=checks)


def test_every_alert_has_a_command_in_kubernetes_and_on_a_plain_host(alerts, tmp_path):
    of_grants = ("GrantNearLimit", "OutsideGrants")
    best = {name: "kubectl tpuguard status n1" for name in alerts if name not in of_grants}
    of_jobs = ("VbarAgentCrashed", "JobHung", "SliceError", "JobStopped", "SliceStalled", "JobNeverBusy")
    best |= dict.fromkeys(of_jobs, f"{SLICE} jobset/llama")
    of_doctor = ("AgentBlind", "SensorDown", "NoChips", "ChipUnbound", "ChipMissing", "VbarAgentMissing")
    best |= dict.fromkeys(of_doctor, "kubectl tpuguard doctor n1")
    best |= {"VbarAgentMemoryHigh": "kubectl tpuguard headroom --node n1", "AgentMissing": f"{FIND_AGENT}n1"}
    zone = {"zone": "us-east5-b"}
    cases = [
        *((name, JOBSET, command) for name, command in best.items()),
        *((name, {"node": "vm", "slurm_job": "42"}, "tpuguard status") for name in best),
        *((name, POD, f"{SLICE} pod/train-0") for name in ("JobHung", "SliceError")),
        *(
            (name, {"workload_namespace": "ml", "workload_job": "tune"}, f"{SLICE} job/tune")
            for name in ("SliceStalled", "JobNeverBusy")
        ),
        *((name, NODE, "kubectl tpuguard status n1") for name in ("VbarAgentCrashed", "JobHung")),
        *((name, zone, "gcloud compute tpus tpu-vm list --zone us-east5-b") for name in of_grants),
        ("OutsideGrants", zone | {"node_pool": "a"}, "kubectl get nodes -l cloud.google.com/gke-nodepool=a"),
    ]
    check_commands(tmp_path, alerts, cases)


def test_a_rule_and_the_log_line_of_one_alert_give_the_same_command(alerts, tmp_path):
    job = JobId("ml", "JobSet", "llama")
    cases = [(name, JOBSET, alert.command("n1", job)) for name, alert in ALERTS.items() if name in alerts]
    check_commands(tmp_path, alerts, cases)


def test_a_label_value_stays_one_word_of_text(alerts, tmp_path):
    name = "a b;$(c)`d`'e\"\\{{.Value}}*!"
    escaped = r"a\ b\;\$\(c\)\`d\`\'e\"\\\{\{.Value\}\}\*\!"
    assert shlex.split(escaped) == [name]
    cases = [
        ("JobHung", JOBSET | {"workload_jobset": name}, f"{SLICE} jobset/{escaped}"),
        ("JobHung", POD | {"workload_pod": "a\nb\x15"}, rf"{SLICE} pod/a\?b\?"),
        ("SensorDown", NODE | {"node": name}, f"kubectl tpuguard doctor {escaped}"),
    ]
    check_commands(tmp_path, alerts, cases)


def test_a_node_that_never_had_an_agent_is_known_to_be_in_kubernetes(tmp_path):
    rules = write_rules(tmp_path / "rules.yaml", "alerts.AgentMissing.for=1m")
    rule = rules_in(rules, "alert")["AgentMissing"]
    sources = [KubeNode("bare"), Agent("vm").no_job().set("tpu_node_info", None).stops_answering(1)]
    expected = []
    for node, command in {"bare": f"{FIND_AGENT}bare", "vm": "tpuguard status"}.items():
        notes = {key: text.replace("{{ $labels.node }}", node) for key, text in rule["annotations"].items()}
        labels = rule["labels"] | {"node": node}
        expected.append({"exp_labels": labels, "exp_annotations": notes | {"command": command}})
    check = {"alertname": "AgentMissing", "eval_time": "5m", "exp_alerts": expected}
    series = stored("operator", NAMES | {"kube_node_status_allocatable"}, sources)
    promtool_test(tmp_path, rules, series, alerts=[check])


@both_ways
def test_a_node_shared_by_namespaces_has_none_but_a_jobs_own_alert_keeps_its_own(scraper, tmp_path):
    other = {"workload_namespace": "ads", "workload_pod": "hung"}
    shared = Agent("shared").add("tpu_workload_info", 1, workload_jobset="llama", **other)
    shared.add("tpu_job_error", 1, kind="hang", **other)
    agents = [each.set(CRASHES, 1, 2) for each in (shared, Agent("pod").no_job().runs("train-0", 0.5))]
    check = expect(
        "group by (alertname, node, workload_namespace, workload_jobset) (ALERTS)",
        3,
        ({"alertname": "VbarAgentCrashed", "node": "pod", "workload_namespace": "ml"}, 1),
        ({"alertname": "VbarAgentCrashed", "node": "shared"}, 1),
        ({"alertname": "JobHung", "node": "shared", "workload_namespace": "ads"}, 1),
    )
    promtool_test(tmp_path, RULES, stored(scraper, NAMES, agents), [check])
