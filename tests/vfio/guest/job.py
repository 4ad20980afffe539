"""A process that uses the device through VFIO, and does as it is told."""

import errno
import fcntl
import mmap
import os
import resource
import signal
import socket
import struct
import threading
import traceback

from tpuguard.sim.parts import take_name

# From linux/vfio.h.
SET_IOMMU, GROUP_SET_CONTAINER, GROUP_GET_DEVICE_FD, DEVICE_RESET = 0x3B66, 0x3B68, 0x3B6A, 0x3B6F
TYPE1_IOMMU = 1
LARGE_MIB = 128
CORE_MIB = 4


def start(address):
    """Returns its pid, and a socket that takes a method's name and answers with its result."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        ours.close()
        os.setpgid(0, 0)
        take_name("job")
        job = _Job(address)
        while order := theirs.recv(64):
            try:
                answer = getattr(job, order.decode())() or "ok"
            except OSError as error:
                answer = errno.errorcode[error.errno]
            theirs.send(str(answer).encode())
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def group_node(address):
    return "/dev/vfio/" + os.path.basename(os.readlink(f"/sys/bus/pci/devices/{address}/iommu_group"))


class _Job:
    def __init__(self, address):
        self._address = address
        self._group = self._device = self._memory = None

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

    def grow(self):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
        self._memory = mmap.mmap(-1, LARGE_MIB << 20, flags)

    def thread(self):
        threading.Thread(target=threading.Event().wait, daemon=True).start()

    def allow_core(self):
        resource.setrlimit(resource.RLIMIT_CORE, (CORE_MIB << 20,) * 2)
        os.chdir("/tmp")

    def fork(self):
        if worker := os.fork():
            return worker
        while True:
            signal.pause()

    def reap(self):
        os.wait()
