"""A fleet's series, from the agent's golden page, labelled as the chart's PodMonitor would.

Three quarters of the nodes are in slices of 64 hosts, under a JobSet or a Job, and the rest run a Job each.
Every job is replaced after an hour, by one of the same team, and its counters linger for another. One pool in
ten is idle, and in one in eight the jobs have a collector, which half of them guard. One slice's jobs never
compute, and the vBAR agent has just crashed across another.
"""

import functools
import math
from collections.abc import Container, Iterator

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cluster_programs import ROOT
from benchmarks.prometheus import STEP, Series

NODES, POOL_SIZE = 2000, 64
PAGE = [
    sample
    for family in text_string_to_metric_families((ROOT / "tests/golden/metrics.prom").read_text())
    for sample in family.samples
]
EXPORTED = len(PAGE)
FROM_SCRAPER = (
    "up",
    "scrape_duration_seconds",
    "scrape_samples_scraped",
    "scrape_samples_post_metric_relabeling",
    "scrape_series_added",
)
_JOB_STEPS = 3600 // STEP
# The longest window of a rule, but for one over tpuguard_build_info.
RECENT = 900
# Samples run ahead of the clock, in place of scrapes while the rules are timed.
_AHEAD = 600
# Chips in each use, on a busy node and on an idle one.
_USES = {"busy": (3.6, 0.0), "waiting": (0.4, 0.0), "free": (0.0, 4.0)}
_STARTING_STEPS = 300 // STEP
_JOB_SECONDS, _JOB_STARTS = "tpu_job_chip_seconds_total", "tpu_job_starts_total"
_TENSORCORE = "tpu_tensorcore_utilization_ratio"


@functools.cache
def _values(steps: range, level: float, slope: float, until: int, phase: int | None) -> tuple[float, ...]:
    if phase is None:
        return tuple(level + slope * max(0, min(step, until) - steps.start) for step in steps)
    return tuple(round(level * (0.9 + 0.1 * math.sin(step / 9 + phase)), 4) for step in steps)


def _node(number: int, now: int, history: int, long_lived: Container[str]) -> Iterator[Series]:
    node, pool = f"gke-tpu-{number:08x}", number // POOL_SIZE
    idle, crashed, sliced = pool % 10 == 9, pool == 0, number < 0.75 * NODES
    target = {"job": "tpuguard/tpuguard", "namespace": "tpuguard", "container": "tpuguard", "node": node}
    target |= {"instance": f"10.{number // 250}.{number % 250}.2:10431", "pod": f"tpuguard-{number:05x}"}
    # Steps count from now.
    first, end = -history // STEP, _AHEAD // STEP
    changes = [first, *range(first + 1 + pool * 7 % _JOB_STEPS, -1, _JOB_STEPS), end]
    team = {"workload_namespace": f"team-{pool % 8}"}
    collects, guard = pool % 8 == 3, "none" if pool % 16 == 3 else "tpuguard-job"
    jobs: list[tuple[range, dict[str, str], dict[str, str]]] = []
    for run, steps in enumerate(() if idle else map(range, changes, changes[1:])):
        pod, kind = f"job-{pool}-{run}-{number}", "JobSet" if sliced and pool % 2 == 0 else "Job"
        job = team | {"workload_kind": kind, "workload_name": f"job-{pool}-{run}" if sliced else pod}
        jobs.append((steps, team | {"workload_pod": pod}, job))

    def series(
        name: str,
        labels: dict[str, str],
        level: float,
        slope: float = 0,
        during: range = range(first, end),
        lingers: int = 0,
    ) -> Iterator[Series]:
        since = first if name in long_lived else -RECENT // STEP
        if steps := range(max(during.start, since), min(during.stop + lingers, end)):
            wave = number % 16 if name.endswith("_ratio") else None
            values = _values(steps, level, slope, during.stop, wave)
            gone = (None,) if steps.stop < end else ()
            yield Series({"__name__": name} | labels | target, now + steps.start * STEP, values + gone)

    for steps, _, job in jobs:
        starting = steps if pool == 1 else steps[:_STARTING_STEPS]
        yield from series(_JOB_SECONDS, job | {"phase": "starting"}, 0, 4 * STEP, starting, _JOB_STEPS)
        for phase in ("busy", "waiting") if (working := steps[len(starting) :]) else ():
            slope = STEP * _USES[phase][0]
            yield from series(_JOB_SECONDS, job | {"phase": phase}, 0, slope, working, _JOB_STEPS)
        yield from series(_JOB_STARTS, job | {"worker": f"worker-{number}"}, 1, 0, steps, _JOB_STEPS)
        if collects:
            yield from series("tpu_collector_info", job | {"kind": "wandb", "guarded_by": guard}, 1, 0, steps)

    for name, labels, value, *_ in PAGE:
        if name in (_JOB_SECONDS, _JOB_STARTS):
            continue
        if "workload_pod" in labels and not idle:
            for steps, owner, job in jobs:
                named = labels | owner | (job if "workload_kind" in labels else {})
                if "workload_container" in labels and job["workload_kind"] == "JobSet":
                    named["workload_jobset"] = job["workload_name"]
                yield from series(name, named, value, during=steps)
        elif "workload_pod" in labels:
            yield from series(name, {"chip": labels["chip"]}, 0) if name == _TENSORCORE else ()
        elif name == "tpu_chip_seconds_total":
            account = labels | team if "workload_namespace" in labels else labels
            yield from series(name, account, 0, slope=STEP * _USES.get(labels["use"], (0, 0))[idle])
        elif name == "tpu_foreign_collectors" and labels["kind"] == "wandb":
            yield from series(name, labels, collects and guard == "none" and not idle)
        elif name == "tpu_chips_held" and idle:
            yield from series(name, labels, 0)
        elif name == "tpu_node_info":
            place = {"node_pool": f"pool-{pool}", "topology": "16x16" if sliced else "2x2"}
            yield from series(name, labels | place | {"zone": "us-east5-b", "capacity_type": "reserved"}, 1)
        elif name == "tpu_device_state" and idle:
            yield from series(name, labels | {"state": "idle"}, 1)
        elif name == "tpuguard_hold" and labels["reason"] == "idle":
            yield from series(name, labels, idle)
        elif name == "tpuguard_reads_total" and labels["outcome"] == "ok":
            yield from series(name, labels, 0, slope=not idle)
        elif name == "tpuguard_vbar_agent_crashes_total" and crashed:
            yield Series({"__name__": name} | target, now - 2 * STEP, (0, *[1] * end))
        else:
            yield from series(name, labels, value)
    for name in FROM_SCRAPER:
        yield from series(name, {}, 1)
    target = {"job": "kube-state-metrics", "instance": "10.9.0.1:8080", "node": node}
    yield from series("kube_node_status_allocatable", {"resource": "google_com_tpu"}, 4)
    yield from series("kube_node_status_condition", {"condition": "Ready", "status": "true"}, 1)


def fleet(now: int, history: int, long_lived: Container[str]) -> Iterator[Series]:
    """The metrics in `long_lived` go back `history` seconds, and the others RECENT."""
    for number in range(NODES):
        yield from _node(number, now, history, long_lived)
