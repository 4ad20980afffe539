"""What to believe of each read, for how long, and what to count. No I/O, clock or thread.

Nothing here decides whether to read. That is gate.py.
"""

from dataclasses import dataclass, replace

from tpuguard.model.latest import Latest
from tpuguard.model.look import Device
from tpuguard.model.samples import Outcome, ReadError, Reading
from tpuguard.model.state import DURATION_BOUNDS, BackendTraits, Hold, Readings, VbarAgentEnd
from tpuguard.model.validation import validate
from tpuguard.sensor.gate import Gate

# The exporter takes each within a second, so more than one is needed only while it is down.
KEPT_ENDS = 16
# After these, the values before them are suspect too. Mere silence lets them run out their time.
_WITHDRAWING = {Outcome.CHECKSUM, Outcome.INVALID, Outcome.RACED}


@dataclass(frozen=True)
class Attempt:
    # The gate's epoch when the read was permitted.
    epoch: int
    started: float
    ended: float
    result: Reading | ReadError


def after_look(readings: Readings, before: Gate, after: Gate) -> Readings:
    look, holds, tally = after.look, before.holds, readings.tally
    if holds:
        spent = {hold: tally.held_seconds.get(hold, 0.0) + look.time - before.look.time for hold in holds}
        tally = replace(tally, held_seconds={**tally.held_seconds, **spent})
    memory = look.vbar_agent and look.vbar_agent.memory
    if memory and memory.working_set > (tally.vbar_agent_peak_bytes or 0):
        tally = replace(tally, vbar_agent_peak_bytes=memory.working_set)
    seen_at = readings.sighted_at if before.look.vbar_agent_unknown else before.look.time
    readings = replace(
        readings,
        tally=tally,
        # An idle host is not read, so no good read would ever clear a failure.
        failure=None if Hold.IDLE in holds and Hold.SETTLING not in holds else readings.failure,
        starved=_starved(readings, before, after),
        vbar_agent_seen_at=look.time if look.vbar_agent or look.blindness else readings.vbar_agent_seen_at,
        sighted_at=readings.sighted_at if look.blindness else look.time,
    )
    return readings if after.epoch == before.epoch else _after_change(readings, before, after, seen_at)


def after_read(
    readings: Readings, attempt: Attempt, gate: Gate, backend: BackendTraits
) -> tuple[Readings, Outcome]:
    """`gate` must have seen the look that follows the read, which is what reveals a race."""
    try:
        readings, outcome = _accept(readings, attempt, gate, backend), Outcome.OK
    except ReadError as error:
        outcome = error.outcome
        if outcome is not Outcome.RACED:
            readings = replace(readings, failure=(outcome, str(error)))
        if outcome in _WITHDRAWING:
            readings = replace(readings, values={}, reply=None, relayed=None)
    tally, duration = readings.tally, attempt.ended - attempt.started
    bucket = sum(duration > bound for bound in DURATION_BOUNDS)
    tally = replace(
        tally,
        reads={**tally.reads, outcome: tally.reads[outcome] + 1},
        durations=tuple(count + (each == bucket) for each, count in enumerate(tally.durations)),
        read_seconds=tally.read_seconds + duration,
    )
    return replace(readings, tally=tally), outcome


def after_observed_turn(readings: Readings) -> Readings:
    """Count the read that observe-only left out."""
    tally = replace(readings.tally, observed_reads=readings.tally.observed_reads + 1)
    return replace(readings, tally=tally, starved=None)


def _accept(readings: Readings, attempt: Attempt, gate: Gate, backend: BackendTraits) -> Readings:
    reading = attempt.result
    if isinstance(reading, ReadError):
        raise reading
    if attempt.epoch != gate.epoch:
        raise ReadError(Outcome.RACED, "the host changed during the read")
    samples, pins = validate(reading, gate.look.layout, readings.pins)
    lifetime = gate.policy.lifetime * backend.turns
    fresh = {
        quantity: Latest(tuple(s for s in samples if s.quantity is quantity), attempt.ended, lifetime)
        for quantity in reading.covers
    }
    relayed = Latest(reading.relayed, attempt.ended, lifetime) if reading.relayed else None
    readings = replace(readings, values={**readings.values, **fresh}, relayed=relayed)
    if not samples and not relayed:
        return readings
    return replace(
        readings,
        pins=pins,
        reply=Latest(reading.reply, attempt.ended, lifetime) if reading.reply else None,
        last_good_at=attempt.ended,
        failure=None,
        starved=None,
    )


def _after_change(readings: Readings, before: Gate, after: Gate, seen_at: float) -> Readings:
    """`seen_at` is a time, as late as is known, at which the vBAR agent of `before` was still running."""
    look, tally = after.look, readings.tally
    earlier = {device.address: device for device in before.look.devices}
    resets = sum(_resets(earlier.get(device.address, device), device) for device in look.devices)
    gone = before.look.vbar_agent
    ended = [VbarAgentEnd(gone, seen_at, look.time)] if gone and gone != look.vbar_agent else []
    exits = tally.vbar_agent_exits + len(ended)
    return replace(
        readings,
        # They describe a host that is no longer there, perhaps another job.
        values={},
        reply=None,
        relayed=None,
        vbar_agent_ends=(*readings.vbar_agent_ends, *ended)[-KEPT_ENDS:],
        tally=replace(
            tally,
            resets=tally.resets + resets,
            vbar_agent_exits=exits,
            vbar_agent_restarts=exits if look.vbar_agent else tally.vbar_agent_restarts,
        ),
    )


def _resets(before: Device, after: Device) -> int:
    if before.reset_count is None or after.reset_count is None:
        return int(before.opens != after.opens)
    return max(0, after.reset_count - before.reset_count)


def _starved(readings: Readings, before: Gate, after: Gate) -> tuple[float, frozenset[Hold]] | None:
    look = after.look
    # An enabled chip may have a job that we cannot see.
    hidden = any(device.suspect or (look.blindness and device.opens) for device in look.devices)
    if not look.holders and not hidden:
        return None
    if not before.holds:
        # Backoff lifts for the moment of each failing read.
        return readings.starved if before.failures else None
    return (readings.starved[0] if readings.starved else look.time), before.holds
