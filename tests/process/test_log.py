import json
import os
from datetime import UTC, datetime

import pytest

from tests.support.api_server import pod
from tests.support.cluster import start, tell
from tpuguard.process.log import BACKLOG, Log, Notice, Severity, as_json, as_text

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
NOTICE = Notice("ChecksumError", Severity.ERROR, 'bad\n\x1b[2J"', "firing", "Wait.", 0, "node-1", "ml/train")


def test_a_json_line():
    line = as_json(NOTICE, NOON)
    assert line.isprintable()
    assert json.loads(line) == {
        "severity": "ERROR",
        "time": "2026-01-02T12:00:00.000Z",
        "message": NOTICE.message,
        "alert": "ChecksumError",
        "state": "firing",
        "action": "Wait.",
        "node": "node-1",
        "workload": "ml/train",
    }


def test_a_terminal_gets_text_with_no_escape_sequences():
    assert (
        as_text(NOTICE, NOON)
        == '12:00:00Z ERROR    ChecksumError firing on node-1 (ml/train): bad\\n\\x1b[2J" What to do: Wait.'
    )
    screen, terminal = os.openpty()
    Log(terminal, "auto").emit(NOTICE)
    assert b" ChecksumError firing on " in os.read(screen, 1000)


def test_a_blocked_stdout_blocks_nobody():
    reader, writer = os.pipe()
    log = Log(writer, "json")
    for _ in range(10 * BACKLOG):
        log.emit(NOTICE)
    log.close()
    assert json.loads(os.read(reader, 1000).splitlines()[0])["alert"] == "ChecksumError"


@pytest.mark.slow
def test_a_healthy_hour_is_a_few_lines(rig):
    rig.start_job()
    rig.run(3600)
    assert [notice.name for notice in rig.log] == [
        "GateHolding",
        "History",
        "GateHolding",
        "GateOpen",
        "RuntimeUnavailable",
    ]


@pytest.mark.slow
def test_a_lasting_fault_is_summarised(rig):
    rig.reading_job()
    rig.host.journal.fault = "checksum"
    rig.run(3700)
    first, summary = (notice for notice in rig.log if notice.name == "ChecksumError")
    assert (first.repeats, summary.repeats) == (0, rig.page.reads("checksum") - 1)


def test_a_flapping_fault_stays_firing_until_it_has_stopped(rig):
    rig.reading_job()
    for fault in ["checksum", ""] * 10:
        rig.host.journal.fault = fault
        rig.run_until_read()
    assert rig.alerts("ChecksumError") == ["firing", "resolved", "firing"]
    rig.run(610)
    assert (rig.log[-1].state, rig.log[-1].repeats) == ("resolved", 8)


@pytest.mark.slow
def test_a_job_in_a_crash_loop_cannot_flood_the_log(rig):
    began = rig.time.now()
    for _ in range(100):
        job = rig.start_job()
        rig.run(5)
        rig.time.play(rig.host.crash(job, memory_gib=20))
        rig.run(5)
    history = [notice for notice in rig.log if notice.name == "History"]
    # Starts and ends each have 30 lines at once, and then one a minute.
    assert len(rig.log) - len(history) == 12
    assert 60 < len(history) <= 2 * (31 + (rig.time.now() - began) / 60)
    rig.run(3600)
    assert "more times" in rig.log[-1].message


def test_an_unexpected_error_in_a_backend_backs_off(rig):
    rig.reading_job()
    rig.backend.read = lambda: 1 / 0
    rig.run(40)
    assert rig.page.holds == {"backoff"}
    assert "ZeroDivisionError" in rig.message("ReadsFailing")


def test_a_vbar_agent_in_a_crash_loop_is_one_alert_with_a_count(make_rig):
    rig = make_rig(node_name="node-1", no_kubernetes=True)
    tell(rig, pod())
    job = start(rig)
    for seconds_up in (5, 100, 400, 20, 200):
        rig.run(seconds_up)
        rig.host.kill_vbar_agent()
        rig.run(10)
        rig.host.start_vbar_agent()
    (alert,) = (each for each in rig.agent.exporter.status()["alerts"] if each["alert"] == "VbarAgentCrashed")
    assert (alert["count"], rig.alerts("VbarAgentCrashed")) == (5, ["firing"])
    rig.time.play(rig.host.crash(job))
    tell(rig)
    rig.run(700)
    first, last = (notice for notice in rig.log if notice.name == "VbarAgentCrashed")
    assert (last.state, "happened 5 times" in last.message) == ("resolved", True)
    assert {(line.node, line.workload) for line in (first, last)} == {("node-1", "ml/train")}
