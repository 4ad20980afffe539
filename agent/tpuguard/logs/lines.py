"""Lines of text -> entries: dmesg, the serial console, journalctl, syslog, kubectl and the Logs Explorer."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime

from tpuguard.logs.cursor import LONGEST_ENTRY
from tpuguard.logs.entry import Entry, absolute_time
from tpuguard.logs.kubectl import Description, event_in
from tpuguard.logs.own_log import from_own_line
from tpuguard.logs.records import from_record
from tpuguard.logs.signs import AGENT, in_the_kernels_words, signs_in

# A line that is shorter than this was not broken by a terminal.
NARROWEST_TERMINAL = 30
LONGEST_JOINED = 2**13
LONGEST_STAMP = 500

# What comes before the message. A line without it may be the rest of the line before.
# Optional groups are written as (x|), which `re` matches much faster than (x)?.
STAMP = re.compile(
    r"""[ \t]*(?:|[\w./-]{1,200}+:(?:\d{1,9}:|))             # grep's file and line number
    (?:\[pod/[^/\]]+/(?P<container>[^\]]+)\]\ |)     # kubectl logs --prefix
    (?:(?=\d)|<\d+>(?:1\ )?|[a-z]+\ *:[a-z]+\ *:\ |[A-Z]{4,9}\ +|)  # a priority, or the Explorer's severity
    (?:\[?(?:[A-Z][a-z]{2}\ |)
        (?P<iso>\d{4}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d:\d\d(?:[.,]\d+|)
          (?:Z|\ ?[+-]\d\d:?\d\d|\ [A-Z]{2,3}[TC]\b|))\]?
      |(?P<dmesg>\[[\ +]*\d+\.\d{6}\]                          # seconds since boot, then dmesg -T and -H
        |\[[A-Z]\w\w\ [A-Z]\w\w\ [\ \d]\d\ [\d:]{8}\ \d{4}\]|\[\w{3}[\ \d]\d\ \d\d:\d\d\])
      |[A-Z][a-z]{2}\ +\d+\ \d\d:\d\d:\d\d(?:\.\d+|)           # syslog, which has no year or zone
      |(?P<unix>\d{10}\.\d{6})(?=\ )                           # journalctl -o short-unix
      |[IWEF]\d{4}\ \d\d:\d\d:\d\d\S*                          # glog
      |(?=\d\d:\d\d:\d\dZ\ )                                   # tpuguard's own, on a terminal
      |(?(container)|(?!))
    )[ \t]*
    (?:(?P<stream>std(?:out|err))\ (?P<part>[FP])(?:\ |$)      # the container runtime's file
      |(?P<labels>(?:\[(?:resource\.)?labels\.[^\]]+\]\ ?)+)   # a copy from the Logs Explorer
      # Only these tags, lest the first word of a message be taken for a node and its line be left out.
      |(?!(?:info|warn|warning|error|fatal)\ )(?P<host>[a-z0-9][\w.-]*)\ (?P<tag>kernel|[\w.@-]+\[\d+\]):\ ?
    |)(?:(?P<uptime>\[\ *\d+\.\d{6}\])|)""",
    re.VERBOSE,
)
_LABEL = re.compile(r"(instanceId|containerName|nodeName|resource_name)\W+([\w.-]+)")
# A job may say "rank0 kernel: ready". A line in words that we do not know is the kernel's only if it has a
# system log's time, and either the kernel's own stamp or a name that Google gives to a machine.
_SYSTEM_TIME = re.compile(r"$|.{10}T.*[+-]\d\d:?\d\d$|.* [A-Z]{3,4}$")
_MACHINE = re.compile(r"localhost$|gk[e3]-|t1v-n-|.*\.internal$")
_FRAGMENT = re.compile(r'[ -]*"?name"?: "?vbar')
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_FETCH_FAILED = re.compile(
    r"ERROR: \(gcloud|Error from server|Unable to connect to the server|dmesg: read kernel buffer failed"
    r"|Hint: (?:You are currently not seeing|Some lines were ellipsized)"
    r"|Journal file \S+ (?:is truncated|corrupted)"
)


class Lines:
    """Joins what a terminal or the container runtime has split, and passes on whole entries.

    `_held` is the last line with its number and stamp, kept until the next shows that it has ended.
    `_width` is the length of its last piece, and `_broken_at` is the width at which a line last broke.
    `_partial` has each stream's runtime line that waits for its final part.
    `_cut_by_pager` is set by the first line that a pager cut, as only that one is named.
    """

    def __init__(self, emit: Callable[[Entry], None], note: Callable[[str], None]) -> None:
        self._emit, self._note = emit, note
        self._held: tuple[str, int, re.Match[str] | None] | None = None
        self._width = self._broken_at = 0
        self._cut_by_pager = False
        self._partial: dict[str, tuple[str, int]] = {}
        self._description = Description(emit)

    def add(self, line: str, number: int, stamp: re.Match[str] | None) -> None:
        line = line.rstrip("\n")
        if "\x1b" in line:
            stamp = STAMP.match(line := _COLOURS.sub("", line))
        if "\0" in line:
            self._note(f"it has binary data at line {number}. Pass logs as text, or as gzip, tar or zip")
        if not stamp and line.startswith("> "):
            # A mail or a ticket quotes it.
            stamp = STAMP.match(line := line.lstrip("> "))
        if not stamp:
            if not line.strip():
                return
            if _FETCH_FAILED.match(line):
                self._note(f"the command that fetched it failed: {line[:200].rstrip('. ')}")
            if "vbar" in line and _FRAGMENT.match(line):
                self._note(f"line {number} is part of JSON or YAML that is indented or has lost its start")
            if self._description.take(line, number):
                self.flush()
                return
            if self._held and self._goes_on(self._held[0], line):
                self._broken_at, self._width = self._width, len(line)
                whole = self._held[0] + line
                self._held = whole, self._held[1], STAMP.match(whole, 0, LONGEST_STAMP)
                return
        elif stream := stamp["stream"]:
            if begun := self._partial.pop(stream, None):
                line, number = begun[0] + line[stamp.end("part") + 1 :], begun[1]
            if stamp["part"] == "P" and len(line) < LONGEST_ENTRY:
                self._partial[stream] = line, number
                return
            stamp = STAMP.match(line)
        if self._held:
            self._pass_on(*self._held)
        self._held, self._width = (line, number, stamp), len(line)

    def flush(self) -> None:
        if self._held:
            self._pass_on(*self._held)
        self._held = None

    def close(self) -> None:
        self.flush()
        self._description.end_container()
        for line, number in self._partial.values():
            self._note(f"the entry at line {number} is cut off")
            self._pass_on(line, number, STAMP.match(line))

    def _goes_on(self, held: str, line: str) -> bool:
        # A terminal breaks a line only where the next word would not have fitted.
        widest = self._width + 1 + len(line.split(maxsplit=1)[0])
        if widest < max(NARROWEST_TERMINAL, len(line)) or len(held) > LONGEST_JOINED or event_in(line):
            return False
        # What says something by itself must not take the time and node of a line that only came before it.
        sure = self._width == self._broken_at and len(held) == self._width
        return not signs_in(Entry(line, 0)) or (sure and not signs_in(Entry(held, 0)))

    def _pass_on(self, line: str, number: int, stamp: re.Match[str] | None) -> None:
        if not stamp:
            self._emit(self._description.row(line, number))
            return
        container, time, dmesg, unix, stream, _, labels, host, tag, uptime = stamp.groups("")
        start = stamp.end()
        entry = Entry(line, number, True, absolute_time(time.replace("/", "-")) if time else None)
        if unix:
            entry.time = datetime.fromtimestamp(float(unix), UTC)
        if host:
            if line[-1] == ">" and not self._cut_by_pager and line[-2] not in "-=" and "<" not in line:
                self._cut_by_pager = True
                self._note(f"a pager cut line {number} short. Use --no-pager")
            entry.node, entry.program = "" if host == "localhost" else host, tag
            entry.sees_crashes = (
                bool(_SYSTEM_TIME.match(time) and (uptime or _MACHINE.match(host)))
                or in_the_kernels_words(line, start)
                if tag == "kernel"
                else tag == "systemd[1]" and bool(AGENT.search(line))
            )
        else:
            # Only dmesg puts a comma before the microseconds of an ISO time.
            like_dmesg = bool(dmesg or uptime or time[19:27:7] == ",+")
            entry.program = container
            entry.sees_crashes = like_dmesg and in_the_kernels_words(line, start)
        if container or stream:
            # A container may print some of the kernel's log, but nothing says that it printed all.
            entry.sees_crashes = False
        if labels:
            found = dict(_LABEL.findall(labels))
            entry.instance_id, entry.program = found.get("instanceId", ""), found.get("containerName", "")
            entry.sees_crashes &= not entry.program
            entry.node = found.get("nodeName") or found.get("resource_name", "")
        if line.startswith("Z ", start + 8):
            from_own_line(entry, line[start:])
        elif "{" in line and (brace := line.find('{"', start)) >= 0:
            for inner in _with_record(entry, line[brace:], brace == start):
                self._emit(inner)
            return
        self._emit(entry)


def _with_record(outer: Entry, raw: str, alone: bool) -> list[Entry]:
    """For a line that ends in JSON, as tpuguard's own and those of Event exporters do."""
    try:
        entries = from_record(json.loads(raw), outer.line, raw)
    except (ValueError, RecursionError):
        return [outer]
    if not alone:
        entries[0].text = f"{outer.text.removesuffix(raw)} {entries[0].text}"
    for entry in entries:
        entry.recognised, entry.time = True, entry.time or (None if entry.since else outer.time)
        entry.node, entry.program = entry.node or outer.node, entry.program or outer.program
    return entries
