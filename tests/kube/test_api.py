"""Watches and writes, through the official client. tests/e2e repeats the main paths on a real cluster."""

import pytest

from tests.support.api_server import NODE, pod
from tests.support.process import PATIENT, eventually, tpuguard
from tests.support.watches import Clock, follow
from tpuguard.exporter.cluster.connection import Connection
from tpuguard.exporter.cluster.writes import NodeWriter
from tpuguard.kube import watch
from tpuguard.kube.api import Api
from tpuguard.kube.cluster import Pod
from tpuguard.model.settings import Settings


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def connection(api, clock):
    return Connection(Settings(kubeconfig=api.kubeconfig), NODE, clock)


def names(connection):
    pods = connection.cluster().pods
    return pods and [each.name for each in pods]


def test_a_watch_resumes_from_its_bookmark_without_a_list(api, connection):
    api.objects["pods"] = [pod("a")]
    follow(api, connection, ("ADDED", pod("b")), ("DELETED", pod("a")), ("BOOKMARK", {}, "77"))
    follow(api, connection)
    assert names(connection) == ["b"]
    [listed], [_, resumed] = api.asked("list", "pods"), api.asked("watch", "pods")
    assert listed["fieldSelector"] == resumed["fieldSelector"] == f"spec.nodeName={NODE}"
    assert (resumed["resourceVersion"], resumed["allowWatchBookmarks"]) == ("77", "true")


@pytest.mark.parametrize("code", [410, 500])
def test_a_watch_that_ends_in_an_error_leads_to_a_new_list(api, connection, code):
    api.objects["pods"] = [pod("a")]
    follow(api, connection, ("ERROR", {"code": code}))
    api.objects["pods"] = [pod("b")]
    follow(api, connection)
    assert names(connection) == ["b"]


def test_a_silent_connection_is_given_up(connection, monkeypatch):
    monkeypatch.setattr(watch, "SILENCE", 0.2)
    connection.pods.run()
    assert "timed out" in str(connection.pods.error)


def test_a_rotated_token_is_used(api, connection):
    follow(api, connection)
    api.token.write_text("second")
    api.refusals["watch", "pods"] = 401
    connection.pods.run()
    api.refusals.clear()
    follow(api, connection)
    assert [query["token"][7:] for query in api.asked("watch", "pods")] == ["first", "first", "second"]


def test_an_outage_backs_off_and_what_was_known_expires(api, connection, clock):
    api.objects["pods"] = [pod("a")]
    follow(api, connection)
    api.refusals["watch", "pods"] = 503
    waits = [connection.pods.run() for _ in range(30)]
    assert len(set(waits)) == 30
    assert 0.5 <= min(waits) < 20 < max(waits) <= 61
    clock.now = 89
    assert (names(connection), connection.cluster().outage) == (["a"], None)
    clock.now = 91
    assert (names(connection), "503" in connection.cluster().outage) == (None, True)


def test_a_fleet_spreads_out_as_soon_as_one_retry_has_failed(api, clock):
    api.refusals["list", "pods"] = 503
    fleet = [Connection(Settings(kubeconfig=api.kubeconfig), NODE, clock).pods for _ in range(40)]
    first, second = ([each.run() for each in fleet] for _ in range(2))
    assert max(first) <= 5
    assert min(second) < 15 < max(second) <= 30


def test_a_fleet_spreads_out_before_it_lists_a_server_that_restarted_quickly(api, clock):
    waits = []
    for _ in range(10):
        connection = Connection(Settings(kubeconfig=api.kubeconfig), NODE, clock)
        follow(api, connection)
        waits.append(follow(api, connection, ("ERROR", {"code": 410})))
    assert 5 < max(waits) <= 30


def test_after_a_long_outage_a_list_follows_soon_unless_every_version_is_lost(api, connection):
    gone = ("ERROR", {"code": 410})
    follow(api, connection)
    for _ in range(10):
        follow(api, connection)
        assert follow(api, connection, gone) <= 5
    assert max(follow(api, connection, gone) for _ in range(10)) > 5


def test_a_watch_that_cannot_resume_does_not_revive_what_has_expired(api, connection, clock):
    api.objects["pods"] = [pod("a")]
    follow(api, connection)
    clock.now = 600
    follow(api, connection, ("ERROR", {"code": 410}))
    assert names(connection) is None


