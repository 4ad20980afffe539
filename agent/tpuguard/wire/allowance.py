"""Parsing another program's protobuf within limits.

Two bytes on the wire make a whole empty message, which takes some 60 bytes in protobuf's arena and
several hundred as Python objects. So a limit of size is not enough, and protobuf has no limit of
count. The fields are therefore counted on the bytes, before protobuf sees them.
"""

from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from tpuguard.model.samples import Outcome, ReadError

MAX_DEPTH = 16

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_CONTINUATION_BYTES = bytes(range(128, 256))

M = TypeVar("M", bound=Message)


class OverLimitError(ReadError):
    def __init__(self, limit: int, unit: str) -> None:
        super().__init__(Outcome.INVALID, f"the reply is over the limit of {limit} {unit}")


class Allowance:
    """What the replies that are parsed through it may hold together.

    `_spent` counts their bytes, their fields at any depth, and the integers in their packed lists,
    which take one byte on the wire and eight in memory. It only grows, so make one for each read.
    """

    def __init__(self, *, size: int, fields: int, integers: int = 0) -> None:
        self._limits = {"bytes": size, "fields": fields, "list entries": integers}
        self._spent = dict.fromkeys(self._limits, 0)

    def parse(self, kind: type[M], data: bytes) -> M:
        """Raises OverLimitError, or DecodeError if the bytes are not such a message."""
        self._spend("bytes", len(data))
        self._count(kind.DESCRIPTOR, memoryview(data), depth=1)
        return kind.FromString(data)

    def _spend(self, unit: str, amount: int) -> None:
        self._spent[unit] += amount
        if self._spent[unit] > self._limits[unit]:
            raise OverLimitError(self._limits[unit], unit)

    def _count(self, descriptor: Any, data: memoryview, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise OverLimitError(MAX_DEPTH, "levels")
        at = 0
        while at < len(data):
            self._spend("fields", 1)
            tag, at = _varint(data, at)
            number, wire_type = divmod(tag, 8)
            if wire_type == _VARINT:
                _, at = _varint(data, at)
            elif wire_type in _FIXED_SIZES:
                at += _FIXED_SIZES[wire_type]
            elif wire_type == _DELIMITED:
                length, at = _varint(data, at)
                content, at = data[at : at + length], at + length
                # Text, doubles and fields that we do not know take no more room than on the wire.
                field = descriptor.fields_by_number.get(number) if number < 1 << 29 else None
                if field and field.message_type:
                    self._count(field.message_type, content, depth + 1)
                elif field and field.type == FieldDescriptor.TYPE_INT64:
                    self._spend("list entries", len(bytes(content).translate(None, _CONTINUATION_BYTES)))
            else:
                raise DecodeError(f"wire type {wire_type} is not in proto3")


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and the place after it."""
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, at + index + 1
    raise DecodeError("a number does not end")
