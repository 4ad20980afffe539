"""The chips' time by use and by job, and the jobs' starts, from one snapshot after another."""

from dataclasses import replace

from tpuguard.exporter.alerts.of_jobs import stopped
from tpuguard.exporter.jobs.chip_time import ChipTime
from tpuguard.exporter.jobs.chip_use import Account, chip_use, shares_of
from tpuguard.exporter.jobs.phases import JobAccount, Runs, Worker, follow_runs, job_use, unseen_use
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.latest import Clock
from tpuguard.model.state import Hold

# A new process's port is found in seconds. If it has given no duty cycle by now, it may never.
_INTERVALS_TO_ANSWER = 2


class Accounts:
    """One thread calls `update`, and any may call `added_to`."""

    def __init__(self, clock: Clock) -> None:
        self._by_use = ChipTime[Account](clock)
        self._by_job = ChipTime[JobAccount](clock)
        self._starts = ChipTime[Worker](clock)
        self._runs = Runs()

    def update(self, snapshot: Snapshot) -> None:
        interval, host = snapshot.policy.interval, snapshot.node_name
        shares = shares_of(snapshot.look, snapshot.jobs, snapshot.cluster)
        self._by_use.update(chip_use(shares) or None, interval)

        if snapshot.sees_jobs:
            self._runs = follow_runs(
                self._runs, shares, host, was_watching=snapshot.watched_since < snapshot.now
            )
            rates = job_use(
                shares, self._runs, host, stopped(snapshot).keys(), _INTERVALS_TO_ANSWER * interval
            )
            started = self._runs.started
        else:
            rates, started = unseen_use(snapshot.cluster.pods or ()), ()
        # A rate of 0 keeps the series for as long as its job is here.
        workers = dict.fromkeys((run.worker for run in self._runs.runs.values()), 0.0)
        if Hold.DUPLICATE_AGENT in snapshot.holds:
            # The other agent on this node counts its jobs.
            rates, workers, started = {}, {}, ()
        self._by_job.update(rates, interval)
        self._starts.update(workers, interval, started)

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        return replace(
            snapshot,
            chip_seconds=self._by_use.totals(),
            job_seconds=self._by_job.totals(),
            job_starts=self._starts.totals(),
        )
