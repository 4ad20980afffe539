"""A reading becomes samples, or is rejected whole.

The checksum lives below the RPC, so the backends report upstream's verdict on it. These checks
catch what is plainly impossible; most single-bit flips stay in range and cannot be seen here.
"""

import math
from collections import Counter
from collections.abc import Iterable

from tpuguard.model.look import Layout
from tpuguard.model.samples import Outcome, Quantity, ReadError, Reading, Sample, Value

MAX_CHIPS = 64
MAX_LINKS_PER_CHIP = 16
MAX_PORT_LENGTH = 64

_MAXIMUM = {
    Quantity.THROTTLE_SCORE: 10,
    Quantity.ICI_LINK_HEALTH_SCORE: 10,
    Quantity.HBM_USED_BYTES: 2**42,
    Quantity.HBM_TOTAL_BYTES: 2**42,
    Quantity.TENSORCORE_IDLE_SECONDS: 2**32,
    Quantity.HLO_QUEUE_SIZE: 2**32,
} | {quantity: 1 for quantity in Quantity if quantity.endswith("_ratio")}

Pins = tuple[bytes, ...]


def validate(reading: Reading, layout: Layout, pins: Pins) -> tuple[tuple[Sample, ...], Pins]:
    """The reading's samples, and the order of chip identifiers to keep for the next one."""
    identifiers = reading.identifiers
    if identifiers is not None:
        _check_count(len(identifiers), layout)
    if not identifiers or not any(identifiers):
        return to_samples(reading.values, layout), pins
    if len(set(identifiers)) < len(identifiers):
        raise _invalid("a chip is listed twice")
    if set(identifiers) != set(pins):
        pins = identifiers
    order = [pins.index(identifier) for identifier in identifiers]
    return to_samples(reading.values, layout, order), pins


def to_samples(values: Iterable[Value], layout: Layout, order: list[int] | None = None) -> tuple[Sample, ...]:
    samples = []
    for value in values:
        chip = core = None
        if value.position is not None:
            chip, core = _place(order[value.position] if order else value.position, value.among, layout)
        samples.append(Sample(value.quantity, chip, value.number, core, value.port))
    return checked(samples, layout)


def checked(samples: list[Sample], layout: Layout) -> tuple[Sample, ...]:
    for sample in samples:
        _check_range(sample)
    if len({(s.quantity, s.chip, s.core, s.port) for s in samples}) < len(samples):
        raise _invalid("a chip reports the same metric twice")
    _check_links(samples, layout)
    _check_memory(samples)
    return tuple(samples)


def _place(position: int, among: int, layout: Layout) -> tuple[int, int | None]:
    """The chip and core at `position` in a list of either every chip or every core."""
    _check_count(among, layout)
    if among == layout.chips or not layout.chips:
        return position, None
    return divmod(position, math.ceil(layout.cores / layout.chips))


def _check_count(count: int, layout: Layout) -> None:
    if count > MAX_CHIPS:
        raise _invalid(f"{count} chips are listed, and the limit is {MAX_CHIPS}")
    # Backends that do not touch vBAR may run where we see no chips to compare with.
    if count == 0 or (layout.chips and count not in (layout.chips, layout.cores)):
        raise _invalid(f"{count} chips are listed and the host has {layout.chips}")


def _check_range(value: Sample) -> None:
    # NaN fails both comparisons.
    if not 0 <= value.number <= _MAXIMUM[value.quantity]:
        raise _invalid(f"{value.quantity} is {value.number:g}, outside 0 to {_MAXIMUM[value.quantity]}")
    if len(value.port) > MAX_PORT_LENGTH:
        raise _invalid(f"a port's name is over {MAX_PORT_LENGTH} characters")


def _check_links(samples: list[Sample], layout: Layout) -> None:
    links = Counter((s.chip, s.core) for s in samples if s.quantity is Quantity.ICI_LINK_HEALTH_SCORE)
    for (chip, _), count in links.items():
        # Links whose chip is unknown may be spread over the whole host.
        if count > MAX_LINKS_PER_CHIP * (max(layout.devices, 1) if chip is None else 1):
            raise _invalid(f"more than {MAX_LINKS_PER_CHIP} links a chip")


def _check_memory(samples: list[Sample]) -> None:
    totals = {(s.chip, s.core): s.number for s in samples if s.quantity is Quantity.HBM_TOTAL_BYTES}
    for sample in samples:
        total = totals.get((sample.chip, sample.core), math.inf)
        if sample.quantity is Quantity.HBM_USED_BYTES and sample.number > total:
            raise _invalid(f"chip {sample.chip} uses more HBM than it has")


def _invalid(why: str) -> ReadError:
    return ReadError(Outcome.INVALID, why)
