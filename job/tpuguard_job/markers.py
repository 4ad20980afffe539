"""Descriptors whose names tell the agent something, through procfs. An exec closes them."""

import os

_MFD_CLOEXEC = 1


def open_marker(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name, _MFD_CLOEXEC)
    # A Python that was built for an old C library, as conda's is, lacks the function.
    import ctypes

    descriptor: int = ctypes.CDLL(None).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    return descriptor
