"""A walk of procfs for the processes that have a TPU's node open."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tpuguard.model.look import Device
from tpuguard.model.signatures import SYSTEM_NAMES
from tpuguard.sensor.host.procfs import Process, Procfs

VFIO_DEVICE = "anon_inode:[vfio-device]"
# Each is reread at every look. A job that has every chip of the largest host needs 16.
MAX_DEVICE_DESCRIPTORS = 64

# The start of the link depends on the job's mounts.
_NODE = re.compile(r"/(vfio/(?:noiommu-|devices/vfio)?\d+|accel\d+)(?: \(deleted\))?$")
_GROUP = re.compile(r"vfio/(?:noiommu-)?\d+")


@dataclass(frozen=True)
class Opener:
    process: Process
    # Descriptor number -> name under /dev, or VFIO_DEVICE.
    descriptors: dict[int, str]

    @property
    def vfio_devices(self) -> int:
        return sum(target == VFIO_DEVICE for target in self.descriptors.values())

    def opens(self, device: Device) -> bool:
        return any(target in device.nodes for target in self.descriptors.values())

    def opens_group(self, device: Device) -> bool:
        """A group is the kind of node that needs a vfio-device descriptor as well."""
        return any(t in device.nodes and _GROUP.fullmatch(t) for t in self.descriptors.values())

    def descriptors_for(self, device: Device) -> dict[int, str]:
        # A vfio-device link does not say which device it is, so each device answers for them all.
        return {n: t for n, t in self.descriptors.items() if t in device.nodes or t == VFIO_DEVICE}


def target_of(link: str | None) -> str | None:
    if link is None or link == VFIO_DEVICE:
        return link
    match = _NODE.search(link) if "vfio/" in link or "accel" in link else None
    return match[1] if match else None


def device_descriptors(procfs: Procfs, pid: int) -> dict[int, str]:
    """Raises PermissionError if we may not see them."""
    found = ((number, target) for number, link in procfs.links(pid) if (target := target_of(link)))
    return dict(itertools.islice(found, MAX_DEVICE_DESCRIPTORS))


def find_openers(procfs: Procfs, pids: Iterable[int]) -> tuple[list[Opener], set[int]]:
    """The openers among `pids`, likeliest holder first, and the pids that we may not see into."""
    openers, denied = [], set()
    for pid in pids:
        try:
            descriptors = device_descriptors(procfs, pid)
            process = procfs.process(pid) if descriptors else None
        except PermissionError:
            denied.add(pid)
            continue
        if process and process.name not in SYSTEM_NAMES:
            openers.append(Opener(process, descriptors))
    openers.sort(key=lambda o: (not o.vfio_devices, o.process.start_time, o.process.pid))
    return openers, denied
