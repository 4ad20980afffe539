"""What pods and the Node do to the gate and the labels."""

import contextlib

import pytest

from tests.support.api_server import node, pod
from tests.support.cluster import DELETED, GKE, ended_vbar_pod, lose_the_api, start, tell, vbar_pod
from tests.support.rig import BUSY
from tpuguard.sim.server import SimServer


@pytest.mark.parametrize(
    "cgroup", ["0::/../../poduid-{0}/c0{0}", "0::/kubepods-poduid_{0}.slice/cri-containerd-c0{0}.scope"]
)
def test_the_job_is_named(rig, cgroup):
    labels = {"jobset.sigs.k8s.io/jobset-name": "big", "a.io/queue": "gold", "secret": "x"}
    tell(rig, pod(labels=labels), pod("web", chips=0))
    start(rig, cgroup=cgroup)
    rig.run_until_read()
    assert [sample.labels for sample in rig.page.series("tpu_workload_info")] == [
        {
            "workload_namespace": "ml",
            "workload_pod": "train",
            "workload_container": "jax",
            "workload_jobset": "big",
            "workload_kind": "JobSet",
            "workload_name": "big",
            "label_a_io_queue": "gold",
        }
    ]
    assert rig.page.values("tpu_tensorcore_utilization_ratio", workload_pod="train") == BUSY
    lose_the_api(rig)
    assert rig.reads_during(300) >= 9
    assert "workload_pod" not in rig.page.text


def test_chips_shared_by_two_pods_are_given_to_neither(rig):
    tell(rig, pod("a", chips=2), pod("b", chips=2))
    start(rig, "a", devices=rig.host.devices[:2])
    start(rig, "b", devices=rig.host.devices[2:])
    rig.run_until_read()
    assert len(rig.page.series("tpu_workload_info")) == 2
    assert [s.labels for s in rig.page.series("tpu_tensorcore_utilization_ratio", chip="0")] == [
        {"chip": "0"}
    ]


def test_a_pod_that_has_not_opened_its_chips_is_shown_idle(rig):
    tell(rig, pod())
    rig.run(70)
    assert rig.page.values("tpu_duty_cycle_ratio", workload_pod="train") == [0] * 4


def test_a_terminating_holder_holds_for_as_long_as_it_has_the_chips(rig):
    start(rig)
    tell(rig, pod(**DELETED))
    assert rig.reads_during(1000) == 0
    assert rig.page.holds == {"pod_changing"}


@pytest.mark.parametrize("stuck", [{"state": "waiting"}, DELETED])
def test_a_stuck_pod_that_holds_no_chip_holds_for_ten_intervals(rig, stuck):
    start(rig)
    tell(rig, pod(), pod("stuck", **stuck))
    assert rig.reads_during(298) == 0
    assert rig.reads_during(4) == 1


def test_a_crash_looping_pod_does_not_hold_for_ever(rig):
    start(rig)
    for restarts in range(10):
        for state, seconds in (("running", 2), ("ended", 1), ("waiting", 100)):
            tell(rig, pod(), pod("looping", state=state, restarts=restarts))
            rig.run(seconds)
    assert len(rig.reads) > 20


def test_finished_pods_and_pods_without_tpus_hold_nothing(rig):
    finished, half_done = pod("old", state="ended", **DELETED), pod("sidecar-left", state="ended")
    finished["status"]["phase"], half_done["spec"]["restartPolicy"] = "Failed", "Never"
    start(rig)
    tell(rig, pod(), finished, half_done, pod("web", chips=0, state="waiting"))
    assert rig.reads_during(62) == 1


@pytest.mark.parametrize(
    ("this_node", "reason", "outlasts"),
    [
        (node(annotations={"tpuguard/pause": "True"}), "paused", True),
        (node(labels={"tpuguard/pause": "true"}), "paused", True),
        (node(labels={f"{GKE}active-node-maintenance": "ONGOING"}), "maintenance", False),
        (node(taints=[f"{GKE}impending-node-termination"]), "maintenance", False),
    ],
)
def test_holds_from_the_node(rig, this_node, reason, outlasts):
    start(rig)
    tell(rig, this_node=this_node)
    assert rig.reads_during(200) == 0
    assert rig.page.holds == {reason}
    lose_the_api(rig)
    assert (rig.reads_during(200) == 0) == outlasts


