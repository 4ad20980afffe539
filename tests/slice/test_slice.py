"""`tpuguard slice`, on hosts whose documents are written by hand. Real agents are in tests/short_runs."""

import codecs
import contextlib
import os
import random
import signal
import subprocess
import sys
import tracemalloc

import pytest

from tests.support.chart import ROOT
from tests.support.process import eventually
from tests.support.slice_cluster import SliceCluster, at
from tpuguard import commands
from tpuguard.sim import replies
from tpuguard.slice import bundle, gather

NOW = 3000
DUTY = "tpu_duty_cycle_ratio"


@pytest.fixture
def cluster(root):
    with contextlib.closing(SliceCluster(root)) as cluster:
        cluster.now = NOW
        add(cluster, "abcd")
        yield cluster


def add(cluster, names, pool="pool-a", jobset="llama", topology="4x4"):
    for name in names:
        host = cluster.add(name, pool, topology, jobset)
        workload = {"workload_namespace": "ml", "workload_pod": f"{jobset}-{name}", "workload_jobset": jobset}
        host.status = {
            "version": 1,
            "agent": {"version": "0.2.0", "backend": "vbar", "interval_seconds": 30.0},
            "alerts": [],
            "workloads": [workload],
            "jobs": [{"name": f"ml/{jobset}-{name}", "workload": workload}],
        }
        host.history = {"version": 1, "incomplete": [], "events": []}
        note(cluster, [name], 0, "job_start", f"ml/{jobset}-{name}", jobset=jobset)


def note(cluster, names, seconds, kind, subject="", message="It happened.", **details):
    for name in names:
        event = {"time": at(seconds), "kind": kind, "subject": subject, "message": message}
        cluster.hosts[name].history["events"].append(event | details)


def crash(cluster, names, seconds, **details):
    note(cluster, names, seconds, "vbar_agent_crash", "vbar_control_agent", **details)


def end(cluster, names, seconds):
    for name in names:
        note(cluster, name, seconds, "job_end", f"ml/llama-{name}", jobset="llama")
        cluster.hosts[name].status |= {"jobs": [], "workloads": []}


def alert(cluster, name, which, seconds, message="It is so."):
    note(cluster, name, seconds, "alert", which, message)
    firing = {"alert": which, "message": message, "active": True, "age_seconds": NOW - seconds}
    cluster.hosts[name].status["alerts"].append(firing)


def named(report):
    return [(each["node"], each["order"], each["findings"][0]["kind"]) for each in report["suspects"]]


def test_a_slow_alert_is_dated_from_its_cause(cluster, ask):
    crash(cluster, "a", 2900)
    alert(cluster, "c", "JobStopped", 2915)
    assert named(ask()) == [("c", "first", "JobStopped"), ("a", "followed", "VbarAgentCrashed")]


def test_hosts_that_fail_together_have_no_order(cluster, ask):
    crash(cluster, "a", 2900.5)
    crash(cluster, "b", 2900)
    crash(cluster, "c", 2910)
    assert [order for _, order, _ in named(ask())] == ["tied", "tied", "followed"]


def test_a_wrong_clock_does_not_change_who_was_first(cluster, ask):
    crash(cluster, "a", 2900)
    cluster.hosts["b"].clock = -90
    crash(cluster, "b", 2920 - 90)
    report = ask()
    assert [node for node, _, _ in named(report)] == ["a", "b"]
    assert "The clock of b is off" in report["notes"][0]


def test_a_fault_that_the_slice_got_over_comes_after_what_is_wrong_now(cluster, ask):
    crash(cluster, "a", 600)
    note(cluster, "abcd", 700, "job_start", "ml/llama-0", jobset="llama")
    alert(cluster, "b", "LeftoverHolder", 100)
    cluster.hosts["d"].failure = (503, "error trying to reach service: dial tcp 10.0.0.4:1: no route to host")
    weights = [(each["node"], each["weight"]) for each in ask()["suspects"]]
    assert weights == [("b", "fault"), ("d", "silent"), ("a", "past")]


def test_an_old_bad_link_comes_after_a_host_that_has_gone_silent(cluster, ask):
    alert(cluster, "a", "IciLinkUnhealthy", 100)
    cluster.hosts["d"].failure = (503, "connection refused")
    assert [(each["node"], each["weight"]) for each in ask()["suspects"]] == [("d", "silent"), ("a", "slow")]


