"""What kubectl and systemctl say of the vBAR agent's container or unit -> entries."""

import re
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from typing import Any

from tpuguard.logs.entry import Entry, absolute_time
from tpuguard.logs.own_log import from_own_fields, number
from tpuguard.logs.signs import AGENT

_HEADING = re.compile(r"\s*(?:([a-z][a-z0-9-]*):\s*$|[●×○*x] (\S+\.service)(?: - |$))")  # noqa: RUF001
_FIELD = re.compile(
    r"\s*(Name|Node|Roles|(?:Last )?State|Reason|Exit Code|Started|Finished|Restart Count"
    r"|Active|Process|Main PID|[A-Z][A-Za-z -]{1,30}(?=:(?:\s\s|\t|$))):(.*)"
)
_EVENT_ROW = re.compile(
    r"\b(?:Normal|Warning)\s+(?P<reason>[A-Z]\w+)\s+(?:[Nn]ode/(?P<node>[\w.-]+))?(?:\S+ \(x(?P<count>\d+) )?"
)
_STATES = {"State": "state", "Last State": "lastState"}
_DETAILS = {"Reason": "reason", "Exit Code": "exitCode", "Started": "startedAt", "Finished": "finishedAt"}


def event_in(line: str) -> re.Match[str] | None:
    return _EVENT_ROW.search(line, 0, 500) if "Normal" in line or "Warning" in line else None


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def from_container_status(status: dict[str, Any], node: str, line: int) -> Iterator[Entry]:
    """Nothing for another container, whose kills say nothing of the vBAR agent."""
    if not AGENT.search(name := str(status.get("name"))):
        return
    restarts = number(status.get("restartCount"))
    ends = [end for key in _STATES.values() if (end := dig(status, key, "terminated"))]
    for end in ends:
        text = f"Container {name} ended with exit code {dig(end, 'exitCode')} ({dig(end, 'reason')})."
        text += f" It has restarted {restarts} times, and a pod shows only the last." * (restarts > 1)
        yield Entry(text, line, True, absolute_time(str(dig(end, "finishedAt"))), node)
    started = absolute_time(str(dig(status, "state", "running", "startedAt")))
    if restarts > len(ends):
        text = f"Container {name} has been restarted, and its pod no longer shows how each run ended."
        yield Entry(text, line, True, started, node)
    if started:
        # The count comes last in a description, so one without it may have lost the last exit too.
        whole = "restartCount" in status
        yield Entry(
            f"Container {name} is running.", line, True, None, node, sees_crashes=whole, since=started
        )
    elif waiting := dig(status, "state", "waiting", "reason"):
        yield Entry(f"Container {name} is waiting: {waiting}.", line, True, None, node)


class Description:
    """Follows the output of `kubectl describe` and `systemctl status`, where a line depends on its heading.

    `_status` is the container under the last heading, in the form that the API gives, and `_details` is
    the part of it that the last `State:` or `Last State:` opened, at `_line`.
    `_name` is the object that is described, and `_node` is its node, or itself if it is one.
    """

    def __init__(self, emit: Callable[[Entry], None]) -> None:
        self._emit = emit
        self._status: dict[str, Any] = {}
        self._details: dict[str, str] = {}
        self._name, self._node, self._line = "", "", 0

    def take(self, line: str, at: int) -> bool:
        """Whether the line was a heading or a field. If so, it has been passed on."""
        entry = Entry(line, at)
        if heading := _HEADING.match(line):
            self.end_container()
            self._status = {"name": heading[1] or heading[2]}
        elif field := _FIELD.match(line):
            self._take_field(field[1], field[2].strip(), entry)
        else:
            return False
        self._emit(entry)
        return True

    def row(self, line: str, at: int) -> Entry:
        """Any other line with no time, which may be a row in a table of Events."""
        entry = Entry(line, at)
        if event := event_in(line):
            entry.recognised = True
            from_own_fields(entry, event.groupdict(""))
            entry.node = (event["node"] or self._node) if entry.notice or AGENT.search(line) else ""
        return entry

    def end_container(self) -> None:
        if "name" not in self._status and "exitCode" in self._details:
            text = (
                "A container was terminated, and the heading that says if it was the vBAR agent is missing."
            )
            self._emit(Entry(text, self._line))
        for entry in from_container_status(self._status, self._node, self._line):
            self._emit(entry)
        self._status, self._details = {}, {}

    def _take_field(self, key: str, value: str, entry: Entry) -> None:
        if key == "Name":
            self.end_container()
            self._name, self._node = value[:253], ""
        elif key in ("Node", "Roles"):
            self._node = self._name if key == "Roles" else value[:253].partition("/")[0].replace("<none>", "")
            entry.recognised = True
        elif key in _STATES:
            self._details, self._line = {}, entry.line
            self._status[_STATES[key]] = {value.lower(): self._details}
        elif key in _DETAILS:
            self._details[_DETAILS[key]] = _iso(value) if key in ("Started", "Finished") else value
        elif key == "Restart Count":
            self._status["restartCount"] = value
            self.end_container()
        elif key == "Active":
            entry.text, entry.recognised = f"{self._status.get('name')}: Active: {value}", True
        elif key in ("Process", "Main PID") and "name" in self._status:
            entry.text = f"{self._status['name']}: {key}: {value}"


def _iso(time: str) -> str:
    try:
        return parsedate_to_datetime(time).isoformat()
    except (ValueError, OverflowError):
        return ""
