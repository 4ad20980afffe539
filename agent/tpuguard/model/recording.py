"""A timeline of a host's signals, as JSON lines: a header, then a frame for each change.

It holds only numbers and fixed words. Processes are numbered in the order in which they were seen.

A frame is the whole state after a change, `seconds` after the start. Its devices are in PCI order, and its
processes are the oldest MAX_PROCESSES. `vfio_devices` counts a process's vfio-device descriptors,
`vbar_agent_mib` is anonymous memory, and `plugin_checksum_errors` counts the errors so far.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tpuguard.process.errors import SetupError

FORMAT = "tpuguard-recording"
VERSION = 1
MAX_DEVICES = 16
MAX_PROCESSES = 16

Role = Literal["job", "vbar-agent", "device-plugin"]


@dataclass(frozen=True)
class DeviceFrame:
    present: bool
    bound: bool
    enable: int


@dataclass(frozen=True)
class ProcessFrame:
    """The vBAR agent, or a process that has or had a device open."""

    id: int
    role: Role
    dying: bool
    # The devices whose node it has open, by position.
    nodes: tuple[int, ...]
    vfio_devices: int


@dataclass(frozen=True)
class Frame:
    seconds: float = field(compare=False)
    devices: tuple[DeviceFrame, ...]
    processes: tuple[ProcessFrame, ...]
    vbar_agent_mib: int | None
    plugin_checksum_errors: int


@dataclass(frozen=True)
class Recording:
    generation: str
    chips: int
    frames: tuple[Frame, ...]


def header_line(generation: str, chips: int) -> str:
    return json.dumps({"format": FORMAT, "version": VERSION, "generation": generation, "chips": chips})


def frame_line(frame: Frame) -> str:
    return json.dumps(asdict(frame), separators=(",", ":"))


def parse(lines: Iterable[str], name: str) -> Recording:
    header, frames = None, list[Frame]()
    for number, line in enumerate(lines, 1):
        # kubectl exec -t mixes the checks into the same stream.
        if not line.lstrip().startswith("{"):
            continue
        try:
            row = json.loads(line)
            if header is None:
                header = _header(row, name)
            else:
                frames.append(_frame(row, frames[-1] if frames else None))
        except (ValueError, KeyError, TypeError) as error:
            raise SetupError(f"line {number} of {name} is damaged or cut short: {error!r}") from None
    if not header or not frames:
        raise SetupError(f"{name} has no timeline. Make one with `tpuguard doctor --record`, in UTF-8.")
    return Recording(*header, tuple(frames))


def _header(row: dict[str, Any], name: str) -> tuple[str, int]:
    if (row.get("format"), row.get("version")) != (FORMAT, VERSION):
        raise SetupError(f"{name} is not a recording of version {VERSION}, from `tpuguard doctor --record`.")
    return str(row["generation"]), _whole(row["chips"], MAX_DEVICES)


def _frame(row: dict[str, Any], before: Frame | None) -> Frame:
    devices = tuple(
        DeviceFrame(_flag(d["present"]), _flag(d["bound"]), _whole(d["enable"])) for d in row["devices"]
    )
    processes = tuple(
        ProcessFrame(
            _whole(p["id"]),
            p["role"],
            _flag(p["dying"]),
            tuple(_whole(node, len(devices) - 1) for node in p["nodes"]),
            _whole(p["vfio_devices"], 64),
        )
        for p in row["processes"]
    )
    if not (before.seconds if before else 0) <= row["seconds"] < 10**7:
        raise ValueError("its time is out of order")
    memory = row["vbar_agent_mib"] and _whole(row["vbar_agent_mib"])
    return Frame(row["seconds"], devices, processes, memory, _whole(row["plugin_checksum_errors"]))


def _whole(value: object, most: int = 2**31) -> int:
    if not isinstance(value, int) or not 0 <= value <= most:
        raise ValueError(f"{value!r} is not a whole number up to {most}")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is not true or false")
    return value
