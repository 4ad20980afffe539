"""Which events also go to the log, so that they outlive the node. `slice --from-logs` reads them back."""

from collections import Counter
from collections.abc import Callable, Iterable

from tpuguard.exporter.history.keeper import as_json
from tpuguard.exporter.shares import Budgets
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.events import LOG_NAME, Event, Kind
from tpuguard.model.latest import Clock
from tpuguard.model.state import Hold
from tpuguard.process.log import Notice, Severity

# For each kind apart, so that a job in a crash loop cannot crowd out the crash that explains it.
LINES_A_MINUTE, LINES_AT_ONCE = 1, 30
# These are routine, or have lines of their own.
_UNLOGGED = (Kind.STARTED, Kind.RESET, Kind.ALERT, Kind.ALERT_RESOLVED, Kind.COLLECTOR)


class HistoryLog:
    """`_left_out` counts, by kind, the events that were over the limit since the last line."""

    def __init__(self, emit: Callable[[Notice], None], clock: Clock) -> None:
        self._emit = emit
        self._budgets = Budgets(LINES_A_MINUTE / 60, LINES_AT_ONCE, clock)
        self._left_out = Counter[Kind]()

    def write(self, events: Iterable[Event], snapshot: Snapshot) -> None:
        for event in filter(_matters, events):
            if self._budgets.wait(event.kind):
                self._left_out[event.kind] += 1
                continue
            self._budgets.spend(event.kind, 1)
            node = snapshot.node
            host = {
                "pool": node.node_pool,
                "slice_hosts": node.slice_hosts,
                "physical_host": node.physical_host,
            }
            fields = {key: value for key, value in (as_json(event) | host).items() if value not in ("", None)}
            del fields["message"]
            facts = {"node": snapshot.node_name, "history": fields}
            repeats = self._left_out.pop(event.kind, 0)
            self._emit(
                Notice(LOG_NAME, Severity.INFO, event.message, repeats=repeats, facts=facts, quiet=True)
            )


def _matters(event: Event) -> bool:
    return (
        Hold.MAINTENANCE in event.subject.split() if event.kind is Kind.HOLD else event.kind not in _UNLOGGED
    )
