"""A snapshot as the reply to GetHostMetrics, or as the reason why there is none. Pure."""

from tpuguard.exporter.alerts.holds import reasons
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.samples import Quantity, Sample
from tpuguard.model.wording import setting
from tpuguard.wire.vbar_pb2 import Chip, HostMetrics
from tpuguard.wire.vbar_types import QUANTITY_OF_TYPE


def reply(snapshot: Snapshot) -> bytes | None:
    if snapshot.reply:
        return snapshot.reply
    # Where a chip is two devices and the source lists both, so do we.
    ratios = [sample for sample in snapshot.host_samples if sample.quantity in QUANTITY_OF_TYPE.values()]
    places = sorted({(s.chip, s.core) for s in ratios if s.chip is not None}, key=lambda p: (p[0], p[1] or 0))
    chips = [
        _chip(position, [sample for sample in snapshot.host_samples if (sample.chip, sample.core) == place])
        for position, place in enumerate(places)
    ]
    return HostMetrics(chips=chips).SerializeToString() or None


def _chip(position: int, samples: list[Sample]) -> Chip:
    chip = Chip(identifier=f"tpuguard-{position:02}".encode())
    numbers = {sample.quantity: sample.number for sample in samples}
    for kind, quantity in QUANTITY_OF_TYPE.items():
        if quantity in numbers:
            chip.metrics.add(type=kind, utilization=numbers[quantity] * 100)
    if Quantity.THROTTLE_SCORE in numbers:
        chip.health.throttling.chip = position
        chip.health.throttling.score = int(numbers[Quantity.THROTTLE_SCORE])
    for sample in samples:
        if sample.quantity is Quantity.ICI_LINK_HEALTH_SCORE:
            chip.health.links.add(port=sample.port, score=int(sample.number))
    return chip


def why_none(snapshot: Snapshot) -> str:
    if snapshot.policy.observe_only:
        return f"it makes no read while {setting('--observe-only')} is on"
    if snapshot.holds:
        return reasons(snapshot.holds, snapshot)
    # Not the failure's text: a client would take an upstream checksum error in it for its own.
    return f"the last read ended in {snapshot.failure[0]}" if snapshot.failure else "the next read is not due"
