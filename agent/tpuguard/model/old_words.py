"""The fields that a message's words stand for. This is the only code that reads our own messages.

The logs, histories and bundles of releases up to 0.2 have no fields. Nor have Events, or lines as a terminal
shows them, so a message that is matched here must keep these words.
"""

import re

from tpuguard.model.signatures import is_checksum_error

_PATTERNS = {
    "repeats": re.compile(r"Repeats since the last line: ([0-9]{1,9})"),
    "occurrences": re.compile(r"This has happened ([0-9]{1,9}) times"),
    "exit_reason": re.compile(r"Its exit: (\w+)"),
    "collector": re.compile(r"Process \d+ (\(.*?\)(?: in pod [\w/.-]*\w)?)"),
}


def fields_of_line(message: str) -> dict[str, str]:
    return {name: found[1] for name, pattern in _PATTERNS.items() if (found := pattern.search(message))} | {
        "polls": "maybe" if "may be polling" in message else "yes",
        "seen_by": "read" if is_checksum_error(message) else "plugin",
        "half": "sensor" if "sensor started" in message else "exporter" * message.startswith("tpuguard "),
    }


def was_already_running(job_start_message: str) -> bool:
    return job_start_message.endswith("was already running.")


def pod_in(job_name: str) -> tuple[str, str]:
    """The namespace and the pod that a job's name begins with, if it has them."""
    found = re.match(r"([\w.-]+)/([\w.-]+)", job_name)
    return (found[1], found[2]) if found else ("", "")


def exit_in(pod_failed_message: str) -> tuple[int, str]:
    found = re.search(r"code ([0-9]{1,3}) \((\w+)\)", pod_failed_message)
    return (int(found[1]), found[2]) if found else (1, "Error")


def is_unguarded(collector_message: str) -> bool:
    return collector_message.endswith("not guarded.")


def collector_in(message: str) -> str:
    """Its process's name. With a crash, every release gives only the message of the collector's alert."""
    found = re.search(r"\((.*?)\)", message)
    return found[1] if found else "there"
