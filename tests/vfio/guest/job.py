"""A process that uses the device through VFIO, and does as it is told."""

import errno
import mmap
import os
import resource
import signal
import socket
import threading
import traceback

from tpuguard.sim.parts import take_name

from .device import Device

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


class _Job(Device):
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
