"""A line of text -> an entry: dmesg, the serial console, journalctl, syslog, kubectl logs, JSON lines."""

import json
import re
from dataclasses import replace

from tpuguard.diagnose.entry import Entry, OwnAlert, absolute_time
from tpuguard.diagnose.records import from_record

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_PREFIX = re.compile(
    r"""\s*(?:\[pod/[^/\]]+/(?P<container>[^\]]+)\]\ )?   # kubectl logs --prefix
    (?:<\d+>(?:1\ )?|\w+\ *:\w+\ *:\ )?                   # a priority, as syslog or dmesg -x gives it
    \[?(?:[A-Z][a-z]{2}\ (?=\d|[A-Z]))?                   # the day of the week
    (?:(?P<iso>\d{4}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|\ UTC|\ ?[+-]\d\d:?\d\d)?)
      |[A-Z][a-z]{2}\ +\d+\ \d\d:\d\d:\d\d(?:\.\d+)?(?:\ \d{4})?   # no zone, so not absolute
      |[IWEF]\d{4}\ \d\d:\d\d:\d\d\S*                     # glog
      |[\ +]*\d+\.\d{3,}(?=\])|[A-Z][a-z]{2}[\ \d]\d\ \d\d:\d\d(?=\])   # seconds since boot, or dmesg -H
      |\d\d:\d\d:\d\dZ                                    # our own, on a terminal
    )\]?\s*(?:std(?:out|err)\ [FP]\ )?""",
    re.VERBOSE,
)
# Only these tags, lest the first word of a message be taken for a node and its line be left out.
_SYSLOG_HOST = re.compile(
    r"(?!(?:info|warn|warning|error|fatal) )([a-z0-9][\w.-]*) (kernel|[\w.@-]+(?=\[\d+\]))\S*: "
)
_SYSTEM_STAMP = re.compile(r"\s*(<\d+>|\w+ *:\w+ *: |\[(?!pod/)|[A-Z][a-z]{2} +\d)|\S+ \[ *\d+\.\d+\]")
_OWN_TEXT = re.compile(r"[A-Z]+ +(\w+) (firing|resolved): ")


def from_line(line: str, position: int) -> Entry:
    text = _COLOURS.sub("", line).replace("\xa0", " ").strip("\ufeff\0").rstrip()
    prefix = _PREFIX.match(text)
    rest = text[prefix.end() :] if prefix else re.sub(r"^\s*(\[pod/\S+\] )?", "", text)
    entry = _from_json(rest, position) or Entry(text, position)
    if not prefix:
        return entry
    host, own = _SYSLOG_HOST.match(rest), _OWN_TEXT.match(rest)
    return replace(
        entry,
        recognised=True,
        of_the_system=entry.of_the_system or bool(host or _SYSTEM_STAMP.match(text)),
        time=entry.time or (absolute_time(prefix["iso"].replace("/", "-")) if prefix["iso"] else None),
        node=entry.node or (host[1] if host and host[1] != "localhost" else ""),
        program=entry.program or prefix["container"] or (host[2] if host else ""),
        alert=entry.alert or (OwnAlert(own[1], own[2] == "firing") if own else None),
    )


def _from_json(text: str, position: int) -> Entry | None:
    if not text.startswith("{"):
        return None
    try:
        entry = from_record(json.loads(text.rstrip(",")), position)
    except (ValueError, RecursionError):
        return None
    return entry if entry.text else replace(entry, text=text)
