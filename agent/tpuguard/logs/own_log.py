"""tpuguard's own log and Events, as every release has written them."""

import re
from collections.abc import Mapping

from tpuguard.logs.entry import RESTART, Entry, OwnNotice
from tpuguard.model.alerts import ALERTS, Role, has_role
from tpuguard.model.events import LOG_NAME
from tpuguard.model.old_words import fields_of_line

_LINE = re.compile(
    r"[\d:]{8}Z (?:INFO|WARNING|ERROR|CRITICAL) +"
    r"(?:(?P<alert>\w+) (?P<state>firing|resolved)(?: on (?P<node>[\w.-]+))?(?: \([^)]*\))?: )?"
)


def from_own_line(entry: Entry, message: str) -> None:
    """Completes the entry if the message is in the form that tpuguard uses on a terminal."""
    if head := _LINE.match(message):
        entry.node = head["node"] or entry.node
        from_own_fields(entry, head.groupdict("") | {"event": "Other"})


def from_own_fields(entry: Entry, fields: Mapping[str, str]) -> None:
    """Completes the entry if these are the fields of one of tpuguard's lines or Events."""
    event, is_event = fields.get("event"), has_role(fields.get("reason", ""), Role.RACE)
    if is_event or (fields.get("alert") and fields.get("state") in ("firing", "resolved")):
        entry.notice = _alert(fields_of_line(entry.text) | dict(fields), is_event=is_event)
        # Another program may log its own alerts under the same keys.
        entry.sees_crashes |= not is_event and fields["alert"] in ALERTS
    elif event in ("Started", "Stopped"):
        # The exporter keeps the alerts, and they outlast a restart of the sensor.
        if half := fields.get("half") or fields_of_line(entry.text)["half"]:
            entry.notice = OwnNotice("Other" if "sensor" in (half, entry.program) else RESTART)
    elif event == LOG_NAME:
        # It repeats what an alert's line has said, so to `diagnose` it is no further evidence.
        entry.notice = OwnNotice("Other", fields=fields)
    elif event in ("GateOpen", "GateHolding", "Other"):
        entry.notice, entry.sees_crashes = OwnNotice(event), event != "Other"


def _alert(fields: Mapping[str, str], *, is_event: bool) -> OwnNotice:
    repeats = 0 if is_event else number(fields.get("repeats"))
    occurrences = number(fields.get("occurrences"))
    return OwnNotice(
        name=fields["reason" if is_event else "alert"],
        firing=is_event or fields["state"] == "firing",
        repeats=repeats,
        total=number(fields.get("count")) if is_event else 0 if repeats or occurrences < 2 else occurrences,
        is_event=is_event,
        exit_reason=fields.get("exit_reason", "")[:64],
        collector=fields.get("collector", "")[:400],
        may_not_poll=fields["polls"] == "maybe",
        from_own_read=fields["seen_by"] == "read" and not is_event,
        fields=fields,
    )


def number(value: object) -> int:
    """Zero for what is not a count."""
    return int(str(value)) if re.fullmatch("[0-9]{1,9}", str(value)) else 0
