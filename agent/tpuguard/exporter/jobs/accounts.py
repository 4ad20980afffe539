"""The chips' time by use and by job, and the jobs' starts, from one snapshot after another."""

from dataclasses import replace

from tpuguard.exporter.alerts.of_jobs import stopped
from tpuguard.exporter.jobs.chip_time import ChipTime
from tpuguard.exporter.jobs.chip_use import Account, chip_use, shares_of
from tpuguard.exporter.jobs.phases import (
    JobAccount,
    Runs,
    Worker,
    first_runs,
    follow_runs,
    job_use,
    unshared_use,
)
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.latest import Clock
from tpuguard.model.state import Hold

# A new process's port is found in seconds. If it has given no duty cycle by now, it may never.
_INTERVALS_TO_ANSWER = 2


class Accounts:
    """One thread calls `update`, and any may call `added_to`."""

    def __init__(self, clock: Clock) -> None:
        self._by_use = ChipTime(clock, Account.unseen)
        self._by_job = ChipTime(clock, JobAccount.unseen)
        self._starts = ChipTime[Worker](clock)
        # None until jobs have first been seen.
        self._runs: Runs | None = None

    def update(self, snapshot: Snapshot) -> None:
        interval, host = snapshot.policy.interval, snapshot.node_name
        shares = shares_of(snapshot.look, snapshot.jobs, snapshot.cluster)
        self._by_use.update(chip_use(shares) or None, interval)

        pods, started = snapshot.cluster.last_pods, tuple[Worker, ...]()
        if snapshot.sees_jobs:
            self._runs = follow_runs(self._runs or first_runs(snapshot.jobs), shares, pods, host)
            started = self._runs.started
        else:
            shares = []
        runs = self._runs or Runs()
        rates = job_use(shares, runs, host, stopped(snapshot).keys(), _INTERVALS_TO_ANSWER * interval)
        is_seen = snapshot.sees_jobs and snapshot.cluster.pods is not None
        for account, chips in unshared_use(shares, runs, pods, is_seen=is_seen):
            rates[account] = rates.get(account, 0.0) + chips
        # A rate of 0 keeps the series for as long as its job is here. It begins only once the chips are
        # opened, so that a count that stays at 0 means a job that is older than its agent.
        workers = {run.worker: 0.0 for run in runs.runs.values() if run.processes}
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
