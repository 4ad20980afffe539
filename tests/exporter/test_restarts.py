"""After a restart of either half, "I was not looking" never reads as "nothing happened"."""

import contextlib
import json
import random
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from uuid import UUID

import pytest

from tests.exporter.test_crashes import ended
from tests.support.api_server import pod
from tests.support.cluster import DELETED, start, tell, vbar_pod
from tests.support.halves import Halves
from tests.support.rig import NOON
from tpuguard.exporter import metrics, prometheus
from tpuguard.exporter.alerts.book import firing
from tpuguard.kube.cluster import Cluster
from tpuguard.model.look import place_of
from tpuguard.sensor.host.procfs import Procfs


@pytest.fixture
def make_halves(root):
    made = []
    yield lambda **options: made.append(Halves(root, **options)) or made[-1]
    for each in made:
        each.kill_sensor()


@pytest.fixture
def halves(make_halves):
    return make_halves()


def seconds(text):
    return datetime.fromisoformat(text).timestamp() - NOON


def span(event):
    return seconds(event.get("earliest", event["time"])), seconds(event["time"])


def restart_vbar_agent(halves):
    halves.host.kill_vbar_agent()
    process = halves.host.start_vbar_agent()
    process.start_time = int(halves.time.now() * 100) + 1
    process.set_state("S")
    return process


@pytest.mark.parametrize("both", [False, True], ids=["the sensor", "both halves"])
@pytest.mark.parametrize("pod_replaced", [False, True])
def test_the_vbar_agent_is_replaced_while_the_sensor_restarts(halves, both, pod_replaced):
    tell(halves, vbar_pod())
    halves.run(100)
    halves.kill_sensor()
    if both:
        halves.kill_exporter()
    halves.run(20)
    restart_vbar_agent(halves)
    tell(
        halves,
        pod("other", chips=0, container="vbar-control-agent") if pod_replaced else vbar_pod(restarts=1),
    )
    halves.run(20)
    halves.start_sensor()
    if both:
        halves.start_exporter()
    halves.run(15)
    found = [span(each) for each in halves.events("vbar_agent_crash")]
    assert [earliest <= 120 <= time < 121 for earliest, time in found] == [True] * (not pod_replaced)
    assert halves.alerts("VbarAgentCrashed") == ["firing"] * (not pod_replaced)
    assert "vbar_agent_crash" in halves.history()["incomplete"]
    halves.run(100)
    assert halves.history("?since=60")["incomplete"] == []


AWAITED = Cluster(awaited=True, watched=True)


def crashes(halves):
    return halves.page.value("tpuguard_vbar_agent_crashes_total"), halves.alerts("VbarAgentCrashed")


def after_an_old_crash(halves):
    tell(halves, vbar_pod())
    halves.run(10)
    halves.host.kill_vbar_agent()
    tell(halves, ended(137))
    halves.run(2)
    halves.host.start_vbar_agent()
    tell(halves, ended(137, restarted=True))
    halves.run(800)
    return halves


@pytest.mark.parametrize("holders", ["pods", "procfs"])
def test_a_rollout_that_awaits_its_verdict_does_not_raise_an_old_crash_again(make_halves, holders):
    halves = after_an_old_crash(make_halves(holders=holders))
    halves.host.kill_vbar_agent()
    item = vbar_pod(restarts=1, **DELETED)
    item["status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": 143}}
    tell(halves, item)
    halves.run(4)
    tell(halves)
    halves.run(20)
    assert crashes(halves) == (1, ["firing", "resolved"])


def test_a_sensor_that_has_yet_to_find_the_process_does_not_raise_an_old_crash_again(make_halves):
    halves = after_an_old_crash(make_halves(holders="pods"))
    halves.kill_sensor()
    known, halves.cluster = halves.cluster, AWAITED
    halves.start_exporter()
    halves.run(1)
    halves.start_sensor()
    halves.run(3)
    halves.cluster = known
    halves.run(20)
    assert crashes(halves) == (1, ["firing", "resolved"])


