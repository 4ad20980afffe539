"""The only writes to the API: Events, and our own node conditions. A steady node makes none."""

import contextlib
import math
import uuid
from collections.abc import Callable, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from tpuguard.exporter.cluster.permissions import may
from tpuguard.kube import Json
from tpuguard.kube.api import Api, ApiError
from tpuguard.kube.cluster import Pod
from tpuguard.model.latest import Clock

# Kubernetes keeps a Node's Events in this namespace.
_NODES_NAMESPACE = "default"
# Events are deleted after about an hour, and a pod's owner may look much later.
POD_EVENT_REFRESH = 1800.0
# No namespace has this name.
_CONDITION_KEY = "node/condition"


@dataclass
class _Series:
    """One Event as it was last written, and when a write of it was last tried."""

    name: str | None = None
    count: int = 0
    message: str = ""
    tried_at: float = -math.inf


class NodeWriter:
    def __init__(self, api: Api, node: str, clock: Clock, pause: Callable[[], float]) -> None:
        """`pause` is the least time between two writes of one kind."""
        self._api = api
        self._node = node
        self._clock = clock
        self._pause = pause
        # By reason, and the uid of the pod or else nothing.
        self._events: dict[tuple[str, str], _Series] = {}
        self._conditions_tried_at: dict[str, float] = {}
        # The end of the last Retry-After. A server that sheds one write wants none of the others either.
        self._quiet_until = self._rechecked_at = -math.inf
        # The last failure of each kind of write, by the Events' namespace or for the condition.
        self.errors: dict[str, ApiError] = {}

    def event(self, reason: str, message: str, count: int, pod: Pod | None = None) -> None:
        """Tell the pod, or else the Node, that `reason` has happened `count` times. That is one Event."""
        series = self._events.setdefault((reason, pod.uid if pod else ""), _Series())
        namespace, age = pod.namespace if pod else _NODES_NAMESPACE, self._clock() - series.tried_at
        if (count, message) == (series.count, series.message) and not (pod and age > POD_EVENT_REFRESH):
            return
        # A crash's reason arrives a moment after the crash, and need not wait as long.
        amending = count == series.count and namespace not in self.errors and not pod
        if age < (self._pause() / 10 if amending else self._pause()) or self._clock() < self._quiet_until:
            return
        series.tried_at = self._clock()
        body: Json = {"message": message[:1000], "count": count, "lastTimestamp": _timestamp()}
        path = f"/api/v1/namespaces/{namespace}/events"
        where = f" in the namespace {namespace}" if pod else ""
        try:
            if not (series.name and self._update_event(f"{path}/{series.name}", where, body)):
                event = self._new_event(reason, body, pod)
                self._api.request(f"create events{where}", "POST", path, body=event)
                series.name = event["metadata"]["name"]
            series.count, series.message = count, message
            self.errors.pop(namespace, None)
        except ApiError as error:
            self._refused(namespace, error)

    def recheck_refusals(self) -> None:
        """With nothing more to write there, only asking shows that a permission has been granted."""
        if not self.errors or self._clock() < max(self._quiet_until, self._rechecked_at + self._pause() / 2):
            return
        self._rechecked_at = self._clock()
        for key, error in list(self.errors.items()):
            verb, resource, *_ = error.action.split()
            namespace = "" if key == _CONDITION_KEY else key
            with contextlib.suppress(ApiError):
                if error.status == HTTPStatus.FORBIDDEN and may(self._api, verb, resource, namespace):
                    del self.errors[key]

    def forget_pods(self, *, keep: Set[str]) -> None:
        self._events = {key: each for key, each in self._events.items() if not key[1] or key[1] in keep}

    def condition(
        self, name: str, current: tuple[str, str] | None, wanted: tuple[str, str], message: str
    ) -> None:
        """`current` and `wanted` are a status and its reason."""
        age = self._clock() - self._conditions_tried_at.get(name, -math.inf)
        if wanted == current or age < self._pause() / 10 or self._clock() < self._quiet_until:
            return
        self._conditions_tried_at[name] = self._clock()
        condition = {"type": name, "status": wanted[0], "reason": wanted[1], "message": message[:1000]}
        condition["lastHeartbeatTime"] = _timestamp()
        if current is None or current[0] != wanted[0]:
            condition["lastTransitionTime"] = _timestamp()
        path, body = f"/api/v1/nodes/{self._node}/status", {"status": {"conditions": [condition]}}
        try:
            self._api.request("patch nodes/status", "PATCH", path, body=body)
            self.errors.pop(_CONDITION_KEY, None)
        except ApiError as error:
            self._refused(_CONDITION_KEY, error)
            self._conditions_tried_at[name] += self._pause()

    def _refused(self, key: str, error: ApiError) -> None:
        self.errors[key], self._rechecked_at = error, self._clock()
        self._quiet_until = self._clock() + error.retry_after

    def _update_event(self, path: str, where: str, body: Json) -> bool:
        try:
            self._api.request(f"patch events{where}", "PATCH", path, body=body)
        except ApiError as error:
            # Events are deleted after about an hour.
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        return True

    def _new_event(self, reason: str, body: Json, pod: Pod | None) -> Json:
        # The kubelet too gives the Node's name as its uid, and `kubectl describe node` looks for that.
        about = {"kind": "Node", "name": self._node, "uid": self._node}
        if pod:
            about = {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            }
        name = f"{about['name'][:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
        return body | {
            "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "tpuguard"}},
            "involvedObject": about,
            "type": "Warning",
            "reason": reason,
            "firstTimestamp": body["lastTimestamp"],
            "source": {"component": "tpuguard", "host": self._node},
        }


def _timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
