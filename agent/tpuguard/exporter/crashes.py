"""Whether each end of the vBAR agent was a crash. Pure.

The sensor sees the process end, and closes the gate at once. Kubernetes says why a few seconds later, so
an end waits here until one of these rows applies to its pod and container:

    killed for memory, or ended by a fault's signal     a crash, even in a pod that is being stopped
    the kubelet has started the container again         a crash
    there is no cluster to ask                          a crash
    the pod is gone                                     no crash
    VERDICT_SECONDS have passed                         a crash, unless the pod or the node is being stopped

A pod is marked for deletion before its containers are stopped. So if Kubernetes showed a failure while the
pod had no such mark, a later deletion excuses nothing. A new exporter also waits while the API server's first
answer is awaited.
"""

import os
from dataclasses import dataclass, field, replace

from tpuguard.kube.cluster import Cluster, Container, Pod
from tpuguard.model.look import Memory, VbarAgent
from tpuguard.model.state import Report, VbarAgentEnd

VERDICT_SECONDS = 9.0
# A process that is sent SIGTERM ends with one of these.
_ORDERLY_CODES = (0, 143)
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Run:
    """One process of the vBAR agent, with its pod and container once those are known."""

    process: VbarAgent
    pod_uid: str = ""
    container_id: str = ""
    # Kubernetes has shown that it failed, at a time when nobody was stopping its pod.
    failed_unasked: bool = False


@dataclass(frozen=True)
class End:
    run: Run
    # It ended between these two times, which are a look apart unless nobody was looking.
    earliest: float
    time: float
    noticed_at: float
    # How Kubernetes says that it ended, once it has said.
    reason: str = ""

    @property
    def memory(self) -> Memory | None:
        return self.run.process.memory


@dataclass(frozen=True)
class Ledger:
    """It is saved with the history, so that no end is lost or judged twice when either half restarts."""

    # The process that the last report showed, and when that was.
    running: Run | None = None
    seen_at: float = field(default=0.0, compare=False)
    # The sensor's start time, and how many of that sensor's ends have been taken.
    taken: tuple[float, int] | None = None
    waiting: tuple[End, ...] = ()
    crashes: int = 0
    # The latest crash, when it was counted, and whether the vBAR agent has ended in an orderly way since.
    last_crash: End | None = None
    counted_at: float = 0.0
    stopped_since: bool = False


def follow(ledger: Ledger, report: Report | None, cluster: Cluster, now: float) -> tuple[Ledger, list[End]]:
    """Returns the new crashes too. `report` is None while the sensor is down."""
    if report:
        ledger = _with_new_ends(ledger, report, cluster, now)
    waiting, crashes = list[End](), list[End]()
    for each in ledger.waiting:
        end = _with_reason(replace(each, run=_with_failure(_placed(each.run, cluster), cluster)), cluster)
        if (crashed := _crashed(end, cluster, now)) is None:
            waiting.append(end)
        elif crashed:
            crashes.append(end)
            ledger = replace(ledger, last_crash=end, counted_at=now, stopped_since=False)
        else:
            ledger = replace(ledger, stopped_since=True)
    return replace(
        ledger,
        # Kubernetes may tell of an end before the sensor does.
        running=ledger.running and _with_failure(ledger.running, cluster),
        waiting=tuple(waiting),
        crashes=ledger.crashes + len(crashes),
        last_crash=ledger.last_crash and _with_reason(ledger.last_crash, cluster),
    ), crashes


def _crashed(end: End, cluster: Cluster, now: float) -> bool | None:
    pod, container = _where(end.run, cluster)
    ended = container and container.end_of(end.run.container_id)
    if (ended and ended.by_a_fault) or not cluster.watched:
        return True
    # The kubelet restarts nothing in a pod that it is stopping.
    if container and container.id not in ("", end.run.container_id):
        return True
    gone = bool(end.run.pod_uid) and cluster.pods is not None and pod not in cluster.pods
    if gone and not end.run.failed_unasked:
        return False
    if cluster.awaited or now - end.noticed_at < VERDICT_SECONDS:
        return None
    pod_stopped = pod and (pod.terminating or pod.finished) and not end.run.failed_unasked
    return not (cluster.node_is_stopping or pod_stopped)


