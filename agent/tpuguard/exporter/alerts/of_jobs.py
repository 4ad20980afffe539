"""Alerts that a job is in trouble. They say nothing against the host."""

from collections.abc import Callable

from tpuguard.exporter.alerts.check import Check, Finding
from tpuguard.exporter.jobs.table import Fact
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model import alerts
from tpuguard.model.look import Halt
from tpuguard.model.state import Hold

# How long each must last, in intervals. A large job takes minutes to dump its core.
_HALTS = {
    Halt.STOPPED: (alerts.JOB_STOPPED.delay_intervals, "has been stopped, by a signal or a debugger,"),
    Halt.IN_KERNEL: (4, "has been stuck in the kernel (state D)"),
    Halt.EXITING: (10, "has been exiting, with its chips still open,"),
}


def _runtime_error(fact: Fact, words: str) -> Callable[[Snapshot], dict[str, Finding]]:
    return lambda snapshot: {
        result.job.name: Finding(
            f"The runtime of {result.job.name} reports {words}: {text}",
            result.job.name,
            result.job.workload.job,
        )
        for result in snapshot.jobs
        if (text := result.errors.get(fact))
    }


def stopped(snapshot: Snapshot) -> dict[str, Finding]:
    found = {}
    for job, part in ((result.job, part) for result in snapshot.jobs for part in result.job.parts):
        if part.holder and part.details and part.details.halt:
            halt, since = part.details.halt
            intervals, words = _HALTS[halt]
            if (seconds := snapshot.now - since) >= intervals * snapshot.policy.interval:
                text = f"Process {part.holder.pid} ({part.holder.name}) {words} for {seconds:.0f}s."
                found[job.name] = Finding(text, job.name, job.workload.job)
    return found


def _runtime_unavailable(snapshot: Snapshot) -> str | None:
    if snapshot.backend.made_up or Hold.PAUSED in snapshot.holds or not snapshot.look.holders:
        return None
    # A job that has only just started has no port yet, and one that is ending has none any more.
    lacking = [
        f"{result.job.name}: {result.problem}"
        for result in snapshot.jobs
        if result.problem and result.age >= snapshot.policy.settle and result.job.running
    ]
    return f"No duty cycle or HBM bytes from {'; '.join(lacking)}." if lacking else None


JOB_CHECKS = (
    Check(alerts.JOB_HUNG, _runtime_error(Fact.HANG, "a hang")),
    Check(alerts.SLICE_ERROR, _runtime_error(Fact.SLICE_ERROR, "an error of its slice")),
    Check(alerts.JOB_STOPPED, stopped),
    Check(alerts.RUNTIME_UNAVAILABLE, _runtime_unavailable),
)
