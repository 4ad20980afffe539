"""Opening a file of logs, and telling which form it has."""

import codecs
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from tpuguard.diagnose.case import Case, Source
from tpuguard.diagnose.entry import Entry
from tpuguard.diagnose.lines import from_line
from tpuguard.diagnose.readers import DamagedError, Reader
from tpuguard.diagnose.records import TEXT_FIELDS, field_name

CHUNK = 2**19
# How far down a prompt or a title may push the start of an export.
HEAD_LINES = 50

_JSON = re.compile(r'\s*(?:\[\s*(?:\{|\]\s*$|$)|\{\s*(?:$|"entries"))')
_YAML = re.compile(r"(?:- )?(?:insertId|jsonPayload|textPayload|labels|logName|resource|timestamp):(?:\s|$)")


def read_file(case: Case, name: str, file: BinaryIO) -> None:
    """Never raises for what the file holds: the source's `problem` says what was wrong."""
    source = case.open(name)
    chunks = _chunks(file, source)
    head = next(chunks, "")
    if not head.strip():
        source.problem = source.problem or "it is empty"
        return
    read, skipped = _form(head, source)
    start = head.split("\n", skipped)[-1]
    reader = Reader(itertools.chain([start], chunks), case.scope.node, skipped)
    try:
        for entry in read(reader):
            case.add(source, entry)
    except DamagedError as damage:
        source.problem = source.problem or str(damage)
    source.size = reader.count
    source.problem = source.problem or _not_a_log(source, head)


def _chunks(file: BinaryIO, source: Source) -> Iterator[str]:
    blocks = _blocks(file, source)
    first = next(blocks)
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first))("replace")
    try:
        yield from filter(
            None, map(io.IncrementalNewlineDecoder(decoder, True).decode, itertools.chain([first], blocks))
        )
    except UnicodeError:
        source.problem = "it is binary, and not a log"


def _blocks(file: BinaryIO, source: Source) -> Iterator[bytes]:
    block = b""
    try:
        raw = io.BufferedReader(file)  # type: ignore[type-var]
        data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        # read1, because read would lose all that it had gathered when it met the damage.
        while piece := data.read1(CHUNK):
            block += piece
            if len(block) * 2 >= CHUNK:
                yield block
                block = b""
    except (OSError, EOFError, zlib.error) as error:
        source.problem = f"it is cut off or damaged: {error}"
    yield block


def _form(head: str, source: Source) -> tuple[Callable[[Reader], Iterator[Entry]], int]:
    """The reader, and the number of lines above its start."""
    for number, line in enumerate(head.split("\n", HEAD_LINES)[:HEAD_LINES]):
        if _JSON.match(line):
            source.form, source.unit = "JSON", "entry"
            return Reader.json, number
        if _YAML.match(line):
            source.form, source.unit = "YAML", "entry"
            return Reader.yaml, number
        if from_line(line, 0).recognised:
            break
        if delimiter := _csv_delimiter(line[:50_000]):
            source.form = "CSV"
            return lambda reader: reader.csv(delimiter), number
    return Reader.text, 0


def _csv_delimiter(line: str) -> str | None:
    for delimiter in ",;\t|":
        cells = next(csv.reader([line], delimiter=delimiter), [])
        if all(re.fullmatch(r'\s*[\w./" -]*\s*', cell) for cell in cells):
            names = set(map(field_name, cells))
            if names & set(TEXT_FIELDS) and (len(names) > 1 or "textpayload" in names):
                return delimiter
    return None


def _not_a_log(source: Source, head: str) -> str | None:
    if source.recognised and source.recognised * 20 >= source.parsed:
        return None
    if not source.parsed:
        return "it has no entries"
    if "\0" in head or len(re.findall(r"[^\s -~]", head[:4096])) * 3 > len(head[:4096]):
        return "it is binary, and not a log"
    return "it is not in a form of log that we know"
