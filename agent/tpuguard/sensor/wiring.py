"""Settings -> the sensor's parts, and the Report that they add up to."""

from collections.abc import Callable
from dataclasses import replace

from tpuguard.model.latest import Clock
from tpuguard.model.settings import Settings
from tpuguard.model.state import Directions, Missing, Report
from tpuguard.process.background import STUCK_AFTER, Threads, Work, boot_time
from tpuguard.sensor.backends import Backend, make_backend
from tpuguard.sensor.collectors.source import CollectorSource
from tpuguard.sensor.host.holder_details import DetailSearch
from tpuguard.sensor.host.looks import Host
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sensor.loop import Loop
from tpuguard.sensor.reach import ReachCheck


class Sensor:
    def __init__(
        self,
        settings: Settings,
        hear: Callable[[], Directions | Missing],
        *,
        clock: Clock = boot_time,
        backend: Backend | None = None,
        for_doctor: bool = False,
    ) -> None:
        """`for_doctor` keeps the report's `reach` fresh, for a `doctor` that cannot connect by itself."""
        self._settings = settings
        self._clock = clock
        self._started_at = clock()
        self.backend = backend or make_backend(settings)
        touches_vbar = self.backend.traits.touches_vbar
        self.host = Host(settings, hear, clock, touches_vbar=touches_vbar, reading=lambda: self.loop.in_turn)
        self.loop: Loop = Loop(self.host.look, self.backend, settings.policy, clock)
        self.collectors = CollectorSource(settings, lambda: self.loop.state[0], clock)
        procfs = Procfs(settings.host_root)
        self.details = DetailSearch(procfs, settings.policy, lambda: self.loop.state[0].look, clock)
        self.reach: ReachCheck = ReachCheck(self.backend, self.report, clock, for_doctor=for_doctor)
        self.threads = Threads()

    @property
    def stuck(self) -> bool:
        return self.loop.read_hangs or self._clock() - self.loop.state[0].look.time > STUCK_AFTER

    def report(self) -> Report:
        gate, readings = self.loop.state
        return Report(
            started_at=self._started_at,
            policy=replace(gate.policy, observe_only=True) if gate.directions.observe_only else gate.policy,
            backend=self.backend.traits,
            look=gate.look,
            holders_are_pods=self._settings.holders == "pods",
            holds=gate.holds,
            exporter_problem=gate.exporter_problem,
            epoch=gate.epoch,
            settled_at=gate.settled_at,
            next_read_at=gate.not_before,
            readings=readings,
            details=self.details.latest,
            scan=self.collectors.latest,
            reach=self.reach.latest,
            plugin_log_available=self.host.plugin_log.available,
            plugin_checksum_errors=self.host.plugin_log.errors,
            faults=self.threads.faults.current,
            stopped=self.loop.stopped,
            read_hangs=self.loop.read_hangs,
        )

    def step(self) -> float:
        """In place of `start`: one look and any read that is due. Returns the time until the next step."""
        self.loop.watch()
        if self.loop.due.is_set():
            self.loop.take_turn()
        return self.loop.until_next_look()

    def start(self, after_look: Callable[[], object], after_read: Callable[[], object]) -> None:
        def look() -> float:
            try:
                self.loop.watch()
            finally:
                after_look()
            return self.loop.until_next_look()

        def read() -> float:
            self.loop.due.wait()
            if not self.loop.stopped:
                self.loop.take_turn()
                after_read()
            return 0.0

        works: dict[str, Work] = {"look": look, "read": read, "plugin-log": self.host.follow_plugin_log}
        works["reach"] = self.reach.refresh
        if self._settings.holders == "procfs":
            works |= {"collectors": self.collectors.refresh, "holders": self.details.refresh}
        self.threads.start(works)

    def close(self) -> None:
        self.loop.stop()
        self.threads.stop()
        self.loop.due.set()
        self.backend.close()
        self.host.close()
