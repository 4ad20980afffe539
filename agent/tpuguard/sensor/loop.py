"""Look, decide, read, look again."""

import random
import threading
from collections.abc import Callable

from tpuguard.model.latest import Clock, T
from tpuguard.model.look import Look
from tpuguard.model.samples import Outcome, ReadError
from tpuguard.model.state import Directions, Missing, Policy, Readings
from tpuguard.sensor import gate, readings
from tpuguard.sensor.backends import Backend
from tpuguard.sensor.gate import Wait
from tpuguard.sensor.readings import Attempt

OLD_LOOKS_TO_FAIL = 3
# Every backend has a deadline, and the longest is far shorter than this.
HUNG_AFTER = 120.0


class Loop:
    """Two threads drive it. One calls `watch` about once a second, so the host is followed even while a read
    hangs. The other waits for `due` and calls `take_turn`, and is the only one that ever reads.
    """

    def __init__(
        self,
        look: Callable[[], tuple[Look, Directions | Missing]],
        backend: Backend,
        policy: Policy,
        clock: Clock,
    ) -> None:
        self._take_look = look
        self._backend = backend
        self._clock = clock
        # Held for each look and for each change of `state`. Without it, a look that began before a read
        # ended could put back the pace from before that read.
        self._lock = threading.Lock()
        first = gate.start(*look(), policy, touches_vbar=backend.traits.touches_vbar)
        # Replaced whole and never changed, so other threads read it without the lock.
        self.state = first, Readings(sighted_at=first.look.time, vbar_agent_seen_at=first.look.time)
        # Only a hint that a turn is worth taking. The turn asks the gate again.
        self.due = threading.Event()
        self._turn_began: float | None = None
        self._old_looks_in_a_row = 0
        self.stopped = False

    @property
    def in_turn(self) -> bool:
        return self._turn_began is not None

    @property
    def read_hangs(self) -> bool:
        began = self._turn_began
        return began is not None and self._clock() - began > HUNG_AFTER

    def watch(self) -> None:
        with self._lock:
            latest = self._look()
            reasons = latest.reasons_at_the_look
            if reasons == {Wait.OBSERVE_ONLY}:
                self.state = gate.after_observed_turn(latest), readings.after_observed_turn(self.state[1])
        if not reasons:
            self.due.set()

    def until_next_look(self) -> float:
        latest = self.state[0]
        period, until_due = latest.policy.look_period, latest.not_before - self._clock()
        return until_due if 0 < until_due < period else period

    def take_turn(self) -> None:
        self._turn_began = self._clock()
        try:
            if attempt := self._attempt():
                with self._lock:
                    try:
                        self._look()
                    finally:
                        # Whatever happens, a read that was sent is paced.
                        self._record(attempt)
        finally:
            self._turn_began = None
            self.due.clear()

    def stop(self) -> None:
        """No look or read starts after this, so the node's lock may be let go."""
        self.stopped = True

    def _look(self) -> gate.Gate:
        before, so_far = self.state
        if self.stopped:
            return before
        after = gate.observe(before, *self._take_look())
        self.state = after, readings.after_look(so_far, before, after)
        return after

    def _attempt(self) -> Attempt | None:
        # Whatever is slow comes first, so that nothing lies between the last look and the request.
        started = self._clock()
        if error := _guarded(self._backend.prepare):
            return Attempt(self.state[0].epoch, started, self._clock(), error)
        with self._lock:
            permit = self._look()
        started = self._clock()
        reasons = gate.reasons(permit, started)
        if self.stopped or reasons - {Wait.OLD_LOOK}:
            return None
        self._old_looks_in_a_row = self._old_looks_in_a_row + 1 if reasons else 0
        if self._old_looks_in_a_row >= OLD_LOOKS_TO_FAIL:
            why = f"looks at the host take over {gate.OLDEST_LOOK}s, too long to trust"
            return Attempt(permit.epoch, started, started, ReadError(Outcome.ERROR, why))
        if reasons:
            return None
        result = _guarded(self._backend.read)
        return Attempt(permit.epoch, started, self._clock(), result)

    def _record(self, attempt: Attempt) -> None:
        latest, so_far = self.state
        outcome = Outcome.ERROR
        try:
            so_far, outcome = readings.after_read(so_far, attempt, latest, self._backend.traits)
        finally:
            mended, jitter = so_far.failure is None, random.random()
            self.state = gate.after_read(latest, outcome, attempt.ended, mended=mended, jitter=jitter), so_far


def _guarded(action: Callable[[], T]) -> T | ReadError:
    try:
        return action()
    except ReadError as error:
        return error
    except Exception as error:
        # A fault of our own, or a thread that gRPC could not start, must back off like any other.
        return ReadError(Outcome.ERROR, f"{type(error).__name__}: {error}")
