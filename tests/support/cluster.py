"""Pods and a Node, as a rig hears of them."""

from dataclasses import replace

from tests.support.api_server import node, pod
from tpuguard.kube.cluster import Cluster
from tpuguard.kube.objects import parse_node, parse_pod

GKE = "cloud.google.com/"

DELETED = {"deletionTimestamp": "2026-01-02T12:00:00Z"}


def tell(rig, *pods, this_node=None):
    before = {each.uid: each for each in rig.cluster.last_pods}
    parsed = tuple(
        parse_pod(
            p, before.get(p["metadata"]["uid"]), now=rig.time.now(), settle=60, label_keys=["a.io/queue"]
        )
        for p in pods
    )
    parsed_node = parse_node(this_node or node(), None)
    gone = (each for each in before.values() if each.uid not in {each.uid for each in parsed})
    deleted = (*rig.cluster.deleted_pods, *gone)
    rig.cluster = Cluster(parsed, parsed_node, parsed, parsed_node, deleted, watched=True)


def lose_the_api(rig):
    rig.cluster = replace(rig.cluster, pods=None, node=None)


def start(rig, name="train", cgroup="0::/../../poduid-{0}/c0{0}", **details):
    job = rig.host.new_job(**details)
    (job.process.folder / "cgroup").write_text(cgroup.format(name))
    rig.time.play(rig.host.open(job))
    return job


def vbar_pod(**details):
    return pod("plugin", chips=0, container="vbar-control-agent", namespace="kube-system", **details)


def ended_vbar_pod(restarts, exit_code, **details):
    item = vbar_pod(restarts=restarts, **details)
    item["status"]["containerStatuses"][0]["lastState"] = {"terminated": {"exitCode": exit_code}}
    return item
