"""Which processes to examine for an open device, and when. Examining 3,000 takes 0.4 s, so that is rare."""

import math
from collections.abc import Sequence

from tpuguard.model.look import Device
from tpuguard.sensor.host.census import Census
from tpuguard.sensor.host.openers import Opener, find_openers
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sensor.host.sleepers import Sleepers


class OpenerSearch:
    def __init__(self, procfs: Procfs, interval: float) -> None:
        self._procfs = procfs
        self._interval = interval
        self._census = Census(procfs, interval)
        self._sleepers = Sleepers(procfs)
        self._changed_at = -math.inf
        # The pids that the last search found with a node open, and those that it could not see into.
        self._openers: set[int] = set()
        self.denied: set[int] = set()

    def run(
        self, unsure: Sequence[Device], now: float, *, changed: bool, opens_show: bool
    ) -> list[Opener] | None:
        """The openers, or None if no search is called for. `opens_show` says that sysfs shows an open."""
        if changed:
            self._changed_at = now
        if not unsure or (pids := self._whom(unsure, now, changed, opens_show)) is None:
            return None
        openers, self.denied = find_openers(self._procfs, pids | self.denied)
        self._openers = {opener.process.pid for opener in openers}
        self._sleepers.cleared(pids - self._openers - self.denied)
        return openers

    def _whom(self, unsure: Sequence[Device], now: float, changed: bool, opens_show: bool) -> set[int] | None:
        may_be_held = any(device.opens > 0 for device in unsure)
        if may_be_held and (changed or self._census.everyone_due(now)):
            return self._census.everyone(now)
        if self._census.due(now):
            if opens_show:
                return self._census.newcomers(now) | self._openers
            # Where `enable` may stay at 0, only a look into every process shows that the chips are idle.
            return self._sleepers.awake(self._census.everyone(now)) | self._openers
        if may_be_held and self._openers and now - self._changed_at < self._interval:
            return self._openers
        return None
