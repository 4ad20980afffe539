"""Samples the host's raw signals, without the gate's beliefs about them."""

import contextlib
import threading
import time
from collections.abc import Callable

from tpuguard.doctor.timeline import write_timeline
from tpuguard.model.look import Device, Look
from tpuguard.model.recording import MAX_PROCESSES, DeviceFrame, Frame, ProcessFrame, Role
from tpuguard.model.settings import Settings
from tpuguard.model.signatures import DEVICE_PLUGIN_NAMES, VBAR_AGENT_NAME
from tpuguard.process.errors import SetupError
from tpuguard.sensor.host.chips import Chips
from tpuguard.sensor.host.openers import VFIO_DEVICE, device_descriptors, target_of
from tpuguard.sensor.host.plugin_log import PluginLog
from tpuguard.sensor.host.procfs import Process, Procfs
from tpuguard.sensor.host.vbar_agent import VbarAgentWatch

# procfs is walked this often for a while after a change, and otherwise rarely.
EAGER_WALK_PERIOD, EAGER_SECONDS, LAZY_WALK_PERIOD = 0.25, 2.0, 10.0

_ROLES: dict[str, Role] = {
    VBAR_AGENT_NAME: "vbar-agent",
    **dict.fromkeys(DEVICE_PLUGIN_NAMES, "device-plugin"),
}

# A process, by start time and pid.
_Key = tuple[int, int]


class Recorder:
    """A thread walks procfs for the descriptors worth watching, and each sample rereads only those."""

    def __init__(self, settings: Settings) -> None:
        self._chips = Chips(settings.host_root, settings.pci_ids)
        self._procfs = Procfs(settings.host_root)
        self._vbar_agent = VbarAgentWatch(settings.host_root, LAZY_WALK_PERIOD)
        self._log = PluginLog(settings.host_root, time.monotonic)
        self._descriptors: dict[_Key, list[int]] = {}
        self._ids: dict[_Key, int] = {}
        self._vbar_agent_mib: int | None = None
        self._last: Frame | None = None
        self._changed_at = 0.0

    def record(self, seconds: float, write: Callable[[str], object], stop: threading.Event) -> None:
        try:
            look = Look(0, self._chips.read())
            self._walk()
            threading.Thread(target=self._walk_until, args=[stop], daemon=True).start()
            write_timeline(look, self._sample_and_compare, seconds, write, stop)
        except OSError as error:
            raise SetupError(f"cannot record: {error}") from None
        finally:
            stop.set()

    def _sample_and_compare(self, seconds: float) -> Frame:
        frame, last = self._sample(seconds), self._last
        if last and (frame.devices, frame.processes) != (last.devices, last.processes):
            self._changed_at = time.monotonic()
        self._last = frame
        return frame

    def _sample(self, seconds: float) -> Frame:
        devices = self._chips.read()
        processes = [
            self._process_frame(process, numbers, devices)
            for (start_time, pid), numbers in self._descriptors.items()
            if (process := self._procfs.process(pid)) and process.start_time == start_time
        ]
        states = tuple(DeviceFrame(device.present, bool(device.driver), device.enable) for device in devices)
        return Frame(seconds, states, tuple(processes), self._vbar_agent_mib, self._log.errors)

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
            if (
                walked_at < self._changed_at + EAGER_SECONDS
                or time.monotonic() > walked_at + LAZY_WALK_PERIOD
            ):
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
        agent = self._vbar_agent.read(time.monotonic())
        self._vbar_agent_mib = agent.memory.anonymous >> 20 if agent and agent.memory else None