@pytest.mark.parametrize("crash", [False, True])
def test_a_new_exporter_asks_kubernetes_before_it_judges_an_end_that_was_waiting(halves, crash):
    tell(halves, vbar_pod())
    halves.run(30)
    restart_vbar_agent(halves)
    halves.run(3)
    halves.kill_exporter()
    halves.run(100)
    halves.cluster = AWAITED
    halves.start_exporter()
    halves.run(2)
    tell(halves, *[ended(137, restarted=True)] * crash)
    halves.run(20)
    assert crashes(halves) == (int(crash), ["firing"] * crash)


def test_a_crash_is_counted_while_the_first_exporter_awaits_kubernetes(halves):
    halves.cluster = AWAITED
    halves.run(5)
    restart_vbar_agent(halves)
    halves.run(10)
    tell(halves, ended(139, restarted=True))
    halves.run(12)
    assert crashes(halves) == (1, ["firing"])


def test_a_crash_raises_its_alert_while_the_sensor_is_down(halves):
    tell(halves, vbar_pod())
    halves.run(30)
    halves.host.kill_vbar_agent()
    halves.run(2)
    halves.kill_sensor()
    halves.run(12)
    assert crashes(halves) == (1, ["firing"])
    halves.host.start_vbar_agent()
    halves.run(700)
    assert crashes(halves) == (1, ["firing"])
    halves.start_sensor()
    halves.run(5)
    assert crashes(halves) == (1, ["firing", "resolved"])


def test_a_crash_raises_its_alert_though_a_rollout_is_judged_with_it(halves):
    tell(halves, vbar_pod())
    halves.run(30)
    halves.kill_exporter()
    (restart_vbar_agent(halves).folder / "cgroup").write_text(f"0::/pod{UUID(int=1)}/{'a' * 64}")
    halves.run(5)
    restart_vbar_agent(halves)
    halves.run(5)
    tell(halves, ended(139))
    halves.start_exporter()
    halves.run(20)
    assert crashes(halves) == (1, ["firing"])


def fail(*_):
    raise OSError(24, "Too many open files")


@pytest.mark.parametrize("method", ["process", "pids"])
def test_a_new_sensors_search_that_fails_invents_no_crash(halves, monkeypatch, method):
    tell(halves, vbar_pod())
    halves.run(100)
    # Only the search for the vBAR agent fails, so the sensor is not blind.
    broken = type("Broken", (Procfs,), {method: fail})
    monkeypatch.setattr("tpuguard.sensor.host.vbar_agent.Procfs", broken)
    halves.start_sensor()
    halves.run(20)
    delattr(broken, method)
    halves.run(2)
    assert (crashes(halves), bool(halves.report.look.vbar_agent)) == ((0, []), True)


def test_a_nested_control_group_names_the_innermost_pod_and_container():
    outer, inner = (f"pod{UUID(int=n)}/{str(n) * 64}" for n in (1, 2))
    assert place_of(f"0::/kubepods/{outer}/kubepods/{inner}") == (str(UUID(int=2)), "2" * 64)


@contextlib.contextmanager
def procfs_lost(halves, how="empty"):
    proc, hidden, reads = halves.host.root / "proc", halves.host.root / "hidden", len(halves.reads)
    proc.rename(hidden)
    if how == "empty":
        proc.mkdir()
    elif how == "unreadable":
        # No file's mode would stop root, but a link to itself does.
        proc.symlink_to("proc")
    halves.run(3)
    assert "blind" in halves.page.holds
    yield
    assert (halves.page.holds, len(halves.reads)) == ({"blind"}, reads)
    if how == "unreadable":
        proc.unlink()
    hidden.rename(proc)


