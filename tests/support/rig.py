import itertools
import json

from benchmarks.virtual import DirectBackend, VirtualTime
from tests.support.page import Page
from tpuguard.exporter.history.keeper import History
from tpuguard.kube.cluster import Cluster
from tpuguard.model.settings import Settings
from tpuguard.run import Agent
from tpuguard.sim import replies
from tpuguard.sim.host import SimHost
from tpuguard.sim.vbar import SimVbar

# The wall clock of every rig starts at 2026-01-02T12:00:00Z.
NOON = 1_767_355_200
BUSY = [0.7916, 0.7816, 0.7716, 0.7616]


class Rig:
    """The real agent at its default pace, on a simulated host and a virtual clock."""

    def __init__(self, root, *, generation="v6e", chips=4, idle_enable=0, **settings):
        self.time = VirtualTime()
        self.host = SimHost(root, generation=generation, chips=chips, idle_enable=idle_enable)
        self.host.start_vbar_agent()
        reply = replies.host_metrics(chips).SerializeToString()
        self.vbar = SimVbar(self.host.journal, reply, clock=self.time.now, sleep=self.time.sleep)
        self.backend = DirectBackend(self.vbar)
        self.settings = Settings(host_root=root, **settings)
        self.cluster = Cluster()
        self.log = []
        self.agents = []
        self.agent = self.start_agent()

    def start_agent(self):
        agent = Agent(
            self.settings,
            self.log.append,
            clock=self.time.now,
            backend=self.backend,
            cluster=lambda: self.cluster,
            history=History(wall_clock=lambda: NOON + self.time.now(), clock=self.time.now),
        )
        self.agents.append(agent)
        self.time.start(self._steps(agent))
        return agent

    def stop_agent(self, agent):
        agent.close()
        self.agents.remove(agent)

    def _steps(self, agent):
        while agent in self.agents:
            yield agent.step()

    def run(self, seconds):
        self.time.sleep(seconds)

    def start_job(self, **details):
        job = self.host.new_job(**details)
        self.time.play(self.host.open(job))
        return job

    def run_until_read(self):
        before = len(self.reads)
        for _ in range(1000):
            self.run(1)
            if len(self.reads) > before:
                return
        raise AssertionError(f"no read; holding for {self.page.holds}")

    def reading_job(self, **details):
        job = self.start_job(**details)
        self.run_until_read()
        return job

    def until_next_read(self):
        return self.agent.exporter.snapshot().next_read_in

    def reads_during(self, seconds):
        before = len(self.reads)
        self.run(seconds)
        return len(self.reads) - before

    def alerts(self, name):
        return [notice.state for notice in self.log if notice.name == name]

    def message(self, name):
        return next(notice.message for notice in self.log if notice.name == name)

    @property
    def reads(self):
        return self.host.journal.reads()

    @property
    def page(self):
        return Page(self.agent.exporter.routes("/metrics", {}).body.decode())

    def history(self, query=""):
        return json.loads(self.agent.exporter.routes(f"/history{query}", {}).body)


def least_gap(reads):
    return min(later.started - earlier.ended for earlier, later in itertools.pairwise(reads))
