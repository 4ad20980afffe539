"""Many cycles with every fault mixed in, over real gRPC and HTTP. A cycle is one virtual interval."""

import contextlib
import gc
import os
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks import ordeal
from benchmarks.memory import resident_mib
from benchmarks.processes import get
from benchmarks.tables import show
from benchmarks.virtual import VirtualTime
from tpuguard.exporter.http import HttpServer, listen
from tpuguard.kube.cluster import Cluster, Container, Node, Pod
from tpuguard.model.samples import ReadError
from tpuguard.model.settings import Endpoint, Settings
from tpuguard.run import Agent
from tpuguard.sensor.gate import LONGEST_GAP
from tpuguard.sim.host import Script, SimHost
from tpuguard.sim.node import SimNode
from tpuguard.sim.tree import SimProcess
from tpuguard.wire import GET_HOST_METRICS, channel

# A week at the default pace.
CYCLES = 20_000
FAULTS = ("checksum", "error", "garbage", "oversized", "out-of-range", "missing-chip")


@dataclass(frozen=True)
class Checkpoint:
    cycles: int
    resident_mib: float
    objects: int
    descriptors: int
    threads: int
    most_series: int


class Endurance:
    def __init__(self, root: Path, stack: contextlib.ExitStack) -> None:
        self._time, self._chance = VirtualTime(), random.Random(1)
        self._host = SimHost(root)
        self._node = SimNode(self._host, 4)
        self._node.vbar.read_seconds, self._node.vbar.on_crash = 0, None
        self._cluster = Cluster()
        self.log = Counter[str]()
        gateway = f"unix://{root}/gateway.sock"
        settings = Settings(
            host_root=root,
            interval=1,
            settle=2,
            vbar_address=self._node.vbar_server.address,
            runtime_address=self._node.runtime_server.address,
            gateway_address=gateway,
        )
        self.agent = Agent(
            settings,
            lambda notice: self.log.update([notice.name]),
            clock=self._time.now,
            cluster=lambda: self._cluster,
        )
        assert self.agent.exporter.gateway
        self.agent.exporter.gateway.start()
        listener = listen(Endpoint("127.0.0.1", 0))
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for part in (
            self._node,
            self.agent,
            self.agent.exporter.gateway,
            HttpServer(listener, self.agent.exporter.routes, None),
        ):
            stack.callback(part.close)
        self._client = stack.enter_context(channel.open_channel(gateway))
        self._time.start(self._life())

    def run(self, cycles: int, checkpoints: int) -> Iterator[Checkpoint]:
        series = 0
        for cycle in range(1, cycles + 1):
            self._time.sleep(1.001)
            self.agent.step()
            self.agent.sensor.host.follow_plugin_log()
            if cycle % 10 == 0:
                self.agent.ask_jobs()
                self.agent.sensor.collectors.refresh()
                get(f"{self._url}/status")
                series = max(series, sum(line[0] != "#" for line in get(f"{self._url}/metrics").splitlines()))
                with contextlib.suppress(ReadError):
                    channel.call(self._client, GET_HOST_METRICS, b"", 5)
            if cycle % (cycles // checkpoints) == 0:
                gc.collect()
                descriptors, threads = (len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task"))
                yield Checkpoint(
                    cycle, round(resident_mib("self"), 1), len(gc.get_objects()), descriptors, threads, series
                )
                series = 0

    def _life(self) -> Script:
        host, chance = self._host, self._chance
        for number in range(10**9):
            job = host.new_job()
            (job.process.folder / "cgroup").write_text(f"0::/pod{number}x")
            pod = Pod(f"{number}x", "ml", f"train-{number}", containers=(Container("jax", "c", 4, True),))
            self._cluster = Cluster((pod,), Node(), (pod,), Node())
            yield from host.open(job)
            for trouble in range(number * 4, number * 4 + 4):
                yield chance.uniform(3, 12)
                yield from self._trouble(trouble)
            yield from host.crash(job, memory_gib=chance.uniform(0, 30))
            yield from host.rebind(chance.choice(host.devices))

    def _trouble(self, number: int) -> Script:
        host, kind = self._host, number % (len(FAULTS) + 6) - len(FAULTS)
        collector: SimProcess | None = None
        cluster = self._cluster
        if kind < 0:
            host.journal.fault = FAULTS[kind]
        elif kind == 0:
            host.kill_vbar_agent()
        elif kind == 1:
            host.set_vbar_agent_memory(149 * 2**20)
        elif kind == 2:
            collector = host.spawn("tpu-info")
        elif kind == 3:
            self._cluster = Cluster(outage="cannot watch pods")
        elif kind == 4:
            self._log_a_checksum_error()
        elif number % 240 == 11:
            # Rare, since it takes a real second.
            host.journal.fault = "hang"
        yield 11 if collector else 2
        host.journal.fault, self._cluster = "", cluster
        host.set_vbar_agent_memory(40 * 2**20)
        if collector:
            collector.remove()
        if not host.vbar_agent:
            host.start_vbar_agent()

    def _log_a_checksum_error(self) -> None:
        """In a new file each time, as after a rotation."""
        log = self._host.root / "var/log/pods/kube-system_tpu-device-plugin-x/plugin/0.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)
        log.write_text("- stderr F checksum didn't match with the metrics data\n")


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, contextlib.ExitStack() as stack:
        endurance = Endurance(Path(folder), stack)
        head = ("Cycles", "Resident MiB", "Python objects", "Descriptors", "Threads", "Most series")
        show(head, map(astuple, endurance.run(CYCLES, 4)))
        reads = endurance.agent.exporter.snapshot().tally.reads
        print("Reads:", ", ".join(f"{count} {outcome}" for outcome, count in reads.items()), "\n")
    with tempfile.TemporaryDirectory() as folder:
        show(("Promise", "Held"), ordeal.run(Path(folder), stopped_seconds=2 * LONGEST_GAP).items())