@pytest.mark.parametrize(
    ("how", "restart"),
    [("gone", None), ("empty", None), ("unreadable", None), ("empty", "sensor"), ("empty", "exporter")],
)
def test_a_lost_procfs_is_a_gap_and_no_crash_no_jobs_end_and_no_all_clear(halves, how, restart):
    start(halves).process.set_state("T")
    halves.host.spawn("tpu-top")
    halves.run(100)
    with procfs_lost(halves, how):
        if restart:
            getattr(halves, f"start_{restart}")()
        halves.run(400)
    assert halves.reads_during(100) > 0
    kinds = [each["kind"] for each in halves.events("job_start", "job_end", "vbar_agent_crash", "gap")]
    assert (kinds, crashes(halves)) == (["job_start", "gap"], (0, []))
    assert [earliest < 101 < 503 < time for earliest, time in map(span, halves.events("gap"))] == [True]
    assert [each["subject"] for each in halves.events("alert_resolved")] == ["AgentBlind"]


def test_an_idle_host_is_blind_as_soon_as_it_loses_procfs(make_halves):
    halves = make_halves(allow_idle_reads=True)
    halves.run(100)
    with procfs_lost(halves):
        halves.run(100)
    assert (halves.reads_during(100) > 0, crashes(halves)) == (True, (0, []))


@pytest.mark.parametrize("restart", [False, True])
def test_a_vbar_agent_that_was_replaced_while_procfs_was_lost_is_a_crash(halves, restart):
    halves.run(100)
    # No look comes before the loss, so to the sensor this could have happened at any time during it.
    halves.host.kill_vbar_agent()
    halves.host.start_vbar_agent()
    with procfs_lost(halves):
        halves.run(20)
        if restart:
            halves.start_sensor()
        halves.run(77)
        assert crashes(halves) == (0, [])
    halves.run(20)
    assert crashes(halves) == (1, ["firing"])
    assert [span(each) for each in halves.events("vbar_agent_crash")] == [pytest.approx((100, 200), abs=2)]


@pytest.mark.parametrize(("mounts", "earliest"), [(["sys"], 400), (["sys", "proc"], 100)])
def test_a_crash_while_sysfs_is_lost_is_dated_as_well_as_procfs_allows(halves, mounts, earliest):
    root = halves.host.root
    halves.run(100)
    for name in mounts:
        (root / name).rename(root / f"hidden-{name}")
    halves.run(300)
    for name in mounts:
        (root / f"hidden-{name}").rename(root / name)
    halves.host.kill_vbar_agent()
    halves.run(20)
    found = [span(each) for each in halves.events("vbar_agent_crash")]
    assert found == [pytest.approx((earliest, 400), abs=2)]


def test_a_crash_while_the_pods_are_unknown_is_not_dated_at_their_return(make_halves):
    halves = make_halves(holders="pods")
    tell(halves, vbar_pod())
    halves.run(100)
    halves.kill_exporter()
    halves.run(300)
    tell(halves, ended(137, restarted=True))
    halves.start_exporter()
    halves.run(20)
    [(earliest, time)] = map(span, halves.events("vbar_agent_crash"))
    # The sensor believes the last list of pods for three intervals.
    assert earliest < 200 < 400 < time


@pytest.mark.parametrize(("late", "gaps"), [(10, []), (300, [(0, 300)])])
def test_the_time_before_the_first_look_is_a_gap_if_it_is_long(halves, late, gaps):
    halves.kill_sensor()
    halves.start_job()
    halves.run(late / 2)
    halves.start_exporter()
    halves.run(late / 2)
    assert len(halves.events("gap")) == len(gaps)
    halves.start_sensor()
    halves.run(5)
    assert [span(each) for each in halves.events("gap")] == [pytest.approx(each, abs=3) for each in gaps]
    assert ["earliest" in each for each in halves.events("job_start")] == [False]


def test_a_file_that_does_not_say_when_it_was_last_kept_has_a_gap_after_its_last_event(halves):
    halves.run(100)
    event = {"time": NOON + 40, "kind": "reset", "subject": "", "message": "Devices were reset."}
    halves.saved = json.dumps({"seen": {"sensor": 0.0}, "events": [event]})
    halves.start_exporter()
    halves.run(3)
    assert [span(each) for each in halves.events("gap")] == [pytest.approx((40, 100), abs=1)]


