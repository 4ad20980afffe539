"""The sensor and the exporter on a virtual clock. Either can be killed, and keeps only its file."""

import json

import msgspec

from tests.support.page import Page
from tests.support.rig import NOON, Rig
from tpuguard.exporter.history.keeper import History, Record
from tpuguard.exporter.wiring import Exporter
from tpuguard.model.state import Missing
from tpuguard.sensor.wiring import Sensor


class Halves(Rig):
    def start_agent(self):
        self.report, self.directions, self.saved = Missing("none yet"), Missing("none yet"), None
        self.sensor = self.exporter = None
        self.clock_error = 0
        self.start_exporter()
        self.start_sensor()

    def start_sensor(self):
        self.kill_sensor()
        self.sensor = Sensor(
            self.settings, lambda: self.directions, clock=self.time.now, backend=self.backend
        )
        self.time.start(self._looks(self.sensor))
        self.time.start(self._scans(self.sensor))

    def kill_sensor(self):
        if self.sensor:
            self.sensor.close()
        self.sensor = None

    def start_exporter(self):
        record = self.saved and msgspec.json.decode(self.saved, type=Record)
        self._history = History(record, lambda: NOON + self.clock_error + self.time.now(), self.time.now)
        parts = {"clock": self.time.now, "cluster": lambda: self.cluster, "history": self._history}
        self.exporter = Exporter(self.settings, self.log.append, lambda: self.report, **parts)
        self.time.start(self._judgements(self.exporter), after=0.5)

    def kill_exporter(self):
        self.exporter = None

    def _looks(self, sensor):
        while self.sensor is sensor:
            delay = sensor.step()
            self.report = sensor.report()
            yield delay

    def _scans(self, sensor):
        while self.sensor is sensor and self.settings.holders == "procfs":
            sensor.details.refresh()
            yield sensor.collectors.refresh()

    def _judgements(self, exporter):
        while self.exporter is exporter:
            exporter.step()
            self.directions, self.saved = exporter.directions(), msgspec.json.encode(self._history.to_save)
            yield 1

    @property
    def page(self):
        return Page(self.exporter.routes("/metrics", {}).body.decode())

    @property
    def judged(self):
        """The exporter's latest alerts and snapshot, if it is running and has any."""
        return self.exporter and self.exporter._judge.latest

    def history(self, query=""):
        return json.loads(self.exporter.routes(f"/history{query}", {}).body)

    def events(self, *kinds):
        return [each for each in self.history()["events"] if each["kind"] in kinds]
