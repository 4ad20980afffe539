"""What the exporter concludes from one snapshot after another: alerts, history, and the chips' time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tpuguard.exporter import crashes
from tpuguard.exporter.alerts import book
from tpuguard.exporter.alerts.announcer import Announcer
from tpuguard.exporter.alerts.book import Book
from tpuguard.exporter.history.keeper import History
from tpuguard.exporter.history.logged import HistoryLog
from tpuguard.exporter.jobs.accounts import Accounts
from tpuguard.exporter.jobs.chip_time import LONGEST_GAP
from tpuguard.exporter.jobs.ended_pods import PodMemory, follow_pods
from tpuguard.exporter.jobs.recent_use import RecentUse, follow_use
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.exporter.status import status
from tpuguard.model.latest import Clock
from tpuguard.process.log import Notice


class Judge:
    """One thread calls `update`. Any may call the rest, or read the values, which are replaced whole."""

    def __init__(self, emit: Callable[[Notice], None], history: History, clock: Clock) -> None:
        seen, self._started_at = history.record.seen, clock()
        # A file of release 0.2 has the alerts' names, and not their messages.
        messages = {key: seen.messages.get(key, "It fired before a restart.") for key in seen.alerts}
        self.announcer = Announcer(emit, book.inherit(messages, self._started_at))
        self.history = history
        self._history_log = HistoryLog(emit, clock)
        self._accounts = Accounts(clock)
        self._pods = PodMemory({}, {})
        self._recent_use = RecentUse()
        # The alerts, and the snapshot that they were judged from.
        self.latest: tuple[Book, Snapshot] | None = None
        # The uids of the pods whose metrics port answers. Only a sensor without procfs needs to know.
        self.serving: frozenset[str] = frozenset()

    def update(self, snapshot: Snapshot) -> None:
        report, cluster = snapshot.sensor.report, snapshot.cluster
        if not snapshot.sensor.problem:
            self._pods = follow_pods(self._pods, [each.job for each in snapshot.jobs], cluster, snapshot.now)
        heard = None if snapshot.sensor.problem else report
        ledger, crashed = crashes.follow(self.history.record.ledger, heard, cluster, snapshot.now)
        snapshot = replace(
            snapshot,
            started_at=self._started_at,
            watched_since=self._watched_since(snapshot),
            ledger=ledger,
            ended_pods={} if cluster.pods is None else self._pods.ended,
        )
        reached = (part.pod for result in snapshot.jobs if result.reached for part in result.job.parts)
        self.serving = frozenset(pod.uid for pod in reached if pod and report.holders_are_pods)
        self._accounts.update(snapshot)
        self._recent_use = follow_use(self._recent_use, snapshot)
        self.announcer.update(snapshot)
        self.latest = self.announcer.book, snapshot
        self._history_log.write(self.history.update(snapshot, self.announcer.book, crashed), snapshot)

    def _watched_since(self, snapshot: Snapshot) -> float:
        last = self.latest and self.latest[1]
        if not (last and last.sees_jobs and snapshot.sees_jobs and snapshot.now - last.now <= LONGEST_GAP):
            return snapshot.now
        same_sensor = last.sensor.report.started_at == snapshot.sensor.report.started_at
        return last.watched_since if same_sensor else snapshot.now

    def status(self, snapshot: Snapshot) -> dict[str, Any]:
        return status(snapshot, book.firing(self.announcer.book), self._recent_use)

    def for_a_scrape(self, snapshot: Snapshot) -> Snapshot:
        # An alert that needs the sensor keeps its state in the log, but is not known to be true.
        alerts = frozenset(
            check.alert.name
            for (check, _), entry in self.announcer.book.entries.items()
            if entry.applies and not (snapshot.sensor.problem and check.undecided(snapshot))
        )
        return self._accounts.added_to(replace(snapshot, ledger=self.history.record.ledger, alerts=alerts))
