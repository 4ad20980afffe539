"""An agent's page over time, as each kind of scraper would store it."""

import zlib

import pytest

from tests.support.chart import ROOT
from tests.support.monitoring import Stored, selector
from tests.support.page import Page

MINUTES = 30
GOLDEN = Page((ROOT / "tests/golden/metrics.prom").read_text())
TENSORCORE = "tpu_tensorcore_utilization_ratio"
PER_CHIP = sorted({sample.name for sample in GOLDEN.samples if "chip" in sample.labels})
# A test that wants these adds its own.
_OF_A_JOB = {
    "tpu_workload_info",
    "tpu_chip_seconds_total",
    "tpu_job_chip_seconds_total",
    "tpu_job_starts_total",
}
_OF_A_JOB |= {"tpu_job_announces_close"}
_MOSTLY_ZERO = {"tpuguard_hold", "tpuguard_hold_seconds_total", "tpuguard_reads_total", "tpu_job_error"}
_MOSTLY_ZERO |= {"tpu_ici_link_health_score", "tpu_throttle_score", "tpu_foreign_collectors"}


def address(pod):
    return "10." + ".".join(map(str, zlib.crc32(pod.encode()).to_bytes(4)[:3]))


def _managed(cluster):
    return {"project_id": "p", "location": "us-east5", "cluster": cluster, "job": "tpuguard"}


# The target labels of an agent, from its cluster, node and pod.
SCRAPERS = {
    "operator": lambda cluster, node, pod: (
        {"job": "tpuguard/tpuguard", "instance": f"{address(pod)}:10431", "pod": pod, "node": node}
    ),
    "plain": lambda cluster, node, pod: {"job": "kubernetes-pods", "instance": f"{address(pod)}:10431"},
    "managed": lambda cluster, node, pod: _managed(cluster) | {"instance": f"{node}:metrics", "pod": pod},
    "managed-by-pod": lambda cluster, node, pod: _managed(cluster) | {"instance": f"{pod}:metrics"},
}

# Prometheus marks the end of a series. Managed Prometheus does not, so there it lingers for five minutes.
both_ways = pytest.mark.parametrize("scraper", ["operator", "managed"])


def lingers(scraper):
    return scraper.startswith("managed")


