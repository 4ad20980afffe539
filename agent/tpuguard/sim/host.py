"""Jobs and resets on a simulated host, in the order that the real vfio-pci driver shows them.

Each event is a script: a generator that changes the files and yields the seconds that then pass.
A caller can sleep through it, run it on a virtual clock, or stop half-way.
`make test-vfio` compares the scripts with a real kernel.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tpuguard.model.signatures import VBAR_AGENT_NAME
from tpuguard.sensor.host.announcements import SLOTS, link_of
from tpuguard.sensor.host.chips import GENERATIONS
from tpuguard.sensor.host.openers import VFIO_DEVICE
from tpuguard.sensor.host.procfs import PF_EXITING, PF_SIGNALED
from tpuguard.sim.journal import Journal
from tpuguard.sim.tree import SimDevice, SimProcess, create_devices, write

Script = Iterator[float]

ENABLE_LEAD = 0.01
RESET_SECONDS = 0.1
UNBOUND_SECONDS = 0.1
ANNOUNCE_SECONDS = 0.3
TEARDOWN_SECONDS_PER_GIB = 0.11
VBAR_AGENT_LIMIT = 150 * 2**20


@dataclass
class Job:
    process: SimProcess
    devices: list[SimDevice]
    # PCI address -> the descriptor whose closing resets that device.
    handles: dict[str, int] = field(default_factory=dict)


class SimHost:
    def __init__(
        self,
        root: Path,
        *,
        generation: str = "v6e",
        chips: int = 4,
        idle_enable: int = 0,
        reset_seconds: float = RESET_SECONDS,
    ) -> None:
        self.root = root
        self.journal = Journal(root)
        self.devices = create_devices(root, generation, chips, idle_enable)
        kind = next(each for each in GENERATIONS.values() if each.name == generation)
        self.cores_per_chip = kind.devices_per_chip * kind.cores_per_device
        self.vbar_agent: SimProcess | None = None
        self._idle_enable = idle_enable
        self._reset_seconds = reset_seconds
        self._pids = itertools.count(1)
        self._closes = itertools.count(1)
        self.spawn("init")

    def spawn(self, name: str, parent: int = 1) -> SimProcess:
        pid = next(self._pids)
        return SimProcess(self.root, pid, name, start_time=100 * pid, parent=parent)

    def new_job(self, name: str = "python3", devices: list[SimDevice] | None = None) -> Job:
        return Job(self.spawn(name), self.devices if devices is None else devices)

    def fork(self, job: Job) -> SimProcess:
        worker = self.spawn(job.process.name, parent=job.process.pid)
        for _, target in sorted(job.process.links.items()):
            worker.open(target)
        return worker

    def open(self, job: Job) -> Script:
        for device in job.devices:
            node = job.process.open(f"/dev/{device.node}")
            yield from self.power_up(device, job.process.pid)
            job.handles[device.address] = (
                job.process.open(VFIO_DEVICE) if device.driver == "vfio-pci" else node
            )

    def install_package(self, job: Job) -> None:
        """The job has tpuguard-job, and has imported its framework."""
        self._show_sign(job, "ready")

    def announce(self, job: Job, *, exiting: bool = True) -> Script:
        """What tpuguard-job does before an exit, or before a close after which the job may go on."""
        self._show_sign(job, "exit" if exiting else f"close:{next(self._closes)}")
        yield ANNOUNCE_SECONDS

    @staticmethod
    def _show_sign(job: Job, text: str) -> None:
        if SLOTS[0] in job.process.links:
            job.process.close(SLOTS[0])
        job.process.open(link_of(text), lowest=SLOTS[0])

    def close(self, job: Job) -> Script:
        """An orderly close: no warning, and the process lives on with its groups open."""
        for device in job.devices:
            job.process.close(job.handles.pop(device.address))
            yield from self.power_down(device)

    def crash(
        self,
        job: Job,
        *,
        memory_gib: float = 8.0,
        core_dump_seconds: float = 0.0,
        threads: bool = True,
        worker: SimProcess | None = None,
    ) -> Script:
        """A `worker` that dies with the job is the last to let go, so the job is gone before the reset."""
        last = job.process
        if core_dump_seconds:
            last.set_state("D", PF_SIGNALED)
            yield core_dump_seconds
        if worker:
            last.remove()
            last = worker
        if threads:
            # procfs shows the main thread, which goes at once. Another one frees the memory.
            last.set_state("Z", PF_SIGNALED | PF_EXITING, threads=2)
            last.close(*last.links)
        else:
            last.set_state("R", PF_SIGNALED | PF_EXITING)
        yield memory_gib * TEARDOWN_SECONDS_PER_GIB
        last.close(*last.links)
        for device in job.devices:
            yield from self.power_down(device)
        last.remove()

    def rebind(self, device: SimDevice) -> Script:
        """The driver resets nothing here. It does at the next open."""
        device.unbind()
        yield UNBOUND_SECONDS
        device.bind()

    def power_up(self, device: SimDevice, owner: int = 1) -> Script:
        if device.driver == "accel":
            device.set_owner(owner)
        else:
            device.set_enable(self._idle_enable + 1)
        yield ENABLE_LEAD
        yield from self.reset()

    def power_down(self, device: SimDevice) -> Script:
        yield from self.reset()
        if device.driver == "accel":
            device.set_owner(0)
        else:
            device.set_enable(self._idle_enable)

    def reset(self) -> Script:
        """By itself, this is the reset that a running job asks for: the host shows nothing."""
        self.journal.count_reset(begun=1)
        yield self._reset_seconds
        self.journal.count_reset(ended=1)

    def start_vbar_agent(self) -> SimProcess:
        self.set_vbar_agent_memory(40 * 2**20)
        process = self.spawn("runc:[2:INIT]")
        write(process.folder / "cgroup", "0::/kubepods/vbar\n")
        process.name = VBAR_AGENT_NAME
        process.set_state("S")
        self.vbar_agent = process
        return process

    def kill_vbar_agent(self) -> None:
        if process := self.vbar_agent:
            self.vbar_agent = None
            process.remove()

    def set_vbar_agent_memory(self, anonymous: int, cache: int = 8 * 2**20) -> None:
        folder = self.root / "sys/fs/cgroup/kubepods/vbar"
        folder.mkdir(parents=True, exist_ok=True)
        write(folder / "memory.current", f"{anonymous + cache}\n")
        write(folder / "memory.max", f"{VBAR_AGENT_LIMIT}\n")
        write(folder / "memory.stat", f"anon {anonymous}\nfile {cache}\ninactive_file {cache}\n")
