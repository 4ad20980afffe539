"""What an alert is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tpuguard.exporter.snapshot import Snapshot
from tpuguard.process.log import Severity


@dataclass(frozen=True)
class Finding:
    """An alert's message about one job, where the node may have several."""

    message: str
    workload: str


@dataclass(frozen=True, eq=False)
class Alert:
    name: str
    severity: Severity
    # The message while the alert applies, or one for each subject that it applies to.
    check: Callable[[Snapshot], str | Mapping[str, str | Finding] | None]
    action: str
    # What the log says when it resolves.
    over: str
    # A running total of the fault's occurrences, for summaries.
    count: Callable[[Snapshot], int] = lambda _: 0
    # While this is true the alert cannot be judged, and stays as it was.
    undecided: Callable[[Snapshot], object] = lambda snapshot: snapshot.sensor.problem
    # It stays firing until it has been clear for a while, from the first time and not only once it flaps.
    lingers: bool = False

    def findings(self, snapshot: Snapshot) -> Mapping[str, Finding]:
        found = self.check(snapshot)
        by_subject = {"": found} if isinstance(found, str) else found or {}
        return {
            subject: each if isinstance(each, Finding) else Finding(each, snapshot.workload_names)
            for subject, each in by_subject.items()
        }


def never(_: Snapshot) -> bool:
    return False
