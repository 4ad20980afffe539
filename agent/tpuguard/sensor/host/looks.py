"""One look at the host, put together from its parts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from tpuguard.model.latest import Clock
from tpuguard.model.look import Device, Lock, Look
from tpuguard.model.settings import Settings
from tpuguard.model.state import Directions, Missing
from tpuguard.sensor.gate import believed
from tpuguard.sensor.host.chips import Chips
from tpuguard.sensor.host.holders import ProcfsHolders
from tpuguard.sensor.host.lock import NodeLock
from tpuguard.sensor.host.plugin_log import PluginLog
from tpuguard.sensor.host.pod_holders import PodHolders
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sensor.host.vbar_agent import VbarAgentWatch


class Holders(Protocol):
    def recheck(self, devices: tuple[Device, ...]) -> tuple[tuple[Device, ...], str | None]:
        """The devices with their holders, and why we are blind if we are."""

    def search(self, now: float) -> bool:
        """Do any slow search that is called for. If there was one, the last `recheck` is out of date."""


class Host:
    """Its parts remember what they have found, so only one thread may look at a time."""

    def __init__(
        self,
        settings: Settings,
        hear: Callable[[], Directions | Missing],
        clock: Clock,
        *,
        touches_vbar: bool,
        reading: Callable[[], bool] = lambda: False,
    ) -> None:
        root = settings.host_root
        self._policy = settings.policy
        self._hear = hear
        self._clock = clock
        self._reading = reading
        self._may_read_vbar = touches_vbar and not settings.observe_only
        self._chips = Chips(root, settings.pci_ids)
        self._lock = NodeLock(root)
        self.plugin_log = PluginLog(root, clock)
        self._pods = PodHolders() if settings.holders == "pods" else None
        self._holders: Holders = self._pods or ProcfsHolders(Procfs(root), settings.interval)
        self._watch = VbarAgentWatch(root, settings.interval)
        self._vbar_agent = self._pods.vbar_agent if self._pods else self._watch.read

    def look(self) -> tuple[Look, Directions | Missing]:
        look, heard = self._sample()
        try:
            # A search takes time, and every part of a look must be as fresh as the look says that it is.
            if look.devices and self._holders.search(look.time):
                return self._sample()
        except (OSError, ValueError) as error:
            return self._without_procfs(look, error), heard
        return look, heard

    def follow_plugin_log(self) -> float:
        self.plugin_log.refresh()
        return self._policy.look_period if self.plugin_log.available else self._policy.interval

    def close(self) -> None:
        self._lock.release()

    def _sample(self) -> tuple[Look, Directions | Missing]:
        time, heard = self._clock(), self._hear()
        directions, _ = believed(heard, time, self._policy)
        if self._pods:
            self._pods.directions = directions
        vbar_agent, corruption_at = self._vbar_agent(time), self.plugin_log.error_at
        unknown = directions.pods is None if self._pods else self._watch.unsure
        try:
            if self._may_read_vbar and isinstance(heard, Directions):
                self._settle_lock(observing=heard.observe_only)
            # The chips and holders come last, so that they are the freshest part when a read follows.
            devices = self._chips.read()
        except (OSError, ValueError) as error:
            look = Look(time, (), f"cannot read sysfs: {error}", vbar_agent, self._lock.state, corruption_at)
            return replace(look, lacks_sysfs=True, vbar_agent_unknown=unknown), heard
        try:
            devices, blindness = self._holders.recheck(devices)
        except (OSError, ValueError) as error:
            look = Look(time, devices, None, vbar_agent, self._lock.state, corruption_at)
            return self._without_procfs(replace(look, vbar_agent_unknown=unknown), error), heard
        look = Look(time, devices, blindness, vbar_agent, self._lock.state, corruption_at)
        return (replace(look, vbar_agent_unknown=True) if unknown else look), heard

    def _settle_lock(self, *, observing: bool) -> None:
        """An agent that only observes must not keep a real reader waiting, once its own last read is over."""
        if not observing:
            self._lock.acquire()
        elif self._lock.state is not Lock.OURS or not self._reading():
            self._lock.release()

    @staticmethod
    def _without_procfs(look: Look, error: Exception) -> Look:
        devices = tuple(replace(device, holder=None, vacant=False) for device in look.devices)
        return replace(look, devices=devices, blindness=f"cannot read procfs: {error}", lacks_procfs=True)
