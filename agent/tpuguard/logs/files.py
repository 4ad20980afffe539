"""Folders, archives and compressed files -> text. What cannot be read whole is named as a problem."""

import codecs
import io
import json
import lzma
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from tpuguard.logs.forms import read_text
from tpuguard.logs.packing import DECOMPRESSORS, Joined, UnreadError, check_zip, checked_tar, decompressed
from tpuguard.logs.sources import Sink, Source

MOST_FILES = 10_000
DEEPEST_PACKING = 4

# Given a name and a file, it returns the file to read in its place, such as one that shows progress.
Watch = Callable[[str, Any], IO[bytes]]

# Every other byte of a log in UTF-16 is zero. What another program appended would decode as nonsense.
_NOT_WIDE = re.compile(rb"[^\0]{32}")
# zipfile raises RuntimeError for a password or an unknown method.
_DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(struct.error, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


class _TooManyFilesError(Exception):
    """Ends the reading of every folder and archive at once."""


def read_paths(sink: Sink[Any], paths: Sequence[str], watch: Watch) -> None:
    """Never raises for what a file holds. The path "-" is standard input."""
    # /var/log/containers links to the files of /var/log/pods, and each is read once.
    read: set[str] = set()
    try:
        for path in (file for each in paths for file in _files_under(sink, each)):
            name = "standard input" if path == "-" else path
            if (real := os.path.realpath(path)) not in read:
                read.add(real)
                with (
                    _naming_damage(sink, name),
                    open(0 if path == "-" else path, "rb", closefd=path != "-") as file,
                ):
                    read_file(sink, name, watch(name, file))
    except _TooManyFilesError:
        sink.open("The other files").note(f"only the first {MOST_FILES:,} files were read")


def read_file(sink: Sink[Any], name: str, packed: Any, depth: int = 0) -> None:
    if len(sink.sources) >= MOST_FILES:
        raise _TooManyFilesError
    with _naming_damage(sink, name):
        file = io.BufferedReader(packed)
        head = file.peek()
        if depth > DEEPEST_PACKING:
            sink.open(name).note(f"it is packed more than {DEEPEST_PACKING} times over. Unpack it first")
        elif head[:3] in DECOMPRESSORS:
            read_file(sink, name, Joined(decompressed(file)), depth + 1)
        elif head[257:262] == b"ustar" and b"\0" in head[:257]:
            _read_tar(sink, name, file, depth + 1)
        elif not head.startswith(b"PK\x03\x04"):
            source = sink.open(name)
            read_text(sink, source, _text(file, source))
        elif depth or not file.seekable():
            sink.open(name).note(
                "a zip archive cannot be read from a pipe or another archive. Unpack it first"
            )
        else:
            _read_zip(sink, name, file)


def _files_under(sink: Sink[Any], path: str) -> Iterator[str]:
    if path == "-" or not os.path.isdir(path):
        yield path
        return
    before = len(sink.sources)
    walk = os.walk(path, onerror=lambda error: sink.open(error.filename).note(_cause(error)))
    for folder, folders, names in walk:
        folders.sort()
        for each in (os.path.join(folder, name) for name in sorted(names + folders)):
            if os.path.isfile(each):
                yield each
            elif os.path.islink(each) or not os.path.isdir(each):
                sink.open(each).note("it is not a regular file. Name it by itself to have it read")
    if len(sink.sources) == before:
        sink.open(path).note("the folder has no files that were not read already")


def _read_tar(sink: Sink[Any], name: str, file: IO[bytes], depth: int) -> None:
    # Zeros end an archive, but another may have been appended to it.
    with tarfile.open(fileobj=Joined(checked_tar(file)), mode="r|", ignore_zeros=True) as archive:
        for member in archive:
            if member.isfile():
                read_file(sink, f"{name}/{member.name}", archive.extractfile(member), depth)
            elif not member.isdir():
                sink.open(f"{name}/{member.name}").note("it is a link or a device, and not a file")
        if any("comment" in member.pax_headers for member in archive):
            raise UnreadError("a comment in the archive")


def _read_zip(sink: Sink[Any], name: str, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.file_size or not member.filename.endswith("/"):
                with _naming_damage(sink, inner := f"{name}/{member.filename}"):
                    read_file(sink, inner, archive.open(member), 1)
        check_zip(archive, file)


def _text(file: io.BufferedReader, source: Source) -> Iterator[str]:
    """In small pieces, so that what came before any damage is still searched."""

    def raw(encoding: str) -> Iterator[bytes]:
        for piece in iter(file.read1, b""):
            if not encoding.startswith("utf-8") and _NOT_WIDE.search(piece):
                source.note(f"part of it is binary, or not {encoding} like its start. Save it as UTF-8")
            yield piece

    try:
        encoding = json.detect_encoding(file.peek())
        pieces = codecs.iterdecode(raw(encoding), encoding, "replace")
        yield from map(io.IncrementalNewlineDecoder(None, translate=True).decode, pieces)
    except _DAMAGE as error:
        source.note(_cause(error))


@contextmanager
def _naming_damage(sink: Sink[Any], name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        sink.open(name).note(_cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, UnreadError):
        return f"{error} was not read"
    if isinstance(error, OSError) and error.strerror:
        return f"it cannot be read ({error.strerror})"
    return f"it is cut off, damaged or locked ({str(error)[:200]})"
