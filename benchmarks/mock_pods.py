"""Pods as the API server shows them. Each function takes a pod and returns its next version.

    pod = running(scheduled(new("ml", "llama-0", {}), "host-0", time), time + 5)
    pod = oom_killed(pod, time + 60)

Times are in seconds since 1970. Kubernetes cuts them to whole seconds, and so does this.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
MAIN, INIT, SIDECAR = "main", "setup", "gcsfuse"
IMAGE = "registry.test/train:1"
GRACE = 30


def stamp(time: float) -> str:
    return datetime.fromtimestamp(int(time), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def new(
    namespace: str,
    name: str,
    labels: Mapping[str, str],
    time: float = 0,
    *,
    chips: int = 4,
    restart: str = "Never",
    init: bool = False,
    sidecar: bool = False,
) -> Json:
    limits = {"memory": "64Gi"} | ({"google.com/tpu": str(chips)} if chips else {})
    first = [{"name": SIDECAR, "restartPolicy": "Always"}] * sidecar + [{"name": INIT}] * init
    metadata = {"namespace": namespace, "name": name, "uid": f"{name}@{time}", "labels": dict(labels)}
    spec = {"containers": [{"name": MAIN, "image": IMAGE, "resources": {"limits": limits}}]}
    return {
        "metadata": metadata | {"creationTimestamp": stamp(time)},
        "spec": spec | {"restartPolicy": restart} | ({"initContainers": first} if first else {}),
        "status": {"phase": "Pending"},
    }


def unschedulable(pod: Json, time: float, message: str) -> Json:
    return _condition(pod, "PodScheduled", "False", time, reason="Unschedulable", message=message)


def bound(pod: Json, node: str, time: float) -> Json:
    """The scheduler has chosen a node, and its kubelet has said nothing yet."""
    return _condition(pod | {"spec": pod["spec"] | {"nodeName": node}}, "PodScheduled", "True", time)


def scheduled(pod: Json, node: str, time: float) -> Json:
    """The kubelet has accepted it."""
    pod, first = bound(pod, node, time), pod["spec"].get("initContainers", ())
    state = {"waiting": {"reason": "PodInitializing" if first else "ContainerCreating"}}
    for each in (*first, *pod["spec"]["containers"]):
        pod = _container(pod, each["name"], state=state)
    return _unready(_status(pod, startTime=stamp(time)), time, "ContainersNotReady")


def running(pod: Json, time: float) -> Json:
    """Its main container starts, or starts again."""
    began = {"startedAt": stamp(time)}
    for each in pod["spec"].get("initContainers", ()):
        done = {"terminated": began | {"exitCode": 0, "reason": "Completed", "finishedAt": stamp(time)}}
        if "waiting" in _state(pod, each["name"]):
            pod = _container(pod, each["name"], state={"running": began} if "restartPolicy" in each else done)
    return _condition(_status(started(pod, time), phase="Running"), "Ready", "True", time)


def started(pod: Json, time: float, container: str = MAIN) -> Json:
    status = _find(pod, container)
    last = status["state"] if "terminated" in status["state"] else status["lastState"]
    state = {"running": {"startedAt": stamp(time)}}
    return _container(
        pod, container, state=state, lastState=last, restartCount=status["restartCount"] + bool(last)
    )


def exited(pod: Json, time: float, code: int, reason: str = "", container: str = MAIN) -> Json:
    ended = {"exitCode": code, "reason": reason or ("Error" if code else "Completed")}
    ended |= {"startedAt": _state(pod, container).get("running", {}).get("startedAt", stamp(time))}
    pod = _container(pod, container, state={"terminated": ended | {"finishedAt": stamp(time)}})
    policy, is_stopping = pod["spec"]["restartPolicy"], "deletionTimestamp" in pod["metadata"]
    if container == SIDECAR:
        return pod
    if not is_stopping and (policy == "Always" or (policy == "OnFailure" and code)):
        return _unready(pod, time, "ContainersNotReady")
    pod = _status(pod, phase="Failed" if code else "Succeeded")
    return _unready(pod, time, "PodFailed" if code else "PodCompleted")


def waiting(pod: Json, reason: str, message: str = "", container: str = MAIN) -> Json:
    status = _find(pod, container)
    last = status["state"] if "terminated" in status["state"] else status["lastState"]
    return _container(
        pod, container, state={"waiting": {"reason": reason, "message": message}}, lastState=last
    )


def oom_killed(pod: Json, time: float) -> Json:
    return exited(pod, time, 137, "OOMKilled")


def image_missing(pod: Json) -> Json:
    """Of a pod that is scheduled. The reason alternates with ErrImagePull."""
    return waiting(pod, "ImagePullBackOff", f'Back-off pulling image "{IMAGE}"')


def init_failing(pod: Json, time: float) -> Json:
    """Of a pod that is scheduled. It fails if its policy is Never, and otherwise stays Pending."""
    pod = exited(started(pod, time - 1, INIT), time, 1, container=INIT)
    if pod["status"]["phase"] == "Failed":
        return pod
    return waiting(pod, "CrashLoopBackOff", f"back-off 10s restarting failed container={INIT}", INIT)


def evicted(pod: Json, time: float, message: str, *, for_its_own_limit: bool = False) -> Json:
    """By the kubelet, which keeps the pod. Only pressure on the node counts as a disruption."""
    pod = killed_by_kubelet(pod, time, "Evicted", message, 137)
    return pod if for_its_own_limit else disrupted(pod, time, "TerminationByKubelet", message)


def killed_by_kubelet(pod: Json, time: float, reason: str, message: str, code: int) -> Json:
    return _status(exited(pod, time, code), phase="Failed", reason=reason, message=message)


def refused(pod: Json, time: float, reason: str, message: str) -> Json:
    """Of a pod that is bound. The kubelet replaces its whole status."""
    return pod | {
        "status": {"phase": "Failed", "reason": reason, "message": message, "startTime": stamp(time)}
    }


def preempted(pod: Json, time: float) -> Json:
    """It runs on until it has `exited`, and is then removed."""
    message = "default-scheduler: preempting to accommodate a higher priority pod"
    return deleted(disrupted(pod, time, "PreemptionByScheduler", message), time)


def disrupted(pod: Json, time: float, reason: str, message: str) -> Json:
    return _condition(pod, "DisruptionTarget", "True", time, reason=reason, message=message)


def deleted(pod: Json, time: float, grace: int = GRACE) -> Json:
    """It runs on until it has `exited`. One that has ended, or that has no node, gets no grace."""
    if pod["status"]["phase"] in ("Failed", "Succeeded") or "nodeName" not in pod["spec"]:
        grace = 0
    marks = {"deletionTimestamp": stamp(time + grace), "deletionGracePeriodSeconds": grace}
    return pod | {"metadata": pod["metadata"] | marks}


def restarted_in_place(pod: Json, time: float) -> Json:
    """By a JobSet's in-place restart. The run that was cut short has no times."""
    if "running" in _state(pod, MAIN):
        ended = {"exitCode": 137, "reason": "RestartingAllContainers", "startedAt": None, "finishedAt": None}
        pod = _container(pod, MAIN, state={"terminated": ended})
    return running(pod, time)


