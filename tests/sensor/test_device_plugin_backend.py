import functools
import http.server
import threading

import pytest

from tests.support.api_server import pod
from tests.support.cluster import tell
from tests.support.jobs import DUTY_CYCLE, by_chip, in_pod
from tests.support.needs import capture
from tests.support.process import PATIENT
from tests.support.rig import BUSY
from tpuguard.model.samples import ReadError
from tpuguard.sensor.backends.device_plugin import DevicePluginBackend, parse_page
from tpuguard.sim import replies


@pytest.fixture
def read_page(tmp_path, run_agent):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

        def read(text):
            (tmp_path / "metrics").write_text(text)
            url = f"http://127.0.0.1:{server.server_port}/metrics"
            agent = run_agent("--backend", "device-plugin", "--plugin-url", url, prefix=PATIENT)
            return agent.page_when(lambda page: any(page.values("tpuguard_reads_total")))

        yield read
        server.shutdown()


def test_the_recorded_page(make_node, read_page):
    node = make_node(chips=1)
    # What the job serves itself would be preferred to the page.
    node.runtime_server.close()
    page = read_page(capture("v6e-device-plugin-busy.prom"))
    assert {s.name: s.value for s in page.samples if s.labels.get("chip") == "0"} == {
        "tpu_tensorcore_utilization_ratio": 0.803974,
        "tpu_hbm_bandwidth_utilization_ratio": 0.589703,
        "tpu_duty_cycle_ratio": 0.925853,
        "tpu_hbm_used_bytes": 135_183_872,
        "tpu_hbm_total_bytes": 33_550_237_184,
    }
    assert node.vbar_server.methods_called == set()


def test_slice_wide_ids_are_ranked(node, read_page):
    assert read_page("".join(reversed(replies.plugin_page(4).splitlines(keepends=True)))).tensorcore == BUSY


@pytest.mark.parametrize("text", [replies.plugin_page(3), "# filler\n" * 200_000], ids=["short", "oversized"])
def test_a_page_that_does_not_fit_is_invalid(node, read_page, text):
    page = read_page(text)
    assert page.reads("invalid") >= 1
    assert page.tensorcore == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>\n",
        "up 1\n",
        replies.plugin_page(1)[:-3],
        replies.plugin_page(1) * 2,
        "duty_cycle_node 1\n",
    ],
)
def test_what_is_not_the_plugins_page_is_refused(text):
    with pytest.raises(ReadError) as caught:
        parse_page(text)
    assert caught.value.outcome == "invalid"


HOST = "".join(f'tensorcore_utilization_node{{accelerator_id="1-{n}"}} 80\n' for n in range(4))


def relayed(name, first_id, duties, cores=1):
    """A job's series, by container and for the node. With no duty at all, they are an ended job's."""
    memory = [100 * any(duties)] * (len(duties) * cores)
    values = {
        "duty_cycle": (first_id, duties),
        "memory_total": (2 * first_id, memory),
        "memory_used": (2 * first_id, memory),
    }
    owners = [("_node", ""), *[("", f',namespace="ml",pod="{name}",container="jax"')] * bool(name)]
    return "".join(
        f'{series}{suffix}{{accelerator_id="1-{first + n}"{labels}}} {value}\n'
        for series, (first, numbers) in values.items()
        for n, value in enumerate(numbers)
        for suffix, labels in owners
    )


@pytest.fixture
def plugin_rig(make_rig):
    def make(text, jobs, **options):
        rig = make_rig(**options)
        rig.stop_agent(rig.agent)
        rig.backend = DevicePluginBackend(rig.settings)
        rig.backend.read = lambda: parse_page(HOST + text)
        rig.agent = rig.start_agent()
        tell(rig, *(pod(name, chips=len(devices)) for name, devices in jobs if name))
        for name, devices in jobs:
            job = rig.host.new_job(devices=[rig.host.devices[n] for n in devices])
            (job.process.folder / "cgroup").write_text(in_pod(name))
            rig.time.play(rig.host.open(job))
        rig.run(100)
        assert rig.page.tensorcore == [0.8] * 4
        return rig

    return make


@pytest.mark.parametrize("holders", [[("new", range(8))], [(None, range(8))], []])
@pytest.mark.parametrize("names", [("old", "new"), ("new", "new"), (None, None)])
def test_an_earlier_jobs_zeros_are_passed_over(plugin_rig, names, holders):
    page = relayed(names[0], 0, [0] * 4, cores=2) + relayed(names[1], 4, [91, 92, 93, 94], cores=2)
    page = plugin_rig(page, holders, generation="7x").page
    assert by_chip(page) == {0: 0.91, 1: 0.92, 2: 0.93, 3: 0.94}
    assert page.values("tpu_hbm_total_bytes") == [100] * 8


@pytest.mark.parametrize(
    "text",
    [
        relayed("new", 0, [0] * 4, cores=2),
        relayed(None, 0, [0] * 4, cores=0),
        relayed(None, 0, [0] * 4, cores=2) + relayed(None, 4, [91, 0, 93, 94], cores=2),
    ],
    ids=["only leftovers", "no memory", "a live zero among them"],
)
def test_zeros_that_may_be_left_over_give_no_values_and_a_reason(plugin_rig, text):
    rig = plugin_rig(text, [("new", range(8))], generation="7x")
    assert rig.page.values(DUTY_CYCLE) == []
    assert "the device plugin's page" in rig.agent.exporter.status()["alerts"][0]["message"]


def test_another_pods_series_are_not_this_pods(plugin_rig):
    assert plugin_rig(relayed("old", 0, [50] * 4), [("new", range(4))]).page.values(DUTY_CYCLE) == []


@pytest.mark.parametrize(
    ("jobs", "source", "chip"),
    [([("one", [2])], "procfs", {"chip": "2"}), ([("one", [2])], "pods", {}), ([], "procfs", {})],
)
def test_a_one_chip_container_on_a_host_of_four(plugin_rig, jobs, source, chip):
    page = plugin_rig(relayed("one", 0, [40]), jobs, holders=source).page
    labels = chip | {"workload_namespace": "ml", "workload_pod": "one"}
    assert [(s.labels, s.value) for s in page.series(DUTY_CYCLE)] == [(labels, 0.4)]
