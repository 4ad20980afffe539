"""What each half makes of the other's file, whatever is in it."""

import contextlib
import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.needs import need_root
from tpuguard.exporter.wiring import Exporter
from tpuguard.kube.cluster import Cluster
from tpuguard.model.look import Lock
from tpuguard.model.state import Directions, Missing, PodState, TpuContainer
from tpuguard.process.errors import SetupError
from tpuguard.sensor import gate
from tpuguard.sensor.wiring import Sensor
from tpuguard.wire.state_files import DIRECTIONS, REPORT, Reader, Writer


@pytest.fixture
def written(root):
    with contextlib.closing(Writer(root, DIRECTIONS)) as writer:
        writer.write(Directions(time=0))
    assert Reader(root, DIRECTIONS).read() == Directions(time=0)
    return root / "exporter/directions.json"


def step_for(rig, exporter, seconds):
    for _ in range(seconds):
        rig.run(1)
        exporter.step()


def edit(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def link(path):
    path.symlink_to(path.rename(path.with_name("real")))


def pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (edit(version=2, body="new"), "is of version 2, and this tpuguard reads version 1"),
        (edit(version="1"), "damaged"),
        (edit(boot="earlier"), "before the host last started"),
        (edit(body={"time": 0, "paused": "no"}), "$.paused"),
        (edit(body={"time": 0, "pods": [{"uid": "a"}] * 513}), "<= 512"),
        (edit(body={"time": 10**6}), "has not written its file"),
        (edit(padding="x" * 2**17), "over the limit of 131072 bytes"),
        (lambda path: os.truncate(path, 2**40), "over the limit"),
        (lambda path: path.write_text('{"x":' + "[" * 100_000), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(b'{"version": 1, "boot": "\xff"}'), "damaged"),
        (link, "link"),
        (lambda path: link(path.parent), "cannot be read"),
        (pipe, "special file"),
    ],
)
def test_a_bad_file_is_a_hold_with_its_cause(rig, root, written, spoil, words):
    rig.stop_agent(rig.agent)
    rig.start_job()
    spoil(written)
    sensor = Sensor(rig.settings, Reader(root, DIRECTIONS).read, clock=rig.time.now, backend=rig.backend)
    with contextlib.closing(sensor):
        for _ in range(80):
            rig.run(sensor.step())
        assert (sensor.report().holds, rig.reads) == ({"no_exporter"}, [])
        assert words in sensor.report().exporter_problem


CONTAINERS = st.lists(
    st.builds(TpuContainer, st.just("c"), st.text(max_size=2), st.integers(1, 4)), max_size=2
)
TIMES = st.floats(-1e3, 1e3) | st.floats(allow_nan=False, allow_infinity=False)
FLAG = st.booleans()
PODS = st.builds(PodState, st.text(max_size=2), FLAG, FLAG, st.none() | TIMES, CONTAINERS.map(tuple), FLAG)
ANY_DIRECTIONS = st.builds(
    Directions, time=TIMES, informed=FLAG, paused=FLAG, pods=st.none() | st.lists(PODS).map(tuple)
)


def test_no_directions_open_a_gate_that_the_host_has_closed(rig):
    closed = [rig.agent.sensor.loop.state[0]]
    job = rig.reading_job()
    closed.append(rig.agent.sensor.loop.state[0])
    next(rig.host.crash(job))
    for seconds in (1, 100):
        rig.run(seconds)
        closed.append(rig.agent.sensor.loop.state[0])

    @settings(max_examples=200)
    @given(st.sampled_from(closed), ANY_DIRECTIONS)
    def check(before, directions):
        after = gate.observe(before, before.look, directions)
        assert gate.reasons(after, after.look.time)
        assert (after.not_before, after.policy) == (before.not_before, before.policy)
        assert after.settled_at >= before.settled_at

    check()


