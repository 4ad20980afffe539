"""The API's JSON -> our own pods and Node."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tpuguard.kube import Json
from tpuguard.kube.cluster import HOST_CONDITION, VBAR_CONDITION, Container, Exit, Node, Pod
from tpuguard.kube.pod_events import TPU_RESOURCES, pod_events, wants_chips
from tpuguard.model.job import JOBSET, LEADER_WORKER_SET, RAY_CLUSTER, job_of_pod, worker_of_pod
from tpuguard.model.settings import RUNTIME_PORTS_VARIABLE, runtime_ports

PAUSE_KEY = "tpuguard/pause"

_GKE = "cloud.google.com/"
# A job of these kinds can fail by a pod that has no chips.
_HAVE_HEADS = (JOBSET, LEADER_WORKER_SET, RAY_CLUSTER)


def parse_pod(item: Json, before: Pod | None, *, now: float, settle: float, label_keys: Sequence[str]) -> Pod:
    metadata, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    labels = metadata.get("labels", {})
    statuses = {
        s["name"]: s for key in ("containerStatuses", "initContainerStatuses") for s in status.get(key, [])
    }
    sidecars = [c for c in spec.get("initContainers", []) if c.get("restartPolicy") == "Always"]
    job = job_of_pod(metadata)
    pod = Pod(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        ip=status.get("podIP"),
        job=job,
        worker=worker_of_pod(metadata),
        labels=tuple((key, labels[key]) for key in label_keys if key in labels),
        containers=tuple(
            _container(c, statuses.get(c["name"], {}), c.get("restartPolicy") or spec.get("restartPolicy"))
            for c in (*spec.get("containers", []), *sidecars)
        ),
        may_use_devices=bool(spec.get("resourceClaims"))
        or any(c.get("securityContext", {}).get("privileged") for c in spec.get("containers", [])),
        has_claims=bool(spec.get("resourceClaims")),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        terminating="deletionTimestamp" in metadata,
        events=tuple(pod_events(item)) if wants_chips(spec) or job.kind in _HAVE_HEADS else (),
    )
    return _with_history(pod, before, now, settle)


def _with_history(pod: Pod, before: Pod | None, now: float, settle: float) -> Pod:
    unsteady, steady = (before.unsteady_since, before.steady_since) if before else (None, None)
    if not pod.changing:
        return replace(pod, unsteady_since=unsteady, steady_since=now if steady is None else steady)
    # Having come to rest only briefly does not give a crash-looping pod more time.
    new_spell = unsteady is None or (steady is not None and now - steady >= settle)
    return replace(pod, unsteady_since=now if new_spell else unsteady)


def _container(spec: Json, status: Json, restart_policy: str | None) -> Container:
    limits = spec.get("resources", {}).get("limits", {})
    chips = next((str(limits[name]) for name in TPU_RESOURCES if name in limits), "0")
    state = status.get("state", {})
    ended = state.get("terminated")
    exits = filter(None, (ended, status.get("lastState", {}).get("terminated")))
    stays_ended = restart_policy == "Never" or (
        restart_policy == "OnFailure" and ended and not ended["exitCode"]
    )
    variables = {each["name"]: each.get("value", "") for each in spec.get("env", [])}
    return Container(
        name=spec["name"],
        id=_container_id(status),
        chips=int(chips) if chips.isdecimal() else 0,
        running="running" in state,
        done=bool(ended and stays_ended),
        restarts=status.get("restartCount", 0),
        exits=tuple(map(_exit, exits)),
        crash_looping=state.get("waiting", {}).get("reason") == "CrashLoopBackOff",
        runtime_ports=runtime_ports(variables.get(RUNTIME_PORTS_VARIABLE, "")),
    )


def _container_id(status: Json) -> str:
    return str(status.get("containerID", "")).rpartition("/")[2]


def _exit(ended: Json) -> Exit:
    code, reason = ended["exitCode"], ended.get("reason", "Error")
    signal = {139: "Segfault", 137: "Killed", 134: "Aborted"}.get(code) if reason == "Error" else None
    return Exit(_container_id(ended), code, signal or reason)


def parse_node(item: Json, _before: Node | None = None) -> Node:
    labels, annotations = item["metadata"].get("labels", {}), item["metadata"].get("annotations", {})
    gke = {key.removeprefix(_GKE): value for key, value in labels.items() if key.startswith(_GKE)}
    taints = {taint["key"] for taint in item.get("spec", {}).get("taints", [])}
    conditions = {
        c["type"]: (c["status"], c.get("reason", "")) for c in item.get("status", {}).get("conditions", [])
    }
    ready: Json = next((c for c in item.get("status", {}).get("conditions", []) if c["type"] == "Ready"), {})
    return Node(
        paused=any(each.get(PAUSE_KEY, "").strip().lower() == "true" for each in (labels, annotations)),
        maintenance=gke.get("active-node-maintenance") == "ONGOING"
        or f"{_GKE}impending-node-termination" in taints,
        # The kubelet says this only in words.
        shutting_down="node is shutting down" in ready.get("message", ""),
        generation=_generation(gke.get("gke-tpu-accelerator", "")),
        topology=gke.get("gke-tpu-topology", ""),
        node_pool=gke.get("gke-nodepool", ""),
        zone=labels.get("topology.kubernetes.io/zone", ""),
        capacity_type=_capacity_type(gke),
        conditions={
            name: conditions[name] for name in (VBAR_CONDITION, HOST_CONDITION) if name in conditions
        },
        chips=int(count) if (count := gke.get("gke-accelerator-count", "")).isdecimal() else None,
        slice_hosts=_slice_hosts(
            gke.get("gke-tpu-topology", ""),
            count or item.get("status", {}).get("capacity", {}).get(TPU_RESOURCES[0], ""),
        ),
        physical_host=gke.get("gce-topology-host", ""),
    )


def _slice_hosts(topology: str, chips: str) -> int | None:
    sides = topology.split("x")
    known = all(each.isdecimal() and int(each) for each in (chips, *sides))
    return math.ceil(math.prod(map(int, sides)) / int(chips)) if known else None


def _generation(accelerator: str) -> str:
    # tpu-v6e-slice, tpu-v5-lite-podslice, tpu7x
    return accelerator.replace("v5-lite", "v5e").removeprefix("tpu").lstrip("-").partition("-")[0]


def _capacity_type(gke: dict[str, str]) -> str:
    for kind in ("spot", "preemptible", "flex-start"):
        if gke.get(f"gke-{kind}") == "true" or gke.get("gke-provisioning") == kind:
            return kind
    if "reservation-name" in gke:
        return "reserved"
    return "on-demand" if "gke-nodepool" in gke else ""