class Agent:
    """A healthy agent under the JobSet llama, until it is told otherwise. Times are in minutes."""

    def __init__(self, node, *, pool=None, pod=None, cluster="east", start=0, end=MINUTES + 1):
        self.node, self.pod, self.cluster = node, pod or f"agent-{node}", cluster
        self.start, self.end, self.fails_from = start, end, None
        self._series = []
        for sample in GOLDEN.samples:
            extra = {"node_pool": pool or node} if sample.name == "tpu_node_info" else {}
            labels = {name: value for name, value in sample.labels.items() if "workload" not in name}
            if sample.name not in _OF_A_JOB:
                self.add(sample.name, sample.value, **labels, **extra)
        self.job("llama")

    def add(self, name, value, start=0, end=None, **labels):
        self._series.append((name, labels, [None] * (MINUTES + 1)))
        return self._fill(self._series[-1:], value, start, end)

    def set(self, name, value, start=0, end=None, **labels):
        """None makes it absent."""
        found = [each for each in self._series if each[0] == name and labels.items() <= each[1].items()]
        assert found, f"the agent exports no {name} {labels}"
        return self._fill(found, value, start, end)

    def _fill(self, found, value, start, end):
        for _, _, values in found:
            values[start:end] = [value] * len(values[start:end])
        return self

    def job(self, jobset, start=0, end=None, pod=None):
        names = {"workload_namespace": "ml", "workload_pod": pod or f"{jobset}-{self.node}"}
        return self.add("tpu_workload_info", 1, start, end, workload_jobset=jobset, **names)

    def owns_chips(self, jobset="llama"):
        return self._name_chips(workload_namespace="ml", workload_pod=f"{jobset}-{self.node}")

    def under_slurm(self, job):
        self.set("tpu_workload_info", None).add("tpu_workload_info", 1, slurm_job=job)
        return self._name_chips(slurm_job=job)

    def _name_chips(self, **names):
        for name, labels, _ in self._series:
            if name in PER_CHIP or name == "tpu_job_error":
                labels |= names
        return self

    def runs(self, pod, busy, start=0, end=None, *, chips=range(4), alone=True, **labels):
        """One more job, whose values name it. Host metrics do so only if it is alone."""
        names = {"workload_namespace": "ml", "workload_pod": pod}
        self.add("tpu_workload_info", 1, start, end, **names, **labels)
        for chip in map(str, chips):
            self.add("tpu_duty_cycle_ratio", busy, start, end, chip=chip, **names)
            self.add(TENSORCORE, busy, start, end, chip=chip, **(names if alone else {}))
        return self

    def in_job(self, kind, name, busy, *, announces=0, **details):
        """Its only pod is in that job, which it names as agents have since 0.3."""
        pod = {"workload_namespace": "ml", "workload_pod": f"{name}-{self.node}"}
        labels = {"workload_kind": kind, "workload_name": name} | details
        self.no_job().runs(pod["workload_pod"], busy, **labels)
        return self.add("tpu_job_announces_close", announces, **pod)

    def spends(self, kind, name, **phases):
        """The job has that many chips in each phase throughout."""
        job = {"workload_namespace": "ml", "workload_kind": kind, "workload_name": name}
        for phase, chips in phases.items():
            values = [60 * chips * minute for minute in range(MINUTES + 1)]
            self._series.append(("tpu_job_chip_seconds_total", job | {"phase": phase}, values))
        return self

    def no_job(self):
        return self.no_values().set("tpu_workload_info", None)

    def starved(self, start=0, end=None):
        return self.no_values(start, end).set("tpuguard_metrics_held", 1, start + 10, end)

    def place(self, generation, zone, capacity_type):
        for name, labels, _ in self._series:
            if name == "tpu_node_info":
                labels |= {"generation": generation, "zone": zone, "capacity_type": capacity_type}
                # A scraper drops empty labels.
                for label in [label for label, value in labels.items() if not value]:
                    del labels[label]
        return self

    def build(self, backend="vbar", mode="read"):
        self.set("tpuguard_build_info", None)
        return self.add("tpuguard_build_info", 1, backend=backend, mode=mode)

    def no_values(self, start=0, end=None):
        for name in PER_CHIP:
            self.set(name, None, start, end)
        return self

    def hold(self, reason, start=0, end=None):
        return self.set("tpuguard_hold", 1, start, end, reason=reason).no_values(start, end)

    def devices(self, state, start=0, end=None, count=4):
        for sample in GOLDEN.series("tpu_device_state")[:count]:
            where = {"pci_address": sample.labels["pci_address"]}
            self.set("tpu_device_state", None, start, end, **where)
            self.add("tpu_device_state", 1, start, end, state=state, **where)
        return self

    def idle(self, start=0, end=None):
        self.hold("idle", start, end).devices("idle", start, end).set("tpu_workload_info", None, start, end)
        return self.set(TENSORCORE, 0, start, end).set("tpu_chips_held", 0, start, end)

    def sensor_down(self, start=0, end=None):
        self.set("tpuguard_sensor_up", 0, start, end).hold("blind", start, end)
        return self.set("tpu_chips", None, start, end).set("tpu_device_state", None, start, end)

    def without_zeros(self):
        """Most of a page is series that stay at 0, and promtool's time grows with their number."""
        self._series = [each for each in self._series if any(each[2]) or each[0] not in _MOSTLY_ZERO]
        return self

    def stops_answering(self, minute):
        self.fails_from = minute
        return self

    def series(self, scraper, names):
        gone = "_" if lingers(scraper) else "stale"
        target = SCRAPERS[scraper](self.cluster, self.node, self.pod)
        answers = self.fails_from or MINUTES + 1
        up = [1] * answers + [0] * (MINUTES + 1 - answers)
        page = [(name, labels, [*values[:answers], None]) for name, labels, values in self._series]
        for name, labels, values in [*page, ("up", {}, up)]:
            values = [*values[self.start : self.end], None]
            if name in names and any(value is not None for value in values):
                words = ["_"] * self.start + [gone if value is None else str(value) for value in values]
                yield name + selector(labels | target), " ".join(words)


class KubeNode:
    """What kube-state-metrics says of a TPU node."""

    def __init__(self, node, *, cluster="east", start=0, ready_until=MINUTES + 1):
        self.node, self.cluster, self.start, self.ready_until = node, cluster, start, ready_until

    def series(self, scraper, names):
        labels = _managed(self.cluster) if scraper.startswith("managed") else {}
        labels |= {"job": "kube-state-metrics", "instance": "ksm:8080", "node": self.node}
        minutes, wait = range(self.start, MINUTES + 1), "_ " * self.start
        chips = "kube_node_status_allocatable" + selector(labels | {"resource": "google_com_tpu"})
        ready = "kube_node_status_condition" + selector(labels | {"condition": "Ready", "status": "true"})
        yield chips, wait + " ".join("4" for _ in minutes)
        yield ready, wait + " ".join(str(int(minute < self.ready_until)) for minute in minutes)


def stored(scraper, names, sources):
    series = (each for source in sources for each in source.series(scraper, names))
    return Stored(series, lingers=lingers(scraper))
