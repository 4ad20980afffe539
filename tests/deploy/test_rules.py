"""The rules, run by promtool. Each case has a node pool of its own name, which its alerts must carry."""

import json
import re
import shutil

import pytest
import yaml

from tests.support.chart import CHART, ROOT, refusal, render
from tests.support.monitoring import (
    RULES,
    expect,
    grants,
    groups_in,
    metrics_in,
    promtool_test,
    rules_in,
    write_rules,
)
from tests.support.scraped import MINUTES, SCRAPERS, TENSORCORE, Agent, KubeNode, both_ways, stored
from tpuguard.exporter.metrics import METRICS
from tpuguard.model.alerts import ALERTS

CRASHES = "tpuguard_vbar_agent_crashes_total"
FROM_ELSEWHERE = {"up", "kube_node_status_allocatable", "kube_node_status_condition"}
# Their faults are in test_quota.py.
NEED_GRANTS = {"GrantNearLimit", "OutsideGrants"}
# It takes an hour, and has its cases in test_job_rules.py.
NEVER_BUSY = "JobNeverBusy"
FROM_AGENT = ("JobStopped", "VbarAgentMissing", "LeftoverHolder")
# These look back on purpose, with markers or without.
LOOK_BACK = "IciLinkUnhealthy|ChipThrottled"
LINKS = "tpu_ici_link_health_score"
LINK = {"chip": "1", "port": "tray1.chip1.ici2.int"}


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    """The defaults, with what is off turned on, and a grant."""
    path = tmp_path_factory.mktemp("rules") / "rules.yaml"
    idle = ("alerts.ChipsHeldIdle.enabled=true", "alerts.ChipsHeldIdle.for=25m")
    return write_rules(path, *idle, "rules.autoscaling=true", *grants(("v6e-4", 1, "us-east5-b", True)))


def used_by(rules):
    return {
        name for group in groups_in(rules) for rule in group["rules"] for name in metrics_in(rule["expr"])
    }


def ever_fired(*labels):
    return f'group by ({", ".join(labels)}) (max_over_time(ALERTS{{alertstate="firing"}}[{MINUTES + 1}m]))'


def faults():
    """Pool -> the one alert that fires there, and its agents."""
    cases = [
        ("VbarAgentCrashed", Agent("crash").set(CRASHES, 1, 10)),
        (
            "VbarAgentCrashed",
            Agent("crash-observed").build(mode="observe-only").no_values().set(CRASHES, 1, 9),
        ),
        ("VbarAgentMemoryHigh", Agent("memory").set("tpuguard_vbar_agent_memory_anonymous_bytes", 1.5e8, 9)),
        ("ChecksumError", Agent("checksum").set("tpuguard_reads_total", 1, 10, outcome="checksum")),
        ("ChecksumError", Agent("plugin-checksum").set("tpuguard_plugin_checksum_errors_total", 1, 10)),
        ("UnguardedCollector", Agent("collector").set("tpu_foreign_collectors", 1, 10, kind="wandb")),
        ("MetricsHeld", Agent("backoff").hold("backoff", 10).starved(10)),
        ("MetricsHeld", Agent("plugin-down").build("device-plugin").starved(10)),
        ("AgentBlind", Agent("blind").hold("blind", 10).devices("unknown", 10)),
        ("SensorDown", Agent("no-sensor").sensor_down(10), Agent("has-sensor", pool="no-sensor")),
        ("AgentMissing", Agent("silent").stops_answering(10)),
        ("JobUsesGateway", Agent("gate").set("tpuguard_gateway_requests_total", 3, 10, outcome="job_method")),
        ("ChipUnbound", Agent("unbound").hold("unbound", 10).devices("unbound", 10, count=1)),
        ("ChipUnbound", Agent("vanished").build("device-plugin").devices("missing", 10, count=1)),
        ("ChipMissing", Agent("short").set("tpu_chips", 3), Agent("whole", pool="short")),
        ("NoChips", Agent("empty").hold("no_chips").set("tpu_device_state", None).set("tpu_chips", 0)),
        ("IciLinkUnhealthy", Agent("link").set("tpu_ici_link_health_score", 7, 10, **LINK)),
        (
            "IciLinkUnhealthy",
            Agent("restarts").set(LINKS, 7, 10, **LINK).set(LINKS, None, 16, 18).set(LINKS, None, 24, 26),
        ),
        ("ChipThrottled", Agent("throttled").set("tpu_throttle_score", 3, 10, chip="2")),
        ("ChipMissing", Agent("alone").add("tpuguard_alert", 1, 10, alert="ChipMissing")),
        ("JobHung", Agent("hung").owns_chips().set("tpu_job_error", 1, 10, kind="hang")),
        ("SliceError", Agent("slice-error").owns_chips().set("tpu_job_error", 1, 10, kind="slice_error")),
        *((name, Agent(name.lower()).add("tpuguard_alert", 1, 10, alert=name)) for name in FROM_AGENT),
        ("SliceStalled", Agent("stalled").owns_chips().set(TENSORCORE, 0, 8)),
        ("ChipsHeldIdle", Agent("forgotten").set(TENSORCORE, 0)),
    ]
    return {agents[0].node: (alert, agents) for alert, *agents in cases}


