"""When to look for other collectors."""

from collections.abc import Callable

from tpuguard.model.collectors import Scan
from tpuguard.model.latest import Clock, Latest
from tpuguard.model.look import Holder
from tpuguard.model.settings import Settings
from tpuguard.sensor.collectors.scan import CollectorScan
from tpuguard.sensor.gate import Gate
from tpuguard.sensor.host.census import FULL_SEARCH_INTERVALS
from tpuguard.sensor.host.procfs import Procfs


class CollectorSource:
    """The sensor's `collectors` thread calls `refresh`. Others read `latest`, which is replaced whole."""

    def __init__(self, settings: Settings, gate: Callable[[], Gate], clock: Clock) -> None:
        self._scan = CollectorScan(Procfs(settings.host_root), settings.interval)
        self._gate = gate
        self._clock = clock
        # When each holder was first seen. Each settles by itself, whatever its neighbours do.
        self._held_since: dict[Holder, float] = {}
        self.latest: Latest[Scan] | None = None

    def refresh(self) -> float:
        gate = self._gate()
        look, interval = gate.look, gate.policy.interval
        running = [holder for holder in look.holders if not holder.exiting]
        self._held_since = {holder: self._held_since.get(holder, look.time) for holder in running}
        cut_off = look.time if look.time >= gate.settled_at else look.time - gate.policy.settle
        settled = tuple(holder for holder, since in self._held_since.items() if since <= cut_off)
        try:
            scan = self._scan.scan(self._clock(), settled)
        except OSError:
            # No procfs. The gate reports that, and what we last found expires.
            return interval
        self.latest = Latest(scan, self._clock(), FULL_SEARCH_INTERVALS * interval)
        return interval
