"""When to ask the job for its metrics, and where."""

from collections.abc import Callable

from tpuguard.guard.ledger import Ledger
from tpuguard.model import Clock, Hold, Latest, Look, RuntimeReport
from tpuguard.settings import RUNTIME_PORTS, Endpoint, Settings
from tpuguard.workload.runtime import read_runtime


class RuntimeSource:
    def __init__(self, settings: Settings, ledger: Callable[[], Ledger], clock: Clock) -> None:
        self._settings = settings
        self._ledger = ledger
        self._clock = clock
        self.latest: Latest[RuntimeReport] | None = None

    def refresh(self) -> float:
        ledger, settings = self._ledger(), self._settings
        look = ledger.gate.look
        # A job that has only just started has no port yet, and asking would raise a false alarm.
        if not look.job_running or ledger.holds & {Hold.SETTLING, Hold.PAUSED}:
            return ledger.policy.interval / 5
        report = read_runtime(
            runtime_addresses(settings, look),
            look,
            histograms=settings.runtime_histograms,
            timeout=settings.read_timeout,
        )
        self.latest = Latest(report, self._clock(), ledger.policy.lifetime)
        return ledger.policy.interval


def runtime_addresses(settings: Settings, look: Look) -> list[str]:
    address = settings.runtime_address or str(Endpoint("127.0.0.1", RUNTIME_PORTS[0]))
    host, _, port = address.rpartition(":")
    if len(look.holders) > 1 and port == str(RUNTIME_PORTS[0]):
        return [f"{host}:{each}" for each in RUNTIME_PORTS]
    return [address]
