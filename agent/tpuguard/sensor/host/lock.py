"""One reader a node: an advisory lock on the PCI devices folder, which every agent can open."""

import fcntl
import os
from pathlib import Path

from tpuguard.model.look import Lock
from tpuguard.sensor.host.chips import PCI_DEVICES


class NodeLock:
    """Once it is ours it stays so until `release`, because a read may be in flight at any time."""

    def __init__(self, host_root: Path) -> None:
        self._path = host_root / PCI_DEVICES
        self._descriptor: int | None = None
        self.state = Lock.NOT_SOUGHT

    def acquire(self) -> None:
        """Raises OSError if it cannot be known who has the lock."""
        if self._descriptor is not None:
            return
        descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if not isinstance(error, BlockingIOError):
                raise
            self.state = Lock.TAKEN
        else:
            self._descriptor, self.state = descriptor, Lock.OURS

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, self.state = None, Lock.NOT_SOUGHT