@pytest.mark.parametrize(
    ("labels", "generation", "capacity"),
    [
        ({"gke-tpu-accelerator": "tpu-v6e-slice", "gke-spot": "true"}, "v6e", "spot"),
        ({"gke-tpu-accelerator": "tpu-v5-lite-podslice", "gke-preemptible": "true"}, "v5e", "preemptible"),
        ({"gke-tpu-accelerator": "tpu7x", "reservation-name": "r"}, "7x", "reserved"),
        ({"gke-tpu-accelerator": "tpu-v5p-slice", "gke-flex-start": "true"}, "v5p", "flex-start"),
        ({"gke-tpu-accelerator": "tpu-v4-podslice", "gke-provisioning": "standard"}, "v4", "on-demand"),
    ],
)
def test_node_info(make_rig, labels, generation, capacity):
    rig = make_rig(chips=0)
    gke = {
        GKE + key: value for key, value in (labels | {"gke-nodepool": "p", "gke-tpu-topology": "2x2"}).items()
    }
    tell(rig, this_node=node(labels=gke | {"topology.kubernetes.io/zone": "z"}))
    expected = {"generation": generation, "topology": "2x2", "node_pool": "p", "zone": "z"}
    assert rig.page.value("tpu_node_info", capacity_type=capacity, **expected) == 1


def test_a_running_tpu_pod_with_no_visible_holder_is_blindness(make_rig):
    rig = make_rig(allow_idle_reads=True)
    tell(rig, pod())
    start(rig).process.remove()
    assert rig.reads_during(200) == 0
    assert (rig.page.holds, rig.alerts("AgentBlind")) == ({"blind"}, ["firing"])


def test_a_job_that_starts_slowly_and_is_reaped_before_its_reset_ends_raises_no_alert(make_rig):
    rig = make_rig(settle=900)
    tell(rig, pod())
    job = start(rig)
    rig.run_until_read()
    job.process.remove()
    rig.run(2)
    assert "blind" in rig.page.holds
    for device in job.devices:
        rig.time.play(rig.host.power_down(device))
    rig.run(60)
    assert [notice.name for notice in rig.log if notice.state and notice.name != "RuntimeUnavailable"] == []


def test_a_crash_loop_that_began_before_we_came_is_reported(rig):
    looping = ended_vbar_pod(9, 139)
    looping["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
    tell(rig, looping)
    rig.run(2)
    assert "Segfault" in rig.message("VbarAgentCrashed")


class TestTheMinimalProfile:
    @pytest.fixture
    def rig(self, make_rig, root):
        rig = make_rig(holders="pods")
        rig.start_job()
        (root / "proc").rename(root / "hidden")
        tell(rig, pod(), vbar_pod())
        rig.run_until_read()
        return rig

    def test_the_container_stands_in_for_the_holder(self, rig):
        assert rig.page.values("tpu_tensorcore_utilization_ratio", workload_pod="train") == BUSY
        tell(rig, pod(restarts=1), vbar_pod())
        assert rig.reads_during(59) == 0

    def test_it_is_blind_without_the_api(self, rig):
        lose_the_api(rig)
        assert rig.reads_during(200) == 0
        assert (rig.page.holds, rig.alerts("VbarAgentCrashed")) == ({"blind"}, [])

    def test_a_restart_of_the_vbar_container_is_a_crash_with_its_reason(self, rig):
        killed = vbar_pod(restarts=1)
        killed["status"]["containerStatuses"][0]["lastState"] = {
            "terminated": {"exitCode": 137, "reason": "OOMKilled"}
        }
        tell(rig, pod(), killed)
        rig.run(2)
        assert "OOMKilled" in rig.message("VbarAgentCrashed")
        assert rig.page.value("tpuguard_vbar_agent_container_restarts", last_reason="OOMKilled") == 1


class TestTheMinimalProfileTrustsEnableOnlyOnceItHasMoved:
    def test_a_job_whose_enable_stays_at_0_is_not_shown_as_idle(self, make_rig):
        rig = make_rig(holders="pods")
        tell(rig)
        rig.run(70)
        assert rig.page.tensorcore == [0] * 4
        tell(rig, pod())
        assert rig.reads_during(200) == 0
        assert rig.page.tensorcore == []

    def test_a_pod_that_has_not_opened_its_chips_is_idle_once_enable_is_known_to_move(self, make_rig):
        rig = make_rig(holders="pods")
        tell(rig, pod())
        rig.time.play(rig.host.close(rig.reading_job()))
        assert rig.reads_during(200) == 0
        assert rig.page.tensorcore == [0] * 4

    def test_chips_whose_enable_idles_at_1_are_read_only_once_opened(self, make_rig):
        rig = make_rig(holders="pods", idle_enable=1)
        tell(rig, pod())
        assert rig.reads_during(200) == 0
        assert "nothing shows that it has opened" in rig.message("AgentBlind")
        rig.start_job()
        assert rig.reads_during(62) == 1

    def test_a_job_that_was_there_first_is_read_once_its_port_answers(self, make_rig, root):
        rig = make_rig(holders="pods", runtime_address=f"unix://{root}/port")
        rig.start_job()
        rig.stop_agent(rig.agent)
        rig.agent = rig.start_agent()
        tell(rig, pod())
        rig.agent.ask_jobs()
        assert rig.reads_during(200) == 0
        with contextlib.closing(SimServer(f"unix://{root}/port", {})):
            rig.agent.ask_jobs()
        assert rig.reads_during(62) == 1
