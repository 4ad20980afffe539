"""`tpuguard run`: the sensor and the exporter in one process, each asking the other in memory."""

import contextlib
from collections.abc import Callable, Iterator

from tpuguard.exporter.history.keeper import History
from tpuguard.exporter.wiring import Exporter
from tpuguard.kube.cluster import Cluster
from tpuguard.model.latest import Clock
from tpuguard.model.settings import Endpoint, Settings
from tpuguard.process.background import boot_time
from tpuguard.process.log import Notice
from tpuguard.sensor.backends import Backend
from tpuguard.sensor.wiring import Sensor


class Agent:
    """`running` gives the halves their threads. A simulation calls `step` instead."""

    half = "exporter"

    def __init__(
        self,
        settings: Settings,
        emit: Callable[[Notice], None],
        *,
        clock: Clock = boot_time,
        backend: Backend | None = None,
        cluster: Callable[[], Cluster] | None = None,
        history: History | None = None,
    ) -> None:
        self.exporter = Exporter(
            settings, emit, lambda: self.sensor.report(), clock=clock, cluster=cluster, history=history
        )
        self.sensor: Sensor = Sensor(settings, self.exporter.directions, clock=clock, backend=backend)

    @property
    def stuck(self) -> bool:
        return self.exporter.stuck

    def step(self) -> float:
        delay = self.sensor.step()
        self._after_look()
        return delay

    def ask_jobs(self) -> None:
        """With `step`, in place of the threads that find the jobs' ports and ask them."""
        self.sensor.details.refresh()
        self._after_look()
        self.exporter.runtime.drain()
        self._after_look()

    @contextlib.contextmanager
    def running(self) -> Iterator[Endpoint]:
        """Yields the address that it serves."""
        with contextlib.closing(self), self.exporter.running() as endpoint:
            self.sensor.start(after_look=self._after_look, after_read=lambda: None)
            yield endpoint

    def close(self) -> None:
        self.sensor.close()

    def _after_look(self) -> None:
        # Here a restart of the exporter is also one of the sensor, so its probe answers for both.
        self.exporter.step(alive=not self.sensor.stuck)