def normal_cases():
    # Its counters are not zero, and it is last scraped in a passing state.
    old = Agent("upgrade", pod="old", end=11).set(CRASHES, 2).set("tpuguard_plugin_checksum_errors_total", 5)
    old.hold("blind", 10).devices("unbound", 10, count=1)
    new = Agent("upgrade", pod="new", start=11).hold("settling", 11, 13)
    new.set("tpu_node_info", None, 11, 12).add("tpu_node_info", 1, 11, 12, generation="v6e")
    restart = Agent("job-restart").hold("holder_exiting", 8, 9).devices("exiting", 8, 9).idle(9, 11)
    restart.hold("settling", 11, 14).set("tpu_workload_info", None, 9).job("gemma", 11)
    preempted = Agent("preempted", end=18).hold("maintenance", 8).stops_answering(10)
    return [
        Agent("idle").idle(),
        restart,
        preempted,
        old,
        new,
        Agent("compile").owns_chips().set(TENSORCORE, 0, 2, 24),
        Agent("log-only").add("tpuguard_alert", 1, alert="ReadsFailing"),
        Agent("agent-restart").set(CRASHES, 1, 0, 10).hold("settling", 10, 12),
        Agent("sensor-restart").sensor_down(10, 12).hold("settling", 12, 14),
        Agent("plugin-rollout").set("tpuguard_vbar_agent_restarts_total", 1, 10).hold("settling", 10, 12),
        Agent("page-cache").set("tpuguard_vbar_agent_memory_working_set_bytes", 1.55e8),
        Agent("observe-only").build(mode="observe-only").no_values(),
        Agent("paused").hold("paused"),
        Agent("maintenance").hold("maintenance"),
        Agent("fake").build("fake").set(TENSORCORE, 0),
        Agent("fake-no-tpu").build("fake").set("tpu_device_state", None).set("tpu_chips", 0),
        Agent("device-plugin").build("device-plugin").no_values().set(TENSORCORE, 0.5),
        Agent("two-jobs").job("gemma"),
    ]


@pytest.mark.parametrize("scraper", SCRAPERS)
@pytest.mark.slow
def test_each_fault_fires_its_alert_until_it_ends_and_no_normal_case_fires_any(scraper, rules, tmp_path):
    cases = faults()
    agents = [agent for _, agents in cases.values() for agent in agents]
    # The faults' series end without ever showing a healthy value.
    for agent in agents:
        agent.end = MINUTES - 3
    agents = [Agent("busy"), *(agent.without_zeros() for agent in agents + normal_cases())]
    fired = [
        ({"node_pool": pool, "alertname": alert, "workload_namespace": "ml", "workload_jobset": "llama"}, 1)
        for pool, (alert, _) in cases.items()
    ]
    checks = [
        expect(
            ever_fired("node_pool", "alertname", "workload_namespace", "workload_jobset"), MINUTES, *fired
        ),
        expect(
            f'last_over_time(ALERTS{{alertname!~"{LOOK_BACK}", node_pool=~"{"|".join(cases)}"}}[1s])', MINUTES
        ),
    ]
    promtool_test(tmp_path, rules, stored(scraper, used_by(rules), agents), checks)


