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
    rules_in,
    selector,
    write_rules,
)
from tests.support.scraped import GOLDEN, SCRAPERS, Agent, both_ways, lingers, stored
from tpuguard.exporter.jobs.chip_time import ChipTime
from tpuguard.exporter.jobs.chip_use import Account, Use
from tpuguard.exporter.jobs.phases import JobAccount
from tpuguard.model.job import JobId, Phase

EXPORTED = {sample.name for sample in GOLDEN.samples}
FLEET, NODE = DASHBOARDS["tpuguard-fleet"], DASHBOARDS["tpuguard-node"]
STEP = 30


def counter(account):
    if isinstance(account, JobAccount):
        return "tpu_job_chip_seconds_total", {"phase": account.phase, **account.job.labels}
    labels = {"use": account.use, **dict(account.labels), "workload_namespace": account.namespace}
    return "tpu_chip_seconds_total", labels


def chip_seconds(scraper, node, lives, uses, pool="a"):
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
            seen.setdefault("tpu_node_info" + selector(target | {"node_pool": pool}), {})[now] = 1
            for account, seconds in counters.totals().items():
                metric, labels = counter(account)
                labels = {name: value for name, value in labels.items() if value}
                seen.setdefault(metric + selector(labels | target), {})[now] = seconds
    gone = "_" if lingers(scraper) else "stale"
    for name, values in seen.items():
        yield name, " ".join(str(values.get(at, gone)) for at in range(0, max(values) + 2 * STEP, STEP))


def columns(title, **chosen):
    """A table's queries, by their headings."""
    (panel,) = (each for each in panels(FLEET) if each["title"] == title)
    headings = panel["transformations"][1]["options"]["renameByName"]
    texts = [text for name, text in queries(FLEET, "n1", **chosen) if name == title]
    return dict(zip((headings[f"Value #{each['refId']}"] for each in panel["targets"]), texts, strict=True))


def job_seconds(scraper, job, *spans, host=0, lives=((0, 90),)):
    """One host of a job, in a pool of its own. A span is (phase, chips, start, end). Times are in minutes."""
    node = f"{job.name}-{host}"
    uses = [
        (JobAccount(job, Phase(phase)), chips, 60 * start, 60 * end) for phase, chips, start, end in spans
    ]
    agents = [(f"{node}-{start}", 60 * start, 60 * end) for start, end in lives]
    return [each for each in chip_seconds(scraper, node, agents, uses, node) if "use=" not in each[0]]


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

    def column(heading, team, *rows):
        return expect(f"round(3600 * ({columns('Chip-hours by team', team=team)[heading]}))", 17, *rows)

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
    documented = re.search(r"```promql\n(.*?label_team.*?)\n```", (ROOT / "docs/monitoring.md").read_text())[
        1
    ]
    by_queue = f"round(3600 * ({documented.replace('label_team', 'label_queue')}))"
    checks += [expect(by_queue, 17, (queue("ml", "a"), 270), (queue("ads", "a"), 4 * 540))]
    # Nodes and agents are added up, or the record would grow with the fleet.
    checks += [
        expect('count(last_over_time(team:tpu_chip_seconds:increase{label_queue="a"}[1h]))', 17, ({}, 3))
    ]
    promtool_test(tmp_path, RULES, Stored(series, lingers=lingers(scraper), step=STEP), checks)


@both_ways
def test_the_table_of_jobs_adds_up_each_jobs_hosts_and_phases(scraper, tmp_path):
    train, stuck, lives = JobId("ml", "JobSet", "train"), JobId("", "Slurm", "42"), [(0, 15)]
    run = [("starting", 4, 1, 3), ("busy", 3, 3, 7), ("waiting", 1, 3, 7), ("stalled", 4, 7, 8)]
    run += [("unknown", 4, 8, 9)]
    series = [each for host in range(2) for each in job_seconds(scraper, train, *run, host=host, lives=lives)]
    series += job_seconds(scraper, stuck, ("starting", 4, 1, 11), lives=lives)
    series += job_seconds(scraper, JobId("ml", "Job", "ideal"), ("busy", 4, 1, 2), lives=lives)
    table = columns("Chip-hours by job")
    # In chip-minutes, and for the share in sixtieths.
    truth = {
        "Wasted": {"42": 40, "train": 32, "ideal": 0},
        "Chip-hours": {"42": 40, "train": 64, "ideal": 4},
        "Share busy": {"42": 0, "train": 22.5, "ideal": 60},
        "Starting": {"42": 40, "train": 16},
        "Stalled": {"train": 8},
        "Unknown": {"train": 8},
    }
    assert list(table) == list(truth)
    checks = [
        expect(
            f"round(60 * sum by (workload_name) ({table[heading]}), 0.5)",
            15,
            *(({"workload_name": name}, value) for name, value in values.items()),
        )
        for heading, values in truth.items()
    ]
    promtool_test(tmp_path, RULES, Stored(series, lingers=lingers(scraper), step=STEP), checks)


