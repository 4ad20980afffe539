"""The chip-hours of a period whose truth is known, through real agents and a real Prometheus."""

import contextlib
import re
import tempfile
import time
from pathlib import Path

import pytest

from benchmarks.prometheus import STEP, Prometheus, Series
from tests.support.needs import need_program
from tests.support.scripted_period import LENGTH, RESTARTS, ScriptedPeriod, UnindexedPeriod
from tpuguard.fleet.cost import SECONDS, STARTS
from tpuguard.model.job import Phase

pytestmark = pytest.mark.slow
CHIPS = {"llama": 8, "gemma": 2, "sweep": 1, "smoke": 1}
END = int(time.time()) // STEP * STEP


@pytest.fixture(scope="module")
def period():
    with tempfile.TemporaryDirectory(prefix="tg") as folder, ScriptedPeriod(Path(folder)) as period:
        yield period


@pytest.fixture
def prometheus(tmp_path, period, cluster, monkeypatch):
    need_program("prometheus")
    period.publish(cluster)
    monkeypatch.setattr("tpuguard.commands.fleet.time", lambda: END + 1)
    with contextlib.ExitStack() as stack:
        yield Prometheus(tmp_path, stack)


@pytest.fixture
def cost(prometheus, period, ask):
    prometheus.write(period.series(END))
    return lambda *options: ask("--prometheus", prometheus.url, *options)["cost"]


def assert_true(cost, truth):
    assert {job["name"] for job in cost["jobs"]} == {name for name, _ in truth}
    for job in cost["jobs"]:
        name = job["name"]
        for phase in Phase:
            expected = pytest.approx(truth[name, phase], rel=0.02, abs=2 * STEP * CHIPS[name])
            assert 3600 * job["phases"][phase] == expected, (name, phase)
        # The sum does not depend on how soon a change of phase was noticed.
        whole = sum(truth[name, phase] for phase in Phase)
        assert 3600 * job["chip_hours"] == pytest.approx(whole, rel=0.02, abs=STEP / 2 * CHIPS[name]), name
        assert job["chip_hours"] == pytest.approx(sum(job["phases"].values()), abs=1e-5)


def test_every_figure_is_close_to_the_truth(cost, period):
    found = cost("--since=30m")
    assert_true(found, period.chip_seconds())
    assert {job["name"]: job["restarts"] for job in found["jobs"]} == RESTARTS
    assert found["total"]["restarts_exact"]
    assert [job["name"] for job in found["jobs"]] == ["llama", "sweep", "gemma", "smoke"]
    assert [(team["namespace"], team["labels"], team["restarts"]) for team in found["teams"]] == [
        ("ml", {"label_a_io_queue": "pretrain"}, 2),
        ("research", {}, 0),
        ("ml", {}, 0),
    ]
    assert found["coverage"] == 1


@pytest.mark.parametrize(("since", "restarts"), [(1680, 2), (1380, 2), (900, 1), (240, 0), (100, 0)])
def test_a_period_that_begins_in_a_job_has_only_its_own_part(cost, period, since, restarts):
    found = cost(f"--since={since}s")
    assert found["jobs"][0]["chip_hours"] < since * 8 / 3600 * 1.02
    assert next(job["restarts"] for job in found["jobs"] if job["name"] == "llama") == restarts
    assert_true(found, period.chip_seconds(since))


