"""The parts of procfs that never wait for a job: `stat`, `cgroup` and descriptor links."""

import os
from dataclasses import dataclass
from pathlib import Path

from tpuguard.host.files import read_bytes

PF_EXITING = 0x4
# The only sign of a process that is dumping core.
PF_SIGNALED = 0x400

VANISHED = (FileNotFoundError, ProcessLookupError)


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    state: str
    parent: int
    flags: int
    threads: int
    start_time: int

    @property
    def dying(self) -> bool:
        return self.state in "ZX" or bool(self.flags & (PF_EXITING | PF_SIGNALED))

    @property
    def finished(self) -> bool:
        """Its files are released. A zombie's other threads may still be freeing its memory."""
        return self.state in "ZX" and self.threads <= 1


class Procfs:
    def __init__(self, host_root: Path) -> None:
        self.folder = str(host_root / "proc")

    def pids(self) -> set[int]:
        return {int(name) for name in os.listdir(self.folder) if name.isdigit()}

    def process(self, pid: int) -> Process | None:
        try:
            stat = read_bytes(f"{self.folder}/{pid}/stat").decode(errors="replace")
        except VANISHED:
            return None
        # The name may itself contain ") ", so split at the last one.
        head, _, tail = stat.rpartition(") ")
        fields = tail.split()
        if len(fields) < 20:
            return None
        name = head.partition("(")[2]
        return Process(pid, name, fields[0], int(fields[1]), int(fields[6]), int(fields[17]), int(fields[19]))

    def cgroup(self, pid: int) -> str:
        try:
            return read_bytes(f"{self.folder}/{pid}/cgroup").decode(errors="replace")
        except OSError:
            return ""

    def link(self, pid: int, descriptor: int) -> str | None:
        try:
            return os.readlink(f"{self.folder}/{pid}/fd/{descriptor}")
        except (*VANISHED, PermissionError):
            return None

    def links(self, pid: int) -> dict[int, str]:
        """Every descriptor of a process. Raises PermissionError if we may not see them."""
        folder = f"{self.folder}/{pid}/fd"
        try:
            names = os.listdir(folder)
        except VANISHED:
            return {}
        links = {}
        for name in names:
            try:
                links[int(name)] = os.readlink(f"{folder}/{name}")
            except PermissionError:
                raise
            except OSError:
                # Closed since the listing, or a path too long to print: no device node either way.
                continue
        return links
