"""The rules and the panel that compare a slice's hosts, run with staleness markers and without."""

from tests.support.monitoring import DASHBOARDS, RULES, expect, promtool_test, queries
from tests.support.scraped import MINUTES, TENSORCORE, Agent, both_ways, stored

SETTLING = "tpuguard_hold_seconds_total"
NAMES = {TENSORCORE, SETTLING, "tpu_chips", "tpu_chips_held", "tpu_node_info", "tpu_workload_info"}
NAMES |= {"tpu_job_error"}


def host(pool, number=0, busy=0.5):
    """Every slice is of the JobSet llama, in a pool of its own."""
    return Agent(f"{pool}-{number}", pool=pool).owns_chips().set(TENSORCORE, busy)


def job_host(kind, name, number, start=12, end=None):
    agent = Agent(f"{name}-{number}", pool="shared-pool").in_job(kind, name, 0.5)
    return agent.set(TENSORCORE, 0, start, end, workload_pod=f"{name}-{agent.node}")


def new_holder(agent, minute):
    return agent.set(SETTLING, 200, minute, reason="settling")


@both_ways
def test_a_stalled_slice_fires_once_and_a_start_a_checkpoint_or_an_end_does_not(scraper, tmp_path):
    def idle(pool, start, end=None, number=0):
        return host(pool, number).set(TENSORCORE, 0, start, end)

    agents = [
        *(idle("stalled", 12, number=number) for number in range(2)),
        # One host's agent restarts meanwhile.
        new_holder(idle("stalled", 12, number=2), 18),
        idle("recovers", 10, 27),
        Agent("slurm").under_slurm("42").set(TENSORCORE, 0, 12),
        # None of these may fire.
        host("busy"),
        idle("checkpoint", 8, 22),
        idle("never-busy", 0),
        idle("no-history", 3),
        new_holder(idle("bursts", 0), 1).set(TENSORCORE, 0.9, 2, 4).set(TENSORCORE, 0.9, 10, 12),
        new_holder(idle("restarts-in-its-pod", 12), 12),
        new_holder(idle("restarts-after-a-stall", 6), 10),
        idle("reopens-with-no-settling", 10).set("tpu_chips_held", 0, 10, 11),
        idle("ended", 10).set("tpu_chips_held", 0, 10),
        idle("one-idle-host", 10),
        host("one-idle-host", 1),
        Agent("server").no_job().runs("server", 0.5).set(TENSORCORE, 0, 10, workload_pod="server"),
    ]
    firing = 'ALERTS{alertname="SliceStalled", alertstate="firing"}'
    ever = f"count by (node_pool, workload) (max_over_time({firing}[1h]))"
    now = f"count by (node_pool) (last_over_time({firing}[1s]))"
    slices = {"stalled": "llama", "recovers": "llama", "slurm": "slurm-42"}
    checks = [
        expect(ever, MINUTES, *(({"node_pool": pool, "workload": job}, 1) for pool, job in slices.items())),
        expect(now, 26, ({"node_pool": "recovers"}, 1)),
        expect(now, MINUTES, ({"node_pool": "stalled"}, 1), ({"node_pool": "slurm"}, 1)),
    ]
    attention = dict(queries(DASHBOARDS["tpuguard-fleet"], "", node_pool="stalled"))[
        "Nodes that need attention"
    ]
    checks += [expect(f"count by (alertname) ({attention})", MINUTES, ({"alertname": "SliceStalled"}, 1))]
    promtool_test(tmp_path, RULES, stored(scraper, NAMES, agents), checks)


@both_ways
def test_a_job_of_several_hosts_stalls_as_one_and_a_server_or_a_single_host_does_not(scraper, tmp_path):
    of_0_2 = Agent("mixed-0", pool="shared-pool").owns_chips().set(TENSORCORE, 0, 12)
    newer = Agent("mixed-1", pool="shared-pool").in_job("JobSet", "llama", 0.5, workload_jobset="llama")
    agents = [
        job_host("Job", "tune", 0),
        # The other's agent restarts, and has no values while it settles.
        new_holder(job_host("Job", "tune", 1), 18).no_values(18, 21),
        of_0_2,
        newer.set(TENSORCORE, 0, 12, workload_pod="llama-mixed-1"),
        # None of these may fire.
        job_host("Job", "alone", 0),
        job_host("Job", "one-idle-host", 0),
        job_host("Job", "one-idle-host", 1, MINUTES + 1),
        *(job_host("Job", "checkpoint", n, 8, 22) for n in range(2)),
        *(new_holder(job_host("Job", "restarts", n), 12) for n in range(2)),
        *(job_host(kind, kind.lower(), n) for kind in ("LeaderWorkerSet", "Deployment") for n in range(2)),
    ]
    ever = 'max_over_time(ALERTS{alertname="SliceStalled", alertstate="firing"}[1h])'
    check = expect(
        f"count by (workload, workload_job, workload_jobset) ({ever})",
        MINUTES,
        ({"workload": "tune", "workload_job": "tune"}, 1),
        ({"workload": "llama", "workload_jobset": "llama"}, 1),
    )
    promtool_test(tmp_path, RULES, stored(scraper, NAMES, agents), [check])