@both_ways
def test_a_passing_state_that_was_scraped_last_fires_nothing(scraper, tmp_path):
    names = ("SensorDown", "AgentBlind", "AgentMissing", "ChipUnbound", "NoChips", "UnguardedCollector")
    rules = write_rules(tmp_path / "rules.yaml", *(f"alerts.{name}.for=2m" for name in names))
    agents = [
        Agent("sensor", end=3).sensor_down(2),
        Agent("blind", end=3).hold("blind", 2).hold("no_chips", 2),
        Agent("silent", end=3).stops_answering(2),
        Agent("memory", end=3).set("tpuguard_vbar_agent_memory_anonymous_bytes", 1.5e8, 2),
        Agent("collector", end=3).set("tpu_foreign_collectors", 1, 2, kind="wandb"),
        Agent("traced").add("tpuguard_alert", 1, 2, 3, alert="JobStopped"),
        Agent("slow-to-end").add("tpuguard_alert", 1, 2, 3, alert="LeftoverHolder"),
        Agent("rebound").devices("unbound", 2, 3),
        Agent("lasting").devices("unbound", 2, 6),
    ]
    check = expect(ever_fired("node"), 8, ({"node": "lasting"}, 1))
    promtool_test(tmp_path, rules, stored(scraper, used_by(rules), agents), [check])


@pytest.mark.parametrize(
    ("settings", "wait"),
    [((), None), (("alerts.MetricsHeld.for=15m",), "300s"), (("alerts.MetricsHeld.for=5m",), None)],
)
def test_metrics_held_is_the_agents_own_verdict_and_for_counts_its_wait(settings, wait, tmp_path):
    rule = rules_in(write_rules(tmp_path / "rules.yaml", *settings), "alert")["MetricsHeld"]
    assert metrics_in(rule["expr"]) == {"tpuguard_metrics_held", "ALERTS", "node:tpuguard_context:info"}
    assert rule.get("for") == wait


def test_every_alert_has_a_fault_above(rules):
    assert {alert for alert, _ in faults().values()} == set(rules_in(rules, "alert")) - NEED_GRANTS - {
        NEVER_BUSY
    }


def test_a_crash_pages_once_under_the_job_that_it_ended_and_in_its_own_cluster(tmp_path):
    crashed = Agent("n1", end=16).set(CRASHES, 1, 10).idle(10, 12).set("tpu_workload_info", None, 10)
    agents = [crashed.job("gemma", 12), Agent("n1", pod="new", start=16), Agent("n1", cluster="west")]
    labels = {"project_id": "p", "location": "us-east5", "cluster": "east", "node": "n1", "node_pool": "n1"}
    labels |= {
        "workload_namespace": "ml",
        "workload_jobset": "llama",
        "severity": "critical",
        "service": "tpuguard",
    }
    notes = {
        "summary": "vbar_control_agent crashed, so a slice may fail to initialise.",
        "description": "vbar_control_agent on n1 ended, and not by an orderly stop of its pod or node.",
        "command": "kubectl tpuguard slice --namespace ml jobset/llama",
        "runbook_url": "docs/runbook.md#vbaragentcrashed",
    }
    page = [{"exp_labels": labels, "exp_annotations": notes}]
    alerts = [
        {"alertname": "VbarAgentCrashed", "eval_time": f"{minute}m", "exp_alerts": expected}
        for minute, expected in {9: [], 10: page, 13: page, 20: page, 26: []}.items()
    ]
    promtool_test(tmp_path, RULES, stored("managed", used_by(RULES), agents), alerts=alerts)


def test_a_crash_pages_with_no_other_series(tmp_path):
    series = stored("plain", {CRASHES}, [Agent("n1").set(CRASHES, 1, 2)])
    promtool_test(tmp_path, RULES, series, [expect(ever_fired("severity"), 3, ({"severity": "critical"}, 1))])


