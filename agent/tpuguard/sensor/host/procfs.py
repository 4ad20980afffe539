"""The parts of procfs that do not wait for a running job: `stat`, `status`, `cgroup`, links, sockets."""

import contextlib
import itertools
import operator
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tpuguard.sensor.host.files import read_bytes

PF_EXITING = 0x4
PF_FORKNOEXEC = 0x40
# The only sign of a process that is dumping core.
PF_SIGNALED = 0x400
PF_KTHREAD = 0x200000

MAX_DESCRIPTORS = 16_384

# The parent, flags, threads, start time and size, counting from the field after the name.
_STAT_NUMBERS = operator.itemgetter(1, 6, 17, 19, 20)

VANISHED = (FileNotFoundError, ProcessLookupError)


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    name: str
    state: str
    parent: int
    flags: int
    threads: int
    start_time: int
    # Of its address space, which in a busy job is new at every look.
    size: int = field(compare=False)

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
        if pids := {int(name) for name in os.listdir(self.folder) if name.isdigit()}:
            return pids
        raise OSError(f"{self.folder} shows no process, so it is not mounted")

    def check_mounted(self) -> None:
        """Raises OSError if it shows nothing at all, when a missing process need not have ended."""
        try:
            os.stat(f"{self.folder}/1")
        except VANISHED:
            # A procfs may hide other users' processes, init among them.
            self.pids()

    def process(self, pid: int) -> Process | None:
        try:
            stat = read_bytes(f"{self.folder}/{pid}/stat").decode(errors="replace")
        except VANISHED:
            self.check_mounted()
            return None
        # The name may itself contain ") ", so split at the last one.
        head, _, tail = stat.rpartition(") ")
        fields = [*tail.split(maxsplit=21), "0"]
        if len(fields) < 21:
            return None
        name = head.partition("(")[2]
        return Process(pid, name, fields[0], *map(int, _STAT_NUMBERS(fields)))

    def visible_process(self, pid: int) -> Process | None:
        """None also for one that procfs hides from us."""
        with contextlib.suppress(PermissionError):
            return self.process(pid)
        return None

    def scheduler_counters(self, pid: int) -> bytes | None:
        """They change whenever the process's first thread runs. A kernel may lack them, or print zeros."""
        try:
            counters = read_bytes(f"{self.folder}/{pid}/schedstat", 128)
        except OSError:
            return None
        return None if counters.startswith(b"0 ") else counters

    def code_size(self, pid: int) -> int | None:
        """The bytes of libraries and compiled code that it has mapped. Unlike `maps`, this never waits."""
        try:
            status = read_bytes(f"{self.folder}/{pid}/status")
        except FileNotFoundError:
            return None
        found = re.search(rb"^VmLib:\s+(\d+) kB", status, re.MULTILINE)
        return int(found[1]) * 1024 if found else 0

    def has_one_thread(self, pid: int) -> bool:
        try:
            # A folder has two links, and one more for each folder in it.
            return os.stat(f"{self.folder}/{pid}/task").st_nlink == 3
        except OSError:
            return False

    def cgroup(self, pid: int) -> str:
        try:
            return read_bytes(f"{self.folder}/{pid}/cgroup").decode(errors="replace")
        except OSError:
            return ""

    def executable(self, pid: int) -> str:
        return os.readlink(f"{self.folder}/{pid}/exe")

    def connected_to(self, pid: int, port: int) -> bool:
        sockets = {link for _, link in self.links(pid) if link.startswith("socket:")}
        for table in Path(f"{self.folder}/{pid}/net").glob("tcp*"):
            with table.open() as rows:
                for fields in map(str.split, rows):
                    if fields[2].endswith(f":{port:04X}") and f"socket:[{fields[9]}]" in sockets:
                        return True
        return False

    def link(self, pid: int, descriptor: int) -> str | None:
        try:
            return os.readlink(f"{self.folder}/{pid}/fd/{descriptor}")
        except (*VANISHED, PermissionError):
            return None

    def links(self, pid: int) -> Iterator[tuple[int, str]]:
        """A process's lowest descriptors. Raises PermissionError if we may not see them.

        A job chooses how many it has, so they are capped, and never all in memory at once.
        """
        try:
            entries = os.scandir(f"{self.folder}/{pid}/fd")
        except VANISHED:
            return
        with entries, contextlib.suppress(*VANISHED):
            for entry in itertools.islice(entries, MAX_DESCRIPTORS):
                try:
                    yield int(entry.name), os.readlink(entry.path)
                except PermissionError:
                    raise
                except OSError:
                    # Closed since the listing, or a path too long to print: no device node either way.
                    continue
