"""A job's values from the device plugin's page, which also keeps earlier jobs' ids at 0. Pure."""

from collections.abc import Sequence

from tpuguard.exporter.jobs.identity import Workload
from tpuguard.exporter.jobs.points import Scope
from tpuguard.model.samples import Outcome, Quantity, ReadError, Relayed, Sample
from tpuguard.model.validation import checked


def own_series(page: Sequence[Relayed], workload: Workload, *, alone: bool) -> list[Relayed]:
    """Those that name its pod. The node's own series do only where they can be nobody else's."""
    if workload.pod and any(each.container for each in page):
        own = [e for e in page if e.container and e.container[:2] == (workload.namespace, workload.pod)]
        # The plugin asks one port of the pod, and repeats the answer for each of its containers.
        return own if len({each.container for each in own}) == 1 else []
    return [each for each in page if each.container is None] if alone else []


def live_samples(series: Sequence[Relayed], scope: Scope, *, known_busy: bool) -> tuple[Sample, ...]:
    """Raises ReadError if the live ids cannot be told from the leftover ones."""
    points = {each.quantity: dict(each.points) for each in series}
    totals, samples = points.get(Quantity.HBM_TOTAL_BYTES, {}), []
    # A running job has memory on each of its cores, and a leftover id has none.
    live = [device for device, total in totals.items() if total]
    if totals and len(live) != scope.cores:
        raise _unclear(f"has memory for {len(live)} of its cores, and it has {scope.cores}")
    for quantity in (Quantity.HBM_TOTAL_BYTES, Quantity.HBM_USED_BYTES):
        if live and points.get(quantity, {}).keys() >= set(live):
            samples += _samples(quantity, [points[quantity][device] for device in live], scope)
    duty, chips = list(points.get(Quantity.DUTY_CYCLE_RATIO, {}).values()), len(scope.chips)
    if len(duty) > chips:
        # The page lists duty cycle by chip, so the rest are leftovers. A live 0 cannot be told from those.
        duty = [value for value in duty if value]
    if len(duty) != chips or (known_busy and not any(duty)):
        raise _unclear("lists duty cycles that may be left over from an earlier job")
    return checked(samples + _samples(Quantity.DUTY_CYCLE_RATIO, duty, scope), scope.layout)


def _samples(quantity: Quantity, numbers: list[float], scope: Scope) -> list[Sample]:
    if not (places := scope.places(len(numbers))):
        raise _unclear("does not say which of the node's chips are its own")
    return [
        Sample(quantity, chip, number, core) for (chip, core), number in zip(places, numbers, strict=True)
    ]


def _unclear(why: str) -> ReadError:
    return ReadError(Outcome.INVALID, f"the device plugin's page {why}")
