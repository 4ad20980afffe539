"""One spell of trouble in one attempt of a job, and the questions that the rules ask of it. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from statistics import median_low

from tpuguard.slice import causes
from tpuguard.slice.attempts import Attempt, is_an_end
from tpuguard.slice.causes import Cause, Part
from tpuguard.slice.fact import ALWAYS, NEVER, Fact
from tpuguard.slice.slices import in_step
from tpuguard.slice.survey import Host, Survey

# What is further apart than this belongs to different incidents.
INCIDENT_GAP = timedelta(minutes=5)
# An end is seen within a second, but processes that were all killed at once take some seconds to go.
CLEAR_LEAD = timedelta(seconds=10)
# Hosts look about once a second, so closer times than this have no known order.
SAME_MOMENT = timedelta(seconds=2)
# Workers do not wait longer than this for one that never joins, and a host is repaired within it.
LONGEST_WAIT = timedelta(minutes=30)
MINUTE = timedelta(minutes=1)
# JAX gives up a peer that it has not heard from for 100 s, and its processes then take a moment to end.
_HEARTBEAT_TIMEOUT = timedelta(seconds=100) + CLEAR_LEAD
# The exit code of SIGABRT, with which JAX ends a process that has lost a peer or timed out.
ABORTED = "134"


@dataclass(frozen=True)
class Outcome:
    cause: Cause
    # What decided it, the first first. Their hosts are suspects if it `blames`.
    facts: Sequence[Fact]
    blames: bool = False
    # Why no host can be blamed, if the facts alone do not show it.
    missing: str = ""


def may_have_gone_first(nodes: Sequence[str], errors: Sequence[Fact]) -> Outcome:
    why = f"nothing is on record of the pod on {nodes[0]}, which may have gone first"
    return Outcome(Cause.UNKNOWN, errors, missing=why)


@dataclass(frozen=True)
class Setting:
    """One job, or one slice, and all that is known of it."""

    survey: Survey
    hosts: Sequence[Host]
    # The facts that last, and so may bear on any attempt.
    states: Sequence[Fact]

    @cached_property
    def groups(self) -> Mapping[str, str]:
        return in_step(self.hosts)

    @cached_property
    def outages(self) -> Mapping[str, Sequence[datetime]]:
        """By node: each time that it stopped being ready, or was removed."""
        found: dict[str, list[datetime]] = {}
        for fact in self.states:
            if fact.sign in (causes.NOT_READY, causes.BRIEFLY_NOT_READY, causes.NODE_REMOVED):
                found.setdefault(fact.node, []).append(fact.time)
        return found

    @cached_property
    def is_busy(self) -> bool:
        """Whether every TPU host that answers has worked lately."""
        uses = [
            h.status.recent_use.get("tpu_duty_cycle_ratio") for h in self.hosts if h.status and h.has_chips
        ]
        return bool(uses) and all(use and max(use) > 0.1 for use in uses)

    @cached_property
    def running(self) -> set[str]:
        """The nodes on which the job runs now."""
        job, pods = self.survey.job, self.survey.pods or ()
        holding = (h for h in self.hosts if h.status and h.status.jobs)
        ours = {h.node for h in holding if not job or job in h.jobs[:1] or not h.jobs}
        return ours | {pod.node for pod in pods if pod.running}


@dataclass(frozen=True)
class Incident:
    setting: Setting
    attempt: Attempt
    # The harm to the job, oldest first. With none, the question is why the job is not running now.
    harm: Sequence[Fact]

    @cached_property
    def began(self) -> datetime:
        return self.harm[0].time if self.harm else self.setting.survey.time

    @cached_property
    def hosts(self) -> list[Host]:
        """The TPU hosts of the attempt. Another attempt may have run on another pool."""
        active, hosts = {fact.node for fact in self.attempt.facts if fact.pod}, self.setting.hosts
        pools = {host.pool for host in hosts if host.node in active and host.has_chips}
        return [host for host in hosts if host.has_chips and (host.pool in pools or host.gone or not pools)]

    @cached_property
    def on_node(self) -> Mapping[str, Sequence[Fact]]:
        """The attempt's facts, by node."""
        found: dict[str, list[Fact]] = {}
        for fact in self.attempt.facts:
            found.setdefault(fact.node, []).append(fact)
        return found

    @cached_property
    def size(self) -> int:
        """How many workers it has. A host can have several."""
        return max(len(self.hosts), len({fact.pod for fact in self.attempt.facts if fact.pod}), 1)

    @cached_property
    def left_at(self) -> Mapping[str, datetime]:
        """By node: when its pod first ended in this incident."""
        ends = (
            f for f in reversed(self.attempt.facts) if is_an_end(f) and f.end >= self.began - INCIDENT_GAP
        )
        return {fact.node: fact.time for fact in ends}

    @cached_property
    def unwatched(self) -> list[Host]:
        """The hosts that have an agent, and whose agent cannot tell what happened there as it began."""
        with_agents = (host for host in self.hosts if host.agent_pod)
        return [h for h in with_agents if not h.status or (h.history_since or ALWAYS) > self.began]

    def runs_on(self, node: str) -> bool:
        return self.attempt.end == NEVER and node in self.setting.running

    @cached_property
    def near(self) -> list[Fact]:
        """The facts that were true when it began, or shortly before, or that may have been noticed late."""
        return [fact for fact in dict.fromkeys((*self.harm, *self.setting.states)) if self._is_near(fact)]

    def _is_near(self, fact: Fact) -> bool:
        # What keeps a pod from starting has no effect once the pod has started.
        lingers = (
            timedelta() if Cause.NEVER_STARTED in (fact.sign.cause, fact.sign.if_alike) else INCIDENT_GAP
        )
        if fact.end < self.began - lingers or (fact.pod and fact.end <= self.attempt.start):
            return False
        if fact.time > self.began + timedelta(seconds=fact.sign.late) or self.was_mended(fact):
            return False
        if self._was_survived(fact):
            return False
        # What befalls a host after its own pod has ended did not end that pod. But a pod that a reboot cut
        # short is dated by the host's return, and may have been deleted meanwhile.
        was_cut_short = fact.sign is causes.REBOOTED and bool(fact.pod)
        blur = SAME_MOMENT if fact.sign.late else timedelta()
        return was_cut_short or fact.time <= self.left_at.get(fact.node, fact.time) + blur

    def _was_survived(self, fault: Fact) -> bool:
        """Whether a host's fault had passed so long before that a job it broke would have ended sooner."""
        if not (fault.sign.survivable and fault.sign.cause is Cause.HOST and self.harm):
            return False
        if fault.end >= self._worked_until - _HEARTBEAT_TIMEOUT:
            return False
        if fault.sign is causes.BRIEFLY_NOT_READY:
            return True
        return not (self._was_waiting or self.was_starting(fault) or self._failed_alone(fault.node))

    def _failed_alone(self, node: str) -> bool:
        """Whether it began with that host's error and no other, which is too rare to be chance."""
        return self.harm[0].node == node and [node] == [
            error.node for error in self.of(Part.ERROR) if error.time - self.began < CLEAR_LEAD
        ]

    @cached_property
    def _was_waiting(self) -> bool:
        """Whether it began with a time-out, which may come minutes after its cause, that names no host."""
        opening = self.harm[0]
        timed_out = opening.sign in (causes.HUNG, causes.SLICE_ERROR) or opening.detail == ABORTED
        named = (f for f in self.attempt.facts if f.sign is causes.NAMED and f.time >= self.began)
        return timed_out and not any(named)

    @cached_property
    def _worked_until(self) -> datetime:
        """Under Ray a failure ends the tasks, which let go of their chips, and any harm comes later."""
        return min((self.began, *self.left_at.values()))

    def was_starting(self, fault: Fact) -> bool:
        """Whether the job had yet to get going on that host when the fault came, and so could wait long."""
        facts = self.on_node.get(fault.node, ())
        steps = [f for f in facts if f.sign in (causes.STARTED, causes.OPENED) and f.time < self.began]
        # A process may have much to do before it opens its chips.
        takes = MINUTE if any(step.sign is causes.OPENED for step in steps) else LONGEST_WAIT
        return any(fault.time - takes < step.time for step in steps)

    def was_mended(self, fault: Fact) -> bool:
        """Whether a host's fault was over before the attempt got going, on that host and on most others."""
        if fault.pod or fault.sign.part is not Part.OWN or fault.sign.survivable or fault.sign.hurts:
            return False
        return fault.end < self.attempt.start or any(
            fault.node in times and fault.end < min(times[fault.node], usual) for times, usual in self._starts
        )

    @cached_property
    def _starts(self) -> list[tuple[dict[str, datetime], datetime]]:
        """For each step of starting that most hosts took: when each first did, and the median of that."""
        steps = map(self.first_times, (causes.STARTED, causes.OPENED))
        return [(times, median_low(times.values())) for times in steps if len(times) > len(self.hosts) / 2]

    def first_times(self, sign: causes.Sign) -> dict[str, datetime]:
        """By node: when it first showed that sign, if that was before the incident."""
        facts = reversed(self.attempt.facts)
        return {f.node: f.time for f in facts if f.sign is sign and f.time <= self.began}

    def of(self, part: Part) -> list[Fact]:
        """The first harm of that part in each place."""
        return one_each(fact for fact in self.harm if fact.sign.part is part)

    def are_many(self, alike: Sequence[Fact]) -> bool:
        """Whether so many had the same sign that it says nothing of any one."""
        count, sign = len(alike), alike[0].sign
        if sign.cause is causes.POD and sign.if_alike is not Cause.NEVER_STARTED:
            # The controller stops the rest within seconds, so few get to meet a bug that awaits them all.
            return count >= 3 or (count == 2 and self.size <= 4)
        return count > self.size / 2 and (count > 1 or sign.cause is causes.POD)


def one_each(facts: Iterable[Fact]) -> list[Fact]:
    """The first in each place. What a Node says and what its pod says are of one place."""
    first: dict[tuple[str, str], Fact] = {}
    nodes: set[str] = set()
    for fact in facts:
        is_told_of_its_node = fact.node and (
            (fact.node, "") in first or (not fact.pod and fact.node in nodes)
        )
        if not is_told_of_its_node:
            first.setdefault(fact.place, fact)
            nodes.add(fact.node)
    return list(first.values())
