"""The log: one JSON object a line for Cloud Logging, or readable text on a terminal."""

import contextlib
import json
import os
import queue
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from tpuguard.process.stray_output import StrayOutput
from tpuguard.process.text import printable


class Severity(StrEnum):
    """A subset of Cloud Logging's levels."""

    INFO = "INFO"
    WARNING = "WARNING"
    ERROR = "ERROR"
    CRITICAL = "CRITICAL"


@dataclass(frozen=True)
class Notice:
    """One line of the log. With a `state`, it is about an alert."""

    name: str
    severity: Severity
    message: str
    state: str | None = None
    action: str | None = None
    repeats: int = 0
    # An alert's line names these, so that it can be understood alone in a search of many nodes' logs.
    node: str = ""
    workload: str = ""
    # Further keys of its JSON, so that no program has to read the message.
    facts: Mapping[str, object] = field(default_factory=dict)
    # It is for programs to read, so a log of plain text leaves it out.
    quiet: bool = False


BACKLOG = 1000


def timestamp(time: datetime) -> str:
    """The log, /history and `slice` all write a time this way, so that they can be searched alike."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_json(notice: Notice, time: datetime) -> str:
    line: dict[str, object] = {
        "severity": notice.severity,
        "time": timestamp(time),
        "message": notice.message,
    }
    if notice.state:
        line |= {"alert": notice.name, "state": notice.state, "action": notice.action}
        line |= {"node": notice.node, "workload": notice.workload or None}
    else:
        line["event"] = notice.name
    if notice.repeats:
        line["repeats"] = notice.repeats
    return json.dumps({**line, **notice.facts})


def as_text(notice: Notice, time: datetime) -> str:
    where = f" on {notice.node}" * bool(notice.node) + f" ({notice.workload})" * bool(notice.workload)
    head = f"{notice.name} {notice.state}{where}: " if notice.state else ""
    advice = f" What to do: {notice.action}" if notice.state == "firing" else ""
    if advice and "command" in notice.facts:
        advice += f" Start with: {notice.facts['command']}"
    return printable(f"{time:%H:%M:%S}Z {notice.severity:<8} {head}{notice.message}{advice}")


class Log:
    """Writes on its own thread and drops lines when full, so that a blocked stdout blocks nothing else.

    `_lines` waits for that thread, and None ends it. It is a SimpleQueue because a finaliser can log from
    the middle of another call, which would deadlock a Queue.
    """

    def __init__(self, descriptor: int, log_format: str) -> None:
        as_lines_of_text = log_format == "text" or (log_format == "auto" and os.isatty(descriptor))
        self._format = as_text if as_lines_of_text else as_json
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, notice: Notice) -> None:
        if self._lines.qsize() < BACKLOG and not (notice.quiet and self._format is as_text):
            self._lines.put(f"{self._format(notice, datetime.now(UTC))}\n".encode())

    def catch_stray_output(self) -> None:
        """From now on, what Python or a library would print becomes a short, rate-limited line here."""

        def write(text: str, left_out: int) -> None:
            self.emit(Notice("StrayOutput", Severity.WARNING, text, repeats=left_out))

        StrayOutput(write).install(before_exit=self.close)

    def close(self) -> None:
        self._lines.put(None)
        self._writer.join(timeout=0.3)

    def _write(self) -> None:
        while line := self._lines.get():
            # Not sys.stdout: a thread that is blocked with its lock would keep Python from exiting.
            with contextlib.suppress(OSError):
                while line:
                    line = line[os.write(self._descriptor, line) :]