def test_a_dead_node_is_found_though_its_pod_has_gone(cluster, ask):
    cluster.hosts["c"].go_down(2950)
    end(cluster, "a", 2910)
    note(cluster, "bd", 2960, "alert", "SliceError")
    report = ask("llama", "--timeout=2s")
    assert named(report) == [("c", "first", "NodeNotReady")]
    assert report["affected"] == {"SliceError": ["b", "d"]}


@pytest.mark.parametrize(
    ("lead", "then", "suspect"),
    [(20, "failed", True), (3, "failed", True), (20, "finished", False), (100, "ran on", True)],
)
def test_a_job_that_ends_early_on_one_host(cluster, ask, lead, then, suspect):
    end(cluster, "b", 2800)
    if then != "ran on":
        end(cluster, "acd", 2800 + lead)
    if then == "failed":
        ended = {"exitCode": 137, "reason": "OOMKilled", "finishedAt": at(2801)}
        statuses = [{"name": "jax", "state": {"terminated": ended}}]
        cluster.hosts["b"].job_pod["status"]["containerStatuses"] = statuses
    report = ask("llama")
    assert named(report) == [("b", "first", "OOMKilled" if then == "failed" else "FailedFirst")] * suspect
    if suspect:
        (finding,) = report["suspects"][0]["findings"]
        assert ("OOMKilled" in finding["evidence"]) == (then == "failed")
        assert finding["next_step"].endswith("kubectl logs --namespace ml llama-b")


def start(cluster, names, seconds, words="started"):
    for name in names:
        pod = f"ml/llama-{name}"
        note(cluster, name, seconds, "job_start", pod, f"{pod} {words}.", jobset="llama")
        cluster.hosts[name].status["jobs"] = [{"name": pod, "workload": {}}]


def fail(cluster, name, seconds, container="jax"):
    ended = {"exitCode": 1, "finishedAt": at(seconds)}
    statuses = [{"name": container, "lastState": {"terminated": ended}}]
    cluster.hosts[name].job_pod["status"]["containerStatuses"] = statuses


def test_the_end_of_one_run_is_no_evidence_about_the_next(cluster, ask):
    end(cluster, "a", 2700)
    end(cluster, "bc", 2715)
    start(cluster, "abc", 2730)
    end(cluster, "d", 2735)
    fail(cluster, "d", 2735)
    start(cluster, "d", 2745)
    end(cluster, "c", 2850)
    fail(cluster, "c", 2850)
    end(cluster, "abd", 2870)
    assert named(ask("llama"))[:1] == [("c", "first", "FailedFirst")]


@pytest.mark.parametrize(("leaders", "suspects"), [("ab" + "c" * 12, ["c"]), ("abcd" * 3, []), ("cc", [])])
def test_a_crash_loop_whose_failed_pods_have_been_deleted(cluster, ask, leaders, suspects):
    for turn, leader in enumerate(reversed(leaders)):
        end(cluster, leader, 2900 - 200 * turn)
        end(cluster, set("abcd") - {leader}, 2920 - 200 * turn)
        start(cluster, "abcd", 2950 - 200 * turn)
    assert [node for node, _, _ in named(ask("llama"))] == suspects


def test_a_crash_loop_is_not_blamed_on_a_crash_of_an_hour_ago(cluster, ask):
    for seconds in range(100, 3000, 200):
        crash(cluster, "a" if seconds == 100 else "b", seconds)
        end(cluster, "abcd", seconds + 20)
        start(cluster, "abcd", seconds + 50)
    found = [(each["node"], each["order"], each["weight"]) for each in ask("llama")["suspects"]]
    assert found == [("b", "first", "fault"), ("a", "first", "past")]


def test_a_rolling_restart_has_no_suspect(cluster, ask):
    for turn, name in enumerate("abcd"):
        end(cluster, name, 1000 + 400 * turn)
        start(cluster, name, 1090 + 400 * turn)
    assert named(ask("llama")) == []


@pytest.mark.parametrize("then", ["ran on", "failed"])
def test_independent_replicas_do_not_blame_each_other(cluster, ask, then):
    cluster.hosts.clear()
    add(cluster, "abcde", topology="2x2")
    for name in "bcde":
        cluster.hosts[name].status["recent_use"] = {DUTY: [0.1 if name == "b" else 0.8] * 6}
    end(cluster, "a", 2800)
    if then == "failed":
        fail(cluster, "c", 2900)
    assert named(ask("llama")) == [("c", "first", "FailedFirst")] * (then == "failed")


def test_pools_of_one_jobset_may_have_different_work(cluster, ask):
    add(cluster, "efgh", "pool-b")
    add(cluster, "ijkl", "pool-c")
    for name, host in cluster.hosts.items():
        host.status["recent_use"] = {DUTY: [0.3 if name in "abcdk" else 0.8] * 6}
    assert named(ask("llama")) == [("k", "unknown", "Straggler")]