def _with_new_ends(ledger: Ledger, report: Report, cluster: Cluster, now: float) -> Ledger:
    look, readings, running = report.look, report.readings, ledger.running
    exits = readings.tally.vbar_agent_exits
    # With no ledger, the sensor's earlier ends have been judged already, or lie in a stated gap.
    sensor, taken = ledger.taken or (report.started_at, exits)
    new = exits - taken if sensor == report.started_at else exits
    ends = list(readings.vbar_agent_ends[-new:] if new > 0 else ())
    shown = [*(end.process for end in ends), look.vbar_agent]
    # A sensor that is blind may have yet to find the process.
    sure = look.vbar_agent or ends or not (look.blindness or look.vbar_agent_unknown)
    if running and running.process not in shown and sure:
        ends.insert(0, VbarAgentEnd(running.process, ledger.seen_at, _unseen_until(ledger, report, shown[0])))
    waiting = list(ledger.waiting)
    for end in ends:
        run = running if running and running.process == end.process else Run(end.process)
        waiting.append(End(_placed(replace(run, process=end.process), cluster), end.earliest, end.time, now))
        running = None if run is running else running
    ledger = replace(ledger, running=running, taken=(report.started_at, exits), waiting=tuple(waiting))
    if not look.vbar_agent:
        return ledger
    run = _placed(replace(running, process=look.vbar_agent) if running else Run(look.vbar_agent), cluster)
    seen_at = readings.sighted_at if look.vbar_agent_unknown else look.time
    return replace(ledger, running=_presumed(run, ledger, cluster), seen_at=seen_at)


def _unseen_until(ledger: Ledger, report: Report, successor: VbarAgent | None) -> float:
    """The latest time at which a process that ended between two sensors can have done so."""
    # The new sensor's start is no bound, because it may have been blind at first.
    latest = max(ledger.seen_at, report.look.time)
    born = successor.start_time / _TICKS_PER_SECOND if successor and successor.pid else latest
    return born if ledger.seen_at < born < latest else latest


def _placed(run: Run, cluster: Cluster) -> Run:
    """A control group names the pod and the container exactly, whatever the API has said so far."""
    uid, container_id = run.process.place
    if container_id and not uid:
        uid = next((pod.uid for pod in cluster.last_pods if pod.container_of(container_id)), run.pod_uid)
    return replace(run, pod_uid=uid, container_id=container_id) if container_id else run


def _presumed(run: Run, ledger: Ledger, cluster: Cluster) -> Run:
    """Where the control group says nothing, it is the running container that has not been seen to end."""
    found = cluster.vbar_container
    ended = {end.run.container_id for end in (*ledger.waiting, ledger.last_crash) if end}
    if run.container_id or not found or not found[1].running or found[1].id in ended:
        return run
    return replace(run, pod_uid=found[0].uid, container_id=found[1].id)


def _where(run: Run, cluster: Cluster) -> tuple[Pod | None, Container | None]:
    pod = next((pod for pod in (*cluster.last_pods, *cluster.deleted_pods) if pod.uid == run.pod_uid), None)
    return pod, pod.vbar_container if pod else None


def _with_failure(run: Run, cluster: Cluster) -> Run:
    pod, container = _where(run, cluster)
    if not pod or not container or pod.terminating:
        return run
    # The kubelet stops a pod without marking it when it evicts it or shuts down. The pod then finishes.
    codes = (each.code for each in container.exits if each.container_id == run.container_id)
    return replace(run, failed_unasked=not pod.finished and any(code not in _ORDERLY_CODES for code in codes))


def _with_reason(end: End, cluster: Cluster) -> End:
    container = _where(end.run, cluster)[1]
    ended = container and container.end_of(end.run.container_id)
    return replace(end, reason=ended.reason) if ended else end
