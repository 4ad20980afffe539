"""The sensor as a process of its own, which talks to the exporter through files."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from tpuguard import __version__
from tpuguard.model.settings import Settings
from tpuguard.model.state import Missing, Report
from tpuguard.process.background import boot_time
from tpuguard.process.log import Notice, Severity
from tpuguard.sensor.wiring import Sensor
from tpuguard.wire.state_files import DIRECTIONS, REPORT, Reader, Writer

# The exporter may start a little later than we do, and that is no trouble.
EXPORTER_START_SECONDS = 10.0


class SensorProcess:
    half = "sensor"

    def __init__(self, settings: Settings, state_dir: Path, emit: Callable[[Notice], None]) -> None:
        self._emit = emit
        self._writer = Writer(state_dir, REPORT)
        self._reader = Reader(state_dir, DIRECTIONS)
        # Why the last report could not be written. Nobody would see what we read, so reads wait.
        self._unheard: Missing | None = None
        self._sensor = Sensor(settings, lambda: self._unheard or self._reader.read(), for_doctor=True)
        # The look and read threads both publish. The lock keeps an older report from replacing a newer one.
        self._publishing = threading.Lock()
        self._published: Report | None = None
        # What our own log last said was wrong, and when.
        self._trouble: str | None = None
        self._trouble_at = -math.inf

    @property
    def stuck(self) -> bool:
        return self._sensor.stuck

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self._writer.close)
            stack.callback(self._publish)
            stack.callback(self._sensor.close)
            message = f"tpuguard {__version__} sensor started. Alerts are in the exporter's log."
            self._emit(Notice("Started", Severity.INFO, message, facts={"half": self.half}))
            self._sensor.start(self._publish, self._publish)
            yield

    def _publish(self) -> None:
        with self._publishing:
            report, last = self._sensor.report(), self._published
            self._log_trouble(report)
            # The file's age is what the probe goes by, so a sensor that cannot work must leave it alone.
            if report != last and not (last and last.read_hangs and report.read_hangs):
                try:
                    self._writer.write(report)
                except OSError as error:
                    self._unheard = Missing(f"the sensor cannot write to {self._writer.folder}: {error}")
                else:
                    self._published, self._unheard = report, None

    def _log_trouble(self, report: Report) -> None:
        """The exporter cannot log what keeps the two apart. It could flood our log, so lines are spaced."""
        now, trouble = boot_time(), None
        if report.faults:
            trouble = "; ".join(f"{name}: {error}" for name, error in report.faults.items())
        elif report.exporter_problem:
            trouble = f"Not reading (no_exporter): {report.exporter_problem}."
        starting = now - report.started_at < min(EXPORTER_START_SECONDS, report.policy.lifetime)
        if starting or trouble == self._trouble or now - self._trouble_at < report.policy.interval:
            return
        self._trouble, self._trouble_at = trouble, now
        if trouble:
            self._emit(Notice("SensorTrouble", Severity.WARNING, trouble))
        else:
            self._emit(Notice("SensorWell", Severity.INFO, "The sensor and the exporter are in touch again."))
