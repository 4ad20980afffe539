"""The jobs' metrics ports on a virtual clock, and whether a scrape shows what they serve."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from unittest import mock

from benchmarks.virtual import VirtualTime
from tpuguard.exporter.jobs import client
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.kube.cluster import Pod
from tpuguard.model.samples import Quantity
from tpuguard.sim import replies
from tpuguard.sim.host import Job, Script
from tpuguard.sim.server import Method, runtime_methods
from tpuguard.sim.vbar import RefusedError
from tpuguard.wire import channel

PORT = 8431
# From the last chip's opening until the port answers.
OPENS_AFTER = (0.0, 5.0)


@dataclass
class Port:
    pod: str
    # By chip, in percent.
    duty: dict[int, int]
    methods: dict[str, Method]

    def is_shown(self, snapshot: Snapshot) -> bool:
        """Whether its pod has a duty cycle for each of its chips. A wrong one ends the benchmark."""
        own = (result for result in snapshot.jobs if result.job.workload.pod == self.pod)
        shown = [s for result in own for s in result.samples if s.quantity is Quantity.DUTY_CYCLE_RATIO]
        for sample in shown:
            # Without procfs, the value of a pod with one chip has no `chip` label.
            chip = min(self.duty) if sample.chip is None else sample.chip
            assert round(sample.number * 100) == self.duty[chip], (self, sample)
        return len(shown) == len(self.duty)


class Ports:
    """`up` has the ports that answer now, by address. A job's port joins it a while after `serve`."""

    def __init__(self, time: VirtualTime, seed: int) -> None:
        self._time = time
        # Not the schedule's own, so that the ports move no reset.
        self._chance = random.Random(f"ports {seed}")
        # Pod name -> the job that has its port, or is about to.
        self._jobs: dict[str, Job] = {}
        self.up: dict[str, Port] = {}

    def serve(self, pod: Pod, job: Job, chips: list[int]) -> None:
        def listen() -> Script:
            yield self._chance.uniform(*OPENS_AFTER)
            if self._jobs.get(pod.name) is job:
                job.process.listen(PORT)
                first = self._chance.randint(10, 100)
                methods = runtime_methods(replies.runtime_metrics(len(chips), first, first_id=0))
                duty = {chip: first - n for n, chip in enumerate(chips)}
                self.up[f"{pod.ip}:{PORT}"] = Port(pod.name, duty, methods)

        self._jobs[pod.name] = job
        self._time.start(listen())

    def stop(self, pod: Pod) -> None:
        self._jobs.pop(pod.name, None)
        self.up.pop(f"{pod.ip}:{PORT}", None)

    @contextlib.contextmanager
    def in_place_of_grpc(self) -> Iterator[None]:
        with mock.patch.object(client, "channel", self):
            yield

    def open_channel(self, address: str) -> contextlib.nullcontext[str]:
        return contextlib.nullcontext(address)

    def call(self, address: str, method: str, request: bytes, _timeout: float) -> bytes:
        if address not in self.up:
            raise channel.failure("UNAVAILABLE", "connection refused")
        try:
            return self.up[address].methods[method](request)
        except RefusedError as refusal:
            raise channel.failure(refusal.code, str(refusal)) from None