@both_ways
def test_a_jobs_pods_share_a_line_and_keep_their_own_series_and_a_shared_host_has_no_job(scraper, tmp_path):
    shared = Agent("shared", pool="b").no_job()
    for chip in range(2):
        shared.runs(f"p{chip}", 0.5, chips=[chip], alone=False, workload_kind="Job", workload_name=f"j{chip}")
    agents = [shared, *(Agent(f"n{n}", pool="a").in_job("Job", "tune", n / 2) for n in range(2))]
    panel = dict(queries(DASHBOARDS["tpuguard-fleet"], ""))["TensorCore utilisation by workload"]
    pods = [({"workload": f"tune-n{n}"}, 1) for n in range(2)]
    pools = "sum by (node_pool) (node_pool:tpu_tensorcore_utilization_ratio:avg)"
    checks = [
        expect(f"sum by (workload) ({panel})", 3, ({"workload": "tune"}, 0.25)),
        expect("sum by (workload) (workload:tpu_nodes:count)", 3, *pods),
        expect(pools, 3, ({"node_pool": "a"}, 0.25), ({"node_pool": "b"}, 0.5)),
    ]
    promtool_test(tmp_path, RULES, stored(scraper, NAMES, agents), checks)


@both_ways
def test_the_panel_finds_a_straggler_in_either_direction(scraper, tmp_path):
    levels = {"lags": (0.125, 0.5), "is-waited-for": (0.75, 0.25), "runs-alone": (0.5, 0), "even": (0.5, 0.5)}
    agents = [
        Agent(f"{job}-{number}")
        .no_job()
        .runs(f"{job}-{number}", others if number else first, workload_jobset=job)
        for job, (first, others) in levels.items()
        for number in range(5)
    ]
    agents += [Agent(f"slurm-{n}").under_slurm("42").set(TENSORCORE, 0.5 if n else 0) for n in range(3)]
    agents += [Agent(f"job-{n}").in_job("Job", "tune", 0.5 if n else 0.25) for n in range(3)]
    # A server's replicas, and bare pods, are nobody's peers.
    agents += [Agent(f"server-{n}").in_job("Deployment", "server", 0.5 if n else 0.125) for n in range(3)]
    agents += [Agent(f"pod-{n}").no_job().runs(f"pod-{n}", 0.5 if n else 0.125) for n in range(3)]
    panel = dict(queries(DASHBOARDS["tpuguard-fleet"], ""))["Slowest hosts of each JobSet"]
    found = {"lags-0": ("less busy", 4), "is-waited-for-0": ("busier", 3), "runs-alone-0": ("busier", 50)}
    found |= {"slurm-0": ("less busy", 100), "job-0": ("less busy", 2)}
    rows = [({"node": node, "direction": way}, times) for node, (way, times) in found.items()]
    check = expect(f"round(sum by (node, direction) ({panel} > 1.1))", 3, *rows)
    promtool_test(tmp_path, RULES, stored(scraper, NAMES, agents), [check])


@both_ways
def test_a_hang_names_its_own_job_on_a_shared_node_and_ends_with_it(scraper, tmp_path):
    agent = Agent("n1").no_job()
    for pod, error in {"hung": 1, "fine": 0}.items():
        agent.runs(pod, 0.5, 0, 3, chips=[error], alone=False)
        agent.add("tpu_job_error", error, 0, 3, kind="hang", workload_namespace="ml", workload_pod=pod)
    now = "group by (alertname, workload_pod) (last_over_time(ALERTS[1s]))"
    checks = [expect(now, 2, ({"alertname": "JobHung", "workload_pod": "hung"}, 1)), expect(now, 4)]
    promtool_test(tmp_path, RULES, stored(scraper, NAMES, [agent]), checks)