def test_a_report_survives_its_file_and_is_believed_for_under_five_seconds(rig, root):
    rig.host.spawn("tpu-top")
    rig.reading_job()
    rig.agent.sensor.collectors.refresh()
    with contextlib.closing(Writer(root, REPORT)) as writer:
        writer.write(rig.agent.sensor.report())
    assert Reader(root, REPORT).read() == rig.agent.sensor.report()
    exporter = Exporter(rig.settings, rig.log.append, Reader(root, REPORT).read, clock=rig.time.now)
    assert exporter.snapshot().reply
    rig.run(4.01)
    assert (exporter.snapshot().reply, exporter.snapshot().samples) == (None, ())


def test_an_alert_does_not_resolve_because_the_sensor_died(rig):
    rig.host.devices[0].unbind()
    rig.run(2)
    rig.stop_agent(rig.agent)
    step_for(rig, rig.agent.exporter, 10)
    assert (rig.alerts("ChipUnbound"), rig.alerts("SensorDown")) == (["firing"], ["firing"])
    assert "it was stopped" in rig.message("SensorDown")


def test_an_exporter_that_has_heard_nothing_claims_no_pace(rig):
    exporter = Exporter(rig.settings, rig.log.append, lambda: Missing("no file"), clock=rig.time.now)
    for seconds, alerts in ((9, []), (2, ["firing"])):
        step_for(rig, exporter, seconds)
        assert rig.alerts("SensorDown") == alerts
    assert b"tpuguard_interval_seconds" not in exporter.routes("/metrics", {}).body


def test_a_writer_refuses_a_link_in_place_of_its_folder(root):
    (root / "elsewhere").mkdir()
    (root / "sensor").symlink_to("elsewhere")
    with pytest.raises(SetupError, match="cannot write to --state-dir"):
        Writer(root, REPORT)
    assert list((root / "elsewhere").iterdir()) == []


def test_a_writer_refuses_a_folder_that_another_user_made(root):
    need_root()
    (root / "sensor").mkdir()
    os.chown(root / "sensor", 1234, 1234)
    with pytest.raises(SetupError, match="another user"):
        Writer(root, REPORT)


def test_a_writers_folder_is_readable_under_any_umask_and_is_made_again_when_lost(root):
    state, umask = root / "state", os.umask(0o077)
    try:
        with contextlib.closing(Writer(state, DIRECTIONS)) as writer:
            shutil.rmtree(state)
            writer.write(Directions(time=1))
            with pytest.raises(SetupError, match="another exporter"):
                Writer(state, DIRECTIONS)
    finally:
        os.umask(umask)
    assert Reader(state, DIRECTIONS).read() == Directions(time=1)
    assert [path.stat().st_mode & 0o777 for path in (state, state / "exporter")] == [0o755, 0o755]


@pytest.mark.parametrize("first", [True, False])
def test_a_sensor_that_is_told_to_observe_lets_go_of_the_nodes_lock(rig, first):
    told = {"observe_only": False}
    if first:
        rig.stop_agent(rig.agent)
    sensor = Sensor(
        rig.settings, lambda: Directions(time=rig.time.now(), **told), clock=rig.time.now, backend=rig.backend
    )
    with contextlib.closing(sensor):
        assert sensor.report().look.lock is (Lock.OURS if first else Lock.TAKEN)
        told["observe_only"] = True
        sensor.step()
        assert "duplicate_agent" not in sensor.report().holds
        rig.agent = rig.start_agent()
        rig.reading_job()


def test_waiting_for_the_first_list_of_pods_is_not_blindness(make_rig):
    rig = make_rig(holders="pods")
    rig.cluster = Cluster(awaited=True)
    rig.run(20)
    assert rig.alerts("AgentBlind") == []
    rig.cluster = Cluster()
    rig.run(20)
    assert rig.alerts("AgentBlind") == ["firing"]


def test_a_freeze_of_both_halves_is_no_alert(rig):
    report = rig.agent.sensor.report()
    exporter = Exporter(rig.settings, rig.log.append, lambda: report, clock=rig.time.now)
    exporter.step()
    rig.run(60)
    exporter.step()
    assert (rig.alerts("SensorDown"), exporter.snapshot().samples) == ([], ())
    step_for(rig, exporter, 5)
    assert rig.alerts("SensorDown") == ["firing"]
