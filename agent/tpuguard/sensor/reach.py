"""Whether the backend's server is there, found by connecting to it without a request."""

from collections.abc import Callable

from tpuguard.model.latest import Clock, Latest
from tpuguard.model.state import Hold, Reach, Report
from tpuguard.sensor.backends import Backend

REACH_INTERVALS = 10
# While the vBAR agent's process is not seen, this check is all that tells a hidden one from a missing one.
UNSEEN_INTERVALS = 4
# Under these the vBAR agent is to be left alone altogether. Without the exporter, a pause could be missed.
NO_CONTACT = frozenset({Hold.PAUSED, Hold.NO_EXPORTER, Hold.VBAR_AGENT_MEMORY})


class ReachCheck:
    """The sensor's `reach` thread calls `refresh`. Others read `latest`, which is replaced whole."""

    def __init__(
        self, backend: Backend, report: Callable[[], Report], clock: Clock, *, for_doctor: bool
    ) -> None:
        self._backend = backend
        self._report = report
        self._clock = clock
        self._for_doctor = for_doctor
        self.latest: Latest[Reach] | None = None

    def refresh(self) -> float:
        """Connections cost the vBAR agent memory, so we make few, and none while reads succeed."""
        report, now, last = self._report(), self._clock(), self.latest
        readings, interval = report.readings, report.policy.interval
        unseen = report.look.lacks_vbar_agent and report.backend.touches_vbar
        good_at = readings.last_good_at
        lifetime = (UNSEEN_INTERVALS if unseen else REACH_INTERVALS) * interval
        if good_at is not None and now - good_at <= report.policy.lifetime and not readings.failure:
            self.latest = Latest(Reach("It answers reads."), good_at, lifetime)
        elif report.holds & NO_CONTACT:
            return report.policy.look_period
        elif (unseen or self._for_doctor) and (
            last is None
            or now - last.time >= min(last.lifetime, lifetime)
            or (readings.failure and last.time == good_at)
        ):
            reach = self._backend.reach()
            self.latest = Latest(reach, now, interval if reach.fix else lifetime)
        return interval
