import json
import subprocess
import sys

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from tests.support.chart import ROOT, render
from tests.support.monitoring import (
    DASHBOARDS,
    RULES,
    expect,
    grants,
    metrics_in,
    panels,
    promtool_test,
    queries,
    rules_in,
    write_rules,
)
from tests.support.scraped import SCRAPERS, Agent, KubeNode, address, both_ways, stored
from tpuguard.exporter.jobs.chip_use import Use
from tpuguard.exporter.metrics import METRICS
from tpuguard.model.job import Phase

EXPORTED = {metric.name for metric in METRICS}
FLEET, NODE = DASHBOARDS["tpuguard-fleet"], DASHBOARDS["tpuguard-node"]
each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=list(DASHBOARDS))


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    """The defaults with a grant, which two panels need."""
    path = tmp_path_factory.mktemp("rules") / "rules.yaml"
    return write_rules(path, *grants(("v6e-4", 100, "us-east5-b", True)))


def named_by(dashboard):
    return {name for _, expression in queries(dashboard, "n1") for name in metrics_in(expression)}


def test_the_files_and_the_config_map_are_current(tmp_path):
    subprocess.run([sys.executable, "-m", "tools.dashboards", tmp_path], cwd=ROOT, check=True)
    fresh = {path.name: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert fresh == {f"{name}.json": each for name, each in DASHBOARDS.items()}, "run `make manifests`"
    config = render("monitoring.dashboards.enabled=true", "monitoring.dashboards.namespace=grafana")
    metadata, data = (config.one("ConfigMap")[key] for key in ("metadata", "data"))
    assert {name: json.loads(text) for name, text in data.items()} == fresh, "run `make manifests`"
    assert (metadata["namespace"], metadata["labels"]["grafana_dashboard"]) == ("grafana", "1")


def test_the_charts_dashboards_follow_its_scrape_interval():
    config = render("monitoring.dashboards.enabled=true", "monitoring.interval=2m").one("ConfigMap")
    for text in config["data"].values():
        assert "[255s]" in dict(queries(json.loads(text), "n1"))["Chips"]


@each_dashboard
def test_the_sdks_model_reads_the_json_and_loses_nothing(dashboard):
    register_default_plugins()
    assert json.loads(json.dumps(Dashboard.from_json(dashboard), cls=JSONEncoder)) == dashboard


@each_dashboard
def test_each_panel_has_a_description_the_chosen_data_source_and_its_own_place(dashboard):
    cells = []
    for panel in panels(dashboard):
        assert panel["description"]
        assert {each["datasource"]["uid"] for each in (panel, *panel["targets"])} == {"${datasource}"}
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        assert x + w <= 24
        cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
    assert len(cells) == len(set(cells))
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])


@each_dashboard
def test_a_panels_unit_follows_its_metric(dashboard):
    units = {"_ratio": "percentunit", "_bytes": "bytes", "_age_seconds": "s"}
    for panel in panels(dashboard):
        names = " ".join(name for target in panel["targets"] for name in metrics_in(target["expr"]))
        assert {unit for part, unit in units.items() if part in names} <= {
            panel["fieldConfig"]["defaults"]["unit"]
        }, panel["title"]


def test_panels_name_only_metrics_that_exist_and_the_fleet_only_recorded_ones(rules):
    recorded = set(rules_in(rules, "record")) | {"ALERTS"}
    assert named_by(NODE) - EXPORTED - recorded == set()
    assert named_by(FLEET) - recorded == set()
    assert "tpuguard_hold" in named_by(NODE)


@pytest.mark.parametrize("scraper", SCRAPERS)
def test_every_query_returns_data_whatever_the_scraper_calls_the_node(scraper, rules, tmp_path):
    agent = Agent("n1", pod="pod-1").owns_chips().set("tpuguard_vbar_agent_crashes_total", 1, 2)
    agent.set("tpuguard_reads_total", 9, 2, outcome="ok")
    for use in Use:
        agent.add("tpu_chip_seconds_total", 0, use=use).set("tpu_chip_seconds_total", 9, 2, use=use)
    other = Agent("n3").in_job("Job", "tune", 0.5).spends("Job", "tune", **dict.fromkeys(Phase, 1))
    other.set("tpu_foreign_collectors", 1, kind="wandb")
    node = {"plain": address("pod-1"), "managed-by-pod": "pod-1"}.get(scraper, "n1")
    found = [text for dashboard in DASHBOARDS.values() for _, text in queries(dashboard, node)]
    checks = [expect(f"group({text})", 4, ({}, 1)) for text in found]
    promtool_test(tmp_path, rules, stored(scraper, EXPORTED, [agent, other, Agent("n2").idle()]), checks)