def test_a_new_sensor_or_exporter_neither_resolves_a_crash_nor_counts_it_again(halves):
    halves.run(2)
    halves.host.kill_vbar_agent()
    for restart in (halves.start_sensor, halves.start_exporter):
        halves.run(2)
        restart()
        halves.run(90)
    assert (
        halves.page.value("tpuguard_vbar_agent_crashes_total"),
        len(halves.events("vbar_agent_crash")),
    ) == (1, 1)
    assert halves.alerts("VbarAgentCrashed") == ["firing"] * 2
    halves.host.start_vbar_agent()
    halves.run(640)
    assert halves.alerts("VbarAgentCrashed")[-1] == "resolved"


@pytest.mark.parametrize("half", ["sensor", "exporter"])
def test_no_all_clear_for_a_collector_until_a_scan_has_shown_it(halves, half):
    job = halves.start_job()
    (job.process.folder / "maps").write_text("0-1 r-xp 0 0:0 1 /site/libtpu/sdk.so\n")
    halves.run(130)
    assert halves.alerts("UnguardedCollector") == ["firing"]
    getattr(halves, f"start_{half}")()
    for _ in range(20):
        halves.run(10)
        assert halves.page.value("tpuguard_alert", alert="UnguardedCollector") == 1
        assert halves.page.value("tpu_foreign_collectors", kind="libtpu-sdk") != 0
    assert ("resolved" in halves.alerts("UnguardedCollector"), len(halves.events("collector"))) == (False, 1)
    halves.time.play(halves.host.crash(job))
    halves.run(700)
    assert halves.alerts("UnguardedCollector")[-1] == "resolved"


@pytest.mark.parametrize("half", ["sensor", "exporter"])
def test_no_alert_that_takes_time_to_find_is_resolved_by_a_restart(halves, half):
    tell(halves)
    start(halves, cgroup=f"0::/kubepods/pod{UUID(int=1)}/c").process.set_state("T")
    halves.run(100)
    getattr(halves, f"start_{half}")()
    halves.run(300)
    names = ["JobStopped", "LeftoverHolder"]
    assert sorted(each["subject"] for each in halves.events("alert") if each["subject"] in names) == names
    assert halves.events("alert_resolved") == []


def test_jobs_that_end_while_the_exporter_is_down_are_in_a_stated_gap(halves):
    job = halves.start_job()
    halves.run(100)
    halves.kill_exporter()
    for _ in range(2):
        halves.run(50)
        halves.time.play(halves.host.crash(job))
        job = halves.start_job()
    halves.start_exporter()
    halves.run(2)
    [gap], [end] = halves.events("gap"), halves.events("job_end")
    assert span(gap) == span(end)
    assert span(gap)[0] <= 100 < 200 < span(gap)[1]
    assert {"job_start", "job_end"} <= set(halves.history()["incomplete"])


def test_a_gap_is_stated_while_it_lasts(halves):
    halves.run(100)
    halves.kill_sensor()
    halves.run(50)
    assert [span(each)[1] for each in halves.events("gap")] == [150]


@pytest.mark.parametrize("holders", ["pods", "procfs"])
def test_a_job_that_is_heard_of_after_the_first_look_was_already_running(make_halves, holders):
    halves = make_halves(holders=holders)
    halves.cluster = Cluster(awaited=True, watched=True)
    start(halves)
    halves.run(5)
    tell(halves, pod())
    halves.run(5)
    assert [(e["subject"], e["already_running"]) for e in halves.events("job_start")] == [("ml/train", True)]


def test_a_step_of_the_clock_loses_nothing(halves):
    job = halves.start_job()
    halves.run(10)
    before = halves.events("job_start")
    halves.clock_error = 2 * 86400
    halves.time.play(halves.host.crash(job))
    halves.run(5)
    halves.start_exporter()
    halves.run(5)
    halves.clock_error = 0
    assert (halves.events("job_start"), [span(each)[1] < 15 for each in halves.events("job_end")]) == (
        before,
        [True],
    )


