"""Whether Slurm still runs a job on this host. Each of a job's steps has a slurmstepd that names it."""

import re

from tpuguard.sensor.host import process_memory
from tpuguard.sensor.host.procfs import Procfs

_DEEPEST_ANCESTOR = 32
_STEP_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")


def has_ended(procfs: Procfs, pid: int, job: str) -> bool:
    """False unless that is sure. All of procfs is walked only for a process that has lost its step."""
    if _descends_from_a_step(procfs, pid):
        return False
    daemons = [p for p in map(procfs.visible_process, procfs.pids()) if p and p.name.startswith("slurm")]
    titles = [" ".join(process_memory.arguments(procfs, p.pid)) for p in daemons if p.name == "slurmstepd"]
    # Under cgroup v2 one slurmstepd only keeps the scope alive. A title that we cannot read may be the job's.
    jobs = [
        found[1] if (found := _STEP_TITLE.match(title)) else job
        for title in titles
        if "infinity" not in title
    ]
    return job not in jobs and any(each.name == "slurmd" for each in daemons)


def _descends_from_a_step(procfs: Procfs, pid: int) -> bool:
    for _ in range(_DEEPEST_ANCESTOR):
        if not (process := procfs.visible_process(pid)) or pid <= 1:
            return False
        if process.name == "slurmstepd":
            return True
        pid = process.parent
    return False
