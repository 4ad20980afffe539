"""How an alert is judged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.alerts import Alert
from tpuguard.model.job import JobId


@dataclass(frozen=True)
class Finding:
    message: str
    # The job that it is about. Without one, it concerns every job on the node.
    workload: str = ""
    job: JobId | None = None
    # Further keys of its log line, so that no program has to read the message.
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Check:
    alert: Alert
    # What is found while the alert applies, or what is found of each subject that it applies to.
    find: Callable[[Snapshot], str | Finding | Mapping[str, str | Finding] | None]
    # A running total of the fault's occurrences, for summaries.
    count: Callable[[Snapshot], int] = lambda _: 0
    # While this is true the alert cannot be judged, and stays as it was.
    undecided: Callable[[Snapshot], object] = lambda snapshot: snapshot.sensor.problem
    # After a restart of either half, whether finding nothing means that the alert is over. It is given how
    # long we have been watching since. Without it, that must be long enough for the alert to fire afresh.
    relearned: Callable[[Snapshot, float], bool] | None = None

    def may_clear(self, applied_at: float, snapshot: Snapshot) -> bool:
        needs_the_host, policy = self.undecided is not never, snapshot.policy
        # Without /proc or /sys a fault is merely out of sight.
        if needs_the_host and snapshot.look.unreadable:
            return False
        since = snapshot.watched_since if needs_the_host else snapshot.started_at
        if applied_at >= since:
            return True
        if self.relearned:
            return self.relearned(snapshot, snapshot.now - since)
        return snapshot.now - since >= policy.settle + (self.alert.delay_intervals + 2) * policy.interval

    def findings(self, snapshot: Snapshot) -> Mapping[str, Finding]:
        if not (found := self.find(snapshot)):
            return {}
        by_subject = found if isinstance(found, Mapping) else {"": found}
        return {key: _about_the_node(each, snapshot) for key, each in by_subject.items()}


def _about_the_node(found: str | Finding, snapshot: Snapshot) -> Finding:
    finding = Finding(found) if isinstance(found, str) else found
    if finding.workload:
        return finding
    jobs = {workload.job for workload in snapshot.workloads}
    return replace(finding, workload=snapshot.workload_names, job=jobs.pop() if len(jobs) == 1 else None)


def at_once(_snapshot: Snapshot, _watched_for: float) -> bool:
    return True


def never(_: Snapshot) -> bool:
    return False
