"""Alerts that a host cannot take a job, and what they do to the Node."""

import runpy
import signal
from unittest.mock import Mock

import pytest

from tests.support.api_server import node as node_object
from tests.support.api_server import pod
from tests.support.chart import CHART
from tests.support.cluster import GKE, lose_the_api, start, tell, vbar_pod
from tests.support.jobs import in_pod
from tests.support.process import PATIENT, eventually
from tpuguard.exporter.alerts.book import Book
from tpuguard.exporter.cluster.events import write_host_condition
from tpuguard.kube.cluster import HOST_CONDITION, Node
from tpuguard.model.alerts import ALERTS, Role, has_role
from tpuguard.model.state import Reach
from tpuguard.sensor.reach import ReachCheck
from tpuguard.sim import replies

PAUSE = {"tpuguard/pause": "true"}
UNKNOWN_POD = "0::/kubepods/pod0a1b2c3d-0000-4000-8000-00000000abcd/c"


def without_vbar_agent(make_rig, **options):
    rig = make_rig(**options)
    rig.stop_agent(rig.agent)
    rig.host.kill_vbar_agent()
    rig.agent = rig.start_agent()
    return rig


@pytest.mark.parametrize("holders", ["procfs", "pods"])
def test_an_idle_v6e_host_without_a_vbar_agent(make_rig, holders):
    rig = without_vbar_agent(make_rig, holders=holders)
    tell(rig)
    rig.run(200)
    assert rig.alerts("VbarAgentMissing") == []
    rig.run(99)
    assert rig.alerts("VbarAgentMissing") == ["firing"]
    rig.host.start_vbar_agent()
    tell(rig, vbar_pod())
    rig.run(40)
    assert rig.alerts("VbarAgentMissing") == ["firing", "resolved"]


@pytest.mark.parametrize(
    "options", [{"generation": "v5e"}, {"holders": "pods"}], ids=["not v6e", "pods unknown"]
)
def test_no_vbar_agent_is_called_missing_without_grounds(make_rig, options):
    rig = without_vbar_agent(make_rig, **options)
    rig.run(600)
    assert rig.alerts("VbarAgentMissing") == []


def test_a_vbar_agent_that_we_cannot_see_is_missing_only_once_its_port_is_closed(make_rig):
    rig = without_vbar_agent(make_rig)
    for reach, states in ((Reach("It answers."), []), (Reach("Refused.", "Start it."), ["firing"])):
        rig.backend.reach = lambda reach=reach: reach
        for _ in range(10):
            rig.run(rig.agent.sensor.reach.refresh())
        assert rig.alerts("VbarAgentMissing") == states


@pytest.mark.parametrize("end", ["deleted", "finished"])
def test_a_process_that_outlives_its_pod(rig, end):
    tell(rig, item := pod())
    job = start(rig)
    rig.run(200)
    item["status"]["phase"] = "Failed"
    tell(rig, *[item] * (end == "finished"))
    rig.run(55)
    assert rig.alerts("LeftoverHolder") == []
    rig.run(15)
    assert f"Process {job.process.pid} (python3)" in rig.message("LeftoverHolder")
    assert "pod ml/train has ended" in rig.message("LeftoverHolder")
    rig.time.play(rig.host.crash(job))
    rig.run(2)
    assert rig.alerts("LeftoverHolder") == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("cgroup", "api", "states"),
    [
        (UNKNOWN_POD, "fresh", ["firing"]),
        (UNKNOWN_POD, "stale", []),
        (UNKNOWN_POD, "none", []),
        ("0::/", "fresh", []),
    ],
)
def test_only_a_fresh_list_of_pods_shows_that_a_pod_has_gone(rig, cgroup, api, states):
    if api != "none":
        tell(rig)
    if api == "stale":
        lose_the_api(rig)
    start(rig, cgroup=cgroup)
    rig.run(200)
    assert rig.alerts("LeftoverHolder") == states


@pytest.mark.parametrize(
    ("daemons", "states"),
    [
        ({"slurmd": "", "slurmstepd": "slurmstepd: [43.batch]"}, ["firing"]),
        ({"slurmd": "", "slurmstepd": "/usr/sbin/slurmstepd\0infinity"}, ["firing"]),
        ({"slurmd": "", "slurmstepd": "slurmstepd: [42.extern]"}, []),
        ({"slurmd": "", "slurmstepd": "slurmstepd: [sEKNKTV3WPV500.0]"}, []),
        ({}, []),
    ],
)
def test_a_process_that_outlives_its_slurm_job(jobs, daemons, states):
    for name, title in daemons.items():
        (jobs.rig.host.spawn(name).folder / "cmdline").write_text(title)
    jobs.start([0], 50, cgroup="0::/system.slice/slurmstepd.scope/job_42/step_0")
    for _ in range(4):
        jobs.run(1)
        jobs.rig.run(30)
    assert jobs.rig.alerts("LeftoverHolder") == states


@pytest.mark.parametrize(
    ("generation", "label", "states"), [("v6e", "4", []), ("7x", "4", []), ("v6e", "8", ["firing"])]
)
def test_fewer_chips_than_the_node_should_have(make_rig, generation, label, states):
    rig = make_rig(generation=generation)
    tell(rig, this_node=node_object(labels={f"{GKE}gke-accelerator-count": label}))
    rig.run(2)
    assert rig.alerts("ChipMissing") == states


def broken_host(make_rig):
    rig = without_vbar_agent(make_rig)
    tell(rig, this_node=node_object(labels={f"{GKE}gke-accelerator-count": "8"}))
    start(rig, cgroup=UNKNOWN_POD)
    rig.host.devices[0].unbind()
    return rig


