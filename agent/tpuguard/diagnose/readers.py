"""Streaming readers, one for each form of file.

They parse whatever has a needle in it, and a sample of the rest: enough to tell whether the file is a log
of the right node and time. A sample that misses can only make a verdict inconclusive.
"""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator

import yaml

from tpuguard.diagnose.entry import NEEDLES, Entry
from tpuguard.diagnose.lines import from_line
from tpuguard.diagnose.records import field_name, from_fields, from_record

LONGEST_ENTRY = 2**21
SAMPLES_PER_CHUNK = 2
ENTRIES_READ_IN_FULL = 2000
SAMPLE_EVERY = 64
QUIET_STRETCH = 2**18

# A last line of our own, which a quote that was left open swallows.
_END = "[end of file]"
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_FETCH_FAILED = re.compile(r"ERROR: \(gcloud|Error from server|Unable to connect to the server")
_ENTRIES_KEY = re.compile(r'\{\s*"entries"\s*:\s*(?=\[)')


class DamagedError(Exception):
    """Raised after all that could be read has been given."""


class Reader:
    def __init__(self, chunks: Iterator[str], node: str, skipped_lines: int = 0) -> None:
        self._chunks = chunks
        self._node = node
        self._node_samples = 0
        self._skipped_lines = skipped_lines
        self.count = 0
        self._skipped = False
        self._damage: str | None = None

    def text(self) -> Iterator[Entry]:
        self.count, last = self._skipped_lines, ""
        for block in self._blocks():
            number, at = self.count + 1, 0
            for start in sorted(self._lines_worth_parsing(block)):
                number, at = number + block.count("\n", at, start), start
                if (line := block[start : block.index("\n", start)]).strip():
                    last = line
                    self._note_failure(line)
                    yield from_line(line, number)
            self.count = number - 1 + block.count("\n", at)
        if (
            last.lstrip().startswith("{")
            and not from_line(last, 0).recognised
            and not last.rstrip(", ").endswith("}")
        ):
            self._damage = "its last entry is cut off"
        self._finish()

    def json(self) -> Iterator[Entry]:
        """Arrays of records, or records one after another."""
        decode, buffer, at, in_array = json.JSONDecoder(strict=False).raw_decode, "", 0, False
        while True:
            if len(buffer) - at < LONGEST_ENTRY and (chunk := next(self._chunks, None)):
                buffer, at = buffer[at:] + chunk, 0
                continue
            at = _BETWEEN_VALUES.match(buffer, at).end()  # type: ignore[union-attr]
            if at == len(buffer) and not in_array:
                break
            if in_array and not self._skipped and (after := self._past_quiet_records(buffer, at)) > at:
                at = after
            elif wrapper := _ENTRIES_KEY.match(buffer, at):
                at = wrapper.end()
            elif buffer.startswith("]" if in_array else "[", at):
                at, in_array = at + 1, not in_array
            elif not in_array and buffer[at] != "{":
                at = self._skip_outside_text(buffer, at)
            else:
                try:
                    record, end = decode(buffer, at)
                except (ValueError, RecursionError):
                    self._damage = f"it is cut off or damaged after entry {self.count}"
                    yield from Reader(itertools.chain([buffer[at:]], self._chunks), self._node).text()
                    break
                self.count += 1
                if self._wants(buffer[at:end]):
                    yield from_record(record, self.count)
                at = end
        self._finish()

    def yaml(self) -> Iterator[Entry]:
        for document in self._documents():
            self.count += 1
            if self._wants(document):
                try:
                    record = yaml.load(document, Loader=yaml.BaseLoader)
                except (yaml.YAMLError, RecursionError):
                    self._damage = f"entry {self.count} is cut off or damaged"
                    yield Entry(" ".join(document.split()), self.count)
                    continue
                yield from_record(record[0] if isinstance(record, list) else record, self.count)
        self._finish()

    def csv(self, delimiter: str) -> Iterator[Entry]:
        csv.field_size_limit(LONGEST_ENTRY)
        rows = csv.reader(itertools.chain(self._csv_lines(), [_END]), delimiter=delimiter)
        names, last = [field_name(name) for name in next(rows)], None
        try:
            for row in itertools.takewhile(lambda row: row != [_END], rows):
                if (raw := " ".join(row)).strip():
                    last = row
                    if self._wants(raw):
                        # A row whose cells are out of step must not hide what it says.
                        whole = len(row) == len(names)
                        fields = {name: cell for name, cell in zip(names, row, strict=False) if cell}
                        yield from_fields(fields, self.count) if whole else Entry(raw, self.count)
        except csv.Error:
            self._damage = f"it is damaged after line {self.count}"
        if last and (last[-1].endswith(_END) or (len(last) < len(names) and not _is_a_prompt(last[0]))):
            self._damage = "its last row is cut off"
        self._finish()

    def _note_failure(self, line: str) -> None:
        if _FETCH_FAILED.match(line):
            self._damage = f"the command that fetched it failed: {line.strip()[:200].rstrip('.')}"

    def _finish(self) -> None:
        if self._damage:
            raise DamagedError(self._damage)

    def _skip_outside_text(self, buffer: str, at: int) -> int:
        end = buffer.find("\n", at) + 1 or len(buffer)
        self._note_failure(buffer[at:end])
        if '"nextPageToken"' in buffer[at:end]:
            self._damage = "it is one page of several"
        return end

    def _past_quiet_records(self, buffer: str, at: int) -> int:
        """In an indented array, each record starts a line at one depth, so many can be passed at once."""
        start = buffer[max(0, at - 9) : at + 1].rpartition("\n")[2]
        if self.count < ENTRIES_READ_IN_FULL or not re.fullmatch(r"[ \t]{1,8}\{", start):
            return at
        end = min(len(buffer), at + QUIET_STRETCH)
        for needle in self._needles():
            end = place if (place := buffer.find(needle, at, end + len(needle))) >= 0 else end
        last = buffer.rfind(f"\n{start}", at, end)
        if last < 0:
            return at
        self.count += buffer.count(f"\n{start}", at, last) + 1
        self._skipped = True
        return last + len(start)

    def _csv_lines(self) -> Iterator[str]:
        """Of a stretch of whole rows with no needle, only the last line."""
        self.count, in_quotes = self._skipped_lines, False
        for block in self._blocks():
            began_in_quotes, in_quotes = in_quotes, in_quotes != bool(block.count('"') % 2)
            start = block.rfind("\n", 0, -1) + 1
            whole = not (began_in_quotes or in_quotes or block.count('"', start) % 2)
            if whole and self.count > ENTRIES_READ_IN_FULL and not any(n in block for n in self._needles()):
                self.count += block.count("\n", 0, start)
                block, self._skipped = block[start:], True
            for line in block[:-1].split("\n"):
                self.count += 1
                yield line + "\n"

    def _needles(self) -> tuple[str, ...]:
        return (*NEEDLES, self._node) if self._node and self._node_samples < ENTRIES_READ_IN_FULL else NEEDLES

    def _wants(self, raw: str) -> bool:
        sample, self._skipped = self._skipped or self.count % SAMPLE_EVERY == 0, False
        if sample or self.count <= ENTRIES_READ_IN_FULL:
            return True
        self._node_samples += self._node in raw
        return any(needle in raw for needle in self._needles())

    def _lines_worth_parsing(self, block: str) -> set[int]:
        places = [place for needle in NEEDLES for place in _places(block, needle)]
        if self.count < ENTRIES_READ_IN_FULL:
            places += itertools.islice(_places(block, "\n"), ENTRIES_READ_IN_FULL)
        if self._node:
            places += itertools.islice(_places(block, self._node), SAMPLES_PER_CHUNK)
        places += [*range(0, len(block), len(block) // SAMPLES_PER_CHUNK + 1), len(block.rstrip("\n"))]
        return {block.rfind("\n", 0, place) + 1 for place in places}

    def _blocks(self) -> Iterator[str]:
        """Whole lines, many at a time."""
        rest = ""
        for chunk in self._chunks:
            block, newline, rest = (rest + chunk).rpartition("\n")
            if newline:
                yield block + newline
            if len(rest) > LONGEST_ENTRY:
                self._damage = f"a line is over {LONGEST_ENTRY >> 20} MiB, and was read in pieces"
                yield rest + "\n"
                rest = ""
        if rest:
            yield rest + "\n"

    def _lines(self) -> Iterable[str]:
        for block in self._blocks():
            for line in block[:-1].split("\n"):
                yield line + "\n"

    def _documents(self) -> Iterator[str]:
        lines, size, in_list = list[str](), 0, None
        for line in self._lines():
            if in_list is None and line.strip() not in ("", "---"):
                in_list = line.startswith("- ")
            if line.startswith("- " if in_list else "---") or size > LONGEST_ENTRY:
                yield from _if_any(lines)
                lines, size = [], 0
            if not line.startswith("---"):
                lines.append(line)
                size += len(line)
        # A prompt may follow the last entry. gcloud ends each with its time.
        lines = list(itertools.takewhile(re.compile(r"\s|- |\w+:(\s|$)").match, lines))
        if any(line.lstrip("- ").startswith("insertId:") for line in lines) and "timestamp:" not in "".join(
            lines
        ):
            self._damage = "its last entry is cut off"
        yield from _if_any(lines)


def _is_a_prompt(text: str) -> bool:
    return text.rstrip().endswith(("$", "#", "%", ">"))


def _if_any(lines: list[str]) -> Iterator[str]:
    if (document := "".join(lines)).strip():
        yield document


def _places(block: str, needle: str) -> Iterator[int]:
    """Its first place in each line."""
    place = block.find(needle)
    while place >= 0:
        yield place
        place = block.find(needle, block.index("\n", place) + 1)
