"""One timeline for all hosts, with the same event on many of them folded into one line. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from tpuguard.kube.pod_events import PENDING
from tpuguard.model.alerts import RUNTIME_UNAVAILABLE, VBAR_AGENT_CRASHED
from tpuguard.model.events import Kind
from tpuguard.model.job import JobId
from tpuguard.model.state import Hold
from tpuguard.slice.slices import name_of
from tpuguard.slice.survey import Event, Host

# Hosts ask their jobs every 30 s, so they may notice one thing that far apart.
FOLD_SECONDS = 35.0
# A crash is seen within a second, and the order of crashes matters.
CRASH_FOLD_SECONDS = 2.0
# Every job causes these as it starts and ends.
_USUAL_HOLDS = {Hold.SETTLING, Hold.IDLE, Hold.PARTLY_HELD, Hold.HOLDER_EXITING, Hold.POD_CHANGING}
_USUAL_HOLDS |= {Hold.NO_EXPORTER, Hold.CLOSE_ANNOUNCED}


@dataclass
class Line:
    """`message` is the first host's. `nodes` is a set that keeps the order in which they had the event."""

    time: datetime
    until: datetime
    slice: str
    kind: str
    subject: str
    message: str
    routine: bool
    nodes: dict[str, None]
    count: int = 0
    # Some of the events had another message.
    varied: bool = False
    # New agents found the job running, so it did not start then.
    found_running: bool = False


def is_routine(event: Event) -> bool:
    if event.kind == Kind.HOLD:
        return set(event.subject.split()) <= _USUAL_HOLDS
    # The crash has an event of its own, with more in it.
    usual_alert = event.subject in (RUNTIME_UNAVAILABLE.name, VBAR_AGENT_CRASHED.name)
    return (
        usual_alert or event.kind in (Kind.RESET, Kind.STARTED, Kind.POD_STARTED) or event.reason == PENDING
    )


def timeline(slices: Mapping[str, Sequence[Host]], job: JobId | None) -> list[Line]:
    lines = []
    for name, hosts in slices.items():
        latest: dict[tuple[object, ...], Line] = {}
        for event, node in sorted(((e, h.node) for h in hosts for e in h.events), key=lambda p: p[0].time):
            # Pods have different names, and still start and end together.
            of_a_pod = event.kind.startswith(("job_", "pod_"))
            subject = name_of(event.job) if of_a_pod and event.job else event.subject
            key = (
                event.kind,
                event.job if of_a_pod else subject,
                event.is_start,
                event.reason,
                event.exit_code,
            )
            line = latest.get(key)
            within = CRASH_FOLD_SECONDS if event.kind == "vbar_agent_crash" else FOLD_SECONDS
            if not line or (event.time - line.until).total_seconds() > within:
                # The fate of a host's other jobs would be taken for this one's.
                routine = is_routine(event) or bool(of_a_pod and job and event.job not in (None, job))
                line = Line(event.time, event.time, name, event.kind, subject, event.message, routine, {})
                line.found_running = event.kind == "job_start" and not event.is_start
                lines.append(line)
                latest[key] = line
            line.until, line.count = event.time, line.count + event.count
            if node:
                line.nodes[node] = None
            line.varied |= event.message != line.message
    return sorted(lines, key=lambda line: line.time)
