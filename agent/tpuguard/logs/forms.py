"""Text -> entries. One file may hold JSON, YAML, CSV and plain lines, one after another in any order.

Each part goes to its standard parser. What that parser refuses is named as a problem, and is then searched
as plain lines, so no text is ever passed over.
"""

import csv
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from tpuguard.logs.cursor import LONGEST_ENTRY, Cursor
from tpuguard.logs.lines import STAMP, Lines
from tpuguard.logs.records import from_fields, from_record, role_of
from tpuguard.logs.signs import worth_a_look
from tpuguard.logs.sources import Sink, Source

DEEPEST_YAML = 50

_JSON = re.compile(r'[ \t]{0,80}(?=\{\s{0,200}"|\[\s{0,200}(?:\{\s{0,200}"|\]\s{0,9}(?:\n|\Z)))')
# A list may be of any size, so its records are parsed one at a time. kubectl and the REST API wrap theirs.
_JSON_LIST = re.compile(
    r'\[|\{\s*(?:"(?:apiVersion|kind|metadata|nextPageToken)": ?(?:"[^"]*"|\{[^{}]*\}),\s*){0,4}'
    r'"(?:items|entries)": ?\['
)
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_NEXT_PAGE = re.compile(r'"(?:nextPageToken|continue)": ?"[^"]')
_YAML = re.compile(
    r"(?:---\n)?(- )?"
    r"(apiVersion|kind|metadata|items|insertId|jsonPayload|textPayload|labels|logName|timestamp):(?=\s)"
)
_HEADER = re.compile(r"(?i)text.?payload|message")
_DOCKER_KEYS = {"log", "stream", "time"}
_decode_json = json.JSONDecoder().raw_decode


def read_text(sink: Sink[Any], source: Source, pieces: Iterator[str]) -> None:
    _Reader(sink, source, Cursor(pieces)).read()
    if not source.problems and not source.recognised:
        unknown = "it is binary, or not in a form of log that tpuguard knows"
        source.note(
            unknown if source.size else "it is empty" if source.form == "text" else "it has no entries"
        )


