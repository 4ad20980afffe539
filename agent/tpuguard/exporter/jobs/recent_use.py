"""How busy a host's one job has lately been. `tpuguard slice` compares hosts by it. Pure."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.samples import Quantity

KEPT = 6
QUANTITIES = (Quantity.DUTY_CYCLE_RATIO, Quantity.TENSORCORE_UTILIZATION_RATIO)


@dataclass(frozen=True)
class RecentUse:
    """The mean over the chips, once an interval, oldest first. A gap or a new job starts a series afresh."""

    job: Hashable = None
    taken_at: float = -math.inf
    means: Mapping[Quantity, tuple[float, ...]] = field(default_factory=dict)


def follow_use(last: RecentUse, snapshot: Snapshot) -> RecentUse:
    if len(snapshot.results) != 1:
        return RecentUse()
    job = snapshot.results[0].job
    if (key := (job.name, tuple(part.key for part in job.parts))) != last.job:
        last = RecentUse(key)
    if snapshot.now - last.taken_at < snapshot.policy.interval:
        return last
    means = {}
    for quantity in QUANTITIES:
        if values := [sample.number for sample in snapshot.samples if sample.quantity is quantity]:
            means[quantity] = (*last.means.get(quantity, ()), round(fmean(values), 4))[-KEPT:]
    return RecentUse(key, snapshot.now, means)
