"""Several jobs on one host: each gets its own values, on its own chips."""

import contextlib
import io
import os
import socket
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from tests.support.api_server import node as node_object
from tests.support.api_server import pod
from tests.support.cluster import lose_the_api, tell
from tests.support.jobs import DUTY_CYCLE, Jobs, by_chip, in_pod
from tests.support.rig import Rig
from tests.support.runtime import DCN, counter, transfers
from tpuguard.exporter.jobs import runtime_source
from tpuguard.sensor.host import sockets
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sim import replies
from tpuguard.sim.node import play
from tpuguard.sim.server import SimServer
from tpuguard.status.view import view
from tpuguard.wire import GET_RUNTIME_METRIC

SENT = "megascale.grpc_tcp_bytes_sent.cumulative.count"
SLURM = "0::/system.slice/slurmstepd.scope/job_42/step_0"


def problems(jobs):
    return [job["problem"] for job in jobs.rig.agent.exporter.status()["jobs"]]


@pytest.mark.parametrize(
    "cgroups", [("0::/\n", "0::/\n"), (in_pod("a"), in_pod("a")), (in_pod("a"), in_pod("b"))]
)
@pytest.mark.parametrize("reverse", [False, True])
def test_two_engines_that_each_count_from_0(make_jobs, cgroups, reverse):
    jobs = make_jobs(generation="7x")
    tell(jobs.rig, pod("a", chips=2), pod("b", chips=2))
    first, second = sorted((jobs.server({}), jobs.server({})), key=lambda each: each.port, reverse=reverse)
    jobs.start([0, 1, 2, 3], 10, cgroup=cgroups[0], server=first)
    jobs.start([4, 5, 6, 7], 90, cgroup=cgroups[1], server=second)
    page = jobs.run()
    assert by_chip(page) == {0: 0.1, 1: 0.09, 2: 0.9, 3: 0.89}
    assert len(page.series("tpu_hbm_used_bytes", core="1")) == 4


def test_a_job_on_one_chip_and_a_port_of_its_own_has_values_before_it_has_settled(jobs):
    jobs.start([2], 40)
    page = jobs.run()
    assert (by_chip(page), page.value("tpu_chips_held"), jobs.rig.reads) == ({2: 0.4}, 1, [])
    assert "settling" in page.holds


def test_a_port_that_opens_late_is_found_within_an_interval(jobs):
    job = jobs.start([0], 40)
    listener = max(job.process.links)
    link = job.process.links[listener]
    job.process.close(listener)
    jobs.run(1)
    jobs.rig.run(1000)
    assert by_chip(jobs.run(1)) == {}
    assert "listens on none" in jobs.rig.message("RuntimeUnavailable")
    job.process.open(link)
    assert by_chip(jobs.run(16)) == {0: 0.4}


def test_a_lone_holder_is_searched_once_an_interval_and_a_neighbour_ends_that(jobs, monkeypatch):
    job, searches, listeners = jobs.start([0], 40), [], sockets.listeners
    jobs.run(10)
    monkeypatch.setattr(
        sockets, "listeners", lambda procfs, pid: searches.append(pid) or listeners(procfs, pid)
    )
    jobs.run(60)
    assert searches == [job.process.pid] * 2
    jobs.start([1], 90)
    jobs.run(30)
    assert searches.count(job.process.pid) >= 2 + 4


def test_a_port_that_is_not_for_metrics_is_never_asked(jobs):
    work = jobs.server(replies.runtime_metrics(1))
    jobs.start([0], 40).process.listen(work.port, "127.0.0.1")
    assert (by_chip(jobs.run(40)), work.methods_called) == ({0: 0.4}, set())


def test_a_pod_that_keeps_restarting_leaves_its_neighbours_values_alone(jobs):
    tell(jobs.rig, *(pod(name, chips=1) for name in "abcd"))
    for chip, name in enumerate("abc"):
        jobs.start([chip], 10 * (chip + 1), cgroup=in_pod(name))
    jobs.run()
    server = jobs.server({})
    for _ in range(8):
        job = jobs.start([3], 99, cgroup=in_pod("d"), server=server)
        for second in range(12):
            if second == 8:
                jobs.rig.time.start(jobs.rig.host.crash(job))
            duty = {
                s.labels["workload_pod"]: (s.labels["chip"], s.value) for s in jobs.run(1).series(DUTY_CYCLE)
            }
            assert [duty[name] for name in "abc"] == [("0", 0.1), ("1", 0.2), ("2", 0.3)]
        assert "d" not in duty
    assert jobs.rig.reads == []


