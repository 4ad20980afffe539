"""The exporter as a process of its own, which talks to the sensor through files."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tpuguard.exporter.history.keeper import HISTORY, History, Record
from tpuguard.exporter.wiring import Exporter
from tpuguard.model.settings import Settings
from tpuguard.model.state import Directions, Missing
from tpuguard.process.log import Notice
from tpuguard.wire.state_files import DIRECTIONS, REPORT, Reader, Writer


class ExporterProcess:
    half = "exporter"

    def __init__(self, settings: Settings, state_dir: Path, emit: Callable[[Notice], None]) -> None:
        self._writer = Writer(state_dir, DIRECTIONS)
        saved, earlier = Reader(state_dir, HISTORY).read(), Reader(state_dir, DIRECTIONS).read()
        # An earlier exporter has left its directions, even if its history has been deleted.
        had_one = isinstance(earlier, Directions) or (isinstance(saved, Missing) and saved.damaged)
        self._history = History(saved) if isinstance(saved, Record) else History(lost=had_one)
        self._saved: Record | None = None
        hear = Reader(state_dir, REPORT).read
        self._exporter = Exporter(
            settings, emit, hear, on_cluster_news=self._direct_if_possible, history=self._history
        )
        # The watches write too, so that a pod's end reaches the sensor at once. The lock keeps older
        # directions from replacing newer ones.
        self._directing = threading.Lock()
        self._written: Directions | None = None
        self._stopping = self._unwritten = False
        self._was_paused = isinstance(earlier, Directions) and earlier.paused

    @property
    def stuck(self) -> bool:
        return self._exporter.stuck

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.closing(self._writer), self._exporter.running():
            self._exporter.threads.start({"alerts": self._step})
            try:
                yield
            finally:
                # From here on a pause would go unheard, so the sensor need not wait three intervals to hold.
                self._stopping = True
                self._direct_if_possible()

    def _step(self) -> float:
        judged = True
        try:
            judged = self._exporter.step()
        finally:
            # Whatever changes the directions brings a judgement, and there is one at least once an interval.
            if judged or self._unwritten:
                self._direct()
        if (record := self._history.to_save) is not self._saved:
            with self._directing:
                self._writer.write_beside(HISTORY.name, record)
            self._saved = record
        return self._exporter.sensor.policy.look_period

    def _direct(self) -> None:
        with self._directing:
            directions, last = self._exporter.directions(), self._written
            kubernetes = self._exporter.kubernetes
            if self._was_paused and kubernetes and kubernetes.nodes.latest is None:
                # A pause outlasts the API server, even if we restart while it is away.
                directions = replace(directions, paused=True)
            if self._stopping:
                directions = replace(directions, informed=False)
            interval = self._exporter.sensor.policy.interval
            if last is None or directions != last or directions.time - last.time >= interval / 2:
                self._unwritten = True
                self._writer.write(directions)
                self._written, self._unwritten = directions, False

    def _direct_if_possible(self) -> None:
        # The next step tries again, and reports a failure.
        with contextlib.suppress(OSError):
            self._direct()
