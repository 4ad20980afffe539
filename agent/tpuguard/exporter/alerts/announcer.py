"""What goes into the log: the alerts, and news of the gate and the sensor."""

from collections.abc import Callable

from tpuguard.exporter.alerts import book, gate_news
from tpuguard.exporter.sensor_link import SensorView
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.state import Report
from tpuguard.process.log import Notice, Severity


class Announcer:
    """One thread calls `update`. Others may read `book`, which is replaced whole."""

    def __init__(self, emit: Callable[[Notice], None], inherited: book.Book) -> None:
        self._emit = emit
        self.book = inherited
        self._gate_news = gate_news.GateNews()
        # The start time of the sensor that the log last described. None before the log has begun.
        self._sensor: float | None = None

    def introduced(self, sensor: SensorView) -> None:
        """The log's first line has been written, and describes this sensor if it is up."""
        self._sensor = 0.0 if sensor.problem else sensor.report.started_at

    def update(self, snapshot: Snapshot) -> None:
        sensor, report, lines = snapshot.sensor, snapshot.sensor.report, list[Notice]()
        if not sensor.problem:
            if self._sensor not in (None, report.started_at):
                self._sensor = report.started_at
                self._emit(
                    Notice("SensorStarted", Severity.INFO, f"A sensor is up. {describe_sensor(report)}.")
                )
            self._gate_news, lines = gate_news.update(self._gate_news, snapshot)
        self.book, alerts = book.update(self.book, snapshot)
        for notice in (*lines, *alerts):
            self._emit(notice)


def describe_sensor(report: Report) -> str:
    return (
        f"Backend {report.backend.name}, interval {report.policy.interval:g}s, "
        f"settle {report.policy.settle:g}s, {report.look.layout.chips} chips"
    )