def test_a_port_that_hangs_does_not_keep_a_neighbour_waiting(make_node, run_agent):
    node, release = make_node(), threading.Event()
    play(node.host.crash(node.job), speed=1000)
    with Jobs(None) as jobs:
        hung = SimServer("127.0.0.1:0", {GET_RUNTIME_METRIC: lambda _: release.wait() and b""})
        jobs.callback(hung.close)
        jobs.callback(release.set)
        for chip, address in enumerate((hung.address, jobs.server(replies.runtime_metrics(1, 40)).address)):
            job, port = node.host.new_job(devices=[node.host.devices[chip]]), int(address.rpartition(":")[2])
            (job.process.folder / "environ").write_text(f"TPU_RUNTIME_METRICS_PORTS={port}\0")
            play(node.host.open(job), speed=1000)
            job.process.listen(port, "127.0.0.1")
        agent = run_agent(find_runtime=True)
        agent.page_when(lambda page: by_chip(page) == {1: 0.4} and agent.alerts("RuntimeUnavailable"))
        agent.page_when(lambda _: "DEADLINE_EXCEEDED" in str(agent.status["jobs"][0]["problem"]))


@pytest.mark.parametrize("touches_vbar", [True, False])
def test_a_paused_node_asks_nobody_whatever_its_backend(jobs, touches_vbar):
    rig = jobs.rig
    rig.stop_agent(rig.agent)
    rig.backend.traits = replace(rig.backend.traits, touches_vbar=touches_vbar)
    rig.agent = rig.start_agent()
    tell(rig, this_node=node_object(labels={"tpuguard/pause": "true"}))
    jobs.start(range(4), 90)
    page = jobs.run(100)
    assert (page.holds, by_chip(page), rig.agent.exporter.runtime.heard) == ({"paused"}, {}, {})
    assert rig.reads_during(60) == 0
    tell(rig)
    assert by_chip(jobs.run(5))[0] == 0.9


def test_a_worker_that_wakes_while_new_jobs_are_being_scheduled_still_asks(jobs, monkeypatch):
    worker = threading.Thread(target=jobs.rig.agent.exporter.runtime.work, daemon=True)
    worker.start()
    question = runtime_source._question

    def slowly(*arguments):
        # The worker gets the first job's question while the second one's is being made.
        worker.join(0.2)
        return question(*arguments)

    jobs.start([0], 10)
    jobs.start([1], 90)
    jobs.rig.run(2)
    # As after a pause, when jobs that have ports are new to the schedule.
    jobs.rig.agent.exporter.runtime.heard = {}
    jobs.rig.agent.sensor.details.refresh()
    monkeypatch.setattr(runtime_source, "_question", slowly)
    jobs.rig.agent.exporter.step()
    worker.join()
    assert by_chip(jobs.run()) == {0: 0.1, 1: 0.9}


@pytest.mark.parametrize("generation", ["v2", "v3"])
def test_v2_and_v3_have_memory_by_core(make_jobs, generation):
    jobs = make_jobs(generation=generation)
    jobs.start(range(4), 50)
    page = jobs.run()
    assert len(by_chip(page)) == 4
    places = [(s.labels["chip"], s.labels["core"]) for s in page.series("tpu_hbm_used_bytes")]
    assert places == [(chip, core) for chip in "0123" for core in "01"]


@pytest.mark.parametrize(
    "cgroup",
    [
        "0::/kubepods/pod0a1b2c3d-0000-4000-8000-00000000abcd/c",
        "0::/system.slice/slurmstepd.scope/job_42/step_0",
    ],
)
def test_processes_that_each_answer_for_their_whole_job(jobs, cgroup):
    members = [jobs.start([chip], 0, cgroup=cgroup) for chip in (3, 1)]
    for job in members:
        job.server.answers.update(replies.runtime_metrics(2, 70) | {SENT: counter(5), DCN: transfers([1])})
    jobs.start([0], 20)
    page = jobs.run()
    assert (by_chip(page), page.values("tpu_tcp_sent_bytes_total")) == ({0: 0.2, 1: 0.7, 3: 0.69}, [10])
    members[0].server.close()
    assert jobs.run(31).values("tpu_tcp_sent_bytes_total") == []
    jobs.rig.time.play(jobs.rig.host.crash(members[0]))
    jobs.rig.run(2)
    assert 3 not in by_chip(jobs.rig.page)


