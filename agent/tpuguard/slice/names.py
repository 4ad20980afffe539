"""From what an operator typed to one job, and from a pod's name to its job. Pure.

A wanted job is a JobId in which an empty namespace or kind fits any.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence

from tpuguard.model.job import (
    DEPLOYMENT,
    JOB,
    JOBSET,
    LEADER_WORKER_SET,
    POD,
    RAY_CLUSTER,
    STATEFUL_SET,
    JobId,
)
from tpuguard.process.errors import SetupError

_RANDOM = "-[a-z0-9]{5}"
# What each controller puts after the job's name to name a pod.
_ENDINGS = {
    JOBSET: rf"-[a-z0-9-]+-\d+-\d+{_RANDOM}",
    JOB: rf"(-\d+)?{_RANDOM}",
    LEADER_WORKER_SET: r"-\d+(-\d+)?",
    RAY_CLUSTER: rf"-(head({_RANDOM})?|[a-z0-9-]+-worker{_RANDOM})",
    STATEFUL_SET: r"-\d+",
    DEPLOYMENT: rf"-[a-z0-9]{{6,10}}{_RANDOM}",
    POD: "",
}


def stem(pod: str) -> str:
    """A pod's name without its random end. Its replacement has the same one."""
    return re.sub(f"{_RANDOM}$", "", pod)


def family(pod_stem: str) -> str:
    """What the pods of one template have in common."""
    return re.sub(r"-\d+(?=-|$)", "-N", pod_stem)


def is_named_after(pod: str, job: JobId) -> bool:
    return job.kind in _ENDINGS and bool(re.fullmatch(re.escape(job.name) + _ENDINGS[job.kind], pod))


def fits(wanted: JobId, job: JobId) -> bool:
    return (
        wanted.name == job.name and wanted.kind in ("", job.kind) and wanted.namespace in ("", job.namespace)
    )


def choose(jobs: Collection[JobId]) -> JobId | None:
    """The one job among those that fit a name. A JobSet wins over other kinds."""
    choices = sorted({job for job in jobs if job.kind == JOBSET} or set(jobs))
    if len(choices) < 2:
        return next(iter(choices), None)
    name, kind = choices[0].name, choices[0].kind
    if all((job.kind, job.name) == (kind, name) for job in choices):
        spaces = ", ".join(job.namespace for job in choices[:20])
        raise SetupError(f"{name} is a {kind} in {spaces}. Choose one with --namespace.")
    raise SetupError(
        f"several jobs have that name. Choose one: {'; '.join(j.arguments for j in choices[:20])}"
    )


def some_of(nodes: Sequence[str]) -> str:
    if len(nodes) <= 2:
        return " and ".join(nodes)
    return f"{nodes[0]} and {len(nodes) - 1:,} more hosts"


def not_found(wanted: JobId, others: Iterable[JobId], where: str, advice: str) -> SetupError:
    def likeness(job: JobId) -> float:
        ours, theirs = wanted.name.lower(), job.name.lower()
        begins_alike = theirs.startswith(ours) or ours.startswith(theirs)
        return max(0.75 * begins_alike, difflib.SequenceMatcher(None, ours, theirs).ratio())

    scored = sorted((-likeness(job), job) for job in set(others))
    if near := [job.arguments for score, job in scored[:3] if -score >= 0.7]:
        advice = f"Did you mean: {'; '.join(near)}"
    return SetupError(f"no host has run a {wanted.kind or 'job'} named {wanted.name} {where}. {advice}")
