"""The promises of docs/safety.md. test_promises_on_threads.py has those that depend on real threads."""

import os
import shutil
import sys

import pytest

from tests.support.process import PATIENT, eventually
from tests.support.rig import BUSY, least_gap
from tpuguard.wire import GET_HOST_METRICS


class TestNoReadUnlessTheGateIsOpen:
    def test_a_dying_holder_is_not_read(self, rig):
        job = rig.reading_job()
        next(rig.host.crash(job))
        assert rig.reads_during(300) == 0
        assert "holder_exiting" in rig.page.holds

    def test_the_look_comes_after_the_backend_is_ready(self, rig):
        job = rig.reading_job()
        dying = rig.host.crash(job, memory_gib=1000)
        rig.backend.prepare = lambda: rig.time.sleep(min(next(dying), 0.01))
        assert rig.reads_during(90) == 0

    def test_a_look_that_has_grown_old_permits_nothing(self, rig, monkeypatch):
        rig.reading_job()
        readlink = os.readlink
        with monkeypatch.context() as patch:
            patch.setattr(os, "readlink", lambda path: rig.time.sleep(0.05) or readlink(path))
            assert rig.reads_during(80) == 0
        assert "too long to trust" in rig.message("ReadsFailing")
        assert rig.reads_during(30) == 1

    @pytest.mark.parametrize("lead", [0.001, 0.2, 0.9, 1.0, 1.2])
    def test_a_crash_just_before_a_read_is_due_is_seen(self, rig, lead):
        job = rig.reading_job()
        rig.time.start(rig.host.crash(job), after=rig.until_next_read() - lead)
        assert rig.reads_during(120) == 0


class TestReadsAreAnIntervalApart:
    def test_from_the_end_of_a_slow_read(self, rig):
        rig.vbar.read_seconds = 4
        rig.reading_job()
        assert rig.reads_during(340) >= 9
        assert least_gap(rig.reads) >= 30 - 1e-6

    def test_across_a_crash_loop_of_the_agent(self, make_rig):
        rig = make_rig(settle=10)
        rig.start_job()
        for _ in range(5):
            rig.run_until_read()
            rig.stop_agent(rig.agent)
            rig.agent = rig.start_agent()
        assert least_gap(rig.reads) >= 30

    def test_with_a_second_agent_and_when_it_takes_over(self, make_rig):
        rig = make_rig(settle=10)
        rig.reading_job()
        rig.run(7)
        first, rig.agent = rig.agent, rig.start_agent()
        rig.run(200)
        assert rig.page.holds == {"duplicate_agent"}
        rig.run_until_read()
        rig.stop_agent(first)
        rig.run_until_read()
        assert rig.page.tensorcore == BUSY
        assert least_gap(rig.reads) >= 30 - 1e-6

    def test_under_scrapes_and_failures_and_only_one_method_is_sent(self, node, run_agent):
        agent = run_agent()
        agent.page_when(lambda page: page.reads("ok") >= 3)
        node.host.journal.fault = "error"
        agent.page_when(lambda page: page.reads("error") >= 2)
        agent.stop()
        assert least_gap(node.host.journal.reads()) >= 0.2
        assert node.vbar_server.methods_called == {GET_HOST_METRICS}


class TestAWrongValueIsAbsent:
    @pytest.mark.parametrize(
        ("fault", "outcome"),
        [("checksum",) * 2, ("garbage", "invalid"), ("out-of-range", "invalid"), ("missing-chip", "invalid")],
    )
    def test_after_a_corrupt_reply(self, rig, fault, outcome):
        rig.reading_job()
        assert rig.page.tensorcore == BUSY
        rig.host.journal.fault = fault
        rig.run_until_read()
        assert rig.page.tensorcore == []
        assert rig.page.reads(outcome) == 1

    def test_after_a_change_during_the_read(self, rig):
        job = rig.reading_job()
        rig.time.start(rig.host.crash(job), after=rig.until_next_read() + 0.001)
        rig.run_until_read()
        assert rig.page.reads("raced") == 1
        assert rig.page.tensorcore == []

    def test_after_three_missed_turns(self, rig):
        rig.reading_job()
        rig.host.journal.fault = "error"
        rig.run(85)
        assert rig.page.tensorcore == BUSY
        rig.run(6)
        assert rig.page.tensorcore == []
        assert rig.page.reads("error") >= 1

    def test_once_the_job_that_it_describes_has_gone(self, rig):
        next(rig.host.crash(rig.reading_job()))
        rig.run(1)
        assert rig.page.tensorcore == []

    def test_idle_zeros_too_when_the_loop_has_stopped_looking(self, rig):
        rig.run(70)
        assert rig.page.tensorcore == [0] * 4
        rig.stop_agent(rig.agent)
        rig.run(91)
        assert (rig.page.tensorcore, rig.page.holds) == ([], {"blind"})


