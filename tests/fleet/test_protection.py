"""What `tpuguard fleet` makes of real agents' answers, and of a large or broken fleet."""

import copy
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.api_server import node, pod
from tests.support.cluster import start, tell
from tests.support.collectors import dress
from tests.support.needs import need_program
from tests.support.rig import Rig
from tests.support.slice_cluster import JOBSET
from tpuguard import commands

PAUSED = node(labels={"tpuguard/pause": "true"})


def publish(cluster, rig, name="a", pool="pool-a"):
    rig.run(70)
    rig.agent.sensor.collectors.refresh()
    rig.run(2)
    host = cluster.add(name, pool=pool)
    host.status = json.loads(rig.agent.exporter.routes("/status", {}).body)
    host.history, cluster.now = rig.history(), rig.time.now()
    return host


def raise_limit(rig):
    (rig.host.root / "sys/fs/cgroup/kubepods/vbar/memory.max").write_text(f"{512 << 20}\n")


def run_wandb(rig, name="llama-0", namespace="ml"):
    tell(rig, pod(name, namespace=namespace, labels={JOBSET: "llama"}))
    start(rig, name)
    return dress(rig.host.spawn("wandb-symon"), ["wandb-symon"], pod_name=name)


def gaps(report):
    return {each["node"]: each["gaps"] for each in report["nodes"]}


def test_a_protected_fleet_needs_nothing(cluster, rig, run):
    raise_limit(rig)
    publish(cluster, rig)
    code, output, errors = run("--since=1m", entry=commands.kubectl_main)
    assert (code, errors) == (0, "")
    assert output.splitlines() == [
        "1 of 1 TPU node is protected.",
        "",
        "Crashes of the vBAR agent in the last 1m: 0.",
        "",
        "Nothing needs doing.",
    ]


def test_advice_does_not_fail_it(cluster, rig, run, ask):
    publish(cluster, rig).status["signals"]["collectors"] = False
    assert gaps(ask()) == {"a": ["cannot_see_collectors", "low_memory_limit"]}
    code, output, _ = run("--context=test")
    assert (code, output.splitlines()[-1].partition("memory: ")[2]) == (
        0,
        "tpuguard headroom --pool pool-a --context test",
    )


def test_a_new_agent_does_not_yet_vouch_for_a_running_jobs_collectors(cluster, rig, ask):
    raise_limit(rig)
    rig.start_job()
    rig.run(10)
    rig.agent.sensor.collectors.refresh()
    rig.run(2)
    cluster.add("a").status = json.loads(rig.agent.exporter.routes("/status", {}).body)
    assert gaps(ask()) == {"a": ["cannot_see_collectors"]}


@pytest.mark.parametrize(
    ("gap", "settings", "plant"),
    [
        ("observe_only", {"observe_only": True}, lambda _: None),
        ("paused", {}, lambda rig: tell(rig, this_node=PAUSED)),
        ("blind", {}, lambda rig: (rig.host.root / "sys/bus/pci").rename(rig.host.root / "gone")),
        ("unguarded_collector", {}, run_wandb),
    ],
)
def test_each_gap_of_a_real_agent_fails_it(cluster, make_rig, run, ask, gap, settings, plant):
    rig = make_rig(**settings)
    raise_limit(rig)
    plant(rig)
    publish(cluster, rig)
    assert gap in gaps(ask())["a"]
    code, output, _ = run()
    assert (code, output.splitlines()[0]) == (1, "0 of 1 TPU node is protected.")


def test_a_collector_is_listed_once_for_its_job_with_its_fix(cluster, rig, ask, run):
    run_wandb(rig)
    for name in "ab":
        publish(cluster, rig, name)
    report = ask()
    (collector,) = report["unguarded_collectors"]
    assert collector["job"] == {"namespace": "ml", "kind": "JobSet", "name": "llama"}
    assert (collector["nodes"], "install tpuguard-job" in collector["fix"]) == (["a", "b"], True)
    assert report["next_step"].startswith("Guard wandb in JobSet ml/llama. To make it safe")
    assert report["running_jobs"] == {"announce_close": 0, "do_not": 1, "unknown": 0}
    # Another namespace's collector is still a danger to the node.
    code, output, _ = run("-n", "other")
    assert (code, "llama" in output, "other namespaces are unguarded on 2 nodes" in output) == (
        1,
        False,
        True,
    )


