"""A recorded timeline, played on a simulated host.

A recording shows no reset, so one is assumed just after `enable` rises and just before it drops.
"""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path

from tpuguard.model.recording import DeviceFrame, Frame, ProcessFrame, Recording
from tpuguard.model.signatures import CHECKSUM_ERROR, DEVICE_PLUGIN_NAMES
from tpuguard.process.errors import SetupError
from tpuguard.sensor.host.chips import GENERATIONS
from tpuguard.sensor.host.openers import VFIO_DEVICE
from tpuguard.sensor.host.procfs import PF_EXITING
from tpuguard.sim.host import RESET_SECONDS, Script, SimHost
from tpuguard.sim.tree import SimDevice, SimProcess

_PLUGIN_LOG = "var/log/pods/kube-system_tpu-device-plugin-sim/plugin/0.log"


def shape(recording: Recording) -> tuple[str, int]:
    """The generation and number of chips to simulate. It is the number of devices that must match."""
    devices = len(recording.frames[0].devices)
    if not devices or any(len(frame.devices) != devices for frame in recording.frames):
        raise SetupError("the recording's number of devices changes or is 0, which cannot be replayed.")
    sizes = {generation.name: generation.devices_per_chip for generation in GENERATIONS.values()}
    if sizes.get(recording.generation, 0) * recording.chips == devices:
        return recording.generation, recording.chips
    return "v6e", devices


class Replay:
    def __init__(self, host: SimHost, recording: Recording) -> None:
        self._host = host
        self._frames = recording.frames
        self._processes: dict[int, SimProcess] = {}
        self._plugin_log = host.root / _PLUGIN_LOG
        self._plugin_log.parent.mkdir(parents=True, exist_ok=True)
        self._plugin_log.touch()
        self._errors = 0
        # A recording has `enable` and descriptors, and not the accel driver's owner files.
        for path in host.root.glob("sys/bus/pci/devices/*/accel/*/is_device_owned"):
            path.unlink()

    def script(self) -> Script:
        count = self._host.journal.count_reset
        steps: list[tuple[float, Callable[[], None]]] = []
        for before, after in itertools.pairwise(self._frames):
            for old, new in zip(before.devices, after.devices, strict=True):
                if old.enable != new.enable:
                    began = after.seconds - (RESET_SECONDS if new.enable < old.enable else 0)
                    steps.append((began, lambda: count(begun=1)))
                    steps.append((began + RESET_SECONDS, lambda: count(ended=1)))
        steps += [(frame.seconds, functools.partial(self._show, frame)) for frame in self._frames]
        self._host.kill_vbar_agent()
        now = 0.0
        for seconds, step in sorted(steps, key=lambda each: each[0]):
            if seconds > now:
                yield seconds - now
                now = seconds
            step()

    def _show(self, frame: Frame) -> None:
        for gone in self._processes.keys() - {each.id for each in frame.processes}:
            process = self._processes.pop(gone)
            if process is self._host.vbar_agent:
                self._host.kill_vbar_agent()
            elif process.folder.exists():
                process.remove()
        for each in frame.processes:
            self._show_process(each)
        for device, state in zip(self._host.devices, frame.devices, strict=True):
            _show_device(device, state, self._host.root / "sim")
        if frame.vbar_agent_mib is not None:
            self._host.set_vbar_agent_memory(frame.vbar_agent_mib << 20)
        if frame.plugin_checksum_errors > self._errors:
            self._errors = frame.plugin_checksum_errors
            with self._plugin_log.open("a") as log:
                log.write(f"- stderr F {CHECKSUM_ERROR}\n")

    def _show_process(self, frame: ProcessFrame) -> None:
        host = self._host
        if frame.id not in self._processes:
            name = DEVICE_PLUGIN_NAMES[0] if frame.role == "device-plugin" else "job"
            self._processes[frame.id] = (
                host.start_vbar_agent() if frame.role == "vbar-agent" else host.spawn(name)
            )
        process = self._processes[frame.id]
        if not process.folder.exists():
            # A read crashed the simulated vBAR agent.
            return
        process.set_state("S", PF_EXITING if frame.dying else 0)
        wanted = [f"/dev/{host.devices[n].node}" for n in frame.nodes] + [VFIO_DEVICE] * frame.vfio_devices
        for number, target in list(process.links.items()):
            if target in wanted:
                wanted.remove(target)
            else:
                process.close(number)
        for target in wanted:
            process.open(target)


def _show_device(device: SimDevice, state: DeviceFrame, elsewhere: Path) -> None:
    away = elsewhere / device.address
    if state.present and away.exists():
        away.rename(device.folder)
    elif not state.present and device.folder.exists():
        device.folder.rename(away)
    if state.present:
        device.set_enable(state.enable)
        if state.bound != (device.folder / "driver").is_symlink():
            (device.bind if state.bound else device.unbind)()