def test_the_node_view_shows_one_node_of_one_cluster_once(tmp_path):
    agents = [Agent("n1", pod="old", end=2), Agent("n1", start=2), Agent("n10").set("tpu_chips", 8)]
    agents += [Agent("n1", cluster="west").set("tpu_chips", 16)]
    chips = dict(queries(NODE, "n1", cluster="east"))["Chips"]
    promtool_test(tmp_path, RULES, stored("managed", EXPORTED, agents), [expect(f"sum({chips})", 3, ({}, 4))])


@both_ways
def test_the_fleet_opens_with_which_nodes_are_protected_and_why_not(scraper, tmp_path):
    def host(name, job="fine", announces=1, **details):
        agent = Agent(name, pool="a", **details).in_job("Job", job, 0.5, announces=announces)
        return agent.spends("Job", job, busy=4)

    def collects(agent, guard, end=None):
        job = {"workload_namespace": "ml", "workload_kind": "Job", "workload_name": "logs"}
        agent.add("tpu_collector_info", 1, 0, end, kind="wandb", guarded_by=guard, **job)
        return agent.set("tpu_foreign_collectors", int(guard == "none"), 0, end, kind="wandb")

    crashes = "tpuguard_vbar_agent_crashes_total"
    protected = [
        host("crashed").set(crashes, 2, 2),
        host("upgraded", pod="old", end=3).set(crashes, 5),
        host("upgraded", start=3),
        Agent("idle", pool="a").idle(),
        collects(host("guarded", "logs"), "tpuguard-job"),
        collects(host("mended"), "none", end=4),
    ]
    others = [
        *(collects(host(f"unguarded-{n}", "logs", announces=n), "none") for n in range(2)),
        Agent("of-0-2", pool="b").set("tpu_foreign_collectors", 1, kind="tpu-info").hold("paused"),
        Agent("observes", pool="b").build(mode="observe-only"),
        Agent("no-sensor", pool="b").sensor_down(),
        Agent("unheard", pool="c").hold("no_exporter"),
        Agent("silent", pool="b").stops_answering(2),
        KubeNode("idle"),
        KubeNode("bare"),
    ]
    panel = dict(queries(FLEET, ""))
    gaps = {("a", "unguarded_collector"): 2, ("c", "blind"): 1}
    gaps |= {
        ("b", gap): 1 for gap in ("unguarded_collector", "paused", "observe_only", "blind", "agent_missing")
    }
    checks = [
        expect(panel["Protected nodes"], 7, ({}, 5)),
        expect(panel["Unprotected nodes"], 7, ({}, 8)),
        expect(panel["Jobs that announce their close"], 7, ({}, 0.5)),
        expect(panel["vBAR agent crashes"], 7, ({}, 2)),
        expect(
            f"sum by (node_pool, gap) ({panel['Why nodes are not protected']})",
            7,
            *(({"node_pool": pool, "gap": gap}, nodes) for (pool, gap), nodes in gaps.items()),
            ({"gap": "agent_missing"}, 1),
        ),
        expect(
            f"sum by (kind, workload_name) ({panel['Unguarded collectors by job']})",
            7,
            ({"kind": "wandb", "workload_name": "logs"}, 2),
            ({"kind": "tpu-info"}, 1),
        ),
    ]
    assert FLEET["panels"][0]["title"] == "Protection"
    # A rollout to only some pools switches this alert off, and needs these figures most.
    rules = write_rules(tmp_path / "rules.yaml", "alerts.AgentMissing.enabled=false")
    promtool_test(tmp_path, rules, stored(scraper, EXPORTED | {"up"}, protected + others), checks)