def test_a_sidecar_that_restarted_is_no_failure_of_the_job(cluster, ask):
    cluster.hosts["b"].job_pod["spec"]["containers"].append({"name": "logs"})
    fail(cluster, "b", 2800, "logs")
    assert named(ask("llama")) == []


def test_a_wrong_clock_does_not_make_a_pod_fail_first(cluster, ask):
    cluster.hosts["b"].clock = -90
    end(cluster, "acd", 2900)
    end(cluster, "b", 2900 - 90)
    fail(cluster, "b", 2900 - 90)
    assert named(ask("llama")) == []


def test_a_survivor_is_not_blamed_when_preempted_nodes_have_been_deleted(cluster, ask):
    del cluster.hosts["c"], cluster.hosts["d"]
    fail(cluster, "a", 2900)
    fail(cluster, "b", 2930)
    report = ask("llama")
    assert (named(report), "has 2 of the 4 nodes" in report["notes"][0]) == ([], True)


@pytest.mark.parametrize(("status", "order"), [("Unknown", "ca"), ("False", "ac")])
def test_only_a_node_that_fell_silent_failed_before_kubernetes_knew(cluster, ask, status, order):
    crash(cluster, "a", 2900)
    cluster.hosts["c"].node["status"]["conditions"][0] |= {"status": status, "lastTransitionTime": at(2930)}
    assert [node for node, _, _ in named(ask())] == list(order)


@pytest.mark.parametrize("words", ["started", "was already running"])
def test_neither_a_late_start_nor_a_new_agent_is_a_recovery(cluster, ask, words):
    crash(cluster, "a", 2000)
    cluster.hosts["b"].history["events"].clear()
    start(cluster, "b", 2010, words)
    assert ask()["suspects"][0]["weight"] == "fault"


def test_an_upgrade_of_the_agents_is_not_shown_as_the_jobs_start(cluster, run):
    for host in cluster.hosts.values():
        host.history["events"].clear()
    start(cluster, "abcd", 2900, "was already running")
    output = run()[1]
    assert ("The job started" in output, "pod is newer than the job" in output) == (False, True)


@pytest.mark.parametrize(("seconds", "suspects"), [(-400, []), (-20, ["a"])])
def test_an_earlier_jobs_fault_counts_only_if_it_was_just_before(cluster, ask, seconds, suspects):
    crash(cluster, "a", seconds)
    note(cluster, "b", seconds, "alert", "JobHung")
    report = ask("llama")
    assert ([node for node, _, _ in named(report)], bool(report["affected"])) == (suspects, bool(suspects))
    assert named(ask("--pool=pool-a")) == [("a", "first", "VbarAgentCrashed")]


def test_since_may_cut_an_incident_in_half(cluster, ask):
    note(cluster, "c", 2450, "alert_resolved", "JobStopped")
    crash(cluster, "a", 2460)
    report = ask("--since=10m")
    assert named(report) == [("c", "first", "JobStopped"), ("a", "followed", "VbarAgentCrashed")]
    assert "Look further back" in report["notes"][0]


def test_an_old_agents_alert_has_no_time_and_so_follows_nobody(cluster, run):
    crash(cluster, "a", 2900)
    cluster.hosts["b"].history = None
    cluster.hosts["b"].status["alerts"] = [{"alert": "ChipUnbound", "message": "It is so."}]
    assert "2. b has a fault\n     ChipUnbound: It is so." in run()[1]


def test_a_time_of_another_day_has_its_date(cluster, run):
    alert(cluster, "a", "ChipUnbound", -86400)
    assert "     2026-01-01 12:00:00 ChipUnbound" in run()[1]


def test_a_hang_alone_blames_nobody_and_is_not_called_healthy(cluster, run):
    alert(cluster, "a", "JobHung", 2700)
    for name in "bcd":
        alert(cluster, name, "JobHung", 2900)
    code, output, _ = run()
    assert (code, "No suspect." in output) == (0, True)
    assert "a and 3 more hosts had JobHung" in output


