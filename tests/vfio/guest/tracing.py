"""The truth, from kprobes, on the clock that `time.monotonic` reads."""

import os
from pathlib import Path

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
    # A look reads `enable` first, so this times the agent's looks without changing the agent.
    "look": ("p", "dev_attr_show file=+0(+0($arg2)):string", f'{AGENT} && file == "enable"'),
}


def start():
    (TRACING / "trace_clock").write_text("mono")
    (TRACING / "buffer_size_kb").write_text("16384")
    definitions = os.open(TRACING / "kprobe_events", os.O_WRONLY)
    for name, (kind, place, condition) in PROBES.items():
        os.write(definitions, f"{kind}:vfio_test/{name} {place}\n".encode())
        if condition:
            (TRACING / f"events/vfio_test/{name}/filter").write_text(condition)
    os.close(definitions)
    (TRACING / "events/vfio_test/enable").write_text("1")


def finish():
    (TRACING / "tracing_on").write_text("0")
    assert "\noverrun: 0\n" in (TRACING / "per_cpu/cpu0/stats").read_text(), "the trace lost events"
    return (TRACING / "trace").read_text()
