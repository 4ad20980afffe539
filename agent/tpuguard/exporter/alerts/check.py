"""How an alert is judged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.alerts import Alert


@dataclass(frozen=True)
class Finding:
    message: str
    # The job that it is about. Without one, it concerns every job on the node.
    workload: str = ""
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

    def findings(self, snapshot: Snapshot) -> Mapping[str, Finding]:
        if not (found := self.find(snapshot)):
            return {}
        by_subject = found if isinstance(found, Mapping) else {"": found}
        findings = {key: Finding(each) if isinstance(each, str) else each for key, each in by_subject.items()}
        return {
            key: replace(f, workload=f.workload or snapshot.workload_names) for key, f in findings.items()
        }


def never(_: Snapshot) -> bool:
    return False