@pytest.mark.parametrize(
    ("failure", "hung_at", "suspects"),
    [
        ("hang", 2990, ["c"]),
        ("hang", 2900, []),
        ((503, "connection refused"), 2990, []),
        ((503, "error trying to reach service: dial tcp 10.0.0.3:10431: i/o timeout"), 2990, ["c"]),
        ((503, "error trying to reach service: dial tcp 10.0.0.3:10431: no route to host"), 2990, ["c"]),
    ],
)
def test_a_silent_host_explains_a_hang_only_while_it_may_be_dead(cluster, ask, failure, hung_at, suspects):
    cluster.hosts["c"].failure = failure
    cluster.hosts["c"].node["status"]["conditions"][0]["lastTransitionTime"] = at(-9000)
    for name in "abd":
        alert(cluster, name, "JobHung", hung_at)
    report = ask("llama", "--timeout=1s")
    assert [node for node, _, _ in named(report)] == suspects
    if not suspects:
        assert report["verdict"]["summary"].endswith("no agent can say what happened on c.")
        assert "reported a hang" in ask("--pool=pool-a", "--timeout=1s")["verdict"]["summary"]


@pytest.mark.parametrize(("began", "cause"), [(-100, "pod"), (2950, "unknown")])
def test_an_agent_that_is_newer_than_the_failure_does_not_clear_its_host(cluster, ask, began, cause):
    end(cluster, "a", 2800)
    pod = {"namespace": "ml", "job_kind": "JobSet", "job_name": "llama"}
    note(cluster, "a", 2800, "pod_failed", pod="llama-a", exit_code=1, reason="Error", **pod)
    for name in "bd":
        note(cluster, name, 2804, "pod_stopped", pod=f"llama-{name}", reason="Deleted", **pod)
    end(cluster, "bcd", 2805)
    for host in cluster.hosts.values():
        host.job_pod = None
    history = cluster.hosts["c"].history
    history |= {
        "began": at(began),
        "events": [each for each in history["events"] if each["time"] > at(began)],
    }
    report = ask("llama")
    assert (report["verdict"]["cause"], report["hosts"]) == (cause, 4)
    assert any("The history of c is not whole" in each for each in report["notes"]) == (cause == "unknown")


@pytest.mark.parametrize(
    ("then", "first"), [("JobHung", "a"), ("SliceError", "a"), ("names", "c"), ("exits", "c")]
)
def test_a_crash_of_minutes_ago_explains_only_a_wait(cluster, ask, then, first):
    crash(cluster, "a", 2700)
    if then == "exits":
        fail(cluster, "c", 2900)
    elif then == "names":
        alert(cluster, "b", "SliceError", 2900, "It lost the session from worker llama-c.llama:8471")
    else:
        alert(cluster, "b", then, 2900)
    assert named(ask("llama"))[0][0] == first


def test_noise_and_checkpoints_make_no_straggler(cluster, ask):
    add(cluster, "efghijklmnop")
    for seed in range(8):
        chance = random.Random(seed)
        pause, length, noise = chance.randrange(6), chance.randrange(4), chance.choice((0.01, 0.08))
        for host in cluster.hosts.values():
            start = pause + (chance.random() < 0.1)
            use = [0 if start <= n < start + length else min(1, chance.gauss(0.7, noise)) for n in range(6)]
            host.status["recent_use"] = {DUTY: use}
        assert named(ask()) == []


def test_hosts_are_compared_only_within_their_own_job(cluster, ask):
    add(cluster, "x", "pool-b", "small", "2x2")
    for name, host in cluster.hosts.items():
        host.status["recent_use"] = {DUTY: [{"x": 0.2, "b": 0.95}.get(name, 0.6)] * 6}
    crash(cluster, "x", 2900)
    crash(cluster, "a", 2950)
    assert named(ask()) == [
        ("a", "first", "VbarAgentCrashed"),
        ("x", "first", "VbarAgentCrashed"),
        ("b", "unknown", "Straggler"),
    ]
    assert (ask("llama")["hosts"], ask("--pool=pool-b")["hosts"], ask("jobset/small")["hosts"]) == (4, 1, 1)


def test_an_agent_keeps_the_last_readings_of_its_one_job(jobs):
    def recent():
        return jobs.rig.agent.exporter.status()["recent_use"].get(DUTY)

    job = jobs.start(range(2), 50.5)
    for percent in (50.5, 50.5, 80.5, 80.5):
        job.server.answers.update(replies.runtime_metrics(2, percent))
        jobs.run(2)
        jobs.rig.run(33)
    assert (recent()[0], recent()[-1], len(recent()) >= 3) == (0.5, 0.8, True)
    jobs.start([2], 10)
    jobs.run(2)
    assert recent() is None


