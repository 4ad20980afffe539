"""The usual collectors on the virtual clock, before and after tpuguard.

They are the same scripts both times, and call a stand-in for the SDK that asks the vBAR agent. Afterwards
tpuguard-job's own code guards that stand-in, or it has the gateway's address. Only sockets and threads are
left out, and with them tpuguard-job's cache. `tpuguard demo` has those.
"""

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

from benchmarks.readers import READ_SECONDS, Halves, Score, run_agent
from benchmarks.schedule import Cause, Life
from tpuguard.exporter.gateway.reply import reply
from tpuguard.sim import replies
from tpuguard.sim.host import Script
from tpuguard.sim.sdk import TENSORCORE, tensorcore_rows
from tpuguard.sim.usual import USUAL, Collector, Place

# Installed, it would guard every Python of this environment.
sys.path.append(str(Path(__file__).parents[1] / "job"))
from tpuguard_job import client as job_client
from tpuguard_job import sdk as job_guard

RESTART_SECONDS = 10.0
_REPLY = replies.host_metrics(4).SerializeToString()
_TRUE_ROWS = tensorcore_rows(_REPLY)


def before(life: Life, script: Script) -> dict[str, Score]:
    scores = {collector.name: Score() for collector in USUAL}
    for collector in USUAL:
        score = scores[collector.name]
        life.time.start(_poll(life, collector, _sdk(partial(_ask_vbar, life, score)), score))
    life.play(script)
    return scores


def after(life: Life, script: Script) -> tuple[dict[str, Score], Score]:
    """The collectors' scores, and tpuguard's own. Every job has tpuguard-job, and so announces its close."""
    life.package = True
    scores = {collector.name: Score() for collector in USUAL}

    def start(halves: Halves) -> None:
        stack.enter_context(mock.patch.object(job_guard, "_rows_and_reason", partial(_ask_agent, halves)))
        for collector in USUAL:
            score = scores[collector.name]
            if collector.place is Place.JOB:
                sdk = _sdk(partial(_ask_vbar, life, score))
                job_guard.after_import(sdk)
            else:
                sdk = _sdk(lambda: reply(halves.exporter.snapshot()))
            life.time.start(_poll(life, collector, sdk, score))

    with contextlib.ExitStack() as stack:
        return scores, run_agent(life, script, prepare=start)


def crashes(scores: Iterable[Score]) -> list[Cause]:
    """The worst case: any request in a reset crashes the vBAR agent, unless it is still restarting."""
    causes, up_at = [], -math.inf
    for reset in sorted((reset for score in scores for reset in score.met), key=lambda reset: reset.began):
        if reset.began >= up_at:
            causes.append(reset.cause)
            up_at = reset.began + RESTART_SECONDS
    return causes


def _ask_vbar(life: Life, score: Score) -> bytes | None:
    began = life.time.now()
    life.time.sleep(READ_SECONDS)
    return _REPLY if score.read(life, began) else None


def _ask_agent(halves: Halves, name: str) -> tuple[list[str], str | None]:
    response = halves.exporter.routes.for_jobs("/sdk", {})
    metrics, reason = job_client._parse(b"HTTP/1.1 %d\r\n\r\n%b" % (response.status, response.body))
    return metrics[name], reason


def _sdk(get_host_metrics: Callable[[], bytes | None]) -> ModuleType:
    def get_metric(_name: str) -> SimpleNamespace:
        return SimpleNamespace(data=partial(tensorcore_rows, get_host_metrics()))

    sdk = ModuleType("tpumonitoring")
    vars(sdk)["get_metric"] = get_metric
    return sdk


def _poll(life: Life, collector: Collector, sdk: ModuleType, score: Score) -> Script:
    yield random.Random(collector.name).uniform(0, collector.interval)
    while True:
        if life.job_runs or collector.place is Place.NODE:
            rows = [sdk.get_metric(TENSORCORE).data() for _ in range(collector.reads_a_sample)]
            if life.job_works:
                score.samples += 1
                score.samples_with_values += all(each == _TRUE_ROWS for each in rows)
        yield collector.interval
