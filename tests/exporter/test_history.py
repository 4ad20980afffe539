"""What a node remembers."""

import json

import pytest

from tests.support.api_server import pod
from tests.support.cluster import lose_the_api, start, tell
from tests.support.process import eventually
from tpuguard.exporter.history.keeper import HISTORY
from tpuguard.sim.node import play


def subjects(history, *kinds):
    return [(each["kind"], each["subject"]) for each in history["events"] if each["kind"] in kinds]


def test_a_jobs_life_and_a_crash(rig):
    tell(rig, pod(labels={"jobset.sigs.k8s.io/jobset-name": "big"}))
    rig.run(10)
    job = start(rig)
    rig.host.spawn("tpu-top")
    rig.agent.sensor.collectors.refresh()
    rig.host.set_vbar_agent_memory(149 << 20)
    rig.run(90)
    rig.host.kill_vbar_agent()
    lose_the_api(rig)
    rig.run(5)
    rig.time.play(rig.host.crash(job))
    rig.run(6)
    history = rig.history()
    assert (history["version"], history["incomplete"]) == (1, [])
    assert subjects(history, "started", "job_start", "collector", "vbar_agent_crash", "job_end") == [
        ("started", "sensor"),
        ("job_start", "ml/train"),
        ("collector", "tpu-top"),
        ("vbar_agent_crash", "vbar_control_agent"),
        ("job_end", "ml/train"),
    ]
    by_kind = {each["kind"]: each for each in history["events"]}
    crash = by_kind["vbar_agent_crash"]
    assert (crash["time"], crash["memory_bytes"]) == ("2026-01-02T12:01:41.000Z", 149 << 20)
    assert (by_kind["job_end"]["jobset"], "149 of 150 MiB" in crash["message"]) == ("big", True)
    assert sum(each["count"] for each in history["events"] if each["kind"] == "reset") == 8
    assert ("hold", "vbar_agent_memory") in subjects(history, "hold")
    assert ("alert", "VbarAgentCrashed") in subjects(history, "alert")
    assert subjects(rig.history("?since=9"), "job_start", "job_end") == [("job_end", "ml/train")]
    assert rig.agent.exporter.routes("/history?since=1h", {}).status == 400


@pytest.mark.slow
def test_a_crash_loop_is_bounded_and_pushes_out_nothing_else(rig):
    rig.run(2)
    rig.host.kill_vbar_agent()
    for _ in range(130):
        job = rig.start_job(name="\N{SNOWMAN}" * 5)
        rig.run(2)
        rig.time.play(rig.host.crash(job))
        rig.run(2)
    history = rig.history()
    starts = subjects(history, "job_start")
    assert (len(starts), "pid 3" in starts[0][1], f"pid {job.process.pid}" in starts[-1][1]) == (
        100,
        True,
        True,
    )
    assert ("job_start" in history["incomplete"], len(subjects(history, "vbar_agent_crash"))) == (True, 1)
    rig.stop_agent(rig.agent)
    rig.run(24 * 3600 + 1)
    assert rig.history()["events"] == []


def test_it_survives_a_restart_of_either_half_and_misses_no_crash(node, run_half, root):
    def history():
        return json.load(exporter.get("/history"))

    sensor, exporter = run_half("sensor"), run_half("exporter")
    eventually(lambda: subjects(history(), "job_start"))
    saved = root / "state/exporter" / HISTORY.name
    eventually(lambda: saved.exists() and "job_start" in saved.read_text())
    exporter.stop()
    node.host.kill_vbar_agent()
    exporter = run_half("exporter")
    eventually(lambda: subjects(history(), "vbar_agent_crash"))
    sensor.stop()
    run_half("sensor")
    eventually(lambda: len(subjects(history(), "started")) == 2)
    play(node.host.crash(node.job), speed=1000)
    eventually(lambda: subjects(history(), "job_end"))
    kinds = [kind for kind, _ in subjects(history(), "job_start", "vbar_agent_crash", "job_end")]
    assert kinds == ["job_start", "vbar_agent_crash", "job_end"]


def test_a_damaged_file_is_a_stated_gap(node, run_half, root):
    (root / "state/exporter").mkdir(parents=True)
    (root / "state/exporter" / HISTORY.name).write_text('{"version": 1')
    run_half("sensor")
    exporter = run_half("exporter")
    eventually(lambda: subjects(json.load(exporter.get("/history")), "job_start"))
    history = json.load(exporter.get("/history"))
    assert (subjects(history, "gap"), "job_end" in history["incomplete"]) == ([("gap", "")], True)
