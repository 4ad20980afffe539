"""Writes a recording: a header, then each frame that differs from the one before.

Devices and known descriptors are sampled every 20 ms. A new descriptor shows within about a second of a
change, and otherwise within 10 s. In the container `agent` the frames come from the sensor's looks instead:
one a second, and of the processes only the vBAR agent and the holders.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tpuguard.exporter.sensor_link import SensorLink
from tpuguard.model.look import Device, Look, VbarAgent
from tpuguard.model.recording import (
    MAX_PROCESSES,
    DeviceFrame,
    Frame,
    ProcessFrame,
    Role,
    frame_line,
    header_line,
)
from tpuguard.model.settings import Settings
from tpuguard.model.signatures import DEVICE_PLUGIN_NAMES, VBAR_AGENT_NAME
from tpuguard.model.state import Policy, Report
from tpuguard.process.background import boot_time
from tpuguard.process.errors import SetupError, UnreachableError
from tpuguard.process.signals import stop_on_signals
from tpuguard.sensor.host.chips import Chips
from tpuguard.sensor.host.openers import VFIO_DEVICE, device_descriptors, target_of
from tpuguard.sensor.host.plugin_log import PluginLog
from tpuguard.sensor.host.procfs import Process, Procfs
from tpuguard.sensor.host.vbar_agent import VbarAgentWatch
from tpuguard.wire.state_files import REPORT, Reader

SAMPLE_PERIOD = 0.02
# procfs is walked this often for a while after a change, and otherwise rarely.
EAGER_WALK_PERIOD, EAGER_SECONDS, LAZY_WALK_PERIOD = 0.25, 2.0, 10.0

_ROLES: dict[str, Role] = {
    VBAR_AGENT_NAME: "vbar-agent",
    **dict.fromkeys(DEVICE_PLUGIN_NAMES, "device-plugin"),
}

# A process, by start time and pid.
_Key = tuple[int, int]


def record(
    settings: Settings, state_dir: Path | None, seconds: float, write: Callable[[str], object]
) -> None:
    stop = stop_on_signals()
    try:
        source = _FromSensor(state_dir) if state_dir else _FromHost(settings, stop)
        if not (first := source.first_look).devices:
            raise SetupError("there is no TPU to record. Check --host-root, or pass --pci-id.")
        write(header_line(first.devices[0].generation.name, first.layout.chips))
        began, last = time.monotonic(), None
        while True:
            frame = source.sample(round(time.monotonic() - began, 3))
            ending = frame.seconds >= seconds or stop.is_set()
            if frame != last or ending:
                write(frame_line(frame))
            if ending:
                return
            last = frame
            stop.wait(SAMPLE_PERIOD)
    except OSError as error:
        if state_dir:
            # Only the output can have failed, and click ends quietly on a closed pipe.
            raise
        raise SetupError(f"cannot record: {error}") from None
    finally:
        stop.set()


def _frame(
    seconds: float,
    devices: Iterable[Device],
    processes: Iterable[ProcessFrame],
    agent: VbarAgent | None,
    errors: int,
) -> Frame:
    states = tuple(DeviceFrame(device.present, bool(device.driver), device.enable) for device in devices)
    mebibytes = agent.memory.anonymous >> 20 if agent and agent.memory else None
    return Frame(seconds, states, tuple(processes), mebibytes, errors)


class _FromSensor:
    """The sensor's reports have one look a second, and only the processes that hold."""

    def __init__(self, state_dir: Path) -> None:
        self._sensor = SensorLink(Reader(state_dir, REPORT).read, Policy(), boot_time)
        # Each process's number in the recording.
        self._ids: dict[_Key, int] = {}
        self.first_look = self._report().look

    def sample(self, seconds: float) -> Frame:
        report = self._report()
        look, processes = report.look, []
        if agent := look.vbar_agent:
            number = self._ids.setdefault((agent.start_time, agent.pid), len(self._ids))
            processes.append(ProcessFrame(number, "vbar-agent", False, (), 0))
        for holder in look.holders:
            number = self._ids.setdefault((holder.start_time, holder.pid), len(self._ids))
            nodes = tuple(
                n for n, d in enumerate(look.devices) if d.holder and d.holder.identity == holder.identity
            )
            processes.append(ProcessFrame(number, "job", holder.exiting, nodes, holder.vfio_devices))
        return _frame(seconds, look.devices, processes, agent, report.plugin_checksum_errors)

    def _report(self) -> Report:
        view = self._sensor.view()
        if view.problem:
            raise UnreachableError(f"the recording ends here, because the sensor is down: {view.problem}.")
        return view.report


class _FromHost:
    """The host's raw signals, without the gate's beliefs about them.

    A thread walks procfs for the descriptors worth watching, and each sample rereads only those.
    """

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._chips = Chips(settings.host_root, settings.pci_ids)
        self._procfs = Procfs(settings.host_root)
        self._vbar_agent_watch = VbarAgentWatch(settings.host_root, LAZY_WALK_PERIOD)
        self._log = PluginLog(settings.host_root, time.monotonic)
        self._descriptors: dict[_Key, list[int]] = {}
        self._ids: dict[_Key, int] = {}
        self._last: Frame | None = None
        self._changed_at = 0.0
        self.first_look = Look(0, self._chips.read())
        self._walk()
        threading.Thread(target=self._walk_until, args=[stop], daemon=True).start()

    def sample(self, seconds: float) -> Frame:
        devices = self._chips.read()
        processes = [
            self._process_frame(process, numbers, devices)
            for (start_time, pid), numbers in self._descriptors.items()
            if (process := self._procfs.process(pid)) and process.start_time == start_time
        ]
        frame, last = _frame(seconds, devices, processes, self._vbar_agent, self._log.errors), self._last
        if last and (frame.devices, frame.processes) != (last.devices, last.processes):
            self._changed_at = time.monotonic()
        self._last = frame
        return frame

    def _process_frame(
        self, process: Process, numbers: list[int], devices: tuple[Device, ...]
    ) -> ProcessFrame:
        targets = [target_of(self._procfs.link(process.pid, number)) for number in numbers]
        return ProcessFrame(
            id=self._ids.setdefault((process.start_time, process.pid), len(self._ids)),
            role=_ROLES.get(process.name, "job"),
            dying=process.dying,
            nodes=tuple(n for n, device in enumerate(devices) if set(device.nodes) & set(targets)),
            vfio_devices=targets.count(VFIO_DEVICE),
        )

    def _walk_until(self, stop: threading.Event) -> None:
        walked_at = time.monotonic()
        while not stop.wait(EAGER_WALK_PERIOD):
            self._log.refresh()
            eager = walked_at < self._changed_at + EAGER_SECONDS
            if eager or time.monotonic() > walked_at + LAZY_WALK_PERIOD:
                walked_at = time.monotonic()
                self._walk()

    def _walk(self) -> None:
        found = {}
        for pid in self._procfs.pids():
            with contextlib.suppress(PermissionError):
                numbers = list(device_descriptors(self._procfs, pid))
                if process := self._procfs.process(pid):
                    key = (process.start_time, pid)
                    if numbers or key in self._descriptors or process.name == VBAR_AGENT_NAME:
                        found[key] = numbers
        self._descriptors = dict(sorted(found.items())[:MAX_PROCESSES])
        self._vbar_agent = self._vbar_agent_watch.read(time.monotonic())