@pytest.mark.parametrize("why", ["deleted", "forbidden"])
def test_a_jobset_is_found_from_histories_when_its_pods_cannot_be(cluster, ask, why):
    add(cluster, "x", "pool-b", "small", "2x2")
    end(cluster, "abcd", 2000)
    cluster.hosts["d"].failure = (503, "dial tcp: connect: connection refused")
    for host in cluster.hosts.values() if why == "deleted" else ():
        host.job_pod = None
    cluster.forbidden = ["/api/v1/pods"] * (why == "forbidden")
    report = ask("llama")
    assert (report["scope"], report["hosts"]) == ("JobSet ml/llama", 4)
    assert named(report) == [("d", "unknown", "AgentSilent")]


def test_hosts_that_cannot_be_judged_are_not_called_healthy(cluster, ask):
    add(cluster, "ef")
    cluster.hosts["a"].agent_pod = None
    cluster.hosts["b"].agent_pod["status"]["phase"] = "Pending"
    cluster.hosts["c"].status["alerts"] = "many"
    alert(cluster, "d", "SensorDown", 2000)
    cluster.hosts["e"].history = None
    report = ask()
    kinds = [(node, kind) for node, _, kind in named(report)]
    assert kinds == [("b", "AgentSilent"), ("c", "AgentSilent"), ("a", "NoAgent"), ("d", "SensorDown")]
    assert "The history of e is not whole" in report["notes"][0]


def test_a_pool_that_has_lost_a_node(cluster, ask):
    del cluster.hosts["d"]
    assert "has 3 of the 4 nodes" in ask("llama")["notes"][0]


def test_the_timeline_folds_hosts_and_keeps_their_order(cluster, ask):
    for seconds, name in enumerate("cabd"):
        end(cluster, name, 2000 + seconds)
    lines = [(line["kind"], line["nodes"], line["until"]) for line in ask()["timeline"]]
    assert lines[1:] == [("job_end", list("cabd"), at(2003).replace("Z", ".000Z"))]


def test_too_many_events_lose_the_routine_ones_and_say_so(cluster, ask, monkeypatch):
    monkeypatch.setattr(gather, "MOST_EVENTS", 40)
    for seconds in range(100):
        note(cluster, "a", 2000 + seconds, "reset" if seconds != 50 else "vbar_agent_crash")
    report = ask()
    assert named(report) == [("a", "first", "VbarAgentCrashed")]
    assert sum(line["count"] for line in report["timeline"] if line["kind"] == "reset") == 8
    assert "more events than are kept" in report["notes"][0]


def test_a_jobs_text_stays_text(cluster, run):
    alert(cluster, "a", "JobStopped", 2900, "Process 7 (\x1b[2J\nNo suspect.) has been stopped.")
    output = run()[1]
    assert ("\x1b" in output, "\nNo suspect." in output, "\\x1b[2J" in output) == (False, False, True)


@pytest.mark.parametrize(
    ("forbidden", "words"),
    [
        ("/status", "permission to get pods/proxy in the namespace tpuguard"),
        ("/nodes", "permission to list nodes"),
        ("/pods", "permission to list pods in the namespace tpuguard"),
    ],
)
def test_a_missing_permission_is_named(cluster, run, forbidden, words):
    cluster.forbidden = [forbidden]
    code, output, errors = run()
    assert (code, output, words in errors) == (3, "", True)


def test_a_blocked_proxy_is_named_without_waiting_for_every_host(cluster, run):
    add(cluster, [f"n{number}" for number in range(400)])
    for host in cluster.hosts.values():
        host.failure = "hang"
    code, _, errors = run("--timeout=0.2s")
    assert (code, "networkPolicy.apiProxy.enabled=true" in errors) == (3, True)
    assert sum("proxy" in path for path in cluster.asked) < 300


def test_ctrl_c_does_not_wait_for_a_silent_host(cluster):
    cluster.hosts["a"].failure = "hang"
    # A shell ignores the signal in what it runs in the background, and a child inherits that.
    code = "import signal, tpuguard.commands as c; signal.signal(2, signal.default_int_handler); c.main()"
    arguments = ("slice", "--timeout=1m", "--kubeconfig", cluster.kubeconfig)
    with subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=subprocess.PIPE) as process:
        eventually(lambda: sum(path.endswith("/history") for path in cluster.asked) == 3)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=15)[1], process.returncode) == (b"", 130)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("alpaca", "no host has run a job named alpaca"),
        ("llama -n other", "no host has run"),
        ("--pool nowhere", "no node is in the pool nowhere"),
        ("ml/llama", "Give its namespace with -n"),
        ("a,b=c", "is not a job's name"),
        ("--since 25h", "as long as a host remembers"),
    ],
)
def test_a_wrong_call(run, arguments, words):
    code, _, errors = run(*arguments.split())
    assert (code, words in errors) == (2, True), errors


