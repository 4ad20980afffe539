"""The vbar_control_agent process and its memory. Both are optional signals."""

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
        # The pids that could not be examined. They are tried again at every look.
        self._unread: set[int] = set()
        # The last read may have missed the process, or its end.
        self.unsure = False

    def read(self, now: float) -> VbarAgent | None:
        # A procfs that fails says nothing about the process, so it must not look like a crash.
        try:
            self._follow(now)
            self.unsure = bool(self._unread) and self._process is None
        except OSError:
            self.unsure = True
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
        pids, census = set(self._unread), self._census
        if now - self._lost_at <= LONGEST_RESTART or census.due(now):
            pids |= census.everyone(now) if census.everyone_due(now) else census.newcomers(now)
        agents, self._unread = [], set()
        for pid in pids:
            try:
                process = self._procfs.visible_process(pid)
                if process and process.name == VBAR_AGENT_NAME and not process.dying:
                    agents.append(process)
            except OSError:
                self._unread.add(pid)
        if agents:
            self._process = min(agents, key=lambda process: (process.start_time, process.pid))
            self._cgroup = find_memory_cgroup(self._host_root, self._process.pid)
            self._place = place_of(self._procfs.cgroup(self._process.pid))
