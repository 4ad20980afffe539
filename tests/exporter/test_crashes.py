"""Which ends of the vBAR agent are crashes. Kubernetes tells of each a while after the sensor sees it."""

import pytest

from tests.support.api_server import node
from tests.support.cluster import DELETED, GKE, lose_the_api, tell, vbar_pod

SHUTTING_DOWN = node() | {
    "status": {"conditions": [{"type": "Ready", "status": "False", "message": "node is shutting down"}]}
}


def ended(code, reason="Error", *, restarted=False, **metadata):
    item = vbar_pod(restarts=int(restarted), **metadata)
    state = {"terminated": {"exitCode": code, "reason": reason, "containerID": "containerd://c0plugin"}}
    item["status"]["containerStatuses"][0]["lastState" if restarted else "state"] = state
    return item


def evicted(**metadata):
    item = ended(137, **metadata)
    item["status"]["phase"] = "Failed"
    return item


def crashes(rig):
    events = [each for each in rig.history()["events"] if each["kind"] == "vbar_agent_crash"]
    assert rig.page.value("tpuguard_vbar_agent_crashes_total") == len(events)
    assert bool(rig.alerts("VbarAgentCrashed")) == bool(events)
    return [(each["time"][14:19], each.get("reason")) for each in events]


@pytest.fixture(params=["procfs", "pods"])
def rig(make_rig, request):
    rig = make_rig(holders=request.param)
    tell(rig, vbar_pod())
    rig.run(59.5)
    return rig


@pytest.mark.parametrize(
    ("told", "reason"),
    [
        ([[vbar_pod(**DELETED)], [ended(143, **DELETED)], []], None),
        ([[ended(137, **DELETED)]], None),
        ([[]], None),
        ([[ended(137, "OOMKilled", **DELETED)]], "OOMKilled"),
        ([[vbar_pod(**DELETED)], [ended(139, **DELETED)], []], "Segfault"),
        ([[ended(137)]], "Killed"),
        ([[ended(1)], [ended(1, **DELETED)], []], "Error"),
        ([[ended(137)], []], "Killed"),
        ([[vbar_pod(**DELETED)], [ended(1, **DELETED)], []], None),
        ([[ended(143)], [ended(143, **DELETED)], []], None),
        ([[ended(137)], [evicted()], [evicted(**DELETED)], []], None),
        ([[ended(137, restarted=True)], [ended(137, restarted=True, **DELETED)], []], "Killed"),
        ([[ended(0, "Completed", restarted=True)]], "Completed"),
    ],
)
def test_the_verdict_waits_for_what_kubernetes_says(rig, told, reason):
    rig.host.kill_vbar_agent()
    rig.run(3)
    assert crashes(rig) == []
    for pods in told:
        tell(rig, *pods)
        rig.run(1)
    rig.run(20)
    assert [found for _, found in crashes(rig)] == [reason] * bool(reason)
    if reason and rig.settings.holders == "procfs":
        assert (crashes(rig)[0][0], reason in rig.message("VbarAgentCrashed")) == ("01:00", True)


@pytest.mark.parametrize("stopping", [SHUTTING_DOWN, node(taints=[f"{GKE}impending-node-termination"])])
def test_a_nodes_shutdown_is_no_crash(rig, stopping):
    rig.host.kill_vbar_agent()
    tell(rig, ended(137))
    rig.run(4)
    tell(rig, ended(137), this_node=stopping)
    rig.run(20)
    assert crashes(rig) == []


@pytest.mark.parametrize("lost", [True, False])
def test_with_no_word_it_is_a_crash_within_10_s_and_the_gate_closes_at_once(make_rig, lost):
    rig = make_rig()
    tell(rig, vbar_pod())
    rig.reading_job()
    if lost:
        lose_the_api(rig)
    rig.host.kill_vbar_agent()
    rig.run(1)
    assert (rig.page.holds, crashes(rig)) == ({"settling"}, [])
    rig.run(9.5)
    assert len(crashes(rig)) == 1
    tell(rig, ended(139, restarted=True))
    rig.run(2)
    assert "Segfault" in str(rig.agent.exporter.status()["alerts"])


def test_a_crash_is_not_given_an_older_reason_nor_raised_again_by_an_upgrade(make_rig):
    rig = make_rig()
    tell(rig, ended(137, "OOMKilled", restarted=True))
    rig.run(30)
    rig.host.kill_vbar_agent()
    rig.run(12)
    assert [reason for _, reason in crashes(rig)] == [None]
    rig.host.start_vbar_agent()
    tell(rig, vbar_pod(restarts=2))
    rig.run(3600)
    rig.host.kill_vbar_agent()
    tell(rig)
    rig.run(20)
    assert (len(crashes(rig)), rig.alerts("VbarAgentCrashed")) == (1, ["firing", "resolved"])


def test_an_old_crash_is_not_raised_again_while_a_rollout_awaits_its_verdict(rig):
    rig.host.kill_vbar_agent()
    tell(rig, ended(137))
    rig.run(12)
    rig.host.start_vbar_agent()
    tell(rig, vbar_pod(restarts=1))
    rig.run(700)
    rig.host.kill_vbar_agent()
    rig.run(3)
    tell(rig, vbar_pod(restarts=1, **DELETED))
    rig.run(3)
    tell(rig)
    rig.run(20)
    assert (len(crashes(rig)), rig.alerts("VbarAgentCrashed")) == (1, ["firing", "resolved"])