def host_short_of_memory(make_rig):
    rig = make_rig()
    start(rig)
    rig.host.set_vbar_agent_memory(149 << 20)
    return rig


@pytest.mark.parametrize("mount", ["proc", "sys"])
@pytest.mark.parametrize(
    ("make_host", "names"),
    [
        (broken_host, ["VbarAgentMissing", "LeftoverHolder", "ChipUnbound", "ChipMissing"]),
        (host_short_of_memory, ["VbarAgentMemoryHigh", "MetricsHeld"]),
        (lambda make_rig: make_rig(chips=0), ["NoChips"]),
    ],
)
def test_losing_sight_of_the_host_is_no_all_clear(make_rig, make_host, names, mount):
    rig, firing = make_host(make_rig), {name: ["firing"] for name in names}
    rig.run(700)
    assert {name: rig.alerts(name) for name in names} == firing
    hidden = (rig.host.root / mount).rename(rig.host.root / "hidden")
    rig.run(400)
    assert rig.alerts("AgentBlind") == ["firing"]
    hidden.rename(rig.host.root / mount)
    rig.run(400)
    assert {name: rig.alerts(name) for name in names} == firing


def test_a_bad_link_is_remembered_after_its_job_until_a_reading_clears_it(rig):
    sound, reply = rig.vbar.reply, replies.host_metrics(4)
    reply.chips[1].health.links[2].score = 7
    rig.vbar.reply = reply.SerializeToString()
    rig.time.play(rig.host.crash(rig.reading_job()))
    rig.run(600)
    assert (rig.alerts("IciLinkUnhealthy"), "chip1.ici2.int scores 7" in rig.message("IciLinkUnhealthy")) == (
        ["firing"],
        True,
    )
    rig.vbar.reply = sound
    rig.reading_job()
    assert rig.alerts("IciLinkUnhealthy") == ["firing", "resolved"]


def test_a_new_exporter_does_not_call_a_bad_link_mended(rig):
    def written():
        writer = Mock()
        node = Node(conditions={HOST_CONDITION: ("True", "IciLinkUnhealthy")})
        write_host_condition(writer, Book(), rig.agent.exporter.snapshot(), node)
        return [call.args[2] for call in writer.condition.call_args_list]

    tell(rig)
    rig.time.play(rig.host.crash(rig.reading_job()))
    rig.run(200)
    assert written() == []
    rig.reading_job()
    assert written() == [("False", "Healthy")]


def test_the_condition_and_the_event_follow_the_host_and_not_the_job(node, run_half, api):
    def condition():
        patches = [
            body["status"]["conditions"][0] for _, resource, body in api.writes if resource != "events"
        ]
        return patches and (patches[-1]["type"], patches[-1]["status"], patches[-1]["reason"])

    api.objects["pods"] = [pod()]
    (node.job.process.folder / "cgroup").write_text(in_pod("train"))
    sensor, exporter = run_half("sensor"), run_half("exporter", *api.flags, "--host-condition")
    node.job.process.set_state("T")
    eventually(lambda: exporter.alerts("JobStopped") and condition() and api.watchers["pods"])
    api.writes.clear()
    assert eventually(condition) == ("TPUHostUnhealthy", "False", "Healthy")
    api.send("pods", "DELETED", pod())
    eventually(lambda: condition() == ("TPUHostUnhealthy", "True", "LeftoverHolder"))
    eventually(lambda: [b["reason"] for verb, _, b in api.writes if verb == "create"] == ["LeftoverHolder"])
    sensor.process.send_signal(signal.SIGSTOP)
    eventually(lambda: condition() == ("TPUHostUnhealthy", "Unknown", "SensorDown"))


def test_helm_test_fails_on_each_fault_of_a_host(node, run_agent):
    script = runpy.run_path(str(CHART / "files/check_agents.py"))
    assert script["HOST_FAULTS"] == {name for name in ALERTS if has_role(name, Role.HOST_CONDITION)}
    agent = run_agent(prefix=PATIENT)
    agent.page_when(lambda page: page.tensorcore)
    pods = [(f"agent-{n}", "node-1", f"127.0.0.1:{agent.port}") for n in range(25)]
    assert script["check_all"](pods, "http").endswith("All 25 agents are well.")
    node.host.devices[0].unbind()
    eventually(lambda: agent.alerts("ChipUnbound"))
    with pytest.raises(script["CheckError"], match="agent-0 on node-1: ChipUnbound"):
        script["check_all"](pods[:1], "http")


@pytest.mark.parametrize("why", ["paused", "short of memory"])
def test_the_vbar_agent_is_not_even_connected_to_while(rig, why):
    rig.backend.reach = Mock(return_value=Reach("It answers."))
    check = ReachCheck(rig.backend, rig.agent.sensor.report, rig.time.now, for_doctor=True)
    for troubled in (True, False):
        tell(rig, this_node=node_object(labels=PAUSE if troubled and why == "paused" else {}))
        rig.host.set_vbar_agent_memory((145 if troubled and why != "paused" else 40) << 20)
        rig.run(2)
        check.refresh()
        assert rig.backend.reach.called != troubled


def test_a_paused_node_does_not_call_a_vbar_agent_missing_that_it_may_not_look_for(make_rig):
    rig = without_vbar_agent(make_rig)
    tell(rig, this_node=node_object(labels=PAUSE))
    rig.run(600)
    assert rig.alerts("VbarAgentMissing") == []
    rig.host.start_vbar_agent()
    rig.run(40)
    rig.host.kill_vbar_agent()
    rig.run(600)
    assert rig.alerts("VbarAgentMissing") == ["firing"]
