"""TPU devices in sysfs.

Only `vendor`, `device`, `subsystem_device`, `enable`, the accel driver's three owner files, links
and folder listings are read. Others, such as `config` and `resource*`, touch or lock the device.
"""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tpuguard.model.look import Device, Generation
from tpuguard.sensor.host.files import read_bytes

PCI_DEVICES = "sys/bus/pci/devices"
GOOGLE = 0x1AE0

# (device, subsystem or None for any). Google's network cards and disks share the vendor.
GENERATIONS: dict[tuple[int, int | None], Generation] = {
    (0x0027, 0x004E): Generation("v2", cores_per_device=2),
    (0x0027, 0x004F): Generation("v3", cores_per_device=2),
    (0x005E, None): Generation("v4"),
    (0x0063, None): Generation("v5e"),
    (0x0062, None): Generation("v5p"),
    (0x006F, None): Generation("v6e"),
    (0x0076, None): Generation("7x", devices_per_chip=2),
    (0x0056, None): Generation("v4-lite"),
    (0x0083, None): Generation("8i"),
    (0x007C, None): Generation("8t"),
}
# How many devices make one of these chips is not published. We take the functions of one slot, as on 7x.
_SIZED_BY_SLOT = ("v4-lite", "8i", "8t")
UNKNOWN = Generation("unknown")
ACCEL_GENERATIONS = ("v2", "v3", "v4", "v4-lite")


class Chips:
    """It identifies each PCI device once, and after that rereads only the TPUs' `enable` and driver."""

    def __init__(self, host_root: Path, extra_ids: Iterable[tuple[int, int]] = ()) -> None:
        self._folder = str(host_root / PCI_DEVICES)
        self._extra_ids = frozenset(extra_ids)
        self._other_devices: set[str] = set()
        # Never forgotten: a chip that vanishes must go on holding the gate.
        self._tpus: dict[str, Device] = {}

    def read(self) -> tuple[Device, ...]:
        """Raises OSError or ValueError if sysfs cannot be read."""
        listed = set(os.listdir(self._folder))
        self._other_devices &= listed
        known = len(self._tpus)
        for address in listed - self._other_devices - self._tpus.keys():
            try:
                generation = self._identify(address)
            except FileNotFoundError:
                # It is being plugged in or out, so the next look will tell.
                continue
            if generation:
                self._tpus[address] = Device(address, generation)
            else:
                self._other_devices.add(address)
        if len(self._tpus) != known:
            self._size_by_slot()
        self._tpus = {
            address: self._refresh(self._tpus[address], position)
            for position, address in enumerate(sorted(self._tpus))
        }
        return tuple(self._tpus.values())

    def _size_by_slot(self) -> None:
        functions = max(Counter(address.rpartition(".")[0] for address in self._tpus).values())
        for address, device in self._tpus.items():
            if device.generation.name in _SIZED_BY_SLOT:
                self._tpus[address] = Device(address, Generation(device.generation.name, functions))

    def _identify(self, address: str) -> Generation | None:
        def number(name: str) -> int:
            return int(read_bytes(f"{self._folder}/{address}/{name}"), 16)

        vendor, device = number("vendor"), number("device")
        known = None
        if vendor == GOOGLE and any(device == known_device for known_device, _ in GENERATIONS):
            known = GENERATIONS.get((device, None)) or GENERATIONS.get((device, number("subsystem_device")))
        return known or (UNKNOWN if (vendor, device) in self._extra_ids else None)

    def _refresh(self, last: Device, position: int) -> Device:
        folder = f"{self._folder}/{last.address}"
        try:
            enable = int(read_bytes(f"{folder}/enable"))
        except FileNotFoundError:
            if os.path.exists(folder):
                raise
            return Device(last.address, last.generation, present=False)
        driver = _link_name(f"{folder}/driver")
        same = (driver, enable) == (last.driver, last.enable) and last.present
        nodes = last.nodes if same else _nodes(folder, last.generation, position) if driver else ()
        accel = nodes and "accel" in nodes[0]
        owner, resets = _ownership(f"{folder}/accel/{nodes[0]}") if accel else (None, None)
        if same and (owner, resets) == (last.owner, last.reset_count):
            return last
        return Device(last.address, last.generation, True, driver, enable, nodes, owner, resets)


def _ownership(folder: str) -> tuple[int | None, int | None]:
    """The accel driver answers these from memory. Its other files can touch the hardware."""
    try:
        owned = int(read_bytes(f"{folder}/is_device_owned"))
        # The two files are not read together, so an owned device may show no pid.
        owner = (int(read_bytes(f"{folder}/device_owner")) or -1) if owned else 0
        return owner, int(read_bytes(f"{folder}/reset_count"))
    except FileNotFoundError:
        return None, None


def _nodes(folder: str, generation: Generation, position: int) -> tuple[str, ...]:
    """The device's names under /dev."""
    if accel := _listing(f"{folder}/accel"):
        return tuple(accel)
    nodes = [f"vfio/devices/{name}" for name in _listing(f"{folder}/vfio-dev")]
    if group := _link_name(f"{folder}/iommu_group"):
        nodes += [f"vfio/{group}", f"vfio/noiommu-{group}"]
    if generation.name in ACCEL_GENERATIONS:
        nodes.append(f"accel{position}")
    return tuple(nodes)


def _link_name(path: str) -> str | None:
    try:
        return os.path.basename(os.readlink(path))
    except FileNotFoundError:
        return None


def _listing(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except FileNotFoundError:
        return []
