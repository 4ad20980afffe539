"""The host at one moment: its chips, their holders and the vBAR agent."""

import functools
import math
import re
from dataclasses import dataclass, field
from enum import StrEnum, auto

_POD_UID = re.compile(r"pod([0-9a-f]{8}-[0-9a-f-]{27})")
_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")


class DeviceState(StrEnum):
    HELD = auto()
    EXITING = auto()
    IDLE = auto()
    UNKNOWN = auto()
    UNBOUND = auto()
    MISSING = auto()


class Lock(StrEnum):
    """Who has the node's lock, which only an agent that reads vBAR asks for."""

    NOT_SOUGHT = auto()
    OURS = auto()
    TAKEN = auto()


@dataclass(frozen=True)
class Generation:
    name: str
    devices_per_chip: int = 1
    # More than one where a single device has cores that the runtime reports apart.
    cores_per_device: int = 1


@dataclass(frozen=True)
class Sign:
    """What tpuguard-job shows in a holder. Any sign at all says that the holder will announce its close."""

    # It is on its way out, and may close its chips at any moment until it has ended.
    exiting: bool = False
    # A number that is new each time it announces a close after which it may go on, or 0 before the first.
    close: int = 0


@dataclass(frozen=True)
class Holder:
    pid: int
    start_time: int
    # A process may rename itself, and that is no change.
    name: str = field(compare=False)
    descriptors: tuple[int, ...] = ()
    exiting: bool = False
    # Its control group names its pod or its Slurm job.
    cgroup: str = field(default="", compare=False)
    vfio_devices: int = field(default=0, compare=False)
    # A new sign is no change on the host: the job still runs, and its values are still true.
    sign: Sign | None = field(default=None, compare=False)

    @property
    def identity(self) -> tuple[int, int]:
        return self.pid, self.start_time

    def in_pod(self, uid: str) -> bool:
        return cgroup_is_in_pod(self.cgroup, uid)


class Halt(StrEnum):
    """Ways in which a holder can fail to run."""

    STOPPED = auto()
    IN_KERNEL = auto()
    EXITING = auto()


@dataclass(frozen=True)
class HolderDetails:
    """What takes too long to learn in a look."""

    pid: int
    start_time: int
    # The address and port of each metrics socket that it listens on. An empty address stands for all.
    listeners: tuple[tuple[str, int], ...] = ()
    # Metrics ports on which another process listens too, so that either might answer.
    contested: tuple[int, ...] = ()
    # None if it uses the host's network. Otherwise its address there, or empty if that is not clear.
    own_network: str | None = None
    slurm_job: str = ""
    # Since when Slurm has had no step of that job on this host, if it has none.
    slurm_job_gone_at: float | None = None
    # How it has been halted without a break, and since when, if it is.
    halt: tuple[Halt, float] | None = None


def place_of(cgroup: str) -> tuple[str, str]:
    """The pod's uid and the container's id that a control group names, each empty if it names none."""
    # A node that is itself a container, or a pod, comes first in the path.
    pods, containers = _POD_UID.findall(cgroup.replace("_", "-")), _CONTAINER_ID.findall(cgroup)
    return pods[-1] if pods else "", containers[-1] if containers else ""


def cgroup_is_in_pod(cgroup: str, uid: str) -> bool:
    # The systemd cgroup driver writes a uid with underscores.
    return f"pod{uid}" in cgroup.replace("_", "-")


@dataclass(frozen=True)
class Device:
    """One PCI function of a TPU chip."""

    address: str
    generation: Generation
    present: bool = True
    driver: str | None = None
    enable: int = 0
    nodes: tuple[str, ...] = ()
    # Only the accel driver of v2 to v4 says these: the owner's pid, or 0 for none, and its count of resets.
    owner: int | None = None
    reset_count: int | None = None
    holder: Holder | None = None
    # Nothing suggests a holder that we cannot see.
    vacant: bool = False
    # Something does suggest one: we saw `enable` rise, or the device is open while `enable` is 0.
    suspect: bool = False

    @property
    def opens(self) -> int:
        """A count that rises when a job opens the device. Under the accel driver `enable` stays at 1."""
        return self.enable if self.owner is None else int(self.owner != 0)

    @property
    def state(self) -> DeviceState:
        if not self.present:
            return DeviceState.MISSING
        if self.driver is None:
            return DeviceState.UNBOUND
        if self.holder:
            return DeviceState.EXITING if self.holder.exiting else DeviceState.HELD
        return DeviceState.IDLE if self.vacant else DeviceState.UNKNOWN


@dataclass(frozen=True)
class Memory:
    working_set: int
    anonymous: int
    limit: int | None


@dataclass(frozen=True)
class VbarAgent:
    pid: int
    start_time: int
    memory: Memory | None = field(default=None, compare=False)
    # Its pod's uid and its container's id, each empty if it is not known.
    place: tuple[str, str] = field(default=("", ""), compare=False)


@dataclass(frozen=True)
class Layout:
    chips: int
    devices: int
    cores_per_device: int = 1

    @property
    def devices_per_chip(self) -> int:
        return math.ceil(self.devices / self.chips) if self.chips else 1

    @property
    def cores(self) -> int:
        return self.devices * self.cores_per_device


@dataclass(frozen=True)
class Look:
    """The host at one moment."""

    time: float
    devices: tuple[Device, ...] = ()
    # Why the chips' state cannot be known, if it cannot.
    blindness: str | None = None
    vbar_agent: VbarAgent | None = None
    lock: Lock = Lock.NOT_SOUGHT
    # When the device plugin last logged a checksum error.
    corruption_at: float | None = None
    # The blindness is that sysfs cannot be read, so not even the chips are known.
    lacks_sysfs: bool = False
    # The blindness is that procfs cannot be read, so a job that still runs shows no holder.
    lacks_procfs: bool = False
    # The vBAR agent could not be looked for, so `vbar_agent` is only what was last known.
    vbar_agent_unknown: bool = False

    @functools.cached_property
    def layout(self) -> Layout:
        chips = math.ceil(sum(1 / device.generation.devices_per_chip for device in self.devices))
        return Layout(chips, len(self.devices), self.devices[0].generation.cores_per_device if chips else 1)

    @functools.cached_property
    def holders(self) -> tuple[Holder, ...]:
        return tuple({d.holder.identity: d.holder for d in self.devices if d.holder}.values())

    @property
    def unreadable(self) -> bool:
        """Whether jobs and faults could come and go unseen."""
        return self.lacks_sysfs or self.lacks_procfs

    @property
    def lacks_vbar_agent(self) -> bool:
        """No job starts on a v6e host without it. Whether other generations need one is not known."""
        return not self.vbar_agent and any(device.generation.name == "v6e" for device in self.devices)
