"""Latest values -> what is true now. Whatever has outlived its time is dropped here, and only here."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tpuguard.guard.ledger import Ledger, Tally
from tpuguard.model import (
    BackendTraits,
    DeviceState,
    Histogram,
    Hold,
    Latest,
    Look,
    Outcome,
    Policy,
    Quantity,
    RuntimeReport,
    Sample,
)


@dataclass(frozen=True)
class Sources:
    """What the slow sources last published."""

    runtime: Latest[RuntimeReport] | None = None
    # Thread -> the unexpected error that its last run ended in.
    faults: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    now: float
    policy: Policy
    backend: BackendTraits
    look: Look
    holds: frozenset[Hold]
    samples: tuple[Sample, ...]
    histograms: tuple[Histogram, ...]
    tally: Tally
    signals: Mapping[str, bool]
    reading_age: float | None
    next_read_in: float
    failure: tuple[Outcome, str] | None
    starved: tuple[float, frozenset[Hold]] | None
    vbar_agent_lost_at: float | None
    runtime_problem: str | None
    faults: Mapping[str, str]


def assemble(ledger: Ledger, sources: Sources, now: float) -> Snapshot:
    look, holds = ledger.gate.look, ledger.holds
    if Latest(look, look.time, ledger.policy.lifetime).at(now) is None:
        look = Look(now, blindness="the last look at the host is out of date")
        holds = holds & {Hold.PAUSED} | {Hold.BLIND}
    runtime = _runtime(sources, look, now)
    host_samples = [sample for latest in ledger.values.values() for sample in latest.at(now) or ()]
    return Snapshot(
        now=now,
        policy=ledger.policy,
        backend=ledger.backend,
        look=look,
        holds=holds,
        samples=(*host_samples, *_idle_zeros(ledger, look, holds), *(runtime.samples if runtime else ())),
        histograms=runtime.histograms if runtime else (),
        tally=ledger.tally,
        signals={
            "vbar_agent": look.vbar_agent is not None,
            "vbar_agent_memory": bool(look.vbar_agent and look.vbar_agent.memory),
            "runtime": bool(runtime and runtime.samples),
        },
        reading_age=None if ledger.last_good_at is None else now - ledger.last_good_at,
        next_read_in=max(0.0, ledger.pace.not_before - now),
        failure=ledger.failure,
        starved=ledger.starved,
        vbar_agent_lost_at=ledger.vbar_agent_lost_at,
        runtime_problem=runtime.problem if runtime else None,
        faults=sources.faults,
    )


def _runtime(sources: Sources, look: Look, now: float) -> RuntimeReport | None:
    report = sources.runtime.at(now) if sources.runtime else None
    return report if report and report.holders == look.holders else None


def _idle_zeros(ledger: Ledger, look: Look, holds: frozenset[Hold]) -> list[Sample]:
    """An idle host is not read, but chips that nobody can be using are known to be doing nothing."""
    if Hold.IDLE not in holds or Hold.SETTLING in holds:
        return []
    if any(device.state is not DeviceState.IDLE for device in look.devices):
        return []
    quantities = [q for q in ledger.backend.quantities if q.endswith("_ratio")] + [Quantity.DUTY_CYCLE_RATIO]
    return [Sample(quantity, chip, 0.0) for quantity in quantities for chip in range(look.layout.chips)]
