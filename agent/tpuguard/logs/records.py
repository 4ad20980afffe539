"""A structured record -> entries: Cloud Logging's in any export, journald's, Kubernetes' and our own."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from tpuguard.logs.entry import Entry, absolute_time
from tpuguard.logs.kubectl import dig, from_container_status
from tpuguard.logs.own_log import from_own_fields
from tpuguard.logs.signs import AGENT, in_the_kernels_words, signs_in, worth_a_look
from tpuguard.model.events import Event

# The keys under `history` in our own lines.
_HISTORY = (*(each.name for each in dataclasses.fields(Event)), "pool", "slice_hosts", "physical_host")
# What each field is for. The names have no case or punctuation, so one table serves JSON, YAML and CSV.
_FIELDS = {
    "text": "textpayload message msg log note",
    "time": "timestamp time",
    "event_time": "lasttimestamp deprecatedlasttimestamp serieslastobservedtime",
    "other_time": "receivetimestamp eventtime metadatacreationtimestamp",
    "first_time": "firsttimestamp deprecatedfirsttimestamp",
    "micros": "realtimetimestamp",
    "node": "labelscomputegoogleapiscomresourcename computegoogleapiscomresourcename resourcename "
    "resourcelabelsnodename nodename",
    # A program in a pod may give the pod's name here, so Cloud Logging's label comes first.
    "host": "node hostname",
    "event_node": "sourcehost deprecatedsourcehost reportinginstance",
    "object_kind": "involvedobjectkind regardingkind",
    "object": "involvedobjectname regardingname",
    "container": "involvedobjectfieldpath regardingfieldpath",
    "instance": "resourcelabelsinstanceid instanceid",
    "program": "resourcelabelscontainername containername syslogidentifier",
    "log": "logname transport",
    "shape": "apiversion severity level",
    **{name: name for name in ("alert", "state", "repeats", "event", "reason", "count")},
    **{
        name: name.replace("_", "")
        for name in ("occurrences", "exit_reason", "collector", "polls", "seen_by", "half")
    },
    **{name: name.replace("_", "") for name in ("workload", "namespace", "job_kind", "job_name")},
    **{f"history.{name}": f"history{name.replace('_', '')}" for name in _HISTORY},
}
_ROLES = {name: role for role, names in _FIELDS.items() for name in names.split()}
# Cloud Logging, Event exporters and watches put the record that matters under one of these.
_WRAPPERS = re.compile("^(?:jsonpayload|body|object|event(?!time$|$))+")
# Only the log's own name counts, and not its project's. The kernel writes to the first serial port.
_KERNEL_LOG = re.compile(r"(?:(?s:.*)/logs/|)(?:serialconsole(?!.*port_[2-4])|kern(?:el|\.log)?$)")
_UPTIME = re.compile(r"\[ *\d+\.\d{6}\]")
_EXIT_FIELD = re.compile("OOMKilled|[Ee]xit_?[Cc]ode")
_NAME = re.compile(r"[\w.-]{1,253}")
_DEEPEST = 4


def role_of(name: str) -> str:
    return _ROLES.get(_WRAPPERS.sub("", re.sub("[^a-z0-9]", "", name.lower())), "")


def from_record(record: object, line: int, raw: str) -> list[Entry]:
    """At least one entry. `raw` is the record as it was written."""
    fields: dict[str, str] = {}
    if isinstance(record, dict):
        _gather(record, "", fields, _DEEPEST)
    if not worth_a_look(raw):
        return [from_fields(fields, line, "", None)]
    statuses = [(part, node) for part, node in _parts(record) if dig(part, "restartCount") is not None]
    if not any("name" in status for status, _ in statuses):
        return [from_fields(fields, line, raw, record)]
    entries = [entry for status, node in statuses for entry in from_container_status(status, node, line)]
    # The pod's other text, such as a container's last words, is searched too.
    return [Entry("\n".join(_telling(record, "")), line, recognised=True), *entries]


def from_fields(fields: Mapping[str, str], line: int, raw: str, record: object) -> Entry:
    get = fields.get
    text, time = get("text", ""), get("event_time") or get("time") or get("other_time", "")
    entry = Entry(text, line, "shape" in fields or bool(text and time), absolute_time(time))
    entry.node, entry.program = _node_name(get("node") or get("host", "")), get("program", "")[:253]
    # A spreadsheet may have rounded the id to 1.2E+18.
    if (instance := get("instance", "")).isdecimal():
        entry.instance_id = instance[:30]
    if "micros" in fields and re.fullmatch("[0-9]{16}", fields["micros"]):
        entry.time, entry.recognised = datetime.fromtimestamp(int(fields["micros"]) / 1e6, UTC), True
        entry.sees_crashes = entry.program == "systemd" and bool(AGENT.search(text))
    # journald's transport says who wrote a line. An export that leaves it out still has the writer's name.
    if _KERNEL_LOG.match(get("log", entry.program if "micros" in fields else "")):
        entry.recognised = entry.sees_crashes = True
    elif entry.program == "kernel" or (
        not entry.program and (_UPTIME.match(text) or (instance and "log" not in fields))
    ):
        entry.recognised, entry.sees_crashes = True, in_the_kernels_words(text)
    if "alert" in fields or "event" in fields or "reason" in fields:
        from_own_fields(entry, fields)
    telling = bool(raw) and worth_a_look(raw)
    if "object_kind" in fields:
        # An Event is about its own node, and not about that of the exporter which wrote it down.
        node = get("object", "") if fields["object_kind"] == "Node" else get("event_node", "")
        entry.node = _node_name(node) if telling or entry.notice else ""
        entry.since, entry.recognised = entry.time and absolute_time(get("first_time", "")), True
        entry.text = f"{text} {get('container', '')}".strip()
    if telling and not entry.notice:
        # No field is passed over: a structured logger may put the error in one of its own.
        entry.text = "\n".join([entry.text, *_telling(record, entry.text)]).strip()
        if not signs_in(entry):
            # One field may name the vBAR agent while another tells of a failure.
            whole = not text or _EXIT_FIELD.search(raw)
            entry.text = " ".join((raw if whole else entry.text).split())
    return entry


def _gather(record: dict[str, Any], prefix: str, fields: dict[str, str], depth: int) -> None:
    # Thousands of keys are no log entry, and would swell the cache.
    for key, role in _roles(prefix, tuple(record)) if len("".join(record)) < 2000 else ():
        if type(value := record[key]) is dict:
            if depth:
                _gather(value, prefix + key, fields, depth - 1)
        elif role and value and role not in fields:
            if key == "MESSAGE" and isinstance(value, list):
                # This is journald's form for text with control characters.
                value = bytes(n for n in value if type(n) is int and 0 <= n < 256).decode(errors="replace")
            fields[role] = str(value)


@functools.lru_cache(128)
def _roles(prefix: str, keys: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(key, role_of(prefix + key)) for key in keys]


def _parts(record: object) -> Iterator[tuple[Any, str]]:
    """Everything in the record, each with the node of the pod that it is part of."""
    waiting: list[tuple[Any, str]] = [(record, "")]
    while waiting:
        part, node = waiting.pop()
        yield part, node
        if isinstance(part, dict):
            node = _node_name(str(dig(part, "spec", "nodeName") or node))
            part = list(part.values())
        if isinstance(part, list):
            waiting += [(inner, node) for inner in reversed(part)]


def _telling(record: object, known: str) -> list[str]:
    texts = dict.fromkeys(part for part, _ in _parts(record) if isinstance(part, str) and worth_a_look(part))
    return [text for text in texts if text.strip() not in known[:4096] and text != known]


def _node_name(text: str) -> str:
    """Empty for what cannot be one, such as a cell of a row that is out of step."""
    return name if _NAME.fullmatch(name := text.strip()) else ""