@pytest.mark.parametrize("time", [NOON + 86400, 1e300, -1e300])
def test_an_event_dated_far_away_is_a_gap_and_no_error(halves, time):
    halves.start_job()
    halves.run(10)
    record = json.loads(halves.saved)
    record["events"][0]["time"] = time
    halves.saved = json.dumps(record)
    halves.start_exporter()
    halves.run(2)
    assert (len(halves.events("job_start")), "damaged" in halves.events("gap")[0]["message"]) == (1, True)


def test_a_sensors_file_that_is_dated_ahead_is_never_believed(halves):
    halves.start_job()
    halves.run(70)
    assert halves.page.tensorcore
    halves.kill_sensor()
    halves.report = replace(halves.report, look=replace(halves.report.look, time=halves.time.now() + 30))
    for _ in range(60):
        halves.run(1)
        assert (halves.exporter.routes("/readyz", {}).status, halves.page.tensorcore) == (503, [])
    assert "dated ahead" in halves.message("SensorDown")


def test_a_metric_that_fails_is_left_out_and_reported_with_its_place(halves, monkeypatch):
    broken = replace(metrics.METRICS[0], series=lambda _: 1 / 0)
    monkeypatch.setattr(prometheus, "METRICS", (broken, *metrics.METRICS[1:]))
    halves.run(2)
    assert halves.page.value("tpu_chips") == 4
    halves.run(2)
    assert all(part in halves.message("InternalError") for part in (broken.name, "test_restarts.py:"))
    monkeypatch.undo()
    assert halves.page.value("tpuguard_alert", alert="InternalError") == 1
    halves.run(2)
    assert halves.alerts("InternalError") == ["firing", "resolved"]


def test_a_judgement_that_fails_still_reaches_the_log_once(halves, monkeypatch):
    monkeypatch.setattr("tpuguard.exporter.jobs.accounts.chip_use", lambda *_: 1 / 0)
    halves.run(20)
    assert (halves.alerts("InternalError"), "judge.py:" in halves.message("InternalError")) == (
        ["firing"],
        True,
    )


def test_an_alert_has_its_jobs_namespace_and_a_command(halves):
    tell(halves, pod(labels={"jobset.sigs.k8s.io/jobset-name": "big"}))
    start(halves).process.set_state("T")
    halves.host.set_vbar_agent_memory(149 << 20)
    halves.run(70)
    facts = {line.name: line.facts for line in halves.log if line.state}
    assert facts["JobStopped"]["command"] == "kubectl tpuguard slice --namespace ml jobset/big"
    assert facts["VbarAgentMemoryHigh"]["command"].startswith("kubectl tpuguard headroom --node ")
    assert {each["namespace"] for each in facts.values()} == {"ml"}


