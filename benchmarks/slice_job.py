"""A JobSet that has been restarted a few times, as the API server and each host's agent know it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from tpuguard.kube import Json
from tpuguard.model.job import JOBSET, LABELS

NAMESPACE, NAME = "default", "llama"
RESTARTS = 5
# Each attempt runs for this long, and the next begins after the pause.
RUN, PAUSE = 100, 5
# Real Nodes and pods are about this large, with their images, volumes and managed fields.
BULK = {"annotations": {"bulk": "x" * 8000}}
# Far enough back that the last attempt has begun by the time that anything asks.
BEGAN = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=(RESTARTS + 1) * (RUN + PAUSE))


def stem(number: int) -> str:
    """How the names of one host's pods begin."""
    return f"{NAME}-workers-{number // 64}-{number % 64}-"


def pod_name(number: int, attempt: int) -> str:
    return f"{stem(number)}bcdf{attempt}"


def start_of(attempt: int) -> datetime:
    return BEGAN + timedelta(seconds=attempt * (RUN + PAUSE))


def _stamp(attempt: int, after: int = 0) -> str:
    return f"{start_of(attempt) + timedelta(seconds=after):%Y-%m-%dT%H:%M:%SZ}"


def pod(number: int, node: str, attempt: int) -> Json:
    """As it is now, if it is of the last attempt. Otherwise as it was last seen, while being deleted."""
    labels = {LABELS[JOBSET]: NAME, "jobset.sigs.k8s.io/restart-attempt": str(attempt)}
    metadata: Json = {"namespace": NAMESPACE, "name": pod_name(number, attempt), "labels": labels} | BULK
    began, phase = _stamp(attempt), "Running"
    state: Json = {"running": {"startedAt": began}}
    if attempt < RESTARTS:
        metadata |= {"deletionTimestamp": _stamp(attempt, RUN + 30), "deletionGracePeriodSeconds": 30}
        ended = {
            "startedAt": began,
            "finishedAt": _stamp(attempt, RUN + 1),
            "exitCode": 143,
            "reason": "Error",
        }
        state, phase = {"terminated": ended}, "Failed"
    container = {"name": "jax", "image": "llama:1"}
    conditions = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
    return {
        "metadata": metadata,
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "containers": [container | {"resources": {"limits": {"google.com/tpu": "4"}}}],
        },
        "status": {
            "phase": phase,
            "startTime": began,
            "conditions": [
                {"type": each, "status": "True", "lastTransitionTime": began} for each in conditions
            ],
            "containerStatuses": [container | {"state": state, "containerID": f"containerd://{number:064x}"}],
        },
    }


def kube_events(number: int, node: str, attempt: int) -> Iterator[Json]:
    """What the scheduler and the kubelet say of that pod."""
    name = pod_name(number, attempt)
    said = {
        "Scheduled": f"Successfully assigned {NAMESPACE}/{name} to {node}",
        "Pulled": 'Container image "llama:1" already present on machine',
        "Created": "Created container: jax",
        "Started": "Started container jax",
    } | ({"Killing": "Stopping container jax"} if attempt < RESTARTS else {})
    for reason, message in said.items():
        time = _stamp(attempt, RUN * (reason == "Killing"))
        source = (
            {"component": "default-scheduler"}
            if reason == "Scheduled"
            else {"component": "kubelet", "host": node}
        )
        yield {
            "metadata": {"name": f"{name}.{reason.lower()}"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": NAMESPACE, "name": name},
            "type": "Normal",
            "reason": reason,
            "message": message,
            "source": source,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
