"""A seeded life of jobs on a simulated host and a virtual clock, with the truth about its resets."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from benchmarks.ports import Ports
from benchmarks.virtual import VirtualTime
from tpuguard.kube.cluster import Cluster, Container, Node, Pod
from tpuguard.sensor.host.procfs import PF_EXITING
from tpuguard.sim.host import ANNOUNCE_SECONDS, Job, Script, SimHost
from tpuguard.sim.journal import Journal

# Longer than the settle time, so that settling alone cannot cover it.
LONG = 70.0
CRASH_LOOP_SECONDS = (2, 20)
CRASH_LOOP_JOBS = 3
SMALL_CRASH_GIB = (0.05, 0.5)
_POD = Pod("uid", "ml", "train", ip="192.0.2.1")


class Cause(Enum):
    OPEN = "A job opens its chips"
    BIG_CRASH = "Crash, 0.9 to 28 s of warning"
    SMALL_CRASH = "Crash, 5 to 55 ms of warning"
    CORE_DUMP = "Crash after a core dump"
    CRASH_LOOP = "Crash loop"
    FORKED = "The last forked worker dies"
    REBIND = "A free chip is rebound"
    DELETED = "Orderly close in a deleted pod"
    MAINTENANCE = "Orderly close before maintenance"
    ANNOUNCED = "Orderly close that the job announces"
    REPEATED = "Reset after a corrupt read"
    LATER_CHIPS = "The later chips of an instant crash or a close"
    INSTANT_CRASH = "Crash, under 3 ms of warning"
    CLOSE = "Orderly close"
    REQUESTED = "Reset that the job asks for"


# Of these the host itself gives no warning, or too little to stop a read that is on its way.
UNWARNED = (Cause.INSTANT_CRASH, Cause.CLOSE, Cause.REQUESTED)
# A deck is the stories that are shuffled and played in one round.
EACH_ONCE = [cause for cause in Cause if cause not in (Cause.OPEN, Cause.LATER_CHIPS)]
_OTHERS = [cause for cause in EACH_ONCE if cause not in (Cause.CLOSE, Cause.ANNOUNCED)]
HALF_CLOSES = _OTHERS + [Cause.CLOSE] * (len(_OTHERS) + CRASH_LOOP_JOBS - 1)


@dataclass
class Reset:
    began: float
    ended: float
    cause: Cause


class _Truth(Journal):
    def __init__(self, root: Path, life: "Life") -> None:
        super().__init__(root)
        self._life = life

    def count_reset(self, *, begun: int = 0, ended: int = 0) -> None:
        life = self._life
        if begun:
            life.resets.append(Reset(life.time.now(), float("inf"), life.cause))
            # The first chip's reset is warning enough of the others'.
            if life.cause in (Cause.INSTANT_CRASH, Cause.CLOSE):
                life.cause = Cause.LATER_CHIPS
        else:
            # Neighbours' resets can overlap. All take as long, so the first to begin is the first to end.
            under_way = life.resets[-len(life.host.devices) :]
            next(reset for reset in under_way if reset.ended == float("inf")).ended = life.time.now()


class Life:
    def __init__(self, root: Path, seed: int) -> None:
        self.time = VirtualTime()
        self.host = SimHost(root)
        self.host.journal = _Truth(root, self)
        self.host.start_vbar_agent()
        self.chance = random.Random(seed)
        self.ports = Ports(self.time, seed)
        self.resets: list[Reset] = []
        self.jobs: list[tuple[float, float]] = []
        self.stories = Counter[Cause]()
        # Whether every job has tpuguard-job. It moves no reset, so the readers' scores compare.
        self.package = False
        # The job's process runs from its container's start until it begins to die. It works for the part
        # of that time that `jobs` records: from its last chip's opening until its end begins.
        self.job_runs = self.job_works = False
        self.cause = Cause.OPEN
        self.cluster = Cluster((), Node())
        self.corruption_at: float | None = None
        # How long to wait before an event that takes so many seconds to prepare. By default, not at all.
        self.aim: Callable[[float], float] = lambda _: 0.0

    def play(self, script: Script) -> None:
        """Run it to its end, beside the scripts that have been started."""
        running = True

        def jobs() -> Script:
            nonlocal running
            yield from script
            running = False

        self.time.start(jobs())
        while running:
            self.time.sleep(10)

    def mixed(self, resets: int, run_seconds: tuple[float, float], deck: Sequence[Cause]) -> Script:
        while len(self.resets) < resets:
            for cause in self.chance.sample(deck, len(deck)):
                for _ in range(CRASH_LOOP_JOBS if cause is Cause.CRASH_LOOP else 1):
                    span = CRASH_LOOP_SECONDS if cause is Cause.CRASH_LOOP else run_seconds
                    yield from self.job(cause, self.chance.uniform(*span))

    def job(self, cause: Cause, seconds: float) -> Script:
        host, uniform = self.host, self.chance.uniform
        # Sometimes long enough for an idle host to settle, with the pod already running.
        yield from self._start_pod(LONG if self.chance.random() < 0.3 else uniform(1, 5))
        job = host.new_job(devices=host.devices[:3] if cause is Cause.REBIND else None)
        (job.process.folder / "cgroup").write_text("0::/poduid/container")
        if self._has_package(cause):
            host.install_package(job)
        yield from self._aim_at_a_read(Cause.OPEN)
        opening = host.open(job)
        # `enable` may rise with almost no lead.
        yield uniform(0, 2) * next(opening)
        yield from opening
        began, self.job_works = self.time.now(), True
        self.ports.serve(_POD, job, list(range(len(job.devices))))
        yield seconds
        job = yield from self._before_the_end(job, cause)
        self.jobs.append((began, self.time.now()))
        self.stories[cause] += 1
        self.job_works = False
        self.ports.stop(_POD)
        yield from self._end(job, cause)
        # The kubelet finds out afterwards.
        yield uniform(0.5, 2)
        self.cluster = Cluster((), Node())
        yield uniform(1, 10)

    def shared(self, resets: int, run_seconds: Sequence[tuple[float, float]]) -> Script:
        """Each chip has its own succession of one-chip pods, whose jobs run for its span of seconds."""
        for chip, span in enumerate(run_seconds):
            self.time.start(self._one_chip_jobs(chip, span))
        while len(self.resets) < resets:
            yield 10

    def _one_chip_jobs(self, chip: int, run_seconds: tuple[float, float]) -> Script:
        host, uniform = self.host, self.chance.uniform
        for number in itertools.count():
            container = Container("jax", f"container-{chip}-{number}", chips=1)
            pod = Pod(f"uid-{chip}", "ml", f"serve-{chip}", ip=f"192.0.2.{10 + chip}")
            self._put(pod, replace(pod, containers=(container,), unsteady_since=self.time.now()))
            yield uniform(1, 5)
            self._put(pod, replace(pod, containers=(replace(container, running=True),)))
            yield uniform(1, 5)
            job = host.new_job(devices=[host.devices[chip]])
            (job.process.folder / "cgroup").write_text(f"0::/pod{pod.uid}/{container.id}")
            yield from self._blaming(Cause.OPEN, host.open(job))
            self.ports.serve(pod, job, [chip])
            yield uniform(*run_seconds)
            self.ports.stop(pod)
            yield from self._blaming(Cause.BIG_CRASH, host.crash(job, memory_gib=uniform(8, 64)))
            yield uniform(0.5, 2)
            self._put(pod)
            yield uniform(1, 10)

    def _put(self, old: Pod, *new: Pod) -> None:
        others = (pod for pod in self.cluster.pods or () if pod.uid != old.uid)
        self.cluster = replace(self.cluster, pods=(*others, *new))

    def _blaming(self, cause: Cause, script: Script) -> Script:
        """A neighbour may have set another cause during each wait."""
        for seconds in script:
            yield seconds
            self.cause = cause

    def _has_package(self, cause: Cause) -> bool:
        return self.package or cause is Cause.ANNOUNCED

    def _aim_at_a_read(self, cause: Cause, lead: float = 0.0) -> Script:
        yield self.aim(lead)
        self.cause = cause

    def _start_pod(self, seconds_until_it_opens: float) -> Script:
        container = Container("jax", f"container{len(self.jobs)}", chips=4)
        pod = replace(_POD, containers=(container,), unsteady_since=self.time.now())
        self.cluster = Cluster((pod,), Node())
        yield self.chance.uniform(1, 5)
        self.cluster = Cluster((replace(pod, containers=(replace(container, running=True),)),), Node())
        self.job_runs = True
        yield seconds_until_it_opens

    def _before_the_end(self, job: Job, cause: Cause) -> Generator[float, None, Job]:
        host, uniform = self.host, self.chance.uniform
        if cause is Cause.FORKED:
            for _ in range(3):
                worker = host.fork(job)
                yield uniform(0.1, 2)
                worker.remove()
            heir = Job(host.fork(job), job.devices)
            # A fork has none of the threads that served the port or ran the collectors.
            self.job_runs = False
            self.ports.stop(_POD)
            job.process.set_state("R", PF_EXITING)
            job.process.close(*job.process.links)
            yield uniform(0.1, 2)
            job.process.remove()
            yield uniform(1, 2 * LONG)
            return heir
        if cause is Cause.REBIND:
            host.devices[3].unbind()
            yield LONG
            yield from self._aim_at_a_read(cause)
            # vfio-pci resets nothing here, but a TPU's own driver may.
            yield from host.reset()
            host.devices[3].bind()
        elif cause in (Cause.REQUESTED, Cause.REPEATED):
            if cause is Cause.REPEATED:
                self.corruption_at = self.time.now()
                yield uniform(1, 20)
            yield from self._aim_at_a_read(cause)
            for _ in job.devices:
                yield from host.reset()
            yield uniform(1, 5)
        elif cause is Cause.DELETED and self.cluster.pods:
            self.cluster = Cluster((replace(self.cluster.pods[0], terminating=True),), Node())
            yield uniform(0.1, 5)
        elif cause is Cause.MAINTENANCE:
            self.cluster = replace(self.cluster, node=Node(maintenance=True))
            yield uniform(1, 20)
        return job

    def _end(self, job: Job, cause: Cause) -> Script:
        host, uniform = self.host, self.chance.uniform
        if cause in (Cause.CLOSE, Cause.DELETED, Cause.MAINTENANCE, Cause.ANNOUNCED):
            yield from self._aim_at_a_read(cause, ANNOUNCE_SECONDS)
            yield from host.announce(job) if self._has_package(cause) else [ANNOUNCE_SECONDS]
            yield from host.close(job)
            self.job_runs = False
            job.process.remove()
            return
        self.job_runs = False
        # Huge pages are freed at once, which leaves a core dump as the only warning.
        instant = cause in (Cause.INSTANT_CRASH, Cause.CORE_DUMP)
        gib = uniform(*((0, 0.025) if instant else (8, 256) if cause is Cause.BIG_CRASH else SMALL_CRASH_GIB))
        crash = host.crash(job, memory_gib=gib, core_dump_seconds=LONG if cause is Cause.CORE_DUMP else 0)
        if cause is Cause.CORE_DUMP:
            yield next(crash)
        also_small = cause in (Cause.REBIND, Cause.REQUESTED, Cause.REPEATED)
        yield from self._aim_at_a_read(Cause.SMALL_CRASH if also_small else cause)
        yield from crash