@pytest.mark.parametrize("leaves", ["its port", "the host"])
def test_a_jobs_sums_never_fall_when_one_process_leaves(make_jobs, leaves):
    jobs = make_jobs(runtime_histograms=True)
    members = [jobs.start([chip], 50, cgroup=SLURM) for chip in (0, 1)]
    for job in members:
        job.server.answers.update({SENT: counter(5), DCN: transfers([1])})
    names = ("tpu_tcp_sent_bytes_total", "tpu_dcn_transfer_seconds_count")
    assert [jobs.run().values(name) for name in names] == [[10], [2]]
    if leaves == "its port":
        members[1].process.close(max(members[1].process.links))
    else:
        jobs.rig.time.play(jobs.rig.host.crash(members[1]))
    page = jobs.run(40)
    assert ([page.values(name) for name in names], by_chip(page)) == ([[], []], {0: 0.5})


def test_a_chips_histogram_has_both_cores_when_each_has_its_own_process(make_jobs):
    jobs = make_jobs(generation="7x", runtime_histograms=True)
    for device, runs in ((2, 3), (3, 4)):
        timing = transfers([runs])
        timing.family.points[0].attribute.value.list.attributes.add(key="device_ordinal").value.text = "0"
        answers = replies.runtime_metrics(1) | {"hlo.execution.timing.distribution.microseconds": timing}
        jobs.start([device], 50, cgroup=SLURM).server.answers.update(answers)
    series = jobs.run().series("tpu_hlo_execution_seconds_count")
    assert [(s.labels, s.value) for s in series] == [({"chip": "1", "slurm_job": "42"}, 7)]


@pytest.mark.parametrize(
    ("last", "shown"), [("0::/\n", {0: 0.5, 1: 0.49, 2: 0.48, 3: 0.47}), (SLURM, {})], ids=["bare", "mixed"]
)
def test_a_bare_process_a_chip_each_of_which_answers_for_the_host(jobs, last, shown):
    for chip, cgroup in enumerate(["0::/\n"] * 3 + [last]):
        jobs.start([chip], 0, cgroup=cgroup).server.answers.update(replies.runtime_metrics(4, 50))
    assert by_chip(jobs.run()) == shown


def test_a_port_that_a_slow_neighbour_also_binds_is_lost_at_once_and_regained_after(jobs):
    first, slow = jobs.start([0], 10), jobs.start([1], 90)
    slow.process.close(max(slow.process.links))
    port, table = first.server.port, first.process.folder / "net/tcp"
    (slow.process.folder / "environ").write_text(f"TPU_RUNTIME_METRICS_PORTS={port}\0")
    jobs.run()
    jobs.rig.run(1000)
    assert by_chip(jobs.run()) == {0: 0.1}
    alone = table.read_text()
    slow.process.listen(port, "127.0.0.1")
    # Both are in one network, and so have one table.
    both = alone + (slow.process.folder / "net/tcp").read_text().splitlines(keepends=True)[-1]
    for process in (first.process, slow.process):
        (process.folder / "net/tcp").write_text(both)
    assert by_chip(jobs.run(16)) == {}
    jobs.rig.time.play(jobs.rig.host.crash(slow))
    table.write_text(alone)
    first.server.answers.update(replies.runtime_metrics(1, 20))
    shown = []
    for _ in range(17):
        jobs.rig.run(1)
        jobs.rig.agent.sensor.details.refresh()
        shown += by_chip(jobs.rig.page).values()
        jobs.rig.agent.ask_jobs()
    # What it said while the port was shared may have been the neighbour's, and must not come back.
    assert set(shown) == {0.2}


def test_two_jobs_on_one_port_get_no_values_and_a_reason(jobs):
    jobs.start([1], 90, server=jobs.start([0], 10).server)
    assert by_chip(jobs.run()) == {}
    assert all("another process may answer" in problem for problem in problems(jobs))


def test_a_port_that_a_stranger_also_listens_on_is_not_asked(jobs):
    job = jobs.start([0], 10)
    table = job.process.folder / "net/tcp"
    table.write_text(table.read_text() + f"1: 00000000:{job.server.port:04X} 0:0 0A 0:0 0:0 0 0 0 77\n")
    assert (by_chip(jobs.run()), job.server.methods_called) == ({}, set())