class Life:
    """Crashes, rollouts, jobs and collectors, each with its true time, while either half comes and goes."""

    def __init__(self, halves, seed):
        self.halves, self.chance, self.truth, self.over = halves, random.Random(seed), [], False
        self.generation = self.restarts = 0
        # What the API server would say. A new exporter has yet to hear it.
        self.api, self.awaited = SimpleNamespace(cluster=halves.cluster, time=halves.time), False
        self._start_container()
        for script in (
            self._vbar_agent(),
            self._jobs(),
            self._collectors(),
            *map(self._half, ("sensor", "exporter")),
        ):
            halves.time.start(script, after=3)

    def _note(self, kind):
        self.truth.append((kind, self.halves.time.now()))

    def _tell(self, **details):
        item = vbar_pod(restarts=self.restarts, uid=str(UUID(int=self.generation)), **details)
        item["status"]["containerStatuses"][0]["containerID"] = container = (
            f"{self.generation:032}{self.restarts:032}"
        )
        tell(self.api, item)
        self._await(self.awaited)
        return f"0::/kubepods/pod{item['metadata']['uid']}/{container}"

    def _await(self, awaited):
        self.awaited, self.halves.cluster = awaited, AWAITED if awaited else self.api.cluster

    def _start_container(self):
        (restart_vbar_agent(self.halves).folder / "cgroup").write_text(self._tell())

    def _vbar_agent(self):
        while not self.over:
            yield self.chance.uniform(15, 120)
            crash = self.chance.random() < 0.5
            self.halves.host.kill_vbar_agent()
            self._note("vbar_agent_crash" if crash else "rollout")
            yield self.chance.uniform(0, 4)
            if not crash:
                self._tell(**DELETED)
                yield self.chance.uniform(0, 4)
            self.generation, self.restarts = (
                (self.generation, self.restarts + 1) if crash else (self.generation + 1, 0)
            )
            self._start_container()

    def _jobs(self):
        while not self.over:
            job = self.halves.host.new_job()
            self._note("job_start")
            yield from self.halves.host.open(job)
            yield self.chance.uniform(5, 100)
            self._note("job_end")
            yield from self.halves.host.crash(job)
            yield self.chance.uniform(3, 30)

    def _collectors(self):
        while not self.over:
            process = self.halves.host.spawn("tpu-top")
            self._note("collector")
            yield self.chance.uniform(100, 200)
            process.remove()
            self._note("no collector")
            yield self.chance.uniform(150, 200)

    def _half(self, half):
        while not self.over:
            yield self.chance.uniform(2, 200)
            getattr(self.halves, f"kill_{half}")()
            yield self.chance.choice((0.1, 2, 10, 80))
            getattr(self.halves, f"start_{half}")()
            if half == "exporter":
                self._await(True)
                yield self.chance.choice((0.1, 3, 15))
                self._await(False)


@pytest.mark.parametrize("seed", range(8))
def test_each_event_is_at_its_time_or_in_a_gap_and_none_is_invented(halves, seed):
    halves.kill_sensor()
    life = Life(halves, seed)
    halves.start_sensor()
    counted, counted_at = 0, None
    for second in range(1050):
        life.over = second >= 600
        halves.run(1)
        if not halves.judged:
            continue
        book, snapshot = halves.judged
        applies = any(e.applies and not e.inherited for a, e in firing(book) if a.name == "VbarAgentCrashed")
        if snapshot.ledger.crashes > counted:
            counted, counted_at = snapshot.ledger.crashes, snapshot.now
            assert applies, f"the crash that was counted at {second} raised no alert"
        elif applies and not snapshot.sensor.problem:
            # Each container is back within seconds, so only a recent crash can be the alert's cause.
            assert counted_at is not None, f"the alert at {second} has no crash"
            assert snapshot.now - counted_at <= snapshot.policy.settle + 1, f"an old crash at {second}"
    gaps = [span(each) for each in halves.events("gap")]
    # A look and a judgement are each a second apart, and a scan for collectors is 30 s from the next.
    for kind, lag in {"vbar_agent_crash": 1.5, "job_start": 3, "job_end": 3, "collector": 35}.items():
        true, told = [time for each, time in life.truth if each == kind], list(map(span, halves.events(kind)))
        for earliest, latest in told:
            unseen = min(
                (a for a, b in gaps if a <= latest <= b + lag and kind == "collector"), default=earliest
            )
            match = next((time for time in true if min(earliest, unseen) - lag <= time <= latest), None)
            assert match is not None, f"{kind} at {latest} is invented: {life.truth}"
            true.remove(match)
        lost = [time for time in true if not any(a - lag <= time <= b for a, b in gaps)]
        assert (lost, bool(told) or kind == "vbar_agent_crash") == ([], True), (kind, gaps)
    changes = [each for each in life.truth if "collector" in each[0]]
    for line in (each for each in halves.events("alert_resolved") if each["subject"] == "UnguardedCollector"):
        assert [kind for kind, time in changes if time <= span(line)[1] - 35][-1:] != ["collector"] or any(
            span(line)[1] - 35 < time <= span(line)[1] for _, time in changes
        )
    assert halves.page.value("tpuguard_vbar_agent_crashes_total") == len(halves.events("vbar_agent_crash"))
