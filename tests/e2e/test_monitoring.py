import json
import time

from tests.e2e.kubectl import get, until
from tests.e2e.release import NAMESPACE, install
from tests.support.monitoring import DASHBOARDS, grants, groups_in, queries, write_rules

LASTING = ("UnguardedCollector", "MetricsHeld", "AgentBlind", "ChipUnbound", "NoChips", "AgentMissing")


def test_faults_fire_their_alerts_and_every_dashboard_query_has_data(node, start_prometheus, tmp_path):
    node.start_job()
    agent = install("monitoring.dashboards.enabled=true")
    agent.after_more_reads()
    settings = ("interval=1s", "rules.interval=1s", *(f"alerts.{name}.for=5s" for name in LASTING))
    rules = write_rules(tmp_path / "rules.yaml", *settings, *grants(("v6e-4", 4, "us-east5-b", True)))
    prometheus = start_prometheus(rules)

    def firing(name):
        alerts = prometheus.ask("alerts")["alerts"]
        return [each for each in alerts if (each["labels"]["alertname"], each["state"]) == (name, "firing")]

    until(lambda: prometheus.query("count_over_time(node_pool:tpu_chips_held:sum[1m]) > 7"))
    assert prometheus.ask("alerts")["alerts"] == []
    assert prometheus.query("node_pool:tpu_chips_held:sum") == [
        ({"__name__": "node_pool:tpu_chips_held:sum", "node_pool": "pool-a"}, 4)
    ]
    assert prometheus.query("max by (zone) (grant:tpu_cores_present:ratio)") == [
        ({"zone": "us-east5-b"}, 0.25)
    ]

    node.inject("checksum")
    until(lambda: firing("ChecksumError") and firing("MetricsHeld"))
    node.inject("")
    until(lambda: not firing("MetricsHeld"))

    node.plugin.kill("vbar_control_ag")
    (page,) = until(lambda: firing("VbarAgentCrashed"))
    where = {"node": node.name, "node_pool": "pool-a", "workload_jobset": "llama", "severity": "critical"}
    assert where.items() <= page["labels"].items()
    assert node.name in page["annotations"]["description"]
    agent.after_more_reads()
    until(lambda: prometheus.query("node:tpu_tensorcore_utilization_vs_jobset:bottom3"))

    (config,) = get("configmaps", f"--namespace={NAMESPACE}", "--selector=grafana_dashboard=1")["items"]
    assert [json.loads(text) for text in config["data"].values()] == list(DASHBOARDS.values())

    def has_data(expression):
        now = time.time()
        return prometheus.ask("query_range", query=expression, start=now - 120, end=now, step=1)["result"]

    found = [query for dashboard in DASHBOARDS.values() for query in queries(dashboard, node.name)]
    # Chip time is recorded a minute late, and this node's chips have not been in every use.
    until(lambda: has_data('team:tpu_chip_seconds:increase{use="busy"}'))
    until(lambda: has_data('job:tpu_chip_seconds:increase{phase="busy"}'))
    tables = {"Chip-hours by team", "Chip-hours by job"}
    # The node is protected, so it has no gap to list.
    tables_and_gaps = tables | {"Why nodes are not protected", "Unguarded collectors by job"}
    assert {title for title, expression in found if not has_data(expression)} <= tables_and_gaps
    assert all(has_data(next(text for title, text in found if title == table)) for table in tables)

    loaded = prometheus.ask("rules")["groups"]
    assert {group["name"] for group in loaded} == {group["name"] for group in groups_in(rules)}
    assert {rule["health"] for group in loaded for rule in group["rules"]} == {"ok"}
