"""`kubectl tpuguard fleet` on a real cluster and Prometheus, by a user who has only the chart's role."""

import json
import time

import pytest

from tests.e2e.kubectl import Pod, container, until
from tests.e2e.oncall import User
from tests.e2e.release import helm, install

# Its name is enough for it to be taken for W&B's helper.
COLLECTOR = "import ctypes, time; ctypes.CDLL(None).prctl(15, b'wandb-symon'); time.sleep(600)"


@pytest.fixture
def owner(tmp_path):
    return User("owner", tmp_path)


def ask(user, *options):
    result = user.tpuguard("fleet", "--output=json", *options)
    return result.returncode, json.loads(result.stdout or "null")


def test_it_follows_a_rollout(node, owner, request):
    assert owner.tpuguard("fleet").returncode == 3
    install(*owner.slice_role, "nodeSelector.nowhere=yes", runs=False)
    assert until(lambda: ask(owner)[1])["nodes"][0]["gaps"] == ["no_agent"]

    install(*owner.slice_role, "observeOnly=true")
    until(lambda: ask(owner)[1]["nodes"][0]["gaps"] == ["observe_only", "low_memory_limit"])

    install(*owner.slice_role)
    until(lambda: ask(owner)[0] == 0)

    request.addfinalizer((collector := Pod("tracker")).delete)
    collector.create({"containers": [container("main", "python", "-c", COLLECTOR)]})
    until(lambda: ask(owner)[0] == 1)
    assert "wandb in Pod default/tracker, on 1 node" in owner.tpuguard("fleet").stdout
    assert "wandb" in helm("test", "tpuguard", "--logs").stdout


def test_it_adds_up_a_jobs_chip_hours_and_restarts(node, owner, start_prometheus):
    # A counter must be scraped within two intervals of its first appearance.
    install(*owner.slice_role, "interval=2s", "kubernetes.podLabels={kueue.x-k8s.io/queue-name}")
    prometheus = start_prometheus()
    until(lambda: prometheus.query("tpuguard_build_info"))
    least = most = 0
    for _ in range(2):
        began = time.monotonic()
        job = node.start_job(duty=80)
        ready = time.monotonic()
        time.sleep(12)
        least += time.monotonic() - ready
        job.delete()
        most += time.monotonic() - began
    time.sleep(6)

    code, report = ask(owner, "--since=10m", "--prometheus", f"http://{prometheus.address}")
    (job,) = report["cost"]["jobs"]
    assert (code, job["kind"], job["name"], job["restarts"]) == (0, "JobSet", "llama", 1)
    assert job["labels"] == {"label_kueue_x_k8s_io_queue_name": "research"}
    assert least - 4 < 3600 * job["chip_hours"] / 4 < most + 4
    assert job["phases"]["busy"] / job["phases"]["waiting"] == pytest.approx(78.5 / 21.5, rel=0.5)
    assert 0 < report["cost"]["coverage"] < 0.4