def test_it_says_how_much_of_the_period_it_has(cost, prometheus):
    old = {"__name__": "tpuguard_build_info", "version": "0.2.0", "instance": "old"}
    prometheus.write([Series(old, END - 4 * LENGTH, (1.0,) * (3 * LENGTH // STEP))])
    assert cost("--since=2h")["coverage"] == pytest.approx(0.25, abs=0.01)


def test_a_second_monitor_doubles_nothing(cost, prometheus, period):
    once = cost()
    prometheus.write(period.series(END, job="again", service="tpuguard"))
    assert cost() == once


def test_two_clusters_are_kept_apart(prometheus, period, run):
    for name in ("east", "west"):
        prometheus.write(period.series(END, cluster=name))
    output = run("--prometheus", prometheus.url)[1]
    assert ("east JobSet ml/llama" in output, "west JobSet ml/llama" in output) == (True, True)


@pytest.mark.parametrize(
    ("option", "names"), [("--pool=v6e-8", {"llama"}), ("--namespace=research", {"gemma", "sweep"})]
)
def test_a_pool_or_a_namespace_has_only_its_own_jobs(cost, option, names):
    assert {job["name"] for job in cost(option)["jobs"]} == names


def test_a_prometheus_with_none_of_our_series_is_named_and_the_rest_still_prints(prometheus, run):
    code, output, errors = run("--prometheus", prometheus.url, "--pool=v6e-8")
    assert (code, output.splitlines()[0]) == (3, "2 of 2 TPU nodes are protected.")
    assert "has no series in that time" in errors


def test_a_jobs_text_stays_text(prometheus, period, run):
    labels = {
        "workload_namespace": 'a"}\n',
        "workload_kind": "Job",
        "workload_name": "\x1b[2J[red]" + "x" * 999,
    }
    labels |= {"__name__": "tpu_job_chip_seconds_total", "phase": "busy", "label_team": "\r\u202e"}
    prometheus.write([Series(labels, END - 2 * STEP, (0.0, 0.0, 3600.0))])
    lines = run("--prometheus", prometheus.url)[1].split("\n")
    assert any(r"\x1b[2J" in line for line in lines)
    assert all(line.isprintable() and len(line) < 200 for line in lines)


def test_the_readme_shows_this_report(prometheus, period, run):
    prometheus.write(period.series(END))
    output = run("--prometheus", prometheus.url, "--since=30m")[1]
    assert output in (Path(__file__).parents[2] / "README.md").read_text(), output


@pytest.mark.parametrize("first", range(STEP, 5 * STEP, STEP))
def test_a_scrape_every_two_minutes_has_every_restart_and_the_whole_period(prometheus, period, ask, first):
    prometheus.write(period.sparse_series(END, range(first, LENGTH + 1, 120)))
    cost = ask("--prometheus", prometheus.url, "--since=30m")["cost"]
    assert ({job["name"]: job["restarts"] for job in cost["jobs"]}["llama"], cost["coverage"]) == (2, 1)
    assert 3600 * cost["total"]["chip_hours"] == pytest.approx(period.chip_seconds().total(), rel=0.15)


def test_a_restart_during_an_outage_of_prometheus_counts(prometheus, period, ask):
    times = [time for time in range(STEP, LENGTH + 1, STEP) if not 500 < time < 900]
    prometheus.write(period.sparse_series(END, times))
    cost = ask("--prometheus", prometheus.url, "--since=30m")["cost"]
    assert (cost["total"]["restarts"], cost["coverage"]) == (2, pytest.approx(0.8, abs=0.07))


def test_restarts_of_a_job_with_no_index_are_only_a_bound(prometheus, ask, run):
    with tempfile.TemporaryDirectory(prefix="tg") as folder, UnindexedPeriod(Path(folder)) as period:
        prometheus.write(period.series(END))
    jobs = ask("--prometheus", prometheus.url)["cost"]["jobs"]
    found = {job["name"]: (job["restarts"], job["restarts_exact"]) for job in jobs}
    assert found == {"sweep": (3, False), "llama": (4, False)}
    assert re.search(r"Job research/sweep .* up to 3$", run("--prometheus", prometheus.url)[1], re.MULTILINE)


def counter(name, start, *values, **labels):
    job = {"workload_namespace": "ml", "workload_kind": "Job", "workload_name": "x", "instance": "a"}
    return Series({"__name__": name} | job | labels, END - start * STEP, values)


def test_a_counter_that_is_forgotten_and_comes_back_counts_both_times(prometheus, ask):
    seconds, starts = (0.0, 0.0, *[3600.0] * 120, None), (0.0, 0.0, *[1.0] * 120, None)
    for start in (500, 200):
        prometheus.write([counter(SECONDS, start, *seconds, phase="busy"), counter(STARTS, start, *starts)])
    total = ask("--prometheus", prometheus.url)["cost"]["total"]
    assert (total["chip_hours"], total["restarts"]) == (pytest.approx(2, rel=0.02), 1)


def test_a_worker_that_joins_an_old_job_is_no_restart(prometheus, ask):
    old, new = (
        counter(STARTS, 200, *[1.0] * 200, worker="0"),
        counter(STARTS, 20, 0.0, *[1.0] * 19, worker="1"),
    )
    prometheus.write([old, new, counter(SECONDS, 2, 0.0, 0.0, 3600.0, phase="busy")])
    assert ask("--prometheus", prometheus.url, "--since=1h")["cost"]["total"]["restarts"] == 0


def test_a_job_that_gives_no_duty_cycle_is_not_called_idle(prometheus, run):
    prometheus.write([counter(SECONDS, 2, 0.0, 0.0, 3600.0, phase="unknown")])
    row = next(line for line in run("--prometheus", prometheus.url)[1].splitlines() if "Job ml/x" in line)
    assert row.split()[3] == "?"


@pytest.mark.parametrize(
    ("label", "dropped", "note"),
    [
        ("instance", "gke-tpu-b-00", "has lately scraped only 2 of the 3 agents"),
        ("__name__", SECONDS, f"has no {SECONDS}"),
    ],
)
def test_it_says_what_prometheus_lacks(prometheus, period, ask, label, dropped, note):
    prometheus.write(each for each in period.series(END) if each.labels[label] != dropped)
    assert note in " ".join(ask("--prometheus", prometheus.url, "--since=30m")["notes"])
