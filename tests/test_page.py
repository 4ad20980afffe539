import os
import subprocess
from pathlib import Path

import pytest

from tests.support.api_server import pod
from tests.support.cluster import start, tell, vbar_pod
from tests.support.needs import need_program
from tests.support.runtime import DUTY, counter, facts
from tpuguard import __version__
from tpuguard.exporter.jobs.table import COUNTERS, RUNTIME_METRICS, Fact
from tpuguard.model.samples import Quantity
from tpuguard.sim import replies
from tpuguard.sim.server import SimServer, runtime_methods

GOLDEN = Path(__file__).parent / "golden/metrics.prom"


@pytest.fixture
def page(make_rig, root):
    """A four-chip host on which every source reports everything."""
    runtime = replies.runtime_metrics(4)
    for name, target in RUNTIME_METRICS.items():
        if isinstance(target, Quantity):
            runtime.setdefault(name, runtime[DUTY])
        elif target in COUNTERS:
            runtime[name] = counter(1000)
        elif isinstance(target, Fact):
            runtime[name] = facts((0, {"ml_framework_name": "JAX", "ml_framework_version": "0.7.1"}))
    server = SimServer(f"unix://{root}/runtime", runtime_methods(runtime))
    rig = make_rig(runtime_address=server.address, gateway_address=f"unix://{root}/gateway")
    tell(rig, vbar_pod())
    rig.run(10)
    tell(rig, pod(), vbar_pod())
    rig.run(10)
    start(rig)
    rig.run(10)
    rig.agent.ask_jobs()
    rig.run_until_read()
    rig.agent.sensor.collectors.refresh()
    server.close()
    return rig.page


def test_the_page_matches_the_golden_file(page):
    text = page.text.replace(__version__, "VERSION")
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()


def test_a_four_chip_node_keeps_to_the_series_budget(page):
    assert len(page.samples) < 175


def test_promtool_accepts_the_page(page):
    need_program("promtool")
    result = subprocess.run(["promtool", "check", "metrics"], input=page.text, text=True, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_counters_start_at_zero(rig):
    assert rig.page.values("tpuguard_reads_total") == [0] * 7
    assert rig.page.value("tpuguard_reading_age_seconds") is None


def test_another_programs_text_stays_text_in_a_label(rig):
    reply, port = replies.host_metrics(4), 'a"} 1\nfake{b="\\'
    reply.chips[0].health.links[0].port = port
    rig.vbar.reply = reply.SerializeToString()
    rig.reading_job()
    assert rig.page.value("tpu_ici_link_health_score", port=port) == 0
    assert rig.page.series("fake") == []
