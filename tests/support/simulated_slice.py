"""A JobSet on simulated hosts, each with the real agent, and the faults that can be planted in it."""

import contextlib
import json

from tests.support.api_server import node, pod
from tests.support.cluster import tell
from tests.support.jobs import Jobs, in_pod
from tests.support.rig import Rig
from tests.support.runtime import facts
from tests.support.slice_cluster import GKE, JOBSET, at
from tpuguard.sim import replies

INTERVAL = 5


class SimulatedSlice(contextlib.ExitStack):
    def __init__(self, root, cluster, names, chance):
        super().__init__()
        self.cluster, self.chance = cluster, chance
        self.hosts, self.running, self.pods = {}, {}, {}
        for name in names:
            (folder := root / name[-2:]).mkdir()
            rig = Rig(folder, interval=INTERVAL, settle=INTERVAL, node_name=name, no_kubernetes=True)
            self.callback(lambda rig=rig: rig.agent.close())
            self.hosts[name] = self.enter_context(Jobs(rig))
            tell(rig)
            host = cluster.add(name, topology=f"4x{len(names)}")
            host.node["metadata"]["labels"]["cloud.google.com/gce-topology-host"] = f"9f3c41d07be2{name[-2:]}"
        self.now = 0
        # An agent that has not looked yet would take the job for one that was already running.
        self.run(1)

    def start(self, *names):
        for name in names:
            self._start(name, "llama")

    def _start(self, name, jobset):
        jobs, pod_name = self.hosts[name], f"{jobset}-{name[-2:]}"
        self.pods[name] = pod(pod_name, labels={JOBSET: jobset})
        self._set_state(name, {"running": {"startedAt": at(int(self.now))}})
        self.running[name] = jobs.start(range(4), self.chance.uniform(78, 82), cgroup=in_pod(pod_name))

    def _set_state(self, name, state):
        self.pods[name]["status"]["containerStatuses"][0]["state"] = state
        labels = self.cluster.hosts[name].node["metadata"]["labels"]
        tell(
            self.hosts[name].rig,
            self.pods[name],
            this_node=node(labels=labels | {f"{GKE}accelerator-count": "4"}),
        )

    def exit(self, names, code, reason="Error", *, deleted=False):
        """The pods end as Kubernetes tells it, and are then gone."""
        for name in names:
            rig, item = self.hosts[name].rig, self.pods[name]
            rig.time.play(rig.host.close(self.running.pop(name)))
            if deleted:
                item["metadata"] |= {
                    "deletionTimestamp": at(int(self.now) + 30),
                    "deletionGracePeriodSeconds": 30,
                }
            ended = item["status"]["containerStatuses"][0]["state"]["running"]
            ended |= {
                "exitCode": code,
                "reason": reason,
                "finishedAt": at(int(self.now)),
                "message": "private",
            }
            self._set_state(name, {"terminated": ended})
            tell(
                rig,
                this_node=node(
                    labels=self.cluster.hosts[name].node["metadata"]["labels"]
                    | {f"{GKE}accelerator-count": "4"}
                ),
            )
            self.cluster.hosts[name].job_pod = None

    def out_of_memory(self, name):
        """The controller stops the rest, and deletes every pod."""
        self.start(*self.hosts)
        self.run(20)
        self.exit([name], 137, "OOMKilled")
        self.run(4)
        self.exit(self.others(name), 143, deleted=True)
        self.run(6)

    def run(self, seconds):
        for jobs in self.hosts.values():
            while (left := self.now + seconds - jobs.rig.time.now()) > 1e-6:
                jobs.rig.run(min(left, 1))
                jobs.rig.agent.ask_jobs()
        self.now += seconds

    def others(self, name):
        return [each for each in self.hosts if each != name]

    def set_duty(self, name, percent):
        self.running[name].server.answers.update(replies.runtime_metrics(4, percent))

    def hang(self, names):
        for name in names:
            self.set_duty(name, 0)
            error = facts((1, {"error_type": "HANG_DETECTED"}))
            self.running[name].server.answers["megascale.error.detected.gauge"] = error

    def end(self, names):
        for name in names:
            rig = self.hosts[name].rig
            rig.time.play(rig.host.close(self.running.pop(name)))
            tell(rig)

    def publish(self):
        self.cluster.now = self.now
        for name, jobs in self.hosts.items():
            host = self.cluster.hosts[name]
            host.status = json.loads(jobs.rig.agent.exporter.routes("/status", {}).body)
            host.doctor = json.loads(jobs.rig.agent.exporter.routes("/doctor", {}).body)
            host.history = jobs.rig.history()

    def healthy(self, _):
        """It starts, saves a checkpoint, and finishes, with the first host a little after the others."""
        first, *rest = self.hosts
        self.start(first, *rest)
        for percent, seconds in ((80, 15), (1, 7), (80, 15)):
            for name in self.hosts:
                self.set_duty(name, percent + self.chance.uniform(0, 4))
            self.run(seconds)
        self.end(rest)
        self.run(15)
        self.end([first])
        self.run(2)

    def vbar_agent_crash(self, name):
        """When the job is torn down, the vBAR agent of a second host crashes too."""
        self.start(*self.hosts)
        self.run(12)
        self._crash(name, 149)
        self.run(6)
        self.hang(self.others(name))
        self.run(12)
        self.end(list(self.hosts))
        self._crash(self.chance.choice(self.others(name)), 60)
        # Kubernetes says nothing of it here, so the verdict takes its full time.
        self.run(12)

    def _crash(self, name, mebibytes):
        rig = self.hosts[name].rig
        rig.host.set_vbar_agent_memory(mebibytes << 20, cache=0)
        rig.run(1.5)
        rig.host.kill_vbar_agent()
        rig.run(1.5)
        rig.host.start_vbar_agent()

    def missing_vbar_agent(self, name):
        rig = self.hosts[name].rig
        rig.stop_agent(rig.agent)
        rig.host.kill_vbar_agent()
        rig.agent = rig.start_agent()
        self._the_others_wait_for(name, 9 * INTERVAL)

    def leftover_holder(self, name):
        self._start(name, "earlier")
        self.run(3)
        tell(self.hosts[name].rig)
        self._the_others_wait_for(name, 4 * INTERVAL)

    def _the_others_wait_for(self, name, seconds):
        self.start(*self.others(name))
        self.hang(self.others(name))
        self.run(seconds)

    def stopped_job(self, name):
        self.start(*self.hosts)
        self.run(8)
        self.running[name].process.set_state("T")
        self.hang(self.others(name))
        self.run(3 * INTERVAL)

    def bad_link(self, name):
        reply = replies.host_metrics(4)
        reply.chips[self.chance.randrange(4)].health.links[1].score = 6
        self.hosts[name].rig.vbar.reply = reply.SerializeToString()
        self.start(*self.hosts)
        self.run(4 * INTERVAL)

    def busiest_straggler(self, name):
        self._straggle(name, 99)

    def idlest_straggler(self, name):
        self._straggle(name, 55)

    def _straggle(self, name, percent):
        self.start(*self.hosts)
        self.set_duty(name, percent)
        self.run(8 * INTERVAL)

    def silent_node(self, name):
        self.start(*self.hosts)
        self.run(8)
        self.cluster.hosts[name].failure = "hang"
        self.hang(self.others(name))
        self.run(2 * INTERVAL)
