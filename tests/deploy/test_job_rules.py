"""The rules and panels about jobs, run by promtool with staleness markers and without."""

import re

import yaml

from tests.support.chart import ROOT
from tests.support.monitoring import (
    DASHBOARDS,
    RULES,
    Stored,
    expect,
    panels,
    promtool_test,
    queries,
    selector,
    write_rules,
)
from tests.support.scraped import GOLDEN, SCRAPERS, Agent, both_ways, lingers, stored
from tpuguard.exporter.jobs.chip_time import ChipTime
from tpuguard.exporter.jobs.chip_use import Account, Use

EXPORTED = {sample.name for sample in GOLDEN.samples}
FLEET, NODE = DASHBOARDS["tpuguard-fleet"], DASHBOARDS["tpuguard-node"]
STEP = 30


def chip_seconds(scraper, node, lives, uses):
    """Scrapes of the real counters. A life is (pod, start, end), and a use (account, chips, start, end)."""
    seen, now = {}, 0
    for pod, born, died in lives:
        now = born
        counters = ChipTime(lambda: now)  # noqa: B023
        for now in range(born, died, 5):
            rates = {account: chips for account, chips, start, end in uses if start <= now < end}
            counters.update(rates | {Account(Use.FREE): 4 - sum(rates.values())}, STEP)
            if now % STEP:
                continue
            target = SCRAPERS[scraper]("east", node, pod)
            seen.setdefault("tpu_node_info" + selector(target | {"node_pool": "a"}), {})[now] = 1
            for account, seconds in counters.totals().items():
                labels = {"use": account.use, **dict(account.labels), "workload_namespace": account.namespace}
                labels = {name: value for name, value in labels.items() if value}
                seen.setdefault("tpu_chip_seconds_total" + selector(labels | target), {})[now] = seconds
    gone = "_" if lingers(scraper) else "stale"
    for name, values in seen.items():
        yield name, " ".join(str(values.get(at, gone)) for at in range(0, max(values) + 2 * STEP, STEP))


@both_ways
def test_chip_hours_are_exact_for_short_jobs_and_across_restarts(scraper, tmp_path):
    def account(use, namespace, queue):
        return Account(use, namespace, (("label_queue", queue),))

    # The first job lasts 90 s and the second 20 s, between two scrapes.
    short = [(account(Use.BUSY, "ml", "a"), 3, 100, 190), (account(Use.WAITING, "ml", "a"), 1, 100, 190)]
    short += [(account(Use.ALLOCATED, "ml", "b"), 2, 305, 325)]
    long = [(account(Use.BUSY, "ads", "a"), 4, 0, 900)]
    series = [
        *chip_seconds(scraper, "n1", [("p1", 0, 605)], short),
        # Its container restarts, and then its pod is replaced. It is scraped for 180 s, 150 s and 210 s.
        *chip_seconds(scraper, "n2", [("p2", 0, 185), ("p2", 210, 365), ("p3", 390, 605)], long),
    ]
    (panel,) = (each for each in panels(FLEET) if each["title"] == "Chip-hours by team")
    headings = panel["transformations"][1]["options"]["renameByName"]

    def column(heading, team, *rows):
        texts = [text for title, text in queries(FLEET, "n1", team=team) if title == panel["title"]]
        columns = dict(zip((headings[f"Value #{t['refId']}"] for t in panel["targets"]), texts, strict=True))
        return expect(f"round(3600 * ({columns[heading]}))", 17, *rows)

    def queue(namespace, name):
        return {"workload_namespace": namespace, "label_queue": name}

    ml, ads = ({"workload_namespace": name} for name in ("ml", "ads"))
    checks = [
        column("All", "workload_namespace", (ml, 400), (ads, 4 * 540), ({}, 4 * 600 - 400)),
        column("Busy", "label_queue", (queue("ml", "a"), 270), (queue("ads", "a"), 4 * 540)),
        column("Waiting", "label_queue", (queue("ml", "a"), 90)),
        column("Allocated", "label_queue", (queue("ml", "b"), 40)),
        column("Free", "label_queue", ({}, 2000)),
    ]
    rules = write_rules(tmp_path / "rules.yaml", pod_labels=["queue"])
    promtool_test(tmp_path, rules, Stored(series, lingers=lingers(scraper), step=STEP), checks)


