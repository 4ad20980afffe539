"""Half an hour on three simulated hosts with real agents, in which every job's time is known.

The script changes what the hosts do. The truth is added up from the script alone, a second at a time.
"""

import contextlib
import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from benchmarks.prometheus import STEP, Series
from tests.support.api_server import node, pod
from tests.support.cluster import tell
from tests.support.collectors import dress
from tests.support.jobs import Jobs
from tests.support.rig import Rig
from tests.support.runtime import facts
from tests.support.slice_cluster import GKE, JOBSET
from tpuguard.model.job import JOB, LABELS
from tpuguard.sim import replies

LENGTH = 1800
POOLS = {"gke-tpu-a-00": "v6e-8", "gke-tpu-a-01": "v6e-8", "gke-tpu-b-00": "v6e-shared"}
FIRST, SECOND, SHARED = POOLS
RESTARTS = {"llama": 2, "gemma": 0, "sweep": 0, "smoke": 0}
_OWNERS = {
    "llama": ("ml", {JOBSET: "llama", "a.io/queue": "pretrain"}),
    "gemma": ("research", {LABELS[JOB]: "gemma"}),
    "sweep": ("research", {LABELS[JOB]: "sweep"}),
    "smoke": ("ml", {}),
}


@dataclass
class _Pod:
    job: str
    host: str
    chips: range
    item: dict
    process: object = None
    # The phase of the time that it is not busy, and the duty cycle of its first chip.
    phase: str = "starting"
    duty: int = 0