def test_no_device_is_opened_and_only_a_halfs_own_folder_is_written(node, run_half, root, tmp_path):
    def audited(half):
        hook = f"""
import os, runpy, sys, threading
log = os.open({str(tmp_path / half)!r}, os.O_WRONLY | os.O_CREAT)
note = lambda a: f"{{threading.current_thread().name}} {{a[2]}} {{a[0]}}\\n".encode()
sys.addaudithook(lambda event, a: event == "open" and not isinstance(a[0], int) and os.write(log, note(a)))
sys.argv = sys.argv[3:]
runpy.run_module("tpuguard", run_name="__main__")
"""
        return run_half(half, prefix=[sys.executable, "-B", "-c", hook])

    halves, holder = [audited("sensor"), audited("exporter")], f"{node.job.process.folder}/"
    halves[1].page_when(lambda page: page.reads("ok") >= 3)
    # The search for collectors examines a holder once, when it has settled.
    eventually(
        lambda: all(f"{holder}{name}" in (tmp_path / "sensor").read_text() for name in ("maps", "environ"))
    )
    for half in halves:
        half.stop()
    opened = {
        half: [line.split(" ", 2) for line in (tmp_path / half).read_text().splitlines()]
        for half in ("sensor", "exporter")
    }
    for half, files in opened.items():
        # These are opened by their bare names, in the folder that the half keeps open.
        names = ["state.json"] if half == "sensor" else ["directions.json", "history.json"]
        written = {path for _, flags, path in files if int(flags) & os.O_ACCMODE}
        assert written == {"lock", *(f"{name}.new" for name in names)}
        assert {"lock", *names} <= set(os.listdir(root / "state" / half))
        assert [path for _, _, path in files if "/dev/" in path] == []
    assert [
        path for _, _, path in opened["exporter"] if path.startswith((f"{root}/sys", f"{root}/proc"))
    ] == []
    in_sysfs = {
        os.path.basename(path) for _, _, path in opened["sensor"] if path.startswith(f"{root}/sys/bus")
    }
    assert in_sysfs == {"devices", "vendor", "device", "enable"}
    of_holder = [
        (thread, os.path.basename(path)) for thread, _, path in opened["sensor"] if path.startswith(holder)
    ]
    slow = [
        (thread, name) for thread, name in of_holder if name not in ("stat", "status", "schedstat", "cgroup")
    ]
    assert sorted(slow) == [("collectors", "cmdline"), ("collectors", "maps"), ("holders", "environ")]


class TestABlindAgentHolds:
    @pytest.mark.parametrize("folder", ["sys/bus/pci/devices", "sys/bus/pci/devices/0000:00:05.0/enable"])
    def test_without_sysfs_and_then_recovers(self, make_rig, root, folder):
        rig = make_rig(allow_idle_reads=True)
        rig.reading_job()
        (root / folder).rename(root / "away")
        assert rig.reads_during(200) == 0
        assert rig.page.holds == {"blind"}
        assert rig.page.value("tpu_chips") is None
        (root / "away").rename(root / folder)
        assert rig.reads_during(59) == 0
        rig.run_until_read()
        assert rig.alerts("AgentBlind") == ["firing", "resolved"]

    def test_when_procfs_denies_it(self, make_rig, monkeypatch):
        rig = make_rig(allow_idle_reads=True)
        scandir = os.scandir

        def deny(path):
            if str(path).endswith("/fd"):
                raise PermissionError(13, "Permission denied")
            return scandir(path)

        monkeypatch.setattr(os, "scandir", deny)
        rig.start_job()
        assert rig.reads_during(200) == 0
        assert (rig.page.holds, rig.page.tensorcore) == ({"blind"}, [])

    def test_but_a_missing_optional_signal_holds_nothing(self, rig, root):
        rig.host.kill_vbar_agent()
        shutil.rmtree(root / "sys/fs")
        rig.reading_job()
        assert rig.page.tensorcore == BUSY
        assert rig.page.value("tpuguard_signal_available", signal="vbar_agent") == 0


class TestProbesDependOnTheLoopAlone:
    def test_with_no_host_files_at_all(self, run_agent):
        agent = run_agent()
        assert "blind" in agent.page.holds
        assert [agent.get(path).status for path in ("/healthz", "/readyz")] == [200, 200]

    def test_while_a_read_hangs(self, node, run_agent):
        node.host.journal.fault = "hang"
        agent = run_agent(prefix=PATIENT)
        eventually(node.host.journal.reads)
        next(node.host.crash(node.job))
        page = agent.page_when(lambda page: "holder_exiting" in page.holds)
        assert sum(page.values("tpuguard_reads_total")) == 0
        assert [agent.get(path).status for path in ("/healthz", "/readyz")] == [200, 200]

    def test_a_stuck_loop_fails_them(self, rig):
        assert rig.agent.exporter.routes("/healthz", {}).status == 200
        rig.stop_agent(rig.agent)
        rig.run(61)
        assert rig.agent.exporter.routes("/healthz", {}).status == 503