@both_ways
def test_a_second_agent_on_a_node_adds_no_chip_time(scraper, tmp_path):
    agents = [Agent("n1"), Agent("n1", pod="second").hold("duplicate_agent")]
    for agent in agents:
        agent.add("tpu_chip_seconds_total", 0, use="free").set("tpu_chip_seconds_total", 240, 2)
    check = expect("sum(sum_over_time(team:tpu_chip_seconds:increase[1h]))", 5, ({}, 240))
    promtool_test(tmp_path, RULES, stored(scraper, EXPORTED, agents), [check])


@both_ways
def test_a_job_that_follows_another_is_counted_once_and_an_ended_one_leaves_the_panels(scraper, tmp_path):
    agents = [
        Agent("n1", pool="a").no_job().runs("old", 0.75, 0, 3).runs("new", 0.25, 3),
        Agent("n2", pool="a").no_job().runs("s-0", 0.5, 0, 3, workload_jobset="first"),
        Agent("gone", pool="b", end=3).owns_chips(),
    ]
    agents[1].runs("s-1", 0.75, 3, workload_jobset="second")
    fleet, node = dict(queries(FLEET, "n1")), dict(queries(NODE, "n1"))
    workloads = fleet["TensorCore utilisation by workload"]
    checks = [
        expect(
            f"sum by (workload) ({workloads})", 7, ({"workload": "new"}, 0.25), ({"workload": "second"}, 0.75)
        ),
        expect(f"sum({fleet['TensorCore utilisation by pool']})", 7, ({}, 0.5)),
        expect(fleet["Nodes"], 7, ({}, 2)),
        expect(f"group by (workload_pod) ({node['Workload']})", 4, ({"workload_pod": "new"}, 1)),
        expect(f"max({node['TensorCore']})", 4, ({}, 0.25)),
    ]
    hosts = 'sum(last_over_time(workload:tpu_nodes:count{node_pool="a"}[1s]))'
    checks += [expect(hosts, minute, ({}, 2)) for minute in range(1, 8)]
    promtool_test(tmp_path, RULES, stored(scraper, EXPORTED, agents), checks)


@both_ways
def test_a_slurm_job_is_on_both_dashboards(scraper, tmp_path):
    agents = [Agent(name).under_slurm("42") for name in ("n1", "n2")]
    workloads = dict(queries(FLEET, "n1"))["TensorCore utilisation by workload"]
    checks = [
        expect(f"count by (workload) ({workloads})", 2, ({"workload": "slurm-42"}, 1)),
        expect(
            f"count by (slurm_job) ({dict(queries(NODE, 'n1'))['Workload']})", 2, ({"slurm_job": "42"}, 1)
        ),
    ]
    promtool_test(tmp_path, RULES, stored(scraper, EXPORTED, agents), checks)


def test_the_documented_autoscaler_gets_the_mean_of_its_own_live_pods(tmp_path):
    section = (ROOT / "docs/kubernetes.md").read_text().partition("## Autoscaling")[2]
    autoscaler = yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.S)[1])
    external = autoscaler["spec"]["metrics"][0]["external"]
    labels = {
        key.rpartition(".")[2]: value for key, value in external["metric"]["selector"]["matchLabels"].items()
    }
    # The adapter returns every series with a point in the last five minutes, and the autoscaler adds them up.
    asked = f"sum(last_over_time({external['metric']['name'].split('|')[1]}{selector(labels)}[5m]))"
    assert external["target"]["type"] == "Value"

    server = {"label_app": "server"}
    shared = Agent("n2").no_job().runs("server-c", 0.25, chips=[0], alone=False, **server)
    agents = [
        Agent("n1").no_job().runs("server-a", 1, 0, 3, **server).runs("server-b", 0.5, 3, **server),
        shared.runs("trainer", 1, chips=[1, 2, 3], alone=False, label_app="trainer"),
        Agent("n1", cluster="west").no_job().runs("server-a", 1, **server),
    ]
    checks = [expect(asked, 2, ({}, 0.625)), expect(asked, 3, ({}, 0.375))]
    rules = write_rules(tmp_path / "rules.yaml", "rules.autoscaling=true", pod_labels=["app"])
    promtool_test(tmp_path, rules, stored("managed", EXPORTED, agents), checks)
