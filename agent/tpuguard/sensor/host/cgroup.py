"""A process's memory against its cgroup's limit, on cgroup v1 and v2."""

import glob
from dataclasses import dataclass
from pathlib import Path

from tpuguard.model.look import Memory
from tpuguard.sensor.host.files import read_bytes
from tpuguard.sensor.host.procfs import Procfs

# cgroup v1 writes "no limit" as a number near 2**63.
_NO_LIMIT = 2**60
_DEEPEST_ANCESTOR = 6


@dataclass(frozen=True)
class _Dialect:
    mount: str
    usage: str
    limit: str
    anonymous: bytes
    inactive_file: bytes


_V1 = _Dialect(
    "sys/fs/cgroup/memory",
    "memory.usage_in_bytes",
    "memory.limit_in_bytes",
    b"total_rss",
    b"total_inactive_file",
)
_V2 = _Dialect("sys/fs/cgroup", "memory.current", "memory.max", b"anon", b"inactive_file")


@dataclass(frozen=True)
class MemoryCgroup:
    folder: Path
    dialect: _Dialect

    def read(self) -> Memory | None:
        try:
            usage = int(read_bytes(f"{self.folder}/{self.dialect.usage}"))
            limit_text = read_bytes(f"{self.folder}/{self.dialect.limit}").strip()
            limit = _NO_LIMIT if limit_text == b"max" else int(limit_text)
            words = read_bytes(f"{self.folder}/memory.stat").split()
            stat = dict(zip(words[::2], words[1::2], strict=False))
            return Memory(
                working_set=max(0, usage - int(stat[self.dialect.inactive_file])),
                anonymous=int(stat[self.dialect.anonymous]),
                limit=limit if limit < _NO_LIMIT else None,
            )
        except (OSError, ValueError, KeyError):
            return None


def find_memory_cgroup(host_root: Path, pid: int) -> MemoryCgroup | None:
    rows = [line.split(":", 2) for line in Procfs(host_root).cgroup(pid).splitlines()]
    # The controller of cgroup v2 is the empty string.
    paths = {name: row[2] for row in rows if len(row) == 3 for name in row[1].split(",")}
    dialect, path = (_V1, paths["memory"]) if "memory" in paths else (_V2, paths.get("", "/"))
    # The kernel prints the path from our own cgroup namespace, as in /../../pod1/container. That
    # hides its start, so look for its end at each depth.
    tail = "/".join(part for part in path.split("/") if part not in ("", ".."))
    if not tail:
        return None
    for depth in range(_DEEPEST_ANCESTOR + 1 if ".." in path.split("/") else 1):
        found = list((host_root / dialect.mount).glob("*/" * depth + f"{glob.escape(tail)}/{dialect.usage}"))
        if found:
            return MemoryCgroup(found[0].parent, dialect) if len(found) == 1 else None
    return None