def test_a_permission_that_we_had_is_missing_only_if_the_refusal_lasts(api, connection, clock):
    for clock.now in (0, 1000):
        api.refusals.clear()
        follow(api, connection)
        api.refusals["watch", "pods"] = 403
        connection.pods.run()
        assert connection.cluster().forbidden == {}
    clock.now += watch.HEALTHY_AFTER
    connection.pods.run()
    assert list(connection.cluster().forbidden) == ["watch pods"]


def test_an_event_is_amended_when_its_reason_arrives(api, connection, clock):
    for clock.now, message in ((0, "ended"), (1, "ended: OOM"), (30, "ended: OOM"), (900, "ended: OOM")):
        connection.writer.event("VbarAgentCrashed", message, 1)
    assert [(verb, body["message"]) for verb, _, body in api.writes] == [
        ("create", "ended"),
        ("patch", "ended: OOM"),
    ]


def test_events_are_aggregated_and_rate_limited(api, connection, clock):
    for clock.now, count in ((0, 1), (1, 2), (299, 5), (300, 5), (900, 5)):
        connection.writer.event("ChecksumError", "bad", count)
    assert [(verb, body["count"]) for verb, _, body in api.writes] == [("create", 1), ("patch", 5)]
    api.refusals["patch", "events"] = 404
    connection.writer.event("ChecksumError", "bad", 6)
    assert (api.writes[-1][0], api.writes[-1][2]["count"]) == ("create", 6)


def test_a_steady_agent_keeps_two_watches_and_writes_nothing(api, node, run_agent):
    agent = run_agent(*api.flags, prefix=PATIENT)
    agent.page_when(
        lambda page: page.reads("ok") >= 5 and page.value("tpuguard_signal_available", signal="pods")
    )
    eventually(lambda: all(api.watchers.values()))
    assert (len(api.requests), api.writes) == (4, [])
    node.host.journal.fault = "checksum"
    [(_, resource, event)] = eventually(lambda: api.writes)
    assert (resource, event["reason"], event["involvedObject"]["name"]) == ("events", "ChecksumError", NODE)


def test_each_missing_permission_is_one_line_and_metrics_go_on(api, node, run_agent):
    api.refusals = {("list", "pods"): 403, ("watch", "nodes"): 403}
    agent = run_agent(*api.flags, prefix=PATIENT)
    eventually(lambda: len(api.asked("list", "pods")) > 1 and len(agent.alerts("PermissionMissing")) > 1)
    agent.page_when(lambda page: page.tensorcore)
    lines = sorted(line["message"] for line in agent.log if line["severity"] != "INFO")
    assert lines == ["The agent may not list pods.", "The agent may not watch nodes."]


def test_a_wrong_node_name_is_named(api, run_agent):
    api.objects["nodes"] = []
    agent = run_agent(*api.flags)
    eventually(lambda: agent.alerts("KubernetesUnavailable"))
    assert "--node-name" in agent.message("KubernetesUnavailable")


def test_the_condition_is_written_only_when_it_differs(api, connection, clock):
    connection.writer.condition("VbarAgentUnhealthy", ("False", "Healthy"), ("False", "Healthy"), "")
    assert api.writes == []
    connection.writer.condition("VbarAgentUnhealthy", ("False", "Healthy"), ("True", "ChecksumError"), "bad")
    assert api.writes[0][2]["status"]["conditions"][0]["status"] == "True"


def test_no_service_account_is_a_clear_error(root):
    result = tpuguard("run", "--host-root", root, "--node-name", NODE, env={"KUBERNETES_SERVICE_HOST": ""})
    assert result.returncode == 2
    assert "--no-kubernetes" in result.stderr


def test_a_refusal_is_forgotten_once_the_permission_is_granted_though_nothing_more_is_written(api):
    clock = Clock()
    writer = NodeWriter(Api(api.kubeconfig), NODE, clock, lambda: 300)
    api.refusals["create", "events"] = 403
    writer.event("UnguardedCollector", "Make it safe.", 1, Pod("uid", "ml", "train"))
    for refused in (True, False):
        clock.now += 150
        writer.recheck_refusals()
        assert bool(writer.errors) == refused
        api.refusals.clear()
    assert len(api.writes) == 1