def test_a_name_in_two_namespaces_must_be_chosen(cluster, run, ask):
    add(cluster, "x", "pool-b", topology="2x2")
    cluster.hosts["x"].job_pod["metadata"]["namespace"] = "other"
    assert "ml, other" in run("llama")[2]
    assert ask("llama", "-n", "other")["hosts"] == 1


@pytest.mark.parametrize("first", [(), ("slice",)])
def test_as_a_kubectl_plugin(run, first):
    assert run("llama", entry=commands.kubectl_main, first=first)[1].startswith("JobSet ml/llama shows no")


def test_a_bundle_gives_the_same_report_and_is_never_overwritten(cluster, run, root):
    crash(cluster, "a", 2900, memory_bytes=149 << 20, memory_limit_bytes=150 << 20)
    cluster.hosts["c"].failure = (503, "connection refused")
    code, output, _ = run("llama", "--bundle", path := root / "case.json")
    saved = path.read_bytes()
    assert (code, "tpuguard headroom --node a" in output) == (1, True)
    assert (run("--bundle", path)[0], path.read_bytes()) == (2, saved)
    cluster.forbidden = [""]
    for resaved in (saved, codecs.BOM_UTF8 + saved, saved.decode().replace("\n", "\r\n").encode("utf-16")):
        path.write_bytes(resaved)
        assert run("--from-bundle", path) == (1, output, "")


def test_a_bundle_has_no_secret(cluster, run, root):
    quoted = (
        "GET https://me:secret-1@x.test/o?X-Goog-Signature=secret-2&a=b, "
        'HF_TOKEN=secret-3 {"api_key": "secret-4"} '
        "Authorization: Bearer secret-5 Authorization: Basic secret-7 login --api-token secret-8 "
        "password:  secret-9 bad token 'hf_secret0123456789abcdef' ya29.secret0123456789abcdef "
        "-----BEGIN PRIVATE KEY-----\nsecret+10\\nsecret/11\n-----END and the rest"
    )
    alert(cluster, "a", "SliceError", 2900, quoted)
    cluster.hosts["a"].status["environment"] = "secret-6"
    run("llama", "--bundle", path := root / "case.json")
    assert "secret" not in path.read_text()
    assert "and the rest" in run("--from-bundle", path)[1]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:500], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: '{"version": 1}', "is not a bundle"),
        (lambda text: text.replace('"version":1', '"version":2', 1), "Use a newer tpuguard"),
        (lambda text: text.replace('"2026-', '"0001-'), "out of range"),
        (lambda text: text.replace('"2026-', '"0001-', 1).replace(":3600.0", ":1e9"), "out of range"),
        (lambda text: text.replace('"memory_limit_bytes":', '"memory_limit_bytes":' + "9" * 400), "damaged"),
        (lambda text: text.replace('"version":1', '"version":"1"', 1), "is damaged"),
    ],
)
def test_a_bad_bundle_is_refused_by_its_cause(run, root, spoil, words):
    (path := root / "case.json").write_text(spoil((ROOT / "tests/slice/bundle-0.2.json").read_text()))
    code, _, errors = run("--from-bundle", path)
    assert (code, words in errors) == (2, True), errors


def test_a_bundle_of_release_0_2_opens(ask):
    report = ask("--from-bundle", ROOT / "tests/slice/bundle-0.2.json")
    assert named(report) == [
        ("gke-tpu-a-04", "first", "VbarAgentCrashed"),
        ("gke-tpu-a-08", "followed", "VbarAgentCrashed"),
    ]
    assert (report["verdict"]["cause"], len(report["affected"]["JobHung"])) == ("host", 14)


@pytest.mark.parametrize("text", ["\ud800", "\x1eyJ" + "a" * 30, 'token="', "\\"])
def test_any_text_goes_into_a_bundle_and_comes_out(cluster, run, root, text):
    alert(cluster, "a", "JobStopped", 2900, f"It is {text}")
    assert run("--bundle", path := root / "case.json")[0] == run("--from-bundle", path)[0] == 1


def test_a_small_bundle_takes_little_memory():
    tracemalloc.start()
    bundle.read(ROOT / "docs/slice-bundle.json")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.mark.parametrize("answer", ["trickle", b"[" * 200_000, b"{}", b"\xff", b'{"version": 1}'], ids=len)
