"""How each run of a pod began and ended. An exit that follows an order to stop is no failure. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from tpuguard.kube.pod_events import DELETED, PENDING
from tpuguard.model.events import HEAD, INIT, SIDECAR, Kind
from tpuguard.slice import causes
from tpuguard.slice.causes import Part, Sign
from tpuguard.slice.fact import Fact
from tpuguard.slice.names import stem
from tpuguard.slice.survey import ENDS, MISSED_PROBE, Event

_STARTS = (Kind.POD_STARTED, Kind.JOB_START)
_EXITS = (Kind.POD_FAILED, Kind.POD_COMPLETED)
_BY_CODE = {0: causes.COMPLETED, 143: causes.STOPPED, 137: causes.KILLED}
_BY_REASON = {
    "OOMKilled": causes.OUT_OF_MEMORY,
    "Unknown": causes.REBOOTED,
    "StartError": causes.BLOCKED,
    "ContainerCannotRun": causes.BLOCKED,
}
# SIGILL, SIGBUS, SIGFPE and SIGSEGV. SIGABRT is left out, since JAX aborts on every host that loses a peer.
_FATAL_SIGNALS = (132, 135, 136, 139)
# The agent sees an end within this, and Kubernetes gives whole seconds.
_BLUR = timedelta(seconds=3)
# A process can close its chips this long before it exits, behind a barrier or a large teardown.
_SLOW_EXIT = timedelta(minutes=6)
# The kubelet gives one reason for several causes, and tells them apart only in words.
_BY_WORDS = {
    causes.STOPPED: {"failed (liveness|startup) probe": causes.PROBE_FAILED},
    causes.EVICTED: {
        "shutdown": causes.SHUTDOWN,
        "critical pod": causes.PREEMPTED,
        "exceed.* limit": causes.OVER_ITS_LIMIT,
    },
}


def of_pods(node: str, events: Sequence[Event]) -> Iterator[Fact]:
    """`events` are those of one job on one host, oldest first."""
    by_pod: dict[str, list[Event]] = defaultdict(list)
    for event in (each for each in events if each.kind in (*_STARTS, *ENDS, Kind.POD_BLOCKED)):
        by_pod[event.pod].append(event)
    starts = [event.time for event in events if event.kind == Kind.POD_STARTED or event.is_start]
    for event in (each for each in events if each.kind == MISSED_PROBE and each.role in ("", HEAD)):
        yield replace(_fact(causes.PROBE_MISSED, node, event), until=event.time)
    stems: set[str] = set()
    for pod, own in by_pod.items():
        # No agent records that a pod is pending, so a replacement that never ran shows only as it is stopped.
        # It was there before the order to do so was given.
        if stem(pod) in stems and all(event.reason == DELETED for event in own):
            yield replace(_fact(causes.PENDING, node, own[0]), onset=own[0].time - _BLUR, until=own[0].time)
        stems.add(stem(pod))
        main = [event for event in own if event.role in ("", HEAD) and event.kind != Kind.POD_BLOCKED]
        for run in _runs(main):
            for fact in _of_a_run(node, run):
                is_start = fact.sign in (causes.STARTED, causes.OPENED)
                yield (
                    fact
                    if is_start
                    else replace(fact, until=next((t for t in starts if t > fact.time), None))
                )
        yield from _before_the_start(node, own, starts)


def _fact(sign: Sign, node: str, event: Event, detail: str = "") -> Fact:
    last_words = event.detail.strip().rpartition("\n")[2][:300]
    text = f"{event.message} Its last words: {last_words}" if last_words else event.message
    return Fact(
        sign,
        node,
        text,
        event.time,
        None,
        event.namespace,
        event.pod,
        event.container,
        detail or event.reason,
    )


def _runs(events: Sequence[Event]) -> list[list[Event]]:
    runs: list[list[Event]] = [[]]
    over = False
    for event in events:
        if event.kind in _STARTS and over:
            runs.append([])
            over = False
        run = runs[-1]
        # A container can be back before the agent has seen the last one go.
        just_begun = len(runs) > 1 and len(run) == 1 and event.time - run[0].time < _BLUR
        if event.kind == Kind.JOB_END and just_begun and run[0].kind == Kind.POD_STARTED:
            runs[-2].append(event)
        else:
            run.append(event)
            over |= event.kind in ENDS
    return runs


def _of_a_run(node: str, run: Sequence[Event]) -> Iterator[Fact]:
    for event in (each for each in run if each.kind == Kind.POD_STARTED or each.is_start):
        yield _fact(causes.OPENED if event.is_start else causes.STARTED, node, event)
    began = next((event.time for event in run if event.kind == Kind.POD_STARTED), None)
    closed = next((event for event in run if event.kind == Kind.JOB_END), None)
    orders = [_order(node, event) for event in run if event.kind == Kind.POD_STOPPED]
    exits = [event for event in run if event.kind in _EXITS]
    own = [fact for event in exits if (fact := _exit(node, event, closed, orders, began))]
    yield from own
    # Deleting a pod that has ended by itself only tidies up.
    yield from (order for order in orders if not own or order.sign is not causes.STOPPED)
    if closed and not any(fact.time <= closed.time + _BLUR for fact in (*own, *orders)):
        yield _fact(causes.ENDED, node, closed)


def _order(node: str, event: Event) -> Fact:
    # Any other reason in a pod's status is one of the kubelet's many for refusing it.
    sign = causes.OF_STOPS.get(event.reason, causes.REFUSED)
    sign = next((s for words, s in _BY_WORDS.get(sign, {}).items() if re.search(words, event.message)), sign)
    cause = re.search(r"low on resource: [\w-]+|condition: \[?\w+\]?", event.message)
    return _fact(sign, node, event, cause[0] if cause else "")


def _sign_of_an_exit(event: Event) -> Sign:
    if event.reason in _BY_REASON:
        return _BY_REASON[event.reason]
    if event.exit_code in _FATAL_SIGNALS:
        return causes.SIGNAL
    return _BY_CODE.get(event.exit_code or 0, causes.FAILED)


def _obeyed(sign: Sign, onset: datetime, exited: datetime, orders: Sequence[Fact]) -> bool:
    """Whether the pod ended only because it was told to. It began to end at `onset`."""
    if not orders or sign is causes.REBOOTED:
        return False
    told_at = min(order.time for order in orders)
    if sign in (causes.OUT_OF_MEMORY, causes.SIGNAL):
        return told_at + _BLUR < onset
    if sign in (causes.STOPPED, causes.KILLED):
        # The kubelet gives its reason once the pod is dead. A deletion comes first, or only tidies up.
        return told_at <= exited or any(order.sign is not causes.STOPPED for order in orders)
    return told_at <= (exited if sign is causes.COMPLETED else min(onset, exited))


def _exit(
    node: str, event: Event, closed: Event | None, orders: Sequence[Fact], began: datetime | None
) -> Fact | None:
    """None if the pod only did as it was told."""
    sign, code, onset = _sign_of_an_exit(event), event.exit_code or 0, event.time
    lag = _BLUR if sign in (causes.STOPPED, causes.KILLED) else _SLOW_EXIT
    if closed and -_BLUR <= event.time - closed.time <= lag:
        onset = closed.time
    if _obeyed(sign, onset, event.time, orders):
        return None
    fact = _fact(sign, node, event, event.reason if sign is causes.BLOCKED else str(code))
    # A head that completes ends its job. It is not a worker that left early.
    fact = replace(fact, node="") if sign is causes.COMPLETED and event.role == HEAD else fact
    return replace(fact, onset=onset, lasted=(event.time - began).total_seconds() if began else None)


def _before_the_start(node: str, events: Sequence[Event], starts: Sequence[datetime]) -> Iterator[Fact]:
    """What kept the pod's main containers waiting, and what befell those beside them."""
    ran = [event.time for event in events if event.kind in (Kind.POD_STARTED, Kind.JOB_START, Kind.JOB_END)]
    stopped = [event.time for event in events if event.kind == Kind.POD_STOPPED]
    for event in events:
        if event.kind == Kind.POD_BLOCKED:
            sign = (
                causes.PENDING if event.reason == PENDING else causes.BLOCKED if node else causes.UNSCHEDULED
            )
            # A container beside a worker that runs holds nothing up.
            if (event.role == SIDECAR and ran) or _is_a_remount(event, events):
                continue
            why = event.message.partition("). ")[2][:200] if sign is causes.UNSCHEDULED else ""
            fact = _fact(sign, node, event, why.rstrip("."))
        elif (
            event.kind == Kind.POD_FAILED and event.role == INIT and not any(t <= event.time for t in stopped)
        ):
            fact = _fact(
                causes.INIT_FAILED, node, event, f"{event.container}: {event.reason}, code {event.exit_code}"
            )
        elif event.kind == Kind.POD_FAILED and event.role == SIDECAR and event.reason == "OOMKilled":
            fact = _fact(causes.SIDECAR_OUT_OF_MEMORY, node, event, event.container)
        else:
            continue
        # It is over once the pod runs, or once another has taken its place.
        later = (*ran, *(time for time in starts if stopped and time > stopped[0]))
        over = (
            event.time
            if fact.sign.part is Part.WEAK
            else min((t for t in later if t >= event.time), default=None)
        )
        yield replace(fact, until=over)


def _is_a_remount(event: Event, events: Sequence[Event]) -> bool:
    """The kubelet also reports a mount that fails under a running pod, or as one ends."""
    if event.reason != "FailedMount":
        return False
    marks = (e for e in reversed(events) if e.time <= event.time and e.kind in (*_STARTS, Kind.POD_STOPPED))
    last = next(marks, None)
    # After a stop, it is about the next pod of that name.
    return last is not None and last.kind in _STARTS
