"""A cluster's Nodes, pods, Events and agents, and an API server for them inside this process."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from http import HTTPStatus
from math import inf
from typing import Any

from benchmarks import mock_pods
from benchmarks.mock_pods import Json, stamp
from tpuguard.agents.access import Access
from tpuguard.kube.api import ApiError
from tpuguard.kube.pod_events import PENDING, UNDATED, pod_events
from tpuguard.model.alerts import ALERTS
from tpuguard.model.events import Event, Kind, about
from tpuguard.model.job import JobId, job_of_pod

GKE, CHIPS = "cloud.google.com/", "google.com/tpu"
EVENTS_LAST = 3600
_AGENT_LABELS = {"app.kubernetes.io/name": "tpuguard", "app.kubernetes.io/component": "agent"}


@dataclass(eq=False)
class Node:
    name: str
    labels: dict[str, str]
    conditions: dict[str, Json] = field(default_factory=dict)
    spec: Json = field(default_factory=dict)
    allocatable: int = 4
    # The machine is off from this time on. An agent's history begins with its pod.
    down_at: float = inf
    agent_since: float = -inf
    agent_answers: bool = True
    deleted: bool = False
    # What its agent has seen, apart from what Kubernetes says of pods.
    history: list[Event] = field(default_factory=list)
    firing: dict[str, Event] = field(default_factory=dict)
    duty: float = 0.7

    @property
    def has_chips(self) -> bool:
        return f"{GKE}gke-tpu-accelerator" in self.labels

    @property
    def takes_pods(self) -> bool:
        is_well = all((c["status"] == "True") == (kind == "Ready") for kind, c in self.conditions.items())
        return is_well and self.allocatable == 4 and not (self.spec or self.deleted or self.down_at < inf)

    def set(self, kind: str, status: str, time: float, message: str = "") -> None:
        self.conditions[kind] = {
            "type": kind,
            "status": status,
            "message": message,
            "lastTransitionTime": stamp(time),
        }

    def alert(self, name: str, time: float, message: str, job: JobId | None = None) -> None:
        self.firing[name] = about(Event(time, Kind.ALERT, name, message), job)
        self.history.append(self.firing[name])

    def resolve(self, name: str, time: float) -> None:
        if self.firing.pop(name, None):
            self.history.append(Event(time, Kind.ALERT_RESOLVED, name, ALERTS[name].over))

    def item(self) -> Json:
        status: Json = {"conditions": list(self.conditions.values())}
        if self.has_chips:
            status |= {"capacity": {CHIPS: "4"}, "allocatable": {CHIPS: str(self.allocatable)}}
        return {"metadata": {"name": self.name, "labels": self.labels}, "spec": self.spec, "status": status}


@dataclass(eq=False)
class Pod:
    # Where it runs, or would.
    node: Node
    # Each with the time at which a watch would get it.
    versions: list[tuple[float, Json]]
    removed: bool = False
    holds_chips: bool = False

    @property
    def item(self) -> Json:
        return self.versions[-1][1]

    @property
    def name(self) -> str:
        return str(self.item["metadata"]["name"])

    @property
    def job(self) -> JobId:
        return job_of_pod(self.item["metadata"])

    @property
    def is_placed(self) -> bool:
        return "nodeName" in self.item["spec"]

    @property
    def is_running(self) -> bool:
        return mock_pods.is_running(self.item) and not self.removed

    def update(self, time: float, item: Json) -> None:
        self.versions.append((time, item))


class Cluster(Access):
    """It answers as of `now`. Without `has_events`, they have expired."""

    def __init__(self, *, has_agents: bool, has_events: bool) -> None:
        self.server, self.has_agents, self.has_events = "the mock", has_agents, has_events
        self.now = 0.0
        self.nodes: dict[str, Node] = {}
        self.pods: list[Pod] = []
        self.events: list[tuple[float, Json]] = []
        # JobSets and Jobs, by their resource's name.
        self.objects: dict[str, Json] = {}

    def add_node(self, name: str, labels: Mapping[str, str], time: float) -> Node:
        self.nodes[name] = node = Node(name, {f"{GKE}{key}": value for key, value in labels.items()})
        node.set("Ready", "True", time)
        return node

    def event(
        self, time: float, thing: JobId, reason: str, message: str, host: str = "", path: str = ""
    ) -> None:
        item = {
            "metadata": {
                "namespace": thing.namespace or "default",
                "name": f"{thing.name}.{len(self.events)}",
            },
            "involvedObject": thing._asdict() | {"fieldPath": path},
            "source": {"component": "kubelet", "host": host} if host else {},
        }
        times = {"firstTimestamp": stamp(time), "lastTimestamp": stamp(time)}
        self.events.append((time, item | times | {"reason": reason, "message": message}))

    def request(self, action: str, method: str, path: str, *_: Any, **details: Any) -> Json:
        query, (head, _slash, last) = details["query"], path.rpartition("/")
        if head.endswith("/proxy"):
            node = self.nodes[head.split(":")[1].removeprefix("tpuguard-")]
            if node.down_at < inf or not node.agent_answers:
                why = "i/o timeout" if node.agent_answers else "connect: connection refused"
                why = f"error trying to reach service: dial tcp: {why}"
                raise ApiError(action, HTTPStatus.SERVICE_UNAVAILABLE, why, why)
            return self._status(node) if last == "status" else self._history(node, float(query["since"]))
        namespace = head.partition("/namespaces/")[2]
        return {"items": [item for item in self.listed(last) if _is_selected(item, namespace, query)]}

    def listed(self, resource: str) -> list[Json]:
        nodes = [node for node in self.nodes.values() if not node.deleted]
        if resource == "nodes":
            return [node.item() for node in nodes]
        if resource == "events":
            return [item for time, item in self.events if self.has_events and time > self.now - EVENTS_LAST]
        if resource == "pods":
            agents = [_agent_pod(node) for node in nodes if self.has_agents and node.has_chips]
            pods = [pod.item for pod in self.pods if not pod.removed]
            return sorted(pods, key=lambda item: item["metadata"]["name"]) + agents
        return [self.objects[resource]] if resource in self.objects else []

    def _status(self, node: Node) -> Json:
        holders = [pod for pod in self.pods if pod.node is node and pod.holds_chips]
        workloads = [
            {"workload_namespace": pod.job.namespace, "workload_pod": pod.name}
            | {"workload_kind": pod.job.kind, "workload_name": pod.job.name}
            for pod in holders
        ]
        return {
            "version": 1,
            "agent": {"version": "0.3.0", "backend": "vbar", "interval_seconds": 30.0},
            "alerts": [
                {"alert": name, "message": e.message, "active": True, "age_seconds": self.now - e.time}
                | {"namespace": e.namespace, "job_kind": e.job_kind, "job_name": e.job_name}
                for name, e in node.firing.items()
            ],
            "workloads": workloads,
            "jobs": [{"name": each["workload_pod"], "workload": each} for each in workloads],
            "recent_use": {"tpu_duty_cycle_ratio": [node.duty] * 6} if holders else {},
        }

    def _history(self, node: Node, since: float) -> Json:
        events = sorted((*node.history, *self._seen_of_pods(node)), key=lambda event: event.time)
        kept = (event for event in events if event.time >= max(self.now - since, node.agent_since))
        written = [
            {key: value for key, value in vars(event).items() if value is not None}
            | {key: _exactly(time) for key in ("time", "earliest") if (time := getattr(event, key))}
            | {"kind": str(event.kind)}
            for event in kept
        ]
        times = {"time": _exactly(self.now), "began": _exactly(max(0, node.agent_since))}
        return {"version": 1, **times, "incomplete": [], "events": written}

    def _seen_of_pods(self, node: Node) -> Iterator[Event]:
        """As exporter/history/events.py records them."""
        for pod in (each for each in self.pods if each.node is node):
            last: set[tuple[object, ...]] = set()
            for time, item in (each for each in pod.versions if "nodeName" in each[1]["spec"]):
                now = {
                    (e.kind, e.container, e.reason, e.time): e
                    for e in pod_events(item)
                    if e.reason != PENDING
                }
                for event in (each for key, each in now.items() if key not in last):
                    yield replace(event, time=time if event.time == UNDATED else event.time, detail=None)
                last = set(now)


def _exactly(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat()


def _agent_pod(node: Node) -> Json:
    return {
        "metadata": {"namespace": "tpuguard", "name": f"tpuguard-{node.name}", "labels": _AGENT_LABELS},
        "spec": {"nodeName": node.name, "containers": [{"name": "agent"}]},
        "status": {"phase": "Running"},
    }


def _is_selected(item: Json, namespace: str, query: Mapping[str, str]) -> bool:
    metadata = item["metadata"]
    if namespace and metadata.get("namespace") != namespace:
        return False
    fields = {"metadata.name": metadata["name"], "spec.nodeName": item.get("spec", {}).get("nodeName")}
    for selector, values in (("labelSelector", metadata.get("labels", {})), ("fieldSelector", fields)):
        for term in filter(None, query.get(selector, "").split(",")):
            key, _, value = term.partition("=")
            if key == "reason!":
                if item.get("reason") == value:
                    return False
            elif key not in values or (value and values[key] != value):
                return False
    return True