def test_a_bad_answer_is_one_silent_host(cluster, ask, answer):
    cluster.hosts["c"].failure = answer
    report = ask("llama", "--timeout=1s")
    assert (named(report), report["answered"]) == ([("c", "unknown", "AgentSilent")], 3)


@pytest.mark.parametrize("answer", [{}, [], {"items": None}, b"[" * 200_000], ids=len)
@pytest.mark.parametrize("resource", ["pods", "nodes"])
def test_a_bad_answer_of_the_api_server_is_no_verdict(cluster, run, resource, answer):
    cluster.lists[resource] = answer
    code, output, errors = run("llama")
    assert (code, output, errors.count("\n")) == (3, "", 1)


def test_our_own_failure_has_its_own_exit_code(cluster, run):
    cluster.lists["pods"] = {"items": [{}]}
    code, _, errors = run("llama")
    assert (code, "slice itself failed" in errors) == (4, True)


def test_a_closed_pipe_is_not_a_suspect():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tpuguard", "slice", "--from-bundle", ROOT / "docs/slice-bundle.json"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (result.returncode, result.stderr.count("\n")) == (4, 1)


def relabel(cluster, names, labels, **metadata):
    for name in names:
        host = cluster.hosts[name]
        host.job_pod["metadata"] |= {"labels": labels, **metadata}
        host.history["events"].clear()
        host.status |= {"jobs": [], "workloads": []}


@pytest.mark.parametrize(
    ("kind", "labels", "owner"),
    [
        ("Job", {"batch.kubernetes.io/job-name": "gemma"}, None),
        ("LeaderWorkerSet", {"leaderworkerset.sigs.k8s.io/name": "gemma"}, ("StatefulSet", "gemma-0")),
        ("RayCluster", {"ray.io/cluster": "gemma"}, None),
        ("StatefulSet", {}, ("StatefulSet", "gemma")),
        ("Deployment", {"pod-template-hash": "5d8f"}, ("ReplicaSet", "gemma-5d8f")),
    ],
)
def test_any_job_is_found_by_its_name_or_by_a_pods(cluster, ask, run, kind, labels, owner):
    relabel(cluster, "abcd", labels, ownerReferences=[{"kind": owner[0], "name": owner[1]}] if owner else [])
    fail(cluster, "b", 2900)
    for name in ("gemma", f"{kind.lower()}s.some.group/gemma", "pod/llama-c"):
        report = ask(name)
        assert (report["scope"], report["hosts"], named(report)[0][0]) == (f"{kind} ml/gemma", 4, "b")
    assert f"Did you mean: --namespace ml {kind.lower()}/gemma" in run("gema")[2]


def test_a_name_that_fits_several_is_refused_unless_one_is_a_jobset(cluster, run, ask):
    add(cluster, "xy", "pool-b", topology="2x2")
    relabel(cluster, "x", {"batch.kubernetes.io/job-name": "llama"})
    relabel(cluster, "y", {"ray.io/cluster": "llama"})
    assert ask("llama")["scope"] == "JobSet ml/llama"
    relabel(cluster, "abcd", {})
    code, _, errors = run("llama")
    assert (code, "ml job/llama; --namespace ml raycluster/llama" in errors) == (2, True)


def test_a_job_that_waits_in_its_queue_has_no_pod(cluster, ask):
    suspended = {
        "type": "Suspended",
        "status": "True",
        "reason": "JobSuspended",
        "lastTransitionTime": at(-9000),
    }
    job = {"metadata": {"name": "gemma", "namespace": "ml"}, "status": {"conditions": [suspended]}}
    cluster.lists["jobs"] = {"items": [job]}
    report = ask("gemma")
    assert (report["verdict"]["cause"], report["hosts"], report["suspects"]) == ("never_started", 0, [])


@pytest.mark.parametrize("forbidden", ["/nodes", "/events", "/status", None])
def test_kubernetes_alone_explains_a_job_and_what_is_lacking_is_a_note(cluster, ask, forbidden):
    fail(cluster, "b", 2900)
    ended = cluster.hosts["b"].job_pod["status"]["containerStatuses"][0]
    ended["state"] = ended.pop("lastState")
    for host in cluster.hosts.values():
        host.job_pod["status"]["phase"] = "Failed"
        host.agent_pod = forbidden and host.agent_pod
    cluster.forbidden = [forbidden] if forbidden else []
    report = ask("llama", "--context=test")
    assert named(report) == [("b", "first", "FailedFirst")]
    assert report["verdict"]["next_step"].endswith(": kubectl logs --namespace ml llama-b --context test")
    assert any(("lack the permission" if forbidden else "NoAgent") in note for note in report["notes"])


