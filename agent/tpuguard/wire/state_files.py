"""The two files through which `tpuguard sensor` and `tpuguard exporter` talk.

Each half writes one JSON file in a folder of its own, and replaces it atomically. The reader trusts nothing
about the other's file, since the exporter faces the network and the sensor runs as root.
"""

import contextlib
import fcntl
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import msgspec

from tpuguard.model.latest import T
from tpuguard.model.state import Directions, Missing, Report
from tpuguard.process.errors import SetupError

VERSION = 1
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_FOLDER = os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY


@dataclass(frozen=True)
class StateFile(Generic[T]):
    # The half that writes it, which is also the name of its folder.
    writer: str
    name: str
    body: type[T]
    max_bytes: int


REPORT = StateFile("sensor", "state.json", Report, 2 * 2**20)
DIRECTIONS = StateFile("exporter", "directions.json", Directions, 128 * 2**10)


class _Envelope(msgspec.Struct):
    version: int
    # Times count from boot, so those in a file from an earlier boot mean nothing.
    boot: str = ""
    body: msgspec.Raw = msgspec.Raw(b"null")


class Writer(Generic[T]):
    """It keeps its folder open and locked, so that two halves of a kind cannot take turns."""

    def __init__(self, state_dir: Path, file: StateFile[T]) -> None:
        self.folder = state_dir / file.writer
        self._name = file.name
        self._boot = _BOOT_ID.read_text().strip()
        try:
            self._descriptor, self._claim = _claim(self.folder)
        except BlockingIOError:
            raise SetupError(
                f"another {file.writer} is using --state-dir {state_dir}. Stop it, or name another folder."
            ) from None
        except OSError as error:
            raise SetupError(f"cannot write to --state-dir {state_dir}: {error}") from None

    def write(self, body: T) -> None:
        self.write_beside(self._name, body)

    def write_beside(self, name: str, body: object) -> None:
        """Another file of the same form, in the same folder."""
        if not self._folder_is_in_place():
            # Something has cleaned the folder away, and the other half looks for it by name.
            lost, (self._descriptor, self._claim) = self._claim, _claim(self.folder)
            lost.close()
        envelope = {"version": VERSION, "boot": self._boot, "body": body}
        replace_file(self._descriptor, name, msgspec.json.encode(envelope))

    def close(self) -> None:
        self._claim.close()

    def _folder_is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.lstat(self.folder), os.fstat(self._descriptor))
        except FileNotFoundError:
            return False


def _claim(folder: Path) -> tuple[int, contextlib.ExitStack]:
    """Makes, opens and locks a writer's folder. Closing the stack lets it go."""
    for each in (*reversed(folder.parents), folder):
        if not os.path.lexists(each):
            each.mkdir(exist_ok=True)
            # The other half is another user, whom a strict umask would shut out.
            made = os.open(each, _FOLDER)
            os.fchmod(made, 0o755)
            os.close(made)
    with contextlib.ExitStack() as stack:
        # Whoever made a link or a folder in this place could steer our writes, or forge them.
        stack.callback(os.close, descriptor := os.open(folder, _FOLDER))
        if (owner := os.fstat(descriptor).st_uid) not in (0, os.geteuid()):
            raise OSError(f"{folder} belongs to another user (uid {owner})")
        # The other half cannot open this file, and so cannot keep us out by locking it.
        lock = os.open("lock", os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600, dir_fd=descriptor)
        stack.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return descriptor, stack.pop_all()


def replace_file(folder: int, name: str, content: bytes) -> None:
    """A reader, who may be another user, sees the old content or the new."""
    draft, flags = f"{name}.new", os.O_CREAT | os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)
    os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


class Reader(Generic[T]):
    """It remembers the last content and what that meant, so an unchanged file is not parsed again."""

    def __init__(self, state_dir: Path, file: StateFile[T]) -> None:
        self._folder = str(state_dir / file.writer)
        self._file = file
        self._path = f"{self._folder}/{file.name}"
        self._boot = _BOOT_ID.read_text().strip()
        self._last: tuple[bytes, T | Missing] | None = None

    def read(self) -> T | Missing:
        try:
            content = self._content()
        except FileNotFoundError:
            return Missing(f"{self._path} does not exist yet")
        except OSError as error:
            return Missing(f"{self._path} cannot be read: {error.strerror or error}", damaged=True)
        last = self._last
        if last is None or last[0] != content:
            last = self._last = content, self._parse(content)
        return last[1]

    def _content(self) -> bytes:
        # A link could lead root to a device, and opening a pipe or a leased file could block for ever.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self._folder, flags | os.O_DIRECTORY))
            if not stat.S_ISREG(os.lstat(self._file.name, dir_fd=folder).st_mode):
                raise OSError("it is a link or a special file, and only a plain file is read")
            stack.callback(os.close, file := os.open(self._file.name, flags, dir_fd=folder))
            size = os.fstat(file).st_size
            if size > self._file.max_bytes:
                raise OSError(f"it is over the limit of {self._file.max_bytes} bytes")
            return os.read(file, size)

    def _parse(self, content: bytes) -> T | Missing:
        try:
            envelope = msgspec.json.decode(content, type=_Envelope)
            if envelope.version != VERSION:
                return Missing(
                    f"{self._path} is of version {envelope.version!s:.20}, and this tpuguard reads version "
                    f"{VERSION}. Run the same release as sensor and as exporter"
                )
            if envelope.boot != self._boot:
                return Missing(f"{self._path} is from before the host last started")
            return msgspec.json.decode(envelope.body, type=self._file.body)
        except (ValueError, RecursionError) as error:
            return Missing(f"{self._path} is damaged: {error!s:.200}", damaged=True)
