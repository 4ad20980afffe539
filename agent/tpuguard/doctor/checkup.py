"""Every check, judged from what the agent itself sees."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tpuguard.exporter import checks
from tpuguard.exporter.checks import Finding, Result
from tpuguard.exporter.wiring import Exporter
from tpuguard.model.settings import Settings
from tpuguard.model.state import Missing, Reach, Report
from tpuguard.process.errors import SetupError
from tpuguard.sensor.backends import make_backend
from tpuguard.sensor.wiring import Sensor
from tpuguard.wire.state_files import REPORT, Reader


def of_this_host(settings: Settings) -> Iterator[Finding]:
    exporter, rbac = _exporter(settings, lambda: sensor.report())
    # An observer takes no lock from the real agent, and this backend could not read if it tried.
    sensor: Sensor = Sensor(replace(settings, observe_only=True, backend="fake"), exporter.directions)
    with contextlib.closing(sensor):
        if settings.holders == "procfs":
            sensor.collectors.refresh()
        sensor.loop.watch()
        snapshot = exporter.snapshot()
    try:
        with contextlib.closing(make_backend(settings)) as backend:
            snapshot, reach = replace(snapshot, backend=backend.traits), backend.reach()
    except SetupError as error:
        snapshot = replace(snapshot, backend=replace(snapshot.backend, made_up=False))
        reach = Reach(f"The {settings.backend} backend cannot start.", str(error))
    return checks.of_the_host(snapshot, reach, rbac)


def of_the_sensor(settings: Settings, state_dir: Path) -> Iterator[Finding]:
    """From what the sensor publishes, where the host itself cannot be seen."""
    exporter, rbac = _exporter(settings, Reader(state_dir, REPORT).read)
    return checks.through_the_sensor(exporter.snapshot(), rbac)


def _exporter(settings: Settings, hear: Callable[[], Report | Missing]) -> tuple[Exporter, Finding]:
    """An exporter that serves nothing, with the Node and its pods listed if that is permitted."""
    try:
        exporter = Exporter(settings, lambda _: None, hear)
    except SetupError as error:
        rbac = Finding("RBAC", Result.FAIL, "There are no credentials.", str(error))
        return Exporter(replace(settings, no_kubernetes=True), lambda _: None, hear), rbac
    return exporter, checks.rbac(settings, exporter.kubernetes)
