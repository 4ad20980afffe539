"""A device, as a job uses it through VFIO. It imports little, since many new Pythons load it."""

import fcntl
import os
import struct

# From linux/vfio.h.
SET_IOMMU, GROUP_SET_CONTAINER, GROUP_GET_DEVICE_FD, DEVICE_RESET = 0x3B66, 0x3B68, 0x3B6A, 0x3B6F
TYPE1_IOMMU = 1


def group_node(address):
    return "/dev/vfio/" + os.path.basename(os.readlink(f"/sys/bus/pci/devices/{address}/iommu_group"))


class Device:
    def __init__(self, address):
        self._address = address
        self._group = self._device = None

    def open(self):
        if self._group is None:
            container = os.open("/dev/vfio/vfio", os.O_RDWR)
            self._group = os.open(group_node(self._address), os.O_RDWR)
            fcntl.ioctl(self._group, GROUP_SET_CONTAINER, struct.pack("i", container))
            fcntl.ioctl(container, SET_IOMMU, TYPE1_IOMMU)
        self._device = fcntl.ioctl(
            self._group, GROUP_GET_DEVICE_FD, bytearray(self._address.encode() + b"\0")
        )

    def close(self):
        os.close(self._device)

    def reset(self):
        fcntl.ioctl(self._device, DEVICE_RESET)
