"""Accounts for every byte of an archive or a compressed file.

The standard library passes over what it does not expect, without a word. Here a byte is content, the format's
own structure, or zeros that pad it. Any other raises UnreadError, once all the content has been given out.
"""

import bz2
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b\x08": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7z": lzma.LZMADecompressor,
}
_PIECE = io.DEFAULT_BUFFER_SIZE
_GZIP_COMMENT_OR_EXTRA = 0x14
# A zip that was written to a pipe repeats each member's checksum and sizes after it, in one of two widths.
_ZIP_DESCRIPTORS = {12: "<3L", 20: "<L2Q"}
_ZIP_END_SIZE = 22


class UnreadError(ValueError):
    """Its message names the data that was not read."""


class Joined(io.RawIOBase):
    """Pieces as one file. `_left` is the rest of a piece that did not fit the last read."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._left = filter(None, pieces), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._left or next(self._pieces, b"")
        size = min(len(piece), len(buffer))
        buffer[:size], self._left = piece[:size], piece[size:]
        return size


def decompressed(file: io.BufferedReader) -> Iterator[bytes]:
    """Every stream of the file, as `cat` may have joined several."""
    data, commented = b"", False
    while data := data or file.read1():
        if not (data := data.lstrip(b"\0")):
            continue
        # A read may have ended inside the next stream's header.
        data += file.read(max(0, 4 - len(data)))
        if data[:3] not in DECOMPRESSORS:
            raise UnreadError("the data after its compressed part")
        commented |= data[0] == 0x1F and any(flags & _GZIP_COMMENT_OR_EXTRA for flags in data[3:4])
        stream = DECOMPRESSORS[data[:3]]()
        while not stream.eof:
            yield (piece := stream.decompress(data, _PIECE))
            # zlib hands back the input that it had no room for, and the others keep it.
            data = getattr(stream, "unconsumed_tail", b"")
            if not (piece or stream.eof or data or (data := file.read1())):
                raise EOFError("the compressed data stops before its end")
        data = stream.unused_data
    if commented:
        raise UnreadError("the comment or extra field in its gzip header")


def checked_tar(file: IO[bytes]) -> Iterator[bytes]:
    """The archive unchanged, for tarfile to read."""
    stray = ended = False
    while block := file.read(tarfile.BLOCKSIZE):
        yield block
        if ended := not any(block):
            continue
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        except tarfile.HeaderError:
            stray = True
            continue
        left = size = 0 if header.isdir() else header.size
        while left > 0 and (piece := file.read(min(left, _PIECE))):
            left -= len(piece)
            yield piece
        yield (padding := file.read(-size % tarfile.BLOCKSIZE))
        stray |= any(padding)
    if stray:
        raise UnreadError("a damaged header, or data between or after the archive's members,")
    if not ended:
        raise EOFError("the archive stops before its end")


def check_zip(archive: zipfile.ZipFile, file: IO[bytes]) -> None:
    """The members, the directory and the end record must follow one another and fill the file."""
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    starts = [*(member.header_offset for member in members), archive.start_dir]
    if starts[0]:
        raise UnreadError("the data before the archive")
    for member, following in zip(members, starts[1:], strict=True):
        # The lengths of the name and of the extra field end the fixed part of a member's header.
        file.seek(member.header_offset + 26)
        end = file.seek(sum(struct.unpack("<2H", file.read(4))) + member.compress_size, io.SEEK_CUR)
        gap = file.read(max(0, min(following - end, _PIECE))).removeprefix(b"PK\x07\x08")
        form = _ZIP_DESCRIPTORS.get(len(gap))
        described = form and struct.unpack(form, gap) == (member.CRC, member.compress_size, member.file_size)
        if member.comment or not (end == following or described):
            raise UnreadError(f"the comment or data after {member.filename[:200]}")
    file.seek(-_ZIP_END_SIZE, io.SEEK_END)
    if file.read(4) != b"PK\x05\x06":
        raise UnreadError("the comment or data after the archive")
