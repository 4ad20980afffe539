"""A structured log record -> an entry: Cloud Logging's in any export, journald's, and our own."""

import functools
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from tpuguard.diagnose.entry import AGENT_RESTART, NEEDLES, Entry, OwnAlert, absolute_time

# Field names without case or punctuation, so that one table serves JSON, YAML and each kind of CSV.
TEXT_FIELDS = ("textpayload", "jsonpayloadmessage", "jsonpayloadmsg", "message", "msg", "log")
_TIME = ("timestamp", "time", "receivetimestamp")
_NODE = (
    *("labelscomputegoogleapiscomresourcename", "computegoogleapiscomresourcename", "resourcename"),
    *("resourcelabelsnodename", "nodename", "jsonpayloadsourcehost", "jsonpayloadhostname", "hostname"),
)
_INSTANCE = ("resourcelabelsinstanceid", "instanceid")
_PROGRAM = ("resourcelabelscontainername", "containername", "systemdunit", "syslogidentifier")
_DEEPEST = 4


@functools.lru_cache(1024)
def field_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def flatten(record: object, prefix: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, str]]:
    if isinstance(record, dict) and depth:
        for key, value in record.items():
            yield from flatten(value, prefix + field_name(str(key)), depth - 1)
    elif isinstance(record, list) and prefix == "message":
        # journald's form for text with control characters.
        yield prefix, bytes(n for n in record if isinstance(n, int) and 0 <= n < 256).decode(errors="replace")
    elif isinstance(record, str | int | datetime):
        yield prefix, str(record)


def from_fields(fields: Mapping[str, str], position: int) -> Entry:
    def first(*names: str) -> str:
        return next((fields[name] for name in names if fields.get(name, "").strip()), "")

    text, time = first(*TEXT_FIELDS), absolute_time(first(*_TIME))
    if re.fullmatch(r"[0-9]{16}", micros := first("realtimetimestamp")):
        time = datetime.fromtimestamp(int(micros) / 1e6, UTC)
    alert = None
    if name := first("jsonpayloadalert", "alert"):
        repeats = first("jsonpayloadrepeats", "repeats")
        firing = first("jsonpayloadstate", "state") != "resolved"
        alert = OwnAlert(name, firing, int(repeats) if re.fullmatch("[0-9]{1,9}", repeats) else 0)
    elif first("jsonpayloadsourcecomponent") == "tpuguard":
        alert = OwnAlert(first("jsonpayloadreason"), firing=True, is_event=True)
    elif first("jsonpayloadevent", "event") in ("Started", "Stopped") and text.startswith("tpuguard "):
        alert = OwnAlert(AGENT_RESTART, firing=False)
    else:
        # A structured logger may put the error in a field of its own.
        others = (value for name, value in fields.items() if name.startswith(("jsonpayload", "err")))
        text = "\n".join(
            [text, *(v for v in others if v not in text and any(n in v for n in NEEDLES))]
        ).strip()
    instance = first(*_INSTANCE).strip()
    return Entry(
        text=text,
        position=position,
        recognised=bool(
            text and (time or first(*_TIME, "textpayload", "jsonpayloadmessage", "severity", "level"))
        ),
        time=time,
        node=first(*_NODE).strip(),
        # A spreadsheet may have rounded it to 1.2E+18.
        instance_id=instance if instance.isdecimal() else "",
        program=first(*_PROGRAM).strip(),
        alert=alert,
        of_the_system=bool(instance or micros or "serialconsole" in first("logname")),
    )


def from_record(record: object, position: int) -> Entry:
    return from_fields({name: value for name, value in flatten(record) if value}, position)
