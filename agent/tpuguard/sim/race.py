"""The demo: the same jobs and the same collectors on two simulated hosts, of which one has tpuguard.

The jobs are files in the simulated procfs, so the simulator gives tpuguard-job's sign for them. The wait
after that sign is not sped up, because a read's permit is not.
"""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tpuguard.model.collectors import ADDRESS_VARIABLE
from tpuguard.model.settings import Endpoint, Settings
from tpuguard.run import Agent
from tpuguard.sim.collector_process import CollectorProcess, has_job_package, write_stand_ins
from tpuguard.sim.host import ANNOUNCE_SECONDS, Job, Script, SimHost
from tpuguard.sim.journal import Journal, Read
from tpuguard.sim.node import SimNode
from tpuguard.sim.sdk import tensorcore_rows
from tpuguard.sim.usual import PLUGIN_INTERVAL, USUAL, Place

SPEED = 60
CHIPS = 4
# Longer than the real 0.1 s, so that half a minute is enough to see collisions.
RESET_SECONDS = 0.5
JOB_MEMORY_GIB = 64
# The other jobs close their chips in order.
CRASH_EVERY = 3
# The agent's requests are empty, as real ones are.
AGENT = ""


class Score(Journal):
    """One host's counts, by program. Its vBAR agent counts the reads, whatever a collector thinks it did.

    Of a collector's `polls`, `samples` are those made while a job worked, and `with_values` those of them
    that had the chips' true values. The plugin's reads do not pass the vBAR agent, so they are kept apart.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.requests, self.in_reset = Counter[str](), Counter[str]()
        self.polls, self.samples, self.with_values = Counter[str](), Counter[str](), Counter[str]()
        self.crashes = self.plugin_reads = self.plugin_in_reset = 0
        self.closes = self.announced_closes = 0

    def record(self, read: Read) -> None:
        with self._lock:
            self.requests[read.client] += 1
            self.in_reset[read.client] += read.met_reset
            self.crashes += read.crashed


class Lane:
    """One host. `jobs` moves its `phase`, and the job's own collectors run only while a job does."""

    def __init__(self, root: Path, *, announces: bool) -> None:
        self._announces = announces
        host = SimHost(root, chips=CHIPS, reset_seconds=RESET_SECONDS)
        host.journal = self.score = Score(root)
        self.node = SimNode(host, CHIPS, restart_seconds=20 / SPEED)
        self.node.vbar.read_seconds = 0.02 / SPEED
        self.phase = "idle"

    def jobs(self) -> Script:
        host, chance = self.node.host, random.Random(1)
        for number in itertools.count(1):
            self.phase = "idle"
            yield chance.uniform(15, 30)
            self.phase, job = "starting", host.new_job()
            if self._announces:
                host.install_package(job)
            yield from host.open(job)
            self.phase = "running"
            yield chance.uniform(150, 260)
            if number % CRASH_EVERY:
                yield from self._close(job)
            else:
                self.phase = "crashing"
                yield from host.crash(job, memory_gib=JOB_MEMORY_GIB)

    def _close(self, job: Job) -> Script:
        host = self.node.host
        self.phase = "announcing" if self._announces else "ending"
        # The wait must outlast a read's permit, which is in real time. So it is not sped up either.
        for seconds in host.announce(job) if self._announces else [ANNOUNCE_SECONDS]:
            yield seconds * SPEED
        self.phase = "closing"
        self.score.closes += 1
        self.score.announced_closes += self._announces
        yield from host.close(job)
        job.process.remove()

    def poll(self, process: CollectorProcess) -> Script:
        collector, true_rows = process.collector, tensorcore_rows(self.node.vbar.reply)
        while True:
            phase = self.phase
            if phase not in ("idle", "crashing") or collector.place is Place.NODE:
                sample = process.sample()
                self.score.polls[collector.program] += 1
                if phase == self.phase == "running":
                    self.score.samples[collector.program] += 1
                    self.score.with_values[collector.program] += all(rows == true_rows for rows in sample)
            yield collector.interval


class Race:
    """Everything is started when it is made, and `playing` sets it going."""

    def __init__(self, folder: Path, listen: Endpoint, stack: contextlib.ExitStack) -> None:
        self.before = Lane(folder / "before", announces=False)
        self.after = Lane(folder / "after", announces=has_job_package())
        self.lanes = self.before, self.after
        for lane in self.lanes:
            stack.callback(lane.node.close)
        self._gateway = f"unix://{folder}/gateway.sock"
        settings = Settings(
            host_root=self.after.node.host.root,
            listen=listen,
            interval=Settings.interval / SPEED,
            settle=Settings.settle / SPEED,
            vbar_address=self.after.node.vbar_server.address,
            runtime_address=self.after.node.runtime_server.address,
            gateway_address=self._gateway,
        )
        self.agent = Agent(settings, emit=lambda _: None)
        self.endpoint = stack.enter_context(self.agent.running())
        write_stand_ins(stand_ins := folder / "stand-ins")
        self._processes: list[tuple[Lane, CollectorProcess]] = []
        for lane in self.lanes:
            for collector in USUAL:
                process = CollectorProcess(collector, stand_ins, self._variables(lane, collector.place))
                stack.callback(process.close)
                self._processes.append((lane, process))
        for _, process in self._processes:
            process.wait_until_ready()

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        polls = [self._plugin(), *(lane.poll(process) for lane, process in self._processes)]
        stop = threading.Event()
        with ThreadPoolExecutor(1 + len(polls)) as pool:
            players = [pool.submit(self._play_jobs, stop)]
            players += [pool.submit(_pace, each, stop) for each in polls]
            try:
                yield
            finally:
                stop.set()
        for player in players:
            player.result()

    def _variables(self, lane: Lane, place: Place) -> dict[str, str]:
        """A job keeps the vBAR agent's own address on both hosts, as it must."""
        own = {ADDRESS_VARIABLE: lane.node.vbar_server.address, "TPUGUARD_JOB": "off"}
        if lane is self.before:
            return own
        if place is Place.NODE:
            return own | {ADDRESS_VARIABLE: self._gateway}
        url = f"http://{self.endpoint}"
        return own | {
            "TPUGUARD_JOB": "",
            "TPUGUARD_AGENT_URL": url,
            "TPUGUARD_GATEWAY_ADDRESS": self._gateway,
        }

    def _play_jobs(self, stop: threading.Event) -> None:
        for seconds, _ in zip(self.before.jobs(), self.after.jobs(), strict=True):
            if stop.wait(seconds / SPEED):
                return

    def _plugin(self) -> Script:
        """The hosts are in step and nothing guards it, so one look at the truth serves both."""
        while True:
            begun, ended = self.before.score.resets()
            for lane in self.lanes:
                lane.score.plugin_reads += 1
                lane.score.plugin_in_reset += begun != ended
            yield PLUGIN_INTERVAL


def _pace(script: Script, stop: threading.Event) -> None:
    """A call takes real time, which the speed would magnify. So it counts towards the wait that follows."""
    due = time.monotonic()
    for seconds in script:
        due = max(due + seconds / SPEED, time.monotonic())
        if stop.wait(due - time.monotonic()):
            return
