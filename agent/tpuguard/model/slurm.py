"""The two places that name a process's Slurm job."""

import re

VARIABLE = "SLURM_JOB_ID"

_JOB_ID = "[1-9][0-9]{0,9}"
# cgroup v1, then v2. A host with several slurmd adds the node's name to either.
_JOB_CGROUP = re.compile(
    rf"/(?:slurm(?:_[^/\n]+)?/uid_[0-9]+|(?:[^/\n]+_)?slurmstepd\.scope)/job_({_JOB_ID})(?:/|$)", re.MULTILINE
)


def job_of_cgroup(cgroup: str) -> str:
    """Empty from Slurm 26.05, whose folder names are opaque."""
    match = _JOB_CGROUP.search(cgroup)
    return match[1] if match else ""


def job_of_variable(value: str) -> str:
    """The job chooses this text, and it becomes a label."""
    return value if re.fullmatch(_JOB_ID, value) else ""