def test_a_scraper_may_start_adding_the_node_label(tmp_path):
    before = stored("managed", used_by(RULES), [Agent("n1", end=3)])
    after = stored("managed", used_by(RULES), [Agent("n1", start=3)])
    before += [(name.replace("{", '{node="n1",', 1), values) for name, values in after]
    promtool_test(tmp_path, RULES, before, [expect("sum(node_pool:tpu_chips:sum)", 4, ({}, 4))])


@pytest.mark.parametrize(("scraper", "named"), [("operator", True), ("managed", True), ("plain", False)])
def test_a_tpu_node_with_no_agent_is_found_where_agents_bear_node_names(scraper, named, tmp_path):
    sources = [
        *(KubeNode(name) for name in ("covered", "bare")),
        Agent("covered"),
        KubeNode("booting", start=5),
        Agent("booting", start=10),
        KubeNode("preempted", ready_until=6),
        Agent("preempted").stops_answering(5) if named else Agent("preempted", end=5),
        *([Agent("bare", cluster="west")] if scraper == "managed" else []),
    ]
    fired = [({"alertname": "AgentMissing", "node": "bare"}, 1)] if named else []
    check = expect(ever_fired("alertname", "node"), MINUTES, *fired)
    promtool_test(tmp_path, RULES, stored(scraper, used_by(RULES), sources), [check])


def test_of_two_agents_on_a_node_one_must_read(tmp_path):
    agents = [Agent(name, pod=f"second-{name}").hold("duplicate_agent").starved() for name in ("good", "bad")]
    agents += [Agent("good"), Agent("bad").hold("backoff").starved()]
    check = expect(ever_fired("alertname", "node"), 16, ({"alertname": "MetricsHeld", "node": "bad"}, 1))
    promtool_test(tmp_path, RULES, stored("operator", used_by(RULES), agents), [check])


