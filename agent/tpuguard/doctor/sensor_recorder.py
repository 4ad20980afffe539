"""A recording made from the sensor's reports. It has one look a second, and only the processes that hold."""

import threading
from collections.abc import Callable
from pathlib import Path

from tpuguard.doctor.timeline import write_timeline
from tpuguard.exporter.sensor_link import SensorLink
from tpuguard.model.recording import DeviceFrame, Frame, ProcessFrame
from tpuguard.model.state import Policy, Report
from tpuguard.process.background import boot_time
from tpuguard.process.errors import UnreachableError
from tpuguard.wire.state_files import REPORT, Reader


class SensorRecorder:
    def __init__(self, state_dir: Path) -> None:
        self._sensor = SensorLink(Reader(state_dir, REPORT).read, Policy(), boot_time)
        # A process's pid and start time -> its number in the recording.
        self._ids: dict[tuple[int, int], int] = {}

    def record(self, seconds: float, write: Callable[[str], object], stop: threading.Event) -> None:
        write_timeline(self._report().look, self._sample, seconds, write, stop)

    def _report(self) -> Report:
        view = self._sensor.view()
        if view.problem:
            raise UnreachableError(f"the recording ends here, because the sensor is down: {view.problem}.")
        return view.report

    def _sample(self, seconds: float) -> Frame:
        report = self._report()
        look, agent = report.look, report.look.vbar_agent
        processes = (
            [ProcessFrame(self._id(agent.pid, agent.start_time), "vbar-agent", False, (), 0)] if agent else []
        )
        for holder in look.holders:
            key = (holder.pid, holder.start_time)
            nodes = tuple(
                position
                for position, device in enumerate(look.devices)
                if device.holder and (device.holder.pid, device.holder.start_time) == key
            )
            processes.append(ProcessFrame(self._id(*key), "job", holder.exiting, nodes, holder.vfio_devices))
        devices = tuple(DeviceFrame(d.present, bool(d.driver), d.enable) for d in look.devices)
        memory = agent.memory.anonymous >> 20 if agent and agent.memory else None
        return Frame(seconds, devices, tuple(processes), memory, report.plugin_checksum_errors)

    def _id(self, pid: int, start_time: int) -> int:
        return self._ids.setdefault((pid, start_time), len(self._ids))