def test_a_job_announces_only_if_every_host_does(cluster, rig, ask):
    tell(rig, pod("llama-0", labels={JOBSET: "llama"}))
    job = start(rig, "llama-0")
    without = publish(cluster, rig, "a")
    rig.host.install_package(job)
    with_it = publish(cluster, rig, "b")
    assert ask()["running_jobs"] == {"announce_close": 0, "do_not": 1, "unknown": 0}
    without.status = with_it.status
    assert ask()["running_jobs"] == {"announce_close": 1, "do_not": 0, "unknown": 0}


def test_crashes_are_counted_where_they_are_known(cluster, rig, run, ask):
    raise_limit(rig)
    for _ in range(2):
        rig.run(20)
        rig.host.kill_vbar_agent()
        rig.run(2)
        rig.host.start_vbar_agent()
    raise_limit(rig)
    publish(cluster, rig, "a")
    publish(cluster, rig, "b").history = None
    assert [(each["crashes"], each["crashes_complete"]) for each in ask()["nodes"]] == [
        (2, False),
        (None, False),
    ]
    code, output, _ = run("--since=7d")
    assert code == 0
    assert "in the last 24h: 2, on a." in output
    assert "Agents remember a day" in output
    assert output.endswith("kubectl tpuguard doctor a\n")


def test_nodes_with_no_agent_or_no_answer(cluster, rig, ask):
    raise_limit(rig)
    hosts = {name: publish(cluster, rig, name) for name in "abcdefg"}
    hosts["b"].agent_pod = None
    hosts["c"].failure = "trickle"
    hosts["d"].agent_pod["status"]["phase"] = "Pending"
    hosts["e"].failure = b"[" * 100_000
    hosts["f"].status = {"version": 1, "gate": {"holds": None}}
    hosts["g"].go_down(0)
    assert gaps(ask("--timeout=0.5s")) == {"a": [], "b": ["no_agent"], **{n: ["silent"] for n in "cdefg"}}


def test_a_fleet_with_no_agents_has_gaps_and_is_no_error(cluster, run):
    cluster.add("a").agent_pod = None
    code, output, _ = run()
    assert (code, "1 with no agent" in output, "not known." in output) == (1, True, True)


def test_a_node_without_gkes_labels_is_known_by_its_chips(cluster, rig, ask):
    for name in "abc":
        publish(cluster, rig, name).node["metadata"]["labels"] = {}
    cluster.hosts["b"].agent_pod = cluster.hosts["c"].agent_pod = None
    cluster.hosts["c"].node["status"]["capacity"] = {}
    assert gaps(ask()) == {"a": ["low_memory_limit"], "b": ["no_agent"]}


@pytest.mark.parametrize(("release", "crashes"), [("0.1.0", None), ("0.2.0", 1)])
def test_an_agent_of_an_earlier_release_is_understood(cluster, ask, release, crashes):
    """Each file is what that release answered on a simulated host, with W&B running and after one crash."""
    saved = json.loads((Path(__file__).parent / f"releases/{release}.json").read_text())
    host = cluster.add("a")
    host.status, host.history = saved["status"], saved["history"]
    (found,) = ask()["nodes"]
    assert (found["agent_version"], found["gaps"]) == (release, ["unguarded_collector", "low_memory_limit"])
    # Neither says for how long it has watched.
    assert (found["crashes"], found["crashes_complete"]) == (crashes, False)


def test_an_earlier_releases_collector_is_named_by_its_pod(cluster, rig, ask):
    run_wandb(rig)
    status = publish(cluster, rig).status
    del status["collectors_known"], status["jobs"]
    for key in ("job", "fix", "guarded_by"):
        del status["collectors"][0][key]
    (collector,) = ask()["unguarded_collectors"]
    assert collector["job"] == {"namespace": "ml", "kind": "Pod", "name": "llama-0"}


@pytest.mark.parametrize(
    ("forbidden", "failure", "words"),
    [
        ("nodes", None, "permission to list nodes"),
        ("status", None, "sliceRole"),
        (None, (503, "connection refused"), "no agent answered"),
    ],
)
def test_what_cannot_be_asked_is_no_verdict(cluster, rig, run, forbidden, failure, words):
    publish(cluster, rig).failure = failure
    cluster.forbidden = [forbidden] if forbidden else []
    code, output, errors = run()
    assert (code, output, words in errors) == (3, "", True), errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "no node at"),
        ("--pool nowhere", "no node is in the pool"),
        ("-n 'a\"}'", "is not the name of one namespace"),
        ("--since 1y", "up to 92d"),
        ("--prometheus localhost:9090", "begins with http://"),
        ("--prometheus http://me:secret@127.0.0.1:1", "may not hold a password"),
        (f"--prometheus-ca-file {__file__}", "need --prometheus"),
        (f"--prometheus https://127.0.0.1:1 --prometheus-ca-file {__file__}", "PEM"),
        (f"--prometheus https://127.0.0.1:1 --prometheus-token-file {__file__}", "one bearer token"),
    ],
)
def test_a_wrong_call_is_refused(run, arguments, words):
    code, _, errors = run(*shlex.split(arguments))
    assert (code, words in errors) == (2, True), errors