def test_a_given_address_belongs_to_the_holder_that_listens_on_it(make_jobs):
    with Jobs(None) as servers:
        given = servers.server({})
        jobs = make_jobs(generation="7x", runtime_address=given.address)
        jobs.start([0, 1, 2, 3], 10)
        jobs.start([4, 5, 6, 7], 90, server=given)
        assert by_chip(jobs.run()) == {2: 0.9, 3: 0.89}


@pytest.mark.parametrize(
    ("bound", "hosts", "pods", "addresses"),
    [
        ("0.0.0.0", "10.0.0.1", [pod("a", ip="10.1.2.3")], ["10.1.2.3:8431"]),
        ("0.0.0.0", "10.0.0.1", [], ["172.17.0.2:8431"]),
        ("127.0.0.1", "10.0.0.1", [pod("a", ip="10.1.2.3")], []),
        # A rootless container has a copy of the host's address, at which another job would answer.
        ("0.0.0.0", "172.17.0.2", [], []),
        ("172.17.0.2", "172.17.0.2", [], []),
    ],
)
def test_the_address_of_a_holder_in_a_network_of_its_own(rig, root, bound, hosts, pods, addresses):
    """Nothing is asked here, since no worker runs."""
    tell(rig, *pods)
    process = rig.start_job().process
    process.listen(8431, bound)
    (process.folder / "cgroup").write_text(in_pod("a"))
    for folder, network in ((root / "proc/1", "net:[1]"), (process.folder, "net:[2]")):
        (folder / "ns").mkdir()
        (folder / "ns/net").symlink_to(network)
    routes = "  |-- {}\n     /32 host LOCAL\n"
    (process.folder / "net/fib_trie").write_text(
        "".join(map(routes.format, ["127.0.0.1", *["172.17.0.2"] * 2]))
    )
    (root / "proc/1/net").mkdir()
    (root / "proc/1/net/fib_trie").write_text(routes.format(hosts))
    rig.run(2)
    rig.agent.sensor.details.refresh()
    assert rig.agent.exporter.status()["jobs"][0]["addresses"] == addresses


@pytest.mark.parametrize(
    ("family", "host", "shown"),
    [
        (socket.AF_INET, "127.0.0.1", "127.0.0.1"),
        (socket.AF_INET6, "::ffff:127.0.0.1", "127.0.0.1"),
        (socket.AF_INET, "", ""),
    ],
)
def test_the_real_kernels_listeners(family, host, shown):
    try:
        server = socket.create_server((host, 0), family=family, dualstack_ipv6=family == socket.AF_INET6)
    except (OSError, ValueError):
        pytest.skip("IPv6 is off. Run: sudo sysctl net.ipv6.conf.all.disable_ipv6=0")
    with server:
        link = os.readlink(f"/proc/self/fd/{server.fileno()}")
        found = list(sockets.listeners(Procfs(Path("/")), os.getpid()))
        assert sockets.Listener(shown, server.getsockname()[1], link) in found


def test_devices_and_rows_name_their_jobs_and_host_metrics_name_none(make_jobs):
    jobs = make_jobs(allow_idle_reads=True)
    tell(jobs.rig, pod("a-very-long-name-0-1", chips=2))
    jobs.start([0, 1], 10, cgroup=in_pod("a-very-long-name-0-1"))
    jobs.start([2], 50, cgroup="0::/system.slice/slurmstepd.scope/job_42/step_0")
    page = jobs.run(70)
    named = {s.labels["pci_address"][8:10]: s.labels for s in page.series("tpu_device_workload_info")}
    assert [named[slot].get("workload_namespace") for slot in sorted(named)] == ["ml", "ml", None]
    assert (named["06"]["slurm_job"], by_chip(page, slurm_job="42")) == ("42", {2: 0.5})
    assert [list(s.labels) for s in page.series("tpu_tensorcore_utilization_ratio")] == [["chip"]] * 4
    Console(file=(text := io.StringIO()), width=80).print(view(jobs.rig.agent.exporter.status()))
    rows = [
        line.split(" ok ")[-1].strip()
        for line in text.getvalue().splitlines()
        if " ok " in line and "%" in line
    ]
    assert rows == ["…ong-name-0-1", "…ong-name-0-1", "Slurm 42", "-"]
    lose_the_api(jobs.rig)
    page = jobs.run()
    assert (len(by_chip(page)), "workload_pod" in page.text) == (3, False)


