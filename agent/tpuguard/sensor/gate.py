"""The gate: every reason not to read, in one table, with no I/O, clock or thread.

The rules
---------
Chips are reset when a job opens or closes them, and a vBAR read must never land in a reset. So:

1. Read only while every chip has a live holder. An idle chip can be opened with no warning, whereas a dying
   holder shows in procfs before its chips are reset.
2. Any difference between two looks is a change. What it means does not matter: we wait out the settle time.
3. What we cannot see counts against reading. That goes for the host, and for a silent exporter.
4. The exporter's directions can only add reasons. No row of the table is lifted by them.
5. Reads are an interval apart, from the end of one to the start of the next, and further after failures.
   That holds for the node: a sensor reads only with the node's lock, and waits an interval after taking it.
6. A permit is good only for a moment after its look began.
7. A job that announces its close waits longer than that moment, so its sign stops every read that could meet
   the close. A sign is no change: it holds reads, and does nothing else.

How it is used
--------------
`start` makes a Gate, `observe` folds each look into it, and `after_read` each read. `reasons` goes through
RULES, and a read may start only if it finds none. sensor/loop.py reads on one thread, which asks right before
each read and records the read before it asks again, so no two reads are ever in flight.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from tpuguard.model.look import DeviceState, Lock, Look
from tpuguard.model.samples import Outcome
from tpuguard.model.state import Directions, Hold, Missing, PodState, Policy

# A look that is older when the read would start (we were descheduled, or stopped) permits nothing.
OLDEST_LOOK = 0.25
# A job waits 0.3 s between its sign and its close, so a sign counts for this long even if --settle is less.
SHORTEST_ANNOUNCEMENT = 1.0
# After a longer gap between looks (a stopped process, a migrated VM), a whole reset may have passed unseen.
LONGEST_GAP = 10.0
# A pod that has been starting or terminating for this long, and holds no chip, is stuck.
STUCK_POD_INTERVALS = 10
LONGEST_BACKOFF_INTERVALS = 20
JITTER_SHARE = 0.1


class Wait(StrEnum):
    """Reasons that are part of normal running, and so are not exported as holds."""

    INTERVAL = auto()
    OLD_LOOK = auto()
    NO_LOCK = auto()
    OBSERVE_ONLY = auto()


@dataclass(frozen=True)
class Gate:
    policy: Policy
    touches_vbar: bool
    # The latest look, and what the exporter had said when it was taken. `observe` replaces both.
    look: Look
    directions: Directions
    # Why `directions` are only a blank stand-in, if they are.
    exporter_problem: str | None
    # Each change on the host adds one, so that "did the host change since?" needs no clock.
    epoch: int = 0
    # Each change on the host moves this to a settle time later.
    settled_at: float = 0.0
    # Each close that a holder announces moves this to a settle time later.
    announced_until: float = 0.0
    # Each read moves this to an interval after its end, or further if `failures` in a row have failed.
    not_before: float = 0.0
    failures: int = 0

    @functools.cached_property
    def states(self) -> frozenset[DeviceState]:
        return frozenset(device.state for device in self.look.devices)

    @functools.cached_property
    def reasons_at_the_look(self) -> frozenset[Hold | Wait]:
        return reasons(self, self.look.time)

    @property
    def holds(self) -> frozenset[Hold]:
        return frozenset(reason for reason in self.reasons_at_the_look if isinstance(reason, Hold))


# Each row says when its reason applies. Only OLD_LOOK depends on the time now. The rest judge the look.
RULES: dict[Hold | Wait, Callable[[Gate, float], bool]] = {
    # The chips and their holders.
    Hold.NO_CHIPS: lambda gate, _: not gate.states and not gate.look.blindness,
    Hold.UNBOUND: lambda gate, _: bool(gate.states & {DeviceState.UNBOUND, DeviceState.MISSING}),
    Hold.IDLE: lambda gate, _: _waits_for_a_job(gate) and not _some_chip_is_held(gate),
    Hold.PARTLY_HELD: lambda gate, _: _waits_for_a_job(gate) and _some_chip_is_held(gate),
    Hold.HOLDER_EXITING: lambda gate, _: DeviceState.EXITING in gate.states,
    Hold.CLOSE_ANNOUNCED: lambda gate, _: gate.look.time < gate.announced_until or _exit_announced(gate.look),
    Hold.SETTLING: lambda gate, _: gate.look.time < gate.settled_at,
    Hold.BLIND: lambda gate, _: bool(gate.look.blindness),
    Wait.OLD_LOOK: lambda gate, now: now - gate.look.time > OLDEST_LOOK,
    # Signs that the vBAR agent is in trouble.
    Hold.CORRUPTION: lambda gate, _: _corruption_is_recent(gate),
    Hold.VBAR_AGENT_MEMORY: lambda gate, _: _vbar_agent_is_short_of_memory(gate),
    # The pace.
    Wait.INTERVAL: lambda gate, _: gate.look.time < gate.not_before,
    Hold.BACKOFF: lambda gate, _: gate.look.time < gate.not_before and gate.failures > 0,
    Hold.DUPLICATE_AGENT: lambda gate, _: gate.look.lock is Lock.TAKEN,
    Wait.NO_LOCK: lambda gate, _: gate.look.lock is not Lock.OURS and not _only_observes(gate),
    # The operator and the cluster.
    Wait.OBSERVE_ONLY: lambda gate, _: _only_observes(gate),
    Hold.PAUSED: lambda gate, _: gate.directions.paused,
    Hold.MAINTENANCE: lambda gate, _: gate.directions.maintenance,
    Hold.POD_CHANGING: lambda gate, _: any(_about_to_reset(pod, gate) for pod in gate.directions.pods or ()),
    Hold.NO_EXPORTER: lambda gate, _: gate.exporter_problem is not None,
}
# A backend that touches no vBAR cannot meet a reset, but what the plugin serves may be corrupt.
RULES_WITHOUT_VBAR = (
    *(Hold.CORRUPTION, Wait.INTERVAL, Hold.BACKOFF),
    *(Wait.OBSERVE_ONLY, Hold.PAUSED, Hold.NO_EXPORTER),
)


def reasons(gate: Gate, now: float) -> frozenset[Hold | Wait]:
    """Every reason why a read must not start now."""
    rows = RULES if gate.touches_vbar else RULES_WITHOUT_VBAR
    return frozenset(reason for reason in rows if RULES[reason](gate, now))


def start(look: Look, heard: Directions | Missing, policy: Policy, *, touches_vbar: bool) -> Gate:
    directions, problem = believed(heard, look.time, policy)
    look = _with_hidden_holder(look, directions)
    return Gate(policy, touches_vbar, look, directions, problem, settled_at=look.time + _first_wait(policy))


def observe(gate: Gate, look: Look, heard: Directions | Missing) -> Gate:
    directions, problem = believed(heard, look.time, gate.policy)
    look = _with_hidden_holder(look, directions)
    after = replace(gate, look=look, directions=directions, exporter_problem=problem)
    if _closes(look) - _closes(gate.look):
        after = replace(after, announced_until=look.time + max(gate.policy.settle, SHORTEST_ANNOUNCEMENT))
    if look.lock is Lock.OURS and gate.look.lock is not Lock.OURS:
        wait = _first_wait(gate.policy)
    elif _changed(gate.look, look):
        wait = gate.policy.settle
    else:
        return after
    return replace(after, epoch=gate.epoch + 1, settled_at=max(gate.settled_at, look.time + wait))


def after_read(gate: Gate, outcome: Outcome, ended: float, *, mended: bool, jitter: float) -> Gate:
    """`mended` says that no failure is outstanding. An empty answer is no failure, but mends none.

    `jitter` runs from 0 to 1. It only adds, and keeps a slice's hosts from retrying in step.
    """
    if outcome is Outcome.OK:
        failures, intervals = 0 if mended else gate.failures, 1.0
    else:
        # A race says nothing about the vBAR agent's health, and the settle time already waits it out.
        failures = gate.failures + (outcome is not Outcome.RACED)
        intervals = min(2**failures, LONGEST_BACKOFF_INTERVALS) + jitter * JITTER_SHARE
    return replace(gate, not_before=ended + intervals * gate.policy.interval, failures=failures)


def after_observed_turn(gate: Gate) -> Gate:
    """The read that observe-only left out is paced like a real one, so that their counts compare."""
    return replace(gate, not_before=gate.look.time + gate.policy.interval, failures=0)


def believed(heard: Directions | Missing, now: float, policy: Policy) -> tuple[Directions, str | None]:
    """The directions to follow, and why they cannot be relied on to be complete, if they cannot."""
    if isinstance(heard, Missing):
        return Directions(time=now, informed=False), heard.why
    if not -LONGEST_GAP <= now - heard.time <= policy.lifetime:
        why = f"the exporter has not written its file in the last {policy.lifetime:g}s"
        return replace(heard, informed=False, pods=None), why
    return heard, None if heard.informed else "the exporter is starting or has stopped"


def _first_wait(policy: Policy) -> float:
    # The agent before us may have read a moment ago, and we trust no record of it.
    return max(policy.settle, policy.interval)


def _changed(before: Look, after: Look) -> bool:
    return (
        before.devices != after.devices
        or before.vbar_agent != after.vbar_agent
        or before.corruption_at != after.corruption_at
        or bool(before.blindness) != bool(after.blindness)
        or after.time - before.time > LONGEST_GAP
    )


def _closes(look: Look) -> set[tuple[int, int]]:
    return {(holder.pid, holder.sign.close) for holder in look.holders if holder.sign and holder.sign.close}


def _exit_announced(look: Look) -> bool:
    return any(holder.sign and holder.sign.exiting for holder in look.holders)


def _only_observes(gate: Gate) -> bool:
    return gate.policy.observe_only or gate.directions.observe_only


def _with_hidden_holder(look: Look, directions: Directions) -> Look:
    running = any(pod.containers and not pod.changing for pod in directions.pods or ())
    if look.blindness or not running:
        return look
    if any(device.state is DeviceState.UNKNOWN and device.opens for device in look.devices):
        return replace(
            look, blindness="a TPU pod runs and a chip is enabled, but procfs shows no process using it"
        )
    return look


def _waits_for_a_job(gate: Gate) -> bool:
    some_unheld = bool(gate.states & {DeviceState.IDLE, DeviceState.UNKNOWN})
    return some_unheld and not gate.policy.allow_idle_reads and not gate.look.blindness


def _some_chip_is_held(gate: Gate) -> bool:
    return bool(gate.states & {DeviceState.HELD, DeviceState.EXITING})


def _corruption_is_recent(gate: Gate) -> bool:
    look = gate.look
    return look.corruption_at is not None and look.time - look.corruption_at < gate.policy.settle


def _vbar_agent_is_short_of_memory(gate: Gate) -> bool:
    memory = gate.look.vbar_agent.memory if gate.look.vbar_agent else None
    # Page cache can be reclaimed, so only anonymous memory brings a kill closer.
    return bool(memory and memory.limit and memory.anonymous > gate.policy.vbar_memory_ratio * memory.limit)


def _about_to_reset(pod: PodState, gate: Gate) -> bool:
    if (pod.terminating or pod.changing) and any(holder.in_pod(pod.uid) for holder in gate.look.holders):
        return True
    if not pod.changing or pod.unsteady_since is None:
        return False
    return gate.look.time - pod.unsteady_since < STUCK_POD_INTERVALS * gate.policy.interval