def test_the_documented_route_makes_one_notification_of_a_fault_across_a_slice(tmp_path):
    text = re.search(r"```yaml\n(route:.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.S)[1]
    (route,) = yaml.safe_load(text)["route"]["routes"]
    keys = {", ".join(each["group_by"]) for each in (route, *route["routes"]) if "group_by" in each}
    agents = [Agent(f"host-{number}", pool="slice").set(CRASHES, 1, 2) for number in range(64)]
    series = stored("operator", {CRASHES, "tpu_node_info", "tpu_workload_info"}, agents)
    checks = [expect(f"max(count by ({key}) (ALERTS))", 3, ({}, 64)) for key in keys]
    assert len(checks) == 2
    promtool_test(tmp_path, RULES, series, checks)


@both_ways
def test_fleet_figures_count_each_node_once_during_an_upgrade(scraper, tmp_path):
    def host(name, busy, **details):
        return Agent(name, pool="a", **details).set(TENSORCORE, busy).owns_chips()

    agents = [host("h1", 0.5, pod="old", end=3), host("h1", 0.5, start=3), host("h2", 0.5), host("h3", 0.125)]
    agents += [host("h4", 0.875), Agent("idle", pool="a").idle()]
    # Two chips of two devices each, one of them held.
    agents += [Agent("shared", pool="b").set("tpu_chips", 2).set("tpu_chips_held", 1).set(TENSORCORE, 0.25)]

    def by(label, name, **values):
        return expect(f"sum by ({label}) ({name})", 4, *(({label: k}, v) for k, v in values.items()))

    checks = [
        by("node_pool", "node_pool:tpu_nodes:count", a=5, b=1),
        by("node_pool", "node_pool:tpu_chips:sum", a=20, b=2),
        by("node_pool", "node_pool:tpu_chips_held:sum", a=16, b=1),
        by("node_pool", "node_pool:tpu_tensorcore_utilization_ratio:avg", a=0.4, b=0.25),
        by("workload", "workload:tpu_tensorcore_utilization_ratio:sum", llama=2),
        by("workload", "workload:tpu_nodes:count", llama=4),
        by("node", "node:tpu_tensorcore_utilization_vs_jobset:bottom3", h1=1, h2=1, h3=0.25),
        by("reason", "node_pool:tpuguard_hold:count", idle=1),
    ]
    promtool_test(tmp_path, RULES, stored(scraper, used_by(RULES), agents), checks)


def test_thresholds_are_chart_values(tmp_path):
    settings = ("VbarAgentMemoryHigh.ratio=0.25", "ChipThrottled.score=4", "ChecksumError.count=3")
    settings += ("AgentBlind.for=1m", "UnguardedCollector.enabled=false")
    rules = write_rules(tmp_path / "rules.yaml", *(f"alerts.{each}" for each in settings))
    agent = Agent("n1").set("tpu_throttle_score", 3).set("tpu_foreign_collectors", 1)
    agent.set("tpuguard_plugin_checksum_errors_total", 1, 9).set("tpuguard_hold", 1, 5, 7, reason="blind")
    fired = [({"alertname": name}, 1) for name in ("VbarAgentMemoryHigh", "AgentBlind")]
    check = expect(ever_fired("alertname"), 17, *fired)
    promtool_test(tmp_path, rules, stored("operator", used_by(rules), [agent]), [check])


def test_with_sensor_down_switched_off_a_dead_sensor_shows_as_blindness(tmp_path):
    rules = write_rules(tmp_path / "rules.yaml", "alerts.SensorDown.enabled=false")
    check = expect(ever_fired("alertname"), 17, ({"alertname": "AgentBlind"}, 1))
    promtool_test(tmp_path, rules, stored("operator", used_by(rules), [Agent("n1").sensor_down()]), [check])


def test_rules_name_only_metrics_that_exist(rules):
    ours = {metric.name for metric in METRICS} | set(rules_in(rules, "record")) | {"ALERTS"}
    assert used_by(rules) - ours == FROM_ELSEWHERE
    verdicts = set(re.findall(r"tpuguard_alert{alert=\W+(\w+)", rules.read_text()))
    assert set(FROM_AGENT) <= verdicts <= set(ALERTS)
    assert all(f"`{name}" in (ROOT / "docs/monitoring.md").read_text() for name in FROM_ELSEWHERE)


def test_only_the_loss_of_the_vbar_agent_pages_and_held_but_idle_is_off(rules):
    alerts = rules_in(rules, "alert")
    paging = {name for name in alerts if alerts[name]["labels"]["severity"] == "critical"}
    assert paging == {"VbarAgentCrashed", "VbarAgentMissing"}
    assert set(alerts) - set(rules_in(RULES, "alert")) == {"ChipsHeldIdle", *NEED_GRANTS}


def test_every_alert_of_the_rules_and_of_the_log_has_a_runbook_section(rules):
    sections = re.findall(r"^### (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    alerts = rules_in(rules, "alert")
    assert set(sections) == set(alerts) | set(ALERTS)
    for name, rule in alerts.items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"
        assert rule["annotations"]["summary"]


def test_the_plain_file_and_both_resources_hold_the_same_rules():
    chart = render("monitoring.prometheusRule.enabled=true", "monitoring.clusterRules.enabled=true")
    managed = chart.one("ClusterRules")
    groups = groups_in(RULES)
    assert chart.one("PrometheusRule")["spec"] == managed["spec"] == {"groups": groups}, (
        "run `make manifests`"
    )
    assert "namespace" not in managed["metadata"]
    assert re.fullmatch(r"[a-z0-9.-]+", managed["metadata"]["name"])
    # All that ClusterRules has. The Operator has these and more.
    for group in groups:
        assert set(group) == {"name", "interval", "rules"}
        for rule in group["rules"]:
            assert set(rule) <= {"record", "alert", "expr", "for", "labels", "annotations"}


def test_a_group_with_no_alert_left_is_dropped_and_the_runbook_url_stays_text():
    race = next(group for group in groups_in(RULES) if group["name"] == "tpuguard-race")
    url = "wiki/a\"b\\$1<node>?x=*&y='"
    values = {"clusterRules": {"enabled": True}, "rules": {"runbookUrl": url}}
    values["alerts"] = {rule["alert"]: {"enabled": False} for rule in race["rules"]}
    groups = render(values={"monitoring": values}).one("ClusterRules")["spec"]["groups"]
    assert race["name"] not in [group["name"] for group in groups]
    assert groups[0]["rules"][0]["annotations"]["runbook_url"].partition("#")[0] == url


@pytest.mark.parametrize(
    "setting",
    [
        "alerts.ChipThrotled.score=1",
        "alerts.ChipThrottled.score=0",
        "alerts.VbarAgentMemoryHigh.ratio=90",
        "alerts.VbarAgentMemoryHigh.ratio=0.9 or up",
        "alerts.VbarAgentCrashed.window=15",
        "alerts.VbarAgentCrashed.for=5m",
        "alerts.JobNeverBusy.for=1",
        "alerts.JobHung.severity=a b",
        "alerts.JobHung.labels.team-name=ml",
        "alerts.JobHung.labels.node=n1",
        "alerts.JobHung.labels.team=a{{.Value}}",
        "rules.interval=5m",
        "rules.runbookUrl=a{{.Value}}",
    ],
)
def test_a_value_that_would_break_a_rule_is_refused(setting):
    assert setting.partition("=")[0].split(".")[1] in refusal(f"monitoring.{setting}")


def test_every_alert_takes_a_severity_and_labels_which_stay_text(rules, tmp_path):
    text = 'a "b" \\ $1 $max_age <node>'
    chosen = {"enabled": True, "severity": "P2", "labels": {"team": text}}
    values = {"alerts": dict.fromkeys(rules_in(rules, "alert"), chosen), "clusterRules": {"enabled": True}}
    values["grants"] = [{"type": "v6e-4", "count": 1, "zone": "us-east5-b", "preemptible": True}]
    path = tmp_path / "rules.yaml"
    path.write_text(json.dumps(render(values={"monitoring": values}).one("ClusterRules")["spec"]))
    labels = {"severity": "P2", "service": "tpuguard", "team": text}
    assert {name: rule["labels"] for name, rule in rules_in(path, "alert").items()} == dict.fromkeys(
        values["alerts"], labels
    )
    check = expect(ever_fired(*labels), 3, (labels, 1))
    promtool_test(tmp_path, path, stored("managed", {CRASHES}, [Agent("n1").set(CRASHES, 1, 2)]), [check])


def test_no_label_that_an_alert_carries_can_be_replaced(rules):
    carried = {
        "service",
        "node_pool",
        "workload_jobset",
        "workload",
        "workload_job",
        "generation",
        "zone",
        "capacity_type",
        "preemptible",
    }
    for rule in rules_in(rules, "alert").values():
        carried |= set(re.search(r"\bby \(([^)]*)\)|$", rule["expr"]).groups("node")[0].split(", "))
    taken = re.search(r'\$taken := splitList " " "(.+)"', (CHART / "templates/_alerts.tpl").read_text())[1]
    assert {"chip", "pci_address", "slurm_job"} <= carried <= set(taken.split())


@pytest.mark.parametrize("name", ["VbarAgentCrashed", "ChecksumError", "JobUsesGateway"])
def test_a_window_shorter_than_two_scrapes_is_refused_by_name(name):
    rules = "monitoring.clusterRules.enabled=true"
    message = refusal(rules, "monitoring.interval=1m", f"monitoring.alerts.{name}.window=119s")
    assert f"monitoring.alerts.{name}.window 119s is shorter than two scrapes" in message
    assert "120s or more" in message


def test_the_scrape_interval_must_fit_the_rules_own_windows_only_if_they_are_on():
    assert "monitoring.interval 3m" in refusal(
        "monitoring.interval=3m", "monitoring.clusterRules.enabled=true"
    )
    off = ("monitoring.alerts.ChecksumError.window=1m", "monitoring.alerts.ChecksumError.enabled=false")
    assert render("monitoring.interval=3m", "monitoring.alerts.VbarAgentCrashed.window=6m", *off).pod


def test_the_released_values_give_the_same_rules_but_for_their_own_wait(tmp_path):
    """`helm upgrade --reuse-values` puts the released values in place of values.yaml."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(ROOT / "tests/released/0.1.0/values.yaml", chart)
    groups = render("monitoring.clusterRules.enabled=true", chart=chart).one("ClusterRules")["spec"]["groups"]
    (held,) = (rule for group in groups for rule in group["rules"] if rule.get("alert") == "MetricsHeld")
    assert held.pop("for") == "300s"
    assert groups == groups_in(RULES)