def test_a_large_fleet_with_every_gap_fits_one_screen(cluster, root, run, ask):
    rig = Rig(root, observe_only=True)
    run_wandb(rig)
    first = publish(cluster, rig, "n")
    rig.agent.close()
    for number in range(120):
        host = cluster.add(f"n{number}", pool=f"pool-{number % 40}")
        host.status, host.history = copy.deepcopy(first.status), first.history
        host.status["collectors"][0]["job"]["name"] = f"\x1b[2J{number}"
        if number % 7 == 0:
            host.agent_pod = None
        elif number % 11 == 0:
            host.failure = (503, "connection refused")
    lines = run()[1].splitlines()
    assert len(lines) <= 24
    assert all(line.isprintable() for line in lines)
    assert len(ask()["nodes"]) == 121


def test_no_share_is_given_of_jobs_that_the_agents_cannot_see_into(cluster, make_rig, run):
    rig = make_rig(holders="pods")
    tell(rig, pod())
    start(rig)
    publish(cluster, rig)
    assert "Jobs that announce their close: not known. For 1 the agents cannot tell." in run()[1]


def test_an_agent_that_sees_no_vbar_agent_does_not_say_that_it_never_crashed(cluster, make_rig, ask):
    rig = make_rig(holders="pods")
    tell(rig)
    publish(cluster, rig)
    assert ask("--since=1m")["nodes"][0]["crashes"] is None


def test_a_days_crashes_are_not_complete_for_a_week(cluster, rig, ask):
    publish(cluster, rig).history["began"] = "2025-01-01T00:00:00Z"
    assert [ask(f"--since={since}")["nodes"][0]["crashes_complete"] for since in ("1d", "7d")] == [
        True,
        False,
    ]


def test_a_sensor_that_does_not_hear_its_exporter_protects_nothing(cluster, rig, ask):
    publish(cluster, rig).status["gate"]["holds"].append({"reason": "no_exporter", "meaning": "it is deaf"})
    assert [(each["protected"], each["problem"]) for each in ask()["nodes"]] == [(False, "it is deaf")]


def test_made_up_values_are_mentioned(cluster, rig, ask):
    publish(cluster, rig).status["agent"]["backend"] = "fake"
    assert "The backend is fake, so the values are made up, on 1 node." in ask()["notes"]


@pytest.fixture
def two_agents(cluster, rig):
    """The one that reads, and the one that stands by, of a node with an unguarded collector."""
    raise_limit(rig)
    run_wandb(rig)
    reader = publish(cluster, rig, "a")
    rig.agent = rig.start_agent()
    second = publish(cluster, rig, "b")
    second.node, second.agent_pod["spec"]["nodeName"] = None, "a"
    return reader, second


def test_an_agent_that_stands_by_does_not_vouch_for_a_silent_reader(two_agents, ask):
    reader, second = two_agents
    reader.failure, second.status["collectors"] = (503, "connection refused"), []
    assert gaps(ask()) == {"a": ["silent"]}


def test_a_collector_counts_though_only_the_second_agent_can_see_it(two_agents, ask):
    reader, _ = two_agents
    reader.status["collectors"], reader.status["signals"]["collectors"] = None, False
    assert gaps(ask()) == {"a": ["unguarded_collector", "cannot_see_collectors"]}


@pytest.mark.slow
@pytest.mark.parametrize("gap", ["silent", "no_agent"])
def test_kubectl_takes_the_next_step_as_pasted(cluster, rig, ask, gap):
    need_program("kubectl")
    publish(cluster, rig, "a")
    host = publish(cluster, rig, "b")
    host.failure, host.agent_pod = (503, "connection refused"), host.agent_pod if gap == "silent" else None
    words = shlex.split(ask("--context=test")["next_step"].partition(": ")[2])
    result = subprocess.run([*words, "--help"], capture_output=True, text=True, check=False)
    assert (words[:2], result.stderr) == (["kubectl", "describe"], "")
