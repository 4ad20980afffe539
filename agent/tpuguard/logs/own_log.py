"""tpuguard's own log and Events, as every release has written them."""

import re
from collections.abc import Mapping

from tpuguard.logs.entry import RESTART, Entry, OwnNotice

EVENT_REASONS = ("VbarAgentCrashed", "ChecksumError", "UnguardedCollector")

_LINE = re.compile(
    r"[\d:]{8}Z (?:INFO|WARNING|ERROR|CRITICAL) +"
    r"(?:(?P<alert>\w+) (?P<state>firing|resolved)(?: on (?P<node>[\w.-]+))?(?: \([^)]*\))?: )?"
)
_REPEATS = re.compile(r"Repeats since the last line: ([0-9]{1,9})")
_TOTAL = re.compile(r"This has happened ([0-9]{1,9}) times")


def from_own_line(entry: Entry, message: str) -> None:
    """Completes the entry if the message is in the form that tpuguard uses on a terminal."""
    if head := _LINE.match(message):
        entry.node = head["node"] or entry.node
        fields = head.groupdict("") | {"event": "Other"}
        from_own_fields(entry, fields | {"repeats": "".join(_REPEATS.findall(message)[:1])})


def from_own_fields(entry: Entry, fields: Mapping[str, str]) -> None:
    """Completes the entry if these are the fields of one of tpuguard's lines or Events."""
    get, event = fields.get, fields.get("event")
    if get("reason") in EVENT_REASONS:
        entry.notice = OwnNotice(fields["reason"], True, total=number(get("count")), is_event=True)
    elif get("alert") and get("state") in ("firing", "resolved"):
        repeats = number(get("repeats"))
        total = 0 if repeats else number("".join(_TOTAL.findall(entry.text)[:1]))
        entry.notice = OwnNotice(fields["alert"], get("state") == "firing", repeats, total)
        entry.sees_crashes = True
    elif event in ("Started", "Stopped") and entry.text.startswith("tpuguard "):
        # The exporter keeps the alerts, and they outlast a restart of the sensor.
        of_sensor = entry.program == "sensor" or "sensor started" in entry.text
        entry.notice = OwnNotice("Other" if of_sensor else RESTART)
    elif event in ("GateOpen", "GateHolding", "Other"):
        entry.notice, entry.sees_crashes = OwnNotice(event), event != "Other"


def number(value: object) -> int:
    """Zero for what is not a count."""
    return int(str(value)) if re.fullmatch("[0-9]{1,9}", str(value)) else 0
