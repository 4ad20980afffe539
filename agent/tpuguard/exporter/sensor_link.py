"""The exporter's view of the sensor: its latest report, and whether that can still be believed."""

from collections.abc import Callable
from dataclasses import dataclass

from tpuguard.model.latest import Clock
from tpuguard.model.look import Look
from tpuguard.model.state import BackendTraits, Missing, Policy, Report

# The sensor looks at least once a second, so a dead one's values are gone within five.
SILENCE_SECONDS = 4.0
# The sensor's container starts after ours.
START_SECONDS = 10.0
UNKNOWN_BACKEND = BackendTraits("unknown", touches_vbar=False, quantities=frozenset())


@dataclass(frozen=True)
class SensorView:
    # The last report that was readable, however old. Before the first, a blank one.
    report: Report
    # Why the sensor counts as down, if it does.
    problem: str | None
    # The problem has outlasted an ordinary start or stop.
    lasting: bool = False


class SensorLink:
    """Any thread may call `view`. It keeps the last report, so that counters outlast a damaged file."""

    def __init__(self, hear: Callable[[], Report | Missing], policy: Policy, clock: Clock) -> None:
        self._hear = hear
        self._clock = clock
        self._last = Report(started_at=0, policy=policy, backend=UNKNOWN_BACKEND, look=Look(0))
        # The time after which silence is an alert, and when we last listened.
        self._expected_by = clock() + START_SECONDS
        self._viewed_at = clock()
        # The time of a look that lay in the future. It is not believed when that time comes either.
        self._dated_ahead: float | None = None

    @property
    def policy(self) -> Policy:
        """The sensor's pace as last heard, and until then the default."""
        return self._last.policy

    def view(self) -> SensorView:
        heard, now = self._hear(), self._clock()
        if now - self._viewed_at > SILENCE_SECONDS and self._viewed_at <= self._expected_by:
            # We were frozen ourselves, as in a migration of the VM, and so probably was the sensor.
            self._expected_by = max(self._expected_by, now + SILENCE_SECONDS)
        self._viewed_at = now
        if isinstance(heard, Missing):
            return SensorView(self._last, heard.why, lasting=now > self._expected_by)
        self._last = heard
        if heard.look.time > now + SILENCE_SECONDS:
            self._dated_ahead = heard.look.time
        ahead = heard.look.time == self._dated_ahead
        if problem := "its file is dated ahead of the host's clock" if ahead else _problem(heard, now):
            return SensorView(heard, problem, lasting=now > self._expected_by)
        self._expected_by = heard.look.time + SILENCE_SECONDS
        return SensorView(heard, None)


def _problem(report: Report, now: float) -> str | None:
    if report.stopped:
        return "it was stopped"
    if report.read_hangs:
        return "one of its reads has hung"
    if now - report.look.time <= SILENCE_SECONDS:
        return None
    if fault := report.faults.get("look"):
        return f"its looks at the host fail with {fault}"
    return "it has stopped reporting, so it was killed, is stuck or starved of CPU, or cannot write its file"