class TestWithoutProcfs:
    @pytest.fixture
    def start(self, make_jobs, monkeypatch):
        # The usual ports may be another program's on this machine.
        monkeypatch.setattr("tpuguard.exporter.jobs.grouping.RUNTIME_PORTS", ())
        jobs, pods = make_jobs(holders="pods"), []

        def start(name, devices, duty):
            port = jobs.start(devices, duty).server.port
            pods.append(pod(name, chips=len(devices), ip="127.0.0.1"))
            pods[-1]["spec"]["containers"][0]["env"] = [
                {"name": "TPU_RUNTIME_METRICS_PORTS", "value": str(port)}
            ]
            tell(jobs.rig, *pods)
            return jobs

        return start

    def test_a_pod_with_the_whole_host_has_its_chips(self, start):
        page = start("a", range(4), 50).run()
        assert (len(by_chip(page, workload_pod="a")), len(page.series("tpu_device_workload_info"))) == (4, 4)

    def test_pods_on_the_hosts_network_are_told_apart_by_the_usual_ports_that_they_name(self, make_rig):
        """Nothing is asked here, since no worker runs."""
        rig, pods = make_rig(holders="pods"), [pod(name, chips=1, ip="127.0.0.1") for name in "ab"]
        for item, port in zip(pods, ("8431", "8432"), strict=True):
            item["spec"]["containers"][0]["env"] = [{"name": "TPU_RUNTIME_METRICS_PORTS", "value": port}]
        tell(rig, *pods)
        rig.run(2)
        addresses = [job["addresses"] for job in rig.agent.exporter.status()["jobs"]]
        assert addresses == [["127.0.0.1:8431"], ["127.0.0.1:8432"]]

    def test_on_a_shared_node_no_chip_is_guessed(self, start):
        start("one", [3], 50)
        page = (jobs := start("two", [0, 1], 20)).run()
        assert [(s.labels, s.value) for s in page.series(DUTY_CYCLE)] == [
            ({"workload_namespace": "ml", "workload_pod": "one"}, 0.5)
        ]
        assert page.series("tpu_device_workload_info") == []
        assert "not known which chips are its own" in problems(jobs)[1]


@settings(max_examples=40)
@pytest.mark.timeout(600)
@given(
    st.sampled_from(["v3", "v5e", "v6e", "7x"]), st.sampled_from([1, 4, 8]), st.randoms(use_true_random=False)
)
def test_no_value_ever_lands_on_another_jobs_chip(generation, chips, chance):
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        rig = Rig(Path(root), generation=generation, chips=chips)
        stack.callback(rig.agent.close)
        jobs, per_chip = stack.enter_context(Jobs(rig)), len(rig.host.devices) // chips
        tell(rig, *(pod(name, chips=1) for name in "abc"))
        free, running, servers = set(range(chips)), {}, [jobs.server({}) for _ in range(8)]
        chance.shuffle(servers)
        for turn in range(8):
            if free and chance.random() < 0.7:
                own = sorted(chance.sample(sorted(free), chance.randint(1, len(free))))
                name, duty, honest = (
                    chance.choice(["a", "b", "c", None]),
                    12 * turn + 10,
                    chance.random() < 0.8,
                )
                job = jobs.start(
                    [chip * per_chip + n for chip in own for n in range(per_chip)],
                    duty,
                    cgroup=in_pod(name) if name else "0::/\n",
                    first_id=chance.choice([0, 0, own[0], 404]),
                    server=servers.pop(),
                )
                if not honest:
                    # It lists more chips than the host has, so no place is right for them.
                    job.server.answers.update(replies.runtime_metrics(17, 99))
                free -= set(own)
                running[turn] = job, own, {c: ((duty - n) / 100, name) for n, c in enumerate(own) if honest}
            elif running:
                job, own, _ = running.pop(chance.choice(sorted(running)))
                rig.time.play(rig.host.crash(job))
                free |= set(own)
            page = jobs.run(2)
            shown = {
                int(s.labels["chip"]): (s.value, s.labels.get("workload_pod"))
                for s in page.series(DUTY_CYCLE)
            }
            assert shown == {chip: value for *_, values in running.values() for chip, value in values.items()}
