"""One holder's answer."""

import socket

import pytest

from tests.support.process import PATIENT
from tests.support.rig import BUSY
from tests.support.runtime import DCN, DUTY, counter, facts, gauge, question, transfers
from tpuguard.exporter.jobs.runtime import read_runtime
from tpuguard.exporter.jobs.table import COUNTERS, HISTOGRAMS, RUNTIME_METRICS
from tpuguard.sim import replies
from tpuguard.sim.server import SimServer, runtime_methods
from tpuguard.wire import GET_RUNTIME_METRIC
from tpuguard.wire.runtime_pb2 import Request

USED = "tpu.runtime.hbm.memory.usage.bytes"


@pytest.fixture
def read(root):
    def read(*processes, **host):
        servers = [SimServer(f"unix://{root}/{n}", runtime_methods(p)) for n, p in enumerate(processes)]
        try:
            addresses = [server.address for server in servers]
            return read_runtime(question(addresses, **host), histograms=True, timeout=10)
        finally:
            for server in servers:
                server.close()

    return read


def numbers(report):
    return [(sample.chip, sample.number) for sample in report.samples]


def test_slice_wide_ids_are_ranked(read):
    report = read({DUTY: gauge([(413, 40), (404, 10), (412, 30), (405, 20)])})
    assert numbers(report) == [(0, 0.1), (1, 0.2), (2, 0.3), (3, 0.4)]


def test_one_process_a_chip(read):
    report = read(*({DUTY: gauge([(n, 10 * n)])} for n in (3, 1, 0, 2)))
    assert numbers(report) == [(0, 0), (1, 0.1), (2, 0.2), (3, 0.3)]


def test_processes_that_each_answer_for_the_host_count_once(read):
    assert len(read(*[{DUTY: gauge([(n, 5) for n in range(4)])}] * 2).samples) == 4


def test_each_metric_may_count_chips_or_devices(read):
    report = read({DUTY: gauge([(0, 50)]), USED: gauge([(0, 1), (1, 2)])}, chips=1, per_chip=2)
    assert [(s.chip, s.core, s.number) for s in report.samples] == [(0, 0, 1), (0, 1, 2), (0, None, 0.5)]


@pytest.mark.parametrize(
    "values", [[(0, 1), (1, 1), (3, 1)], [(0, 1), (0, 1), (1, 1), (2, 1)], [(n, 101) for n in range(4)]]
)
def test_values_that_do_not_fit_the_host_are_absent(read, values):
    report = read({DUTY: gauge(values)})
    assert report.samples == ()
    assert report.problem


@pytest.mark.parametrize("reply", [transfers([1] * 5), transfers([-1, 2]), transfers([1], growth=1)])
def test_a_malformed_distribution_is_absent(read, reply):
    assert read(replies.runtime_metrics(4) | {DCN: reply}).histograms == {}


def test_histograms_are_opt_in_and_in_seconds(node, run_agent):
    node.runtime_replies[DCN] = transfers([1, 2], [0, 1, 3, 1])
    plain = run_agent()
    assert "dcn" not in plain.page_when(lambda page: page.values("tpu_duty_cycle_ratio")).text
    plain.stop()
    agent = run_agent("--runtime-histograms", prefix=PATIENT)
    page = agent.page_when(lambda page: page.values("tpu_duty_cycle_ratio"))
    buckets = page.series("tpu_dcn_transfer_seconds_bucket", size="8MB+")
    assert {s.labels["le"]: s.value for s in buckets} == {"0.0001": 1, "0.001": 4, "0.01": 7, "+Inf": 8}
    assert page.value("tpu_dcn_transfer_seconds_sum") == 0.004


def test_a_lost_runtime_takes_only_its_own_metrics(node, run_agent):
    agent = run_agent()
    page = agent.page_when(lambda page: page.values("tpu_duty_cycle_ratio"))
    assert page.values("tpu_duty_cycle_ratio") == [0.925, 0.915, 0.905, 0.895]
    node.runtime_server.close()
    page = agent.page_when(lambda page: page.tensorcore and not page.values("tpu_duty_cycle_ratio"))
    assert (page.tensorcore, page.holds) == (BUSY, set())
    assert page.value("tpuguard_signal_available", signal="runtime") == 0


