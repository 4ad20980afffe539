"""Which chip each point of a runtime metric is about. Pure."""

from dataclasses import dataclass

from tpuguard.model.look import Layout
from tpuguard.wire.runtime_pb2 import Point

_DEVICE_KEYS = ("device-id", "device_ordinal")

# A chip, by its rank in PCI order, and one of its cores. None for a chip that is not known, or a whole chip.
Place = tuple[int | None, int | None]


@dataclass(frozen=True)
class Scope:
    """Some of a host's devices, which a runtime might be answering for."""

    layout: Layout
    # Their ranks by PCI address.
    devices: tuple[int, ...]
    # False if only their number is known, and `devices` merely count from 0.
    located: bool = True

    @property
    def chips(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(device // self.layout.devices_per_chip for device in self.devices))

    @property
    def size(self) -> float:
        """In chips."""
        return len(self.devices) / self.layout.devices_per_chip

    @property
    def cores(self) -> int:
        return len(self.devices) * self.layout.cores_per_device

    def places(self, count: int) -> list[Place] | None:
        """Where `count` points belong, in order of their ids, if they list each core or each chip once."""
        per_device = self.layout.cores_per_device
        per_chip = self.layout.devices_per_chip * per_device
        found: list[Place]
        if count == len(self.chips) == self.size:
            found = [(chip, None) for chip in self.chips]
        elif count == self.cores:
            found = [
                divmod(d * per_device + core, per_chip) for d in self.devices for core in range(per_device)
            ]
        else:
            return None
        if self.located:
            return found
        # With one chip, its job's name is enough to tell its series from the others.
        return [(None, core) for _, core in found] if len(self.chips) == 1 else None


def attributes(point: Point) -> dict[str, str]:
    listed = point.attribute.value.list.attributes or [point.attribute]
    kinds = ((attribute, attribute.value.WhichOneof("kind")) for attribute in listed)
    # A list within the list names nothing that we use, and would be spelt out whole.
    return {a.key: str(getattr(a.value, kind)) for a, kind in kinds if kind in ("text", "integer")}


def number(point: Point) -> float | None:
    value = point.counter if point.HasField("counter") else point.gauge
    kind = value.WhichOneof("kind")
    return float(getattr(value, kind)) if kind else None


def placed(answers: list[list[Point]], scope: Scope) -> list[tuple[Place, Point]]:
    """Each point of one holder's ports with its place, or none if they cannot be matched up.

    Ids can be slice-wide (404, 405, 412, 413), or start at 0 in each job, so only their rank means anything.
    """
    identified = [[(_device_id(p), p) for p in points if not _of_a_sparse_core(p)] for points in answers]
    if len(identified) > 1 and len({frozenset(device for device, _ in each) for each in identified}) == 1:
        # Each port may answer for all the chips. Or each counts its own from 0, and their order is unknown.
        if scope.places(sum(map(len, identified))):
            return []
        identified = identified[:1]
    merged = [pair for points in identified for pair in points]
    by_id = {device: point for device, point in merged if device is not None}
    places = scope.places(len(by_id)) if len(by_id) == len(merged) else None
    return list(zip(places, (by_id[device] for device in sorted(by_id)), strict=True)) if places else []


def _of_a_sparse_core(point: Point) -> bool:
    return "sparse" in attributes(point).get("core_type", "").lower()


def _device_id(point: Point) -> int | None:
    found = attributes(point)
    text = next((found[key] for key in _DEVICE_KEYS if key in found), "")
    return int(text) if text.isdecimal() and len(text) < 20 else None