@both_ways
def test_a_batch_job_with_an_hour_of_no_work_fires_once_and_no_other_does(scraper, tmp_path):
    def job(name, *spans, kind="Job", **details):
        return job_seconds(scraper, JobId("" if kind == "Slurm" else "ml", kind, name), *spans, **details)

    never = ("starting", 4, 1, 90)
    # A new agent cannot tell that the job has not worked.
    found = [("unknown", 4, 33, 34), ("waiting", 4, 34, 90)]
    cases = [
        *(job("llama", never, kind="JobSet", host=host) for host in range(2)),
        job("42", never, kind="Slurm"),
        job("new-agents", ("starting", 4, 1, 30), *found, lives=[(0, 30), (33, 68), (72, 90)]),
        job("crash-loop", *(("starting", 4, start, start + 3) for start in range(1, 90, 5))),
        job("tiny-programs", ("starting", 3.99, 1, 90), ("busy", 0.01, 1, 90)),
        job("restarted", ("busy", 4, 1, 10), ("starting", 4, 10, 90)),
        job("begins-late", ("starting", 4, 1, 70), ("busy", 4, 70, 90)),
        job("deleted", ("starting", 4, 1, 70)),
        # None of these may fire.
        *(job(kind.lower(), never, kind=kind) for kind in ("Deployment", "LeaderWorkerSet", "Pod")),
        job("long-compile", ("starting", 4, 1, 58), ("busy", 4, 58, 90)),
        job("ends-in-time", ("starting", 4, 1, 58)),
        job("worked-once", ("starting", 4, 1, 3), ("busy", 4, 3, 3.25), ("waiting", 4, 3.25, 90)),
        job("found-idle", ("waiting", 4, 0, 90)),
        job("same-name-later", ("starting", 4, 1, 30), ("starting", 4, 45, 90)),
        job("one-host-works", never),
        job("one-host-works", ("busy", 4, 1, 90), host=1),
        # Its stall is SliceStalled's to report, although one host has never worked, or has restarted.
        job("stalls-with-an-idle-host", never),
        job("stalls-with-an-idle-host", ("busy", 4, 1, 10), ("waiting", 4, 10, 90), host=1),
        job("hangs-with-an-idle-host", never),
        job("hangs-with-an-idle-host", ("busy", 4, 1, 10), ("stalled", 4, 10, 90), host=1),
        job("no-duty-cycle", never),
        *(job("no-duty-cycle", ("unknown", 4, 1, 90), host=host) for host in (1, 2)),
    ]
    lasting = ["llama", "42", "new-agents", "crash-loop", "tiny-programs"]
    alerts = 'ALERTS{alertname="JobNeverBusy"}'

    def firing(expression, minute, *names):
        return expect(
            f"count by (workload_name) ({expression})", minute, *(({"workload_name": n}, 1) for n in names)
        )

    def now(minute, *names):
        return firing(f"last_over_time({alerts}[1s])", minute, *names)

    checks = [
        now(61),
        now(65, *lasting, "begins-late", "deleted"),
        now(85, *lasting, "restarted"),
        firing(f"max_over_time({alerts}[2h])", 89, *lasting, "restarted", "begins-late", "deleted"),
        # None of them resolved in between.
        firing(f"count_over_time({alerts}[20m]) >= {20 * 60 // STEP}", 85, *lasting),
    ]
    named = {"workload_jobset": "llama", "slurm_job": "42", "workload_job": "crash-loop"}
    checks += [
        expect(f'count(ALERTS{{{label}="{name}", workload_name="{name}", node_pool=""}})', 85, ({}, 1))
        for label, name in named.items()
    ]
    series = Stored((each for case in cases for each in case), lingers=lingers(scraper), step=STEP)
    promtool_test(tmp_path, RULES, series, checks)


def test_the_wait_for_a_jobs_first_work_is_a_chart_value_and_is_not_served_twice(tmp_path):
    rules = write_rules(tmp_path / "rules.yaml", "alerts.JobNeverBusy.for=5m")
    series = stored("operator", EXPORTED, [Agent("n1").spends("Job", "tune", starting=4)])
    firing = 'count(ALERTS{alertname="JobNeverBusy", alertstate="firing"})'
    promtool_test(tmp_path, rules, series, [expect(firing, 5), expect(firing, 8, ({}, 1))])
    off = write_rules(tmp_path / "off.yaml", "alerts.JobNeverBusy.enabled=false")
    assert "job:tpu_starting_since:timestamp" in set(rules_in(rules, "record")) - set(rules_in(off, "record"))


@both_ways
def test_a_job_that_was_never_busy_needs_attention_in_each_of_its_pools_and_no_other(scraper, tmp_path):
    def host(name, phase, end, number=0):
        job = JobId("ml", "Job", name)
        return job_seconds(scraper, job, (phase, 4, 1, end), host=number, lives=[(0, 20)])

    series = [*host("wide", "starting", 20), *host("wide", "starting", 20, 1), *host("fine", "busy", 20)]
    series += host("between-pods", "starting", 10)
    shown = {"wide-0": ["wide"], "wide-1": ["wide"], "between-pods-0": ["between-pods"], "fine-0": []}
    shown[".*"] = ["wide", "between-pods"]
    panel = {pool: dict(queries(FLEET, "", node_pool=pool))["Nodes that need attention"] for pool in shown}
    checks = [
        expect(
            f"count by (workload_job) ({panel[pool]})",
            19,
            *(({"workload_job": name}, 1) for name in names),
        )
        for pool, names in shown.items()
    ]
    rules = write_rules(tmp_path / "rules.yaml", "alerts.JobNeverBusy.for=5m")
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