def tell_of(cluster, pod, seconds, reason, message="It is so.", node="b", container="jax"):
    about = {"kind": "Pod", "namespace": "ml", "name": pod, "fieldPath": f"spec.containers{{{container}}}"}
    event = {"metadata": {}, "involvedObject": about, "reason": reason, "message": message}
    cluster.lists["events"]["items"].append(event | {"lastTimestamp": at(seconds), "source": {"host": node}})


def test_what_a_running_pod_gets_over_is_no_failure(cluster, ask):
    cluster.hosts["b"].job_pod["spec"]["containers"].append({"name": "logs"})
    tell_of(cluster, "llama-b", 2000, "FailedMount", None)
    tell_of(cluster, "llama-b", 2900, "Killing", "Container logs failed liveness probe", container="logs")
    assert ask("llama")["verdict"]["cause"] == "none"
    tell_of(cluster, "llama-b", 2950, "Killing", "Container jax failed liveness probe")
    assert named(ask("llama")) == [("b", "first", "ProbeFailed")]


def test_a_host_that_the_job_has_left_is_not_its_suspect(cluster, ask):
    end(cluster, "abcd", 1000)
    for host in cluster.hosts.values():
        host.job_pod = None
    add(cluster, "efgh", "pool-b")
    for name in "efgh":
        cluster.hosts[name].job_pod["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"] = "1"
        cluster.hosts[name].history["events"].clear()
    start(cluster, "efgh", 1100)
    crash(cluster, "a", 2900)
    report = ask("llama")
    assert (report["hosts"], named(report)) == (8, [])


def test_another_jobs_pod_is_not_claimed_by_its_name(cluster, ask):
    for host in cluster.hosts.values():
        host.job_pod = None
    add(cluster, "x", "pool-b", "llama-eval", "2x2")
    cluster.hosts["x"].job_pod["metadata"]["name"] = "llama-eval-w-0-0-abcde"
    for host in cluster.hosts.values():
        host.agent_pod = None
    suspended = {"type": "Suspended", "status": "True", "lastTransitionTime": at(0)}
    job = {"metadata": {"name": "llama", "namespace": "ml"}, "status": {"conditions": [suspended]}}
    cluster.lists["jobsets"] = {"items": [job]}
    tell_of(cluster, "llama-eval-w-0-0-abcde", 2900, "Evicted", node="x")
    report = ask("llama")
    assert (report["verdict"]["cause"], named(report)) == ("never_started", [])


def test_a_neighbours_dead_node_is_not_blamed_though_no_agent_says_whose_it_is(cluster, ask):
    for name in "cd":
        cluster.hosts[name].job_pod = cluster.hosts[name].agent_pod = None
    cluster.hosts["c"].go_down(2900)
    assert named(ask("llama")) == []


def test_a_completed_job_has_no_suspect(cluster, ask):
    end(cluster, "abcd", 2000)
    for host in cluster.hosts.values():
        statuses = [{"name": "jax", "state": {"terminated": {"exitCode": 0, "finishedAt": at(2000)}}}]
        host.job_pod["status"] = {"phase": "Succeeded", "containerStatuses": statuses}
    cluster.hosts["c"].failure = (503, "connection refused")
    assert ask("llama")["verdict"]["summary"] == "JobSet ml/llama shows no failure: it completed."


def test_a_namesake_with_no_chips_does_not_hide_a_job_whose_pods_have_gone(cluster, ask):
    relabelled = cluster.hosts["a"].job_pod
    relabelled["metadata"] = {"name": "llama", "namespace": "web", "labels": {}}
    relabelled["spec"]["containers"] = [{"name": "web"}]
    for name in "bcd":
        cluster.hosts[name].job_pod = None
    assert ask("llama")["scope"] == "JobSet ml/llama"


def test_a_collector_that_came_after_a_crash_did_not_cause_it(cluster, ask):
    crash(cluster, "a", 2000)
    note(cluster, "a", 2900, "collector", "wandb", "Process 7 (wandb-symon), not guarded.")
    cluster.hosts["a"].status["collectors"] = [{"kind": "wandb", "name": "wandb-symon", "guarded": False}]
    verdict = ask("llama")["verdict"]
    assert ("race" in verdict["summary"], verdict["next_step"].endswith("tpuguard status a")) == (False, True)


def test_the_readme_shows_the_real_output(run, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, *shown = (
        (ROOT / "README.md").read_text().partition("$ tpuguard slice ")[2].partition("```")[0].splitlines()
    )
    assert run(*command.split())[1].splitlines() == shown