class ScriptedPeriod(contextlib.ExitStack):
    """`truth` has each second's chips by job and phase. `scrapes` has each series' values by time."""

    def __init__(self, root):
        super().__init__()
        self.hosts, self.pods, self.now = {}, [], 0
        self.truth, self.scrapes = [], defaultdict(dict)
        self._agent_pods = Counter()
        for name in POOLS:
            (folder := root / name[-4:]).mkdir()
            rig = Rig(folder, node_name=name, no_kubernetes=True)
            self.callback(lambda rig=rig: rig.agent.close())
            self.hosts[name] = self.enter_context(Jobs(rig))
            self._tell(name)
        self._play()

    def _play(self):
        self._until(30)
        gemma = self._place("gemma", SHARED, range(2))
        self._until(40)
        self._open(gemma)
        self._until(60)
        llama = [self._place("llama", host, range(4), n) for n, host in enumerate((FIRST, SECOND))]
        self._until(90)
        self._open(*llama)
        self._until(120)
        self._work(50, gemma)
        # This one never computes.
        sweep = self._place("sweep", SHARED, range(2, 3))
        self._open(sweep)
        self._until(270)
        self._work(80, *llama)
        # This one is over between two scrapes.
        self._until(303)
        smoke = self._place("smoke", SHARED, range(3, 4))
        self._open(smoke)
        self._until(321)
        self._delete(smoke)
        # The JobSet restarts with new pods, and its workers change hosts.
        self._until(600)
        self._delete(*llama)
        self._until(630)
        llama = [self._place("llama", host, range(4), n) for n, host in enumerate((SECOND, FIRST))]
        self._until(660)
        self._open(*llama)
        self._until(810)
        self._work(90, *llama)
        self._until(1000)
        self._replace_agent(FIRST)
        self._until(1110)
        self._hang(*llama)
        # Its containers restart in place.
        self._until(1410)
        self._restart(*llama)
        self._until(1500)
        self._delete(gemma)
        self._work(90, *llama)
        self._until(1700)
        dress(self.hosts[SHARED].rig.host.spawn("wandb-symon"), ["wandb-symon"], pod_name=self._name(sweep))
        self._until(LENGTH)

    def _until(self, end):
        while self.now < end:
            self.now += 1
            chips = Counter()
            for each in self.pods:
                busy = sum(max(0, each.duty - n) for n in range(len(each.chips))) / 100
                chips.update({(each.job, "busy"): busy, (each.job, each.phase): len(each.chips) - busy})
            self.truth.append(chips)
            for name, jobs in self.hosts.items():
                jobs.rig.run(max(0, self.now - jobs.rig.time.now()))
                if self.now % 3 == 0:
                    jobs.rig.agent.ask_jobs()
                if self.now % STEP == 0:
                    jobs.rig.agent.sensor.collectors.refresh()
                    self._scrape(name)

    def _scrape(self, name):
        target = {"job": "tpuguard", "instance": name, "pod": f"agent-{self._agent_pods[name]}"}
        for sample in self.hosts[name].rig.page.samples:
            labels = {"__name__": sample.name} | sample.labels | target
            self.scrapes[tuple(labels.items())][self.now] = sample.value

    def _tell(self, host):
        items = (each.item for each in self.pods if each.host == host)
        tell(self.hosts[host].rig, *items, this_node=node(labels={f"{GKE}nodepool": POOLS[host]}))

    def _name(self, each):
        return each.item["metadata"]["name"]

    def _place(self, job, host, chips, index=None):
        namespace, labels = _OWNERS[job]
        stem = f"{job}-" if index is None else f"{job}-{index}-"
        name = f"{stem}{self.now:05}" if labels else job
        item = pod(name, chips=len(chips), namespace=namespace, labels=labels, generateName=stem)
        if index is not None:
            item["metadata"]["annotations"] = {"batch.kubernetes.io/job-completion-index": str(index)}
        self.pods.append(_Pod(job, host, chips, item))
        self._tell(host)
        return self.pods[-1]

    def _open(self, *pods):
        for each in pods:
            container = each.item["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
            cgroup = f"0::/../../poduid-{self._name(each)}/{container}"
            each.process = self.hosts[each.host].start(each.chips, 0, cgroup=cgroup)

    def _work(self, duty, *pods):
        for each in pods:
            each.phase, each.duty = "waiting", duty
            each.process.server.answers.update(replies.runtime_metrics(len(each.chips), duty))

    def _hang(self, *pods):
        self._work(0, *pods)
        for each in pods:
            each.phase = "stalled"
            error = facts((1, {"error_type": "HANG_DETECTED"}))
            each.process.server.answers["megascale.error.detected.gauge"] = error

    def _close(self, each):
        rig = self.hosts[each.host].rig
        rig.time.play(rig.host.close(each.process))

    def _restart(self, *pods):
        for each in pods:
            self._close(each)
            each.phase, each.duty = "starting", 0
            each.item["status"] = pod(self._name(each), restarts=1)["status"]
            self._tell(each.host)
            self._open(each)

    def _delete(self, *pods):
        for each in pods:
            self._close(each)
            self.pods.remove(each)
            self._tell(each.host)

    def _replace_agent(self, name):
        rig = self.hosts[name].rig
        rig.stop_agent(rig.agent)
        rig.agent = rig.start_agent()
        self._agent_pods[name] += 1

    def chip_seconds(self, since=LENGTH):
        """By job and phase, in the last `since` seconds."""
        return sum(self.truth[-since:], Counter())

    def series(self, end, **target):
        """As Prometheus would have stored them, if the period ended at `end`."""
        for labels, values in self.scrapes.items():
            times = range(min(values), min(LENGTH, max(values) + STEP) + 1, STEP)
            yield Series(dict(labels) | target, end - LENGTH + times.start, tuple(map(values.get, times)))

    def sparse_series(self, end, times):
        """The same, of the scrapes at these times alone."""
        for time in times:
            for labels, values in self.scrapes.items():
                if time in values:
                    yield Series(dict(labels), end - LENGTH + time, (values[time],))

    def publish(self, cluster):
        cluster.now = LENGTH
        for name, jobs in self.hosts.items():
            host = cluster.add(name, pool=POOLS[name])
            host.status = json.loads(jobs.rig.agent.exporter.routes("/status", {}).body)
            host.history = jobs.rig.history()


class UnindexedPeriod(ScriptedPeriod):
    """A Job and a JobSet whose pods have no index, and run side by side and one after another."""

    def _play(self):
        for turn in range(2):
            pods = []
            for job, host, chips in (
                ("sweep", SHARED, range(1)),
                ("sweep", SHARED, range(1, 2)),
                ("llama", FIRST, range(4)),
                ("llama", SECOND, range(4)),
            ):
                self._until(self.now + STEP)
                pods.append(self._place(job, host, chips))
                self._open(pods[-1])
                self._work(80, pods[-1])
            self._until(self.now + STEP)
            if turn:
                # This is the only restart.
                self._restart(pods[-1])
            self._until(self.now + 3 * STEP)
            self._delete(*pods)
