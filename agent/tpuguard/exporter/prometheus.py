"""A snapshot as a Prometheus page."""

import itertools
import math
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from tpuguard.exporter.histogram import Histogram, HistogramKind
from tpuguard.exporter.metric import Metric
from tpuguard.exporter.metrics import METRICS, histograms
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.process.background import Faults


class _SnapshotCollector(Collector):
    """A metric that cannot be made is left out and reported, and the rest of the page is served."""

    def __init__(self, take_snapshot: Callable[[], Snapshot], faults: Faults) -> None:
        self._take_snapshot = take_snapshot
        self._faults = faults

    def collect(self) -> list[Family]:
        snapshot, families = self._take_snapshot(), list[Family]()
        for metric in METRICS:
            with self._faults.catching(metric.name):
                families.append(_family(metric, snapshot))
        with self._faults.catching("histograms"):
            families += itertools.starmap(_histogram_family, histograms(snapshot))
        return [family for family in families if family.samples]


def _family(metric: Metric, snapshot: Snapshot) -> Family:
    family = Family(metric.name.removesuffix("_total"), metric.description, metric.type)
    for labels, number in metric.series(snapshot):
        family.add_sample(metric.name, {name: text for name, text in labels.items() if text}, float(number))
    return family


def _histogram_family(kind: HistogramKind, group: Iterable[Histogram]) -> Family:
    family = Family(kind.name, kind.description, "histogram")
    for histogram in group:
        labels, cumulative = dict(histogram.labels), itertools.accumulate(histogram.counts)
        for bound, count in zip((*histogram.bounds, math.inf), cumulative, strict=True):
            bound_text = floatToGoString(bound)  # type: ignore[no-untyped-call]
            family.add_sample(f"{kind.name}_bucket", labels | {"le": bound_text}, count)
        family.add_sample(f"{kind.name}_count", labels, sum(histogram.counts))
        family.add_sample(f"{kind.name}_sum", labels, round(histogram.total, 6))
    return family


def registry(take_snapshot: Callable[[], Snapshot], faults: Faults) -> CollectorRegistry:
    private = CollectorRegistry(auto_describe=False)
    private.register(_SnapshotCollector(take_snapshot, faults))
    return private