def is_running(pod: Json) -> bool:
    return "running" in _state(pod, MAIN)


def shown_status(pod: Json) -> str:
    """The column STATUS of `kubectl get pods`."""
    status = pod["status"]
    if "deletionTimestamp" in pod["metadata"] and status["phase"] not in ("Failed", "Succeeded"):
        return "Terminating"
    for name, prefix in ((INIT, "Init:"), (MAIN, "")):
        state = _state(pod, name)
        reason = (state.get("waiting") or state.get("terminated") or {}).get("reason")
        if reason and (name == MAIN or reason not in ("Completed", "PodInitializing")):
            return f"{prefix}{reason}"
    return str(status.get("reason") or status["phase"])


def _status(pod: Json, **changes: object) -> Json:
    return pod | {"status": pod["status"] | changes}


def _condition(pod: Json, kind: str, value: str, time: float, **more: str) -> Json:
    conditions = {each["type"]: each for each in pod["status"].get("conditions", ())}
    last = conditions.get(kind, {})
    since = last["lastTransitionTime"] if last.get("status") == value else stamp(time)
    conditions[kind] = {"type": kind, "status": value, "lastTransitionTime": since, **more}
    return _status(pod, conditions=list(conditions.values()))


def _unready(pod: Json, time: float, reason: str) -> Json:
    return _condition(pod, "Ready", "False", time, reason=reason)


def _key(container: str) -> str:
    return "containerStatuses" if container == MAIN else "initContainerStatuses"


def _find(pod: Json, container: str) -> Json:
    new: Json = {"name": container, "restartCount": 0, "state": {}, "lastState": {}}
    return next((each for each in pod["status"].get(_key(container), ()) if each["name"] == container), new)


def _state(pod: Json, container: str) -> Json:
    return dict(_find(pod, container)["state"])


def _container(pod: Json, container: str, **changes: object) -> Json:
    statuses = {each["name"]: each for each in pod["status"].get(_key(container), ())}
    statuses[container] = _find(pod, container) | changes
    return _status(pod, **{_key(container): list(statuses.values())})
