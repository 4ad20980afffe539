"""The device plugin's log, followed for checksum errors: it reads vBAR too, and may meet a reset first."""

import glob
import os
from pathlib import Path

from tpuguard.model.latest import Clock
from tpuguard.model.signatures import CHECKSUM_MARKS

# Only kube-system, so that nobody's own pod can stop reads by printing the error.
PODS = "var/log/pods/kube-system_tpu-device-plugin*"
# The pod's sidecar-log-collector relays the job's own log, so a job could print the error there too.
CONTAINERS = ("*plugin", "vbar-control-agent")
# The kubelet rotates 0.log to 0.log.<date>-<time>, and compresses that at the next rotation.
FILES = ("*.log", "*.log.*[0-9]")
MAX_FILES = 32
# More than the 10 MiB at which the kubelet rotates, so that a burst does not delay the error behind it.
MAX_BYTES_PER_PASS = 16 << 20
BLOCK_BYTES = 64 * 1024

_MARKS = tuple(mark.encode() for mark in CHECKSUM_MARKS)
_OVERLAP = max(map(len, _MARKS))
# A file starts with a time in nanoseconds, so this much tells it from its successor.
_HEAD_BYTES = 64


def _has_mark(text: bytes) -> bool:
    return any(mark in text for mark in _MARKS)


class _Lines:
    """Counts the errors in lower-case CRI lines: `<time> <stream> <p for a part, or f> <text>`.

    `_unended` is the line whose end has not come. `_parts` stands for each stream's unfinished message:
    a mark if it had one, and otherwise its last bytes, where one may have begun. So a message of any
    length is searched whole, counts once, and takes no room.
    """

    def __init__(self) -> None:
        self._unended = b""
        self._parts: dict[bytes, bytes] = {}

    def errors(self, block: bytes) -> int:
        lines, _, self._unended = (self._unended + block).rpartition(b"\n")
        # Nearly every block is ordinary, and is passed over without a step for each line.
        suspect = self._parts or b" p " in lines or _has_mark(lines)
        errors = sum(map(self._is_error, lines.split(b"\n"))) if suspect else 0
        if len(self._unended) > BLOCK_BYTES:
            # The text so far is taken as a part, and the line goes on under the same heading.
            self._is_error(self._unended, ended=False)
            self._unended = b" ".join([*(word[:64] for word in self._unended.split(b" ", 3)[:3]), b""])
        return errors

    def _is_error(self, line: bytes, *, ended: bool = True) -> bool:
        fields = line.split(b" ", 3)
        if len(fields) < 4 or fields[1] not in (b"stdout", b"stderr"):
            return False
        _, stream, tag, text = fields
        text = self._parts.pop(stream, b"") + text
        if tag == b"p" or not ended:
            self._parts[stream] = _MARKS[0] if _has_mark(text) else text[-_OVERLAP:]
            return False
        return _has_mark(text)


class _Tail:
    """One open file, which stays readable when it is renamed or deleted.

    `_head` is how the file began at the last pass. If that changes, the file was emptied and has grown
    again. `finished` says that it has been deleted and read to its end.
    """

    def __init__(self, path: Path, *, from_start: bool) -> None:
        self.file = path.open("rb", buffering=0)
        self.file.seek(0, os.SEEK_SET if from_start else os.SEEK_END)
        self.finished = False
        self._head = b""
        self._lines = _Lines()

    def errors(self) -> int:
        status, head = os.fstat(self.file.fileno()), os.pread(self.file.fileno(), _HEAD_BYTES, 0)
        if status.st_size < self.file.tell() or not head.startswith(self._head):
            self.file.seek(0)
            self._lines = _Lines()
        self._head, errors = head, 0
        for _ in range(MAX_BYTES_PER_PASS // BLOCK_BYTES):
            if not (block := self.file.read(BLOCK_BYTES)):
                self.finished = status.st_nlink == 0
                break
            errors += self._lines.errors(block.lower())
        return errors


class PluginLog:
    """Only one thread calls `refresh`. Others may read the public attributes.

    `available` says whether the last pass found a log, `errors` counts the errors since we started, and
    `error_at` is when the last was seen. `_tails` has the open files by inode, which a rotation keeps.
    A file that appears once the folder has been `_listed_before` is new, and is read from its start.
    """

    def __init__(self, host_root: Path, clock: Clock) -> None:
        self._root = host_root
        self._clock = clock
        self._tails: dict[int, _Tail] = {}
        self._listed_before = False
        self.available = False
        self.errors = 0
        self.error_at: float | None = None

    def refresh(self) -> None:
        readable = os.access(self._root / "var/log/pods", os.R_OK, effective_ids=True)
        followed = [path for path in self._paths() if self._follow(path)]
        self._listed_before = readable
        for inode, tail in list(self._tails.items()):
            if errors := tail.errors():
                self.errors, self.error_at = self.errors + errors, self._clock()
            # Missing from one listing is not enough: found again, the file would be counted again.
            if tail.finished:
                self._tails.pop(inode).file.close()
        self.available = bool(followed)

    def _paths(self) -> list[Path]:
        folders = [
            self._root / pod / container
            for pod in glob.glob(PODS, root_dir=self._root)
            for pattern in CONTAINERS
            for container in glob.glob(pattern, root_dir=self._root / pod)
        ]
        return [
            folder / name for each in FILES for folder in folders for name in glob.glob(each, root_dir=folder)
        ]

    def _follow(self, path: Path) -> bool:
        try:
            if path.stat().st_ino in self._tails:
                return True
            if len(self._tails) >= MAX_FILES or not path.is_file():
                return False
            # What was logged before we came is history.
            tail = _Tail(path, from_start=self._listed_before)
        except OSError:
            return False
        # The name may have passed to another file since the first look.
        if self._tails.setdefault(os.fstat(tail.file.fileno()).st_ino, tail) is not tail:
            tail.file.close()
        return True
