"""The vbar_control_agent process and its memory. Both are optional signals."""

import contextlib
import math
from pathlib import Path

from tpuguard.model.look import VbarAgent, place_of
from tpuguard.model.signatures import VBAR_AGENT_NAME
from tpuguard.sensor.host.census import Census
from tpuguard.sensor.host.cgroup import MemoryCgroup, find_memory_cgroup
from tpuguard.sensor.host.procfs import Process, Procfs

# The kubelet restarts a container within five minutes.
LONGEST_RESTART = 330.0


class VbarAgentWatch:
    """It rechecks the process that it has found, and searches only while it has none."""

    def __init__(self, host_root: Path, interval: float) -> None:
        self._host_root = host_root
        self._procfs = Procfs(host_root)
        self._census = Census(self._procfs, interval)
        self._process: Process | None = None
        self._cgroup: MemoryCgroup | None = None
        self._place = "", ""
        self._lost_at = -math.inf

    def read(self, now: float) -> VbarAgent | None:
        # A procfs that fails says nothing about the process, so it must not look like a crash.
        with contextlib.suppress(OSError):
            self._follow(now)
        if self._process is None:
            return None
        memory = self._cgroup.read() if self._cgroup else None
        return VbarAgent(self._process.pid, self._process.start_time, memory, self._place)

    def _follow(self, now: float) -> None:
        if known := self._process:
            current = self._procfs.process(known.pid)
            if current and current.start_time == known.start_time and not current.dying:
                return
            self._process, self._lost_at = None, now
        # One that has gone is expected back at any moment, and its return restarts the settle time.
        if now - self._lost_at > LONGEST_RESTART and not self._census.due(now):
            return
        pids = self._census.everyone(now) if self._census.everyone_due(now) else self._census.newcomers(now)
        agents = [process for pid in pids if (process := self._agent_at(pid))]
        if agents:
            self._process = min(agents, key=lambda process: (process.start_time, process.pid))
            self._cgroup = find_memory_cgroup(self._host_root, self._process.pid)
            self._place = place_of(self._procfs.cgroup(self._process.pid))

    def _agent_at(self, pid: int) -> Process | None:
        try:
            process = self._procfs.process(pid)
        except PermissionError:
            return None
        return process if process and process.name == VBAR_AGENT_NAME and not process.dying else None