def test_half_the_devices_do_not_pass_for_all_the_chips(read):
    four_of_eight = [{DUTY: gauge([(n, 50)])} for n in range(4)]
    assert read(*four_of_eight, per_chip=2, partial=True).samples == ()


def test_ports_that_each_count_their_own_cores_from_0_are_not_put_in_an_order(read):
    ports = [{DUTY: gauge([(0, percent), (1, percent)])} for percent in (10, 90)]
    assert read(*ports, chips=2, per_chip=2).samples == ()


@pytest.mark.parametrize("order", [1, -1])
def test_a_silent_port_does_not_use_up_the_time_of_one_that_answers(root, order):
    server = SimServer(f"unix://{root}/port", runtime_methods(replies.runtime_metrics(4)))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = [server.address, f"127.0.0.1:{silent.getsockname()[1]}"][::order]
        answer = read_runtime(question(addresses), histograms=False, timeout=1)
    server.close()
    assert len(answer.samples) == 12


def test_sparse_cores_do_not_hide_a_chips_queue(read):
    kinds = ("tensor_core", "sparse_core_0")
    queue = facts(*((n + 1, {"device_ordinal": "0", "core_type": kind}) for n, kind in enumerate(kinds)))
    assert numbers(read({"hlo.queue.size.gauge": queue}, chips=1)) == [(0, 1)]


@pytest.mark.parametrize("lists", [True, False])
def test_a_runtime_is_asked_for_what_it_lists_or_else_for_all_that_we_want(root, lists):
    methods, asked = runtime_methods(replies.runtime_metrics(4)), []
    get = methods[GET_RUNTIME_METRIC]
    noting = {
        GET_RUNTIME_METRIC: lambda request: asked.append(Request.FromString(request).name) or get(request)
    }
    server = SimServer(f"unix://{root}/port", (methods if lists else {}) | noting)
    assert len(read_runtime(question([server.address]), histograms=False, timeout=10).samples) == 12
    server.close()
    assert len(asked) == (3 if lists else 15)


def test_every_row_of_the_table_reaches_the_page(node, run_agent):
    for name, target in RUNTIME_METRICS.items():
        if target in COUNTERS:
            node.runtime_replies[name] = counter(800, 2**40)
        elif target in HISTOGRAMS and target.label == "size":
            node.runtime_replies[name] = transfers([1, 2])
    framework = {"ml_framework_name": 'JAX"\n', "ml_framework_version": "0.7.1"}
    node.runtime_replies["tpu.runtime.uptime.seconds.gauge"] = facts((90, framework))
    node.runtime_replies["megascale.error.detected.gauge"] = facts((1, {"error_type": "OTHER"}))
    node.runtime_replies["slice.error.detected.gauge"] = facts((1, {"error_message": "link down"}))
    # On a busy machine one turn may run out of time before it has asked for every metric.
    names = [kind.name for kind in COUNTERS] + [f"{k.name}_count" for k in HISTOGRAMS if k.label == "size"]
    names += ["tpu_duty_cycle_ratio", "tpu_runtime_info"]
    page = run_agent("--runtime-histograms").page_when(
        lambda page: all(map(page.values, names)) and len(page.values("tpu_job_error")) == 2
    )
    assert all(page.values(f"{kind.name}_count") == [3] for kind in HISTOGRAMS if kind.label == "size")
    assert page.value("tpu_tcp_sent_bytes_total") == 800 + 2**40
    assert page.value("tpu_bamm2_sent_bytes_total") == 100 + 2**37
    assert page.value("tpu_runtime_info", framework='JAX"\n', framework_version="0.7.1") == 1
    assert page.value("tpu_runtime_uptime_seconds") == 90
    assert [page.value("tpu_job_error", kind=kind) for kind in ("hang", "slice_error")] == [0, 1]
    assert "link down" not in page.text
