"""The truth, from kprobes, on the clock that `time.monotonic` reads."""

import contextlib
import os
import re
import select
import time
from collections import Counter
from pathlib import Path

from tpuguard.sensor.host.announcements import SLOTS

TRACING = Path("/sys/kernel/tracing")
JOB = 'comm == "job"'
AGENT = 'comm == "tpuguard"'

# Event -> (p for entry or r for return, where, filter).
PROBES = {
    "reset": ("p", "__pci_reset_function_locked", None),
    "reset_end": ("r", "__pci_reset_function_locked", None),
    # The driver falls back on this when it cannot reset the function alone.
    "bus_reset": ("p", "pci_bridge_secondary_bus_reset", None),
    "enabling": ("p", "pci_enable_device", JOB),
    "disabling": ("p", "pci_disable_device", JOB),
    "release": ("p", "vfio_device_fops_release", JOB),
    "exiting": ("r", "exit_signals", JOB),
    "dumping": ("p", "do_coredump", JOB),
    "teardown": ("p", "exit_mmap", None),
    "files_gone": ("p", "exit_files", JOB),
    "group_open": ("p", "vfio_group_fops_open", None),
    "sign": ("p", "__x64_sys_memfd_create", JOB),
    # A look reads `enable` first, so this times the agent's looks without changing the agent.
    "look": ("p", "dev_attr_show file=+0(+0($arg2)):string", f'{AGENT} && file == "enable"'),
}
_LINE = re.compile(r"^\s*(.+)-(\d+) +\[\d+\] \S+ +([\d.]+): (\w+):", re.MULTILINE)


def start():
    (TRACING / "trace_clock").write_text("mono")
    (TRACING / "buffer_size_kb").write_text("16384")
    _enable(TRACING, "vfio_test", PROBES)


def finish():
    (TRACING / "tracing_on").write_text("0")
    assert "\noverrun: 0\n" in (TRACING / "per_cpu/cpu0/stats").read_text(), "the trace lost events"
    return (TRACING / "trace").read_text()


def parse(trace):
    """Each event's name, time, thread and program."""
    return [(name, float(at), int(thread), program) for program, thread, at, name in _LINE.findall(trace)]


def read_thread(events):
    """The main thread looks only at the start, and the look thread five times for each read."""
    lookers = [thread for name, _, thread, _ in events if name == "look"]
    _, (reader, _) = Counter(thread for thread in lookers if thread != lookers[0]).most_common()
    return reader


class LastLooks:
    """Follows the read thread's looks as they happen, in a trace of its own."""

    def __init__(self):
        reader = f"common_pid == {read_thread(parse((TRACING / 'trace').read_text()))}"
        instance = TRACING / "instances/looks"
        instance.mkdir()
        # Otherwise the kernel wakes us only when the buffer is half full.
        (instance / "buffer_percent").write_text("0")
        probes = {
            "asked": ("p", "do_readlinkat path=+0($arg2):ustring", f'{reader} && path ~ "*/fd/{SLOTS[0]}"'),
            "answered": ("r", "do_readlinkat", reader),
        }
        _enable(instance, "vfio_aim", probes)
        self._pipe = os.open(instance / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)

    def wait(self, until):
        """Returns when the next look has just read the job's sign, or at `until` if none has."""
        self._take()
        seen = b""
        while b"answered:" not in seen.partition(b"asked:")[2] and (left := until - time.monotonic()) > 0:
            select.select([self._pipe], [], [], left)
            seen += self._take()

    def _take(self):
        text = b""
        with contextlib.suppress(BlockingIOError):
            while more := os.read(self._pipe, 4096):
                text += more
        return text


def _enable(instance, group, probes):
    definitions = os.open(TRACING / "kprobe_events", os.O_WRONLY)
    for name, (kind, place, condition) in probes.items():
        os.write(definitions, f"{kind}:{group}/{name} {place}\n".encode())
        if condition:
            (instance / f"events/{group}/{name}/filter").write_text(condition)
    os.close(definitions)
    (instance / f"events/{group}/enable").write_text("1")
