"""The files of a simulated host: the parts of sysfs, procfs and cgroupfs that the agent reads."""

import itertools
import os
import shutil
import socket
import sys
from pathlib import Path

from tpuguard.sensor.host.chips import ACCEL_GENERATIONS, GENERATIONS, GOOGLE, PCI_DEVICES

_GOOGLE_NETWORK_CARD = 0x0042


def write(path: Path, text: str) -> None:
    """A reader sees the old text or the new, as it does with the kernel's files."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(text.encode(errors="surrogateescape"))
    draft.replace(path)


class SimDevice:
    def __init__(self, root: Path, address: str, number: int, *, accel: bool) -> None:
        self.address = address
        self.folder = root / PCI_DEVICES / address
        self.node = f"accel{number}" if accel else f"vfio/{number}"
        self.driver = "accel" if accel else "vfio-pci"
        self._resets = 0

    def create(self, device_id: int, subsystem: int, enable: int) -> None:
        _pci_folder(self.folder, device_id, subsystem)
        if self.driver == "accel":
            (self.folder / "accel" / self.node).mkdir(parents=True)
            self.set_owner(0)
            # This driver enables the device when it is bound, and for good.
            enable = 1
        else:
            (self.folder / "iommu_group").symlink_to(f"../../../kernel/iommu_groups/{Path(self.node).name}")
        self.set_enable(enable)
        self.bind()

    def set_enable(self, count: int) -> None:
        write(self.folder / "enable", f"{count}\n")

    def set_owner(self, pid: int) -> None:
        """For the accel driver, which resets the device whenever its owner changes."""
        self._resets += 1
        values = {"device_owner": pid, "is_device_owned": int(pid != 0), "reset_count": self._resets}
        for name, value in values.items():
            write(self.folder / "accel" / self.node / name, f"{value}\n")

    def bind(self) -> None:
        (self.folder / "driver").symlink_to(f"../../../bus/pci/drivers/{self.driver}")

    def unbind(self) -> None:
        (self.folder / "driver").unlink()


class SimProcess:
    def __init__(self, root: Path, pid: int, name: str, start_time: int, parent: int = 1) -> None:
        self.pid = pid
        self.name = name
        self.start_time = start_time
        self.parent = parent
        self.folder = root / "proc" / str(pid)
        self.links: dict[int, str] = {}
        self._sockets: list[str] = []
        self._code = 0
        (self.folder / "fd").mkdir(parents=True)
        self.set_state("S")
        self.load_code(0)

    def load_code(self, size: int) -> None:
        """As on loading a library."""
        self._code += size
        write(self.folder / "status", f"Name:\t{self.name}\nVmLib:\t{self._code >> 10:8} kB\n")
        if size:
            self.set_state("S")

    def set_state(self, state: str, flags: int = 0, threads: int = 1) -> None:
        fields = [state, self.parent, 0, 0, 0, 0, 0x400000 | flags, *[0] * 10, threads, 0, self.start_time]
        fields.append(self._code)
        write(self.folder / "stat", f"{self.pid} ({self.name}) {' '.join(map(str, fields))}\n")

    def open(self, target: str, lowest: int = 3) -> int:
        number = next(n for n in itertools.count(lowest) if n not in self.links)
        (self.folder / "fd" / str(number)).symlink_to(target)
        self.links[number] = target
        return number

    def listen(self, port: int, address: str = "0.0.0.0") -> None:
        """Show a listening TCP socket, as the kernel's table does. Nothing is served on it."""
        inode = self.pid * 100_000 + port
        self.open(f"socket:[{inode}]")
        (self.folder / "net").mkdir(exist_ok=True)
        local = f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"
        self._sockets.append(f"0: {local} 00000000:0000 0A 0:0 0:0 0 0 0 {inode}\n")
        write(self.folder / "net/tcp", "".join(["sl local_address rem_address st\n", *self._sockets]))

    def close(self, *numbers: int) -> None:
        for number in numbers:
            (self.folder / "fd" / str(number)).unlink()
            del self.links[number]

    def remove(self) -> None:
        shutil.rmtree(self.folder)


def create_devices(root: Path, generation: str, chips: int, idle_enable: int) -> list[SimDevice]:
    (device_id, subsystem), kind = next(item for item in GENERATIONS.items() if item[1].name == generation)
    _pci_folder(root / PCI_DEVICES / "0000:00:03.0", _GOOGLE_NETWORK_CARD, 0)
    addresses = [f"0000:00:{4 + c:02x}.{f}" for c in range(chips) for f in range(kind.devices_per_chip)]
    accel = generation in ACCEL_GENERATIONS
    devices = [SimDevice(root, address, number, accel=accel) for number, address in enumerate(addresses)]
    for device in devices:
        device.create(device_id, subsystem or 0, idle_enable)
    return devices


def _pci_folder(folder: Path, device_id: int, subsystem: int) -> None:
    # Renamed into place, since the kernel never shows a half-made device.
    draft = folder.parents[1] / "draft"
    draft.mkdir(parents=True)
    for name, number in (("vendor", GOOGLE), ("device", device_id), ("subsystem_device", subsystem)):
        write(draft / name, f"{number:#06x}\n")
    write(draft / "enable", "0\n")
    folder.parent.mkdir(exist_ok=True)
    draft.rename(folder)