class _Reader:
    """Reads one file.

    `_table` has the delimiter and the columns' roles of the last CSV header, and holds until the next one.
    `_in_yaml_list` is true between the `items:` and the `kind:` of kubectl's YAML.
    """

    def __init__(self, sink: Sink[Any], source: Source, cursor: Cursor) -> None:
        self._source, self._cursor = source, cursor
        self._emit = functools.partial(sink.add, source)
        self._lines = Lines(self._emit, source.note)
        self._table: tuple[str, list[str]] | None = None
        self._in_yaml_list = False

    def read(self) -> None:
        cursor, add_line = self._cursor, self._lines.add
        while cursor.fill():
            if self._table and self._read_rows(*self._table):
                continue
            at, number = cursor.at, cursor.line
            line = cursor.take_line()
            stamp = STAMP.match(line)
            # A parser may look far ahead before it fails, so after many failures only lines are read.
            if not stamp and not line.isspace() and not self._source.too_damaged:
                after = cursor.at, cursor.line
                cursor.at, cursor.line = at, number
                if self._read_json() or self._read_yaml() or self._read_header(line):
                    continue
                cursor.at, cursor.line = after
            if len(line) == LONGEST_ENTRY:
                self._source.note(f"line {number} is over {LONGEST_ENTRY >> 20} MiB, and was read in pieces")
            add_line(line, number, stamp)
        self._lines.close()
        if self._in_yaml_list:
            self._source.note("its list of items is cut off")

    def _begin(self, form: str) -> None:
        self._lines.flush()
        self._source.form = form

    def _read_json(self) -> bool:
        """Like the other `_read` methods, it returns whether it moved the cursor."""
        cursor = self._cursor
        if not (start := _JSON.match(cursor.text, cursor.at)):
            return False
        self._begin("JSON")
        try:
            while start:
                if head := _JSON_LIST.match(cursor.text, start.end()):
                    self._read_json_list(cursor.take(head.end()))
                else:
                    self._read_json_record(start.end())
                start = _JSON.match(cursor.text, cursor.at) if cursor.fill() else None
        except (ValueError, RecursionError):
            self._source.note(f"the JSON at line {cursor.line} is cut off, damaged or too large")
            self._lines.add(cursor.take_line(), cursor.line - 1, None)
        return True

    def _read_json_list(self, head: str) -> None:
        cursor = self._cursor
        while cursor.fill():
            cursor.take(_BETWEEN_RECORDS.match(cursor.text, cursor.at).end())  # type: ignore[union-attr]
            if cursor.fill() and cursor.text[cursor.at] == "]":
                break
            self._read_json_record(cursor.at)
        # With its records left out, the list is small enough to parse, which shows that it is whole.
        end = _decode_json(head + cursor.text[cursor.at : cursor.at + 4096])[1] - len(head)
        if _NEXT_PAGE.search(wrapper := head + cursor.take(cursor.at + end)):
            self._source.note("it is one page of several")
        if worth_a_look(wrapper):
            self._lines.add(wrapper, cursor.line, None)

    def _read_json_record(self, start: int) -> None:
        cursor, line = self._cursor, self._cursor.line
        record, end = _decode_json(cursor.text, start)
        raw = cursor.take(end + cursor.text.startswith("\n", end))
        if isinstance(record, dict) and record.keys() == _DOCKER_KEYS:
            # Docker's own log file splits long lines as the CRI does, so it is read in the same way.
            whole = "F" if str(record["log"]).endswith("\n") else "P"
            text = f"{record['time']} {record['stream']} {whole} {record['log']}"
            self._lines.add(text, line, STAMP.match(text))
            return
        for entry in from_record(record, line, raw):
            self._emit(entry)

    def _read_yaml(self) -> bool:
        cursor, line = self._cursor, self._cursor.line
        if not (start := _YAML.match(cursor.text, cursor.at)):
            return False
        self._begin("YAML")
        item, key = start.groups()
        if not item and key in ("items", "kind"):
            self._in_yaml_list = key == "items" and cursor.text.startswith("\n", start.end())
        # A document ends at a line that cannot be part of it, or at the first line of the next one.
        own_lines = rf"|- (?!apiVersion:|insertId:)|(?!{key}:|items:)[a-z]\w{{0,40}}:\s"
        goes_on = r"\s" + ("" if item or key == "items" else own_lines)
        end = re.compile(rf"\n(?!{goes_on})|\Z").search(cursor.text, start.end())
        raw = cursor.take(end.end())  # type: ignore[union-attr]
        try:
            record = _load_yaml(raw)
            record = record[0] if item else record
            # gcloud ends every entry with its time.
            if "insertId" in record and "timestamp" not in record:
                raise ValueError
        except (yaml.YAMLError, ValueError, TypeError):
            self._source.note(f"the YAML at line {line} is cut off or damaged")
            for number, text in enumerate(raw.split("\n"), line):
                self._lines.add(text, number, STAMP.match(text))
        else:
            for entry in from_record(record, line, raw):
                self._emit(entry)
        return True

    def _read_header(self, line: str) -> bool:
        if table := _header(line):
            self._begin("CSV")
            self._table = table
            self._cursor.take_line()
        elif self._table and self._table[0] in line:
            self._source.note(
                f"the CSV row at line {self._cursor.line} is cut off, or does not fit its header"
            )
        return bool(table)

    def _read_rows(self, delimiter: str, roles: list[str]) -> bool:
        cursor, moved = self._cursor, False
        rows = csv.reader(iter(cursor.take_line, ""), delimiter=delimiter, strict=True)
        columns = [(role, column) for column, role in enumerate(roles) if role]
        while cursor.fill() and not self._source.too_damaged:
            at, line = cursor.at, cursor.line
            try:
                row = next(rows)
            except csv.Error:
                row = []
            raw = cursor.text[at : cursor.at]
            entry = len(row) == len(roles) and from_fields(
                {role: row[column] for role, column in columns if row[column]}, line, raw, row
            )
            if not entry or (not entry.time and _header(raw)):
                if cursor.line > line + 1:
                    self._source.note(f"a quote in the CSV at line {line} is left open")
                elif moved and raw[-1] not in "\n $#%>":
                    # Only a shell's prompt may follow the last row without ending its line.
                    self._source.note("its last row is cut off")
                cursor.at, cursor.line = at, line
                break
            self._emit(entry)
            moved = True
        return moved


def _header(line: str) -> tuple[str, list[str]] | None:
    for delimiter in ",;\t|" if len(line) < 50_000 and _HEADER.search(line) else "":
        if re.fullmatch(rf'[\w./" {delimiter}-]+', line.rstrip("\n")):
            roles = [role_of(name) for name in line.split(delimiter)]
            if "text" in roles and len(roles) > 1:
                return delimiter, roles
    return None


def _load_yaml(text: str) -> Any:
    """From libyaml's events. Its own loader can overflow the C stack, and follows aliases without end."""
    nested: list[list[Any]] = [[]]
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.ScalarEvent):
            nested[-1].append(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            nested.append([])
        elif isinstance(event, yaml.CollectionEndEvent):
            items, is_list = nested.pop(), isinstance(event, yaml.SequenceEndEvent)
            nested[-1].append(items if is_list else dict(zip(items[::2], items[1::2], strict=True)))
            if not is_list and len(nested[-1][-1]) * 2 < len(items):
                raise ValueError("a key is repeated, and one of its values would be lost")
        if len(nested) > DEEPEST_YAML or isinstance(event, yaml.AliasEvent):
            raise ValueError("no log has aliases, or is this deep")
    return nested[0][0]
