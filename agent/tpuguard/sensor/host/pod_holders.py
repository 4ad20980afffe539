"""Without the host's procfs, the running TPU containers stand in for the holders and the vBAR agent.

The kubelet reports a container's death only after its chips were reset, so this sees no crash coming.
"""

import zlib
from dataclasses import replace

from tpuguard.model.look import Device, Holder, VbarAgent
from tpuguard.model.state import Directions


class PodHolders:
    def __init__(self) -> None:
        # Set before each look.
        self.directions = Directions(time=0)
        # By PCI address, the lowest and the highest `enable` seen. Until they differ it proves nothing,
        # since it may idle at 1, or stay at 0 under a job.
        self._levels: dict[str, tuple[int, int]] = {}
        self._vbar_agent: VbarAgent | None = None

    def recheck(self, devices: tuple[Device, ...]) -> tuple[tuple[Device, ...], str | None]:
        for device in devices:
            if device.owner is not None:
                self._levels[device.address] = 0, 1
            elif device.driver:
                low, high = self._levels.get(device.address, (device.opens, device.opens))
                self._levels[device.address] = min(low, device.opens), max(high, device.opens)
        pods = self.directions.pods
        if pods is None:
            return devices, "this node's pods are unknown, and --holders pods depends on them"
        per_chip = devices[0].generation.devices_per_chip if devices else 1
        # Which chips a container has is not known, only how many.
        candidates = (
            (
                Holder(0, _identity(container.id), container.name, cgroup=f"pod{pod.uid}/{container.id}"),
                pod.serving,
            )
            for pod in sorted(pods, key=lambda pod: pod.uid)
            for container in pod.containers
            for _ in range(container.chips * per_chip)
        )
        some_job = any(pod.containers for pod in pods)
        seen = []
        for device in devices:
            low, high = self._levels.get(device.address, (0, 0))
            if low < high and device.opens == low:
                seen.append(replace(device, vacant=True))
            elif not device.opens:
                seen.append(replace(device, vacant=not some_job))
            else:
                holder, serving = next(candidates, (None, False))
                opened = serving or device.opens > low
                seen.append(replace(device, holder=holder if opened else None))
        unproven = some_job and any(d.opens and not d.holder and not d.vacant for d in seen)
        return tuple(seen), _UNPROVEN if unproven else None

    def search(self, now: float) -> bool:
        return False

    def vbar_agent(self, now: float) -> VbarAgent | None:
        # Unknown pods say nothing about the vBAR agent, so they must not look like a crash.
        if self.directions.pods is not None:
            container = self.directions.vbar_container_id
            self._vbar_agent = (
                None if container is None else VbarAgent(0, _identity(container), place=("", container))
            )
        return self._vbar_agent


_UNPROVEN = (
    "a TPU pod runs, but nothing shows that it has opened the chips: "
    "their enable count was not seen to rise, and its metrics port does not answer"
)


def _identity(container_id: str) -> int:
    return zlib.crc32(container_id.encode())
