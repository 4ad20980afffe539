"""A name lookup in the background, because the C library's has no time limit.

Its thread blocks every signal, since the job's signals are for the job's own threads. So none of the job's
code may run there, or a child that it started would be deaf to SIGTERM. Python runs finalizers on whichever
thread makes an object. This one therefore runs no Python and makes none: it calls two C functions, with
arguments that the caller has made.
"""

import ctypes
import os
import signal
from _socket import AF_INET, AF_INET6, SOCK_STREAM, inet_ntop
from itertools import chain, starmap

from tpuguard_job import _now, _start_thread

Address = tuple[int, str]

_LIBC = ctypes.CDLL(None)
_LIBC.gai_strerror.restype = ctypes.c_char_p
_EVERY_SIGNAL = b"\xff" * 128
# Where the address lies in each family's `struct sockaddr`.
_ADDRESS_BYTES = {AF_INET: slice(4, 8), AF_INET6: slice(8, 24)}


class _AddressInfo(ctypes.Structure):
    """Linux's `struct addrinfo`."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("flags", "family", "type", "protocol", "length")),
        *((name, ctypes.c_void_p) for name in ("address", "name", "next")),
    )


class Lookup:
    """It starts when it is made. The thread adds each function's result to `_codes`, and then ends."""

    def __init__(self, host: str) -> None:
        self._codes: list[int] = []
        self._first, self._free = ctypes.c_void_p(), _LIBC.freeaddrinfo
        self.started, self.pid = _now(), os.getpid()
        if not isinstance(_start_thread, type(len)):
            # On a green thread the calls would block the job, and its signals.
            raise RuntimeError("call tpuguard_job.install() before gevent or eventlet patches Python")
        hints = _AddressInfo(type=SOCK_STREAM)
        query = host.encode(), None, ctypes.byref(hints), ctypes.byref(self._first)
        block = starmap(_LIBC.pthread_sigmask, [(int(signal.SIG_BLOCK), _EVERY_SIGNAL, None)])
        _start_thread(self._codes.extend, (chain(block, starmap(_LIBC.getaddrinfo, [query])),))

    def __del__(self) -> None:
        if self.done:
            self._free(self._first)

    @property
    def done(self) -> bool:
        return len(self._codes) == 2

    @property
    def error(self) -> str:
        return str(_LIBC.gai_strerror(self._codes[1]).decode())

    def addresses(self) -> list[Address]:
        found, place = [], self._first.value if self.done else None
        while place:
            info = _AddressInfo.from_address(place)
            packed = ctypes.string_at(info.address, info.length)[_ADDRESS_BYTES[info.family]]
            found.append((info.family, inet_ntop(info.family, packed)))
            place = info.next
        return found
