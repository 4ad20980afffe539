"""The agent's whole use of the API: two watches and a writer."""

from collections.abc import Callable
from http import HTTPStatus

from tpuguard.exporter.cluster.writes import NodeWriter
from tpuguard.kube import Json
from tpuguard.kube.api import Api
from tpuguard.kube.cluster import Cluster, Node, Pod
from tpuguard.kube.objects import parse_node, parse_pod
from tpuguard.kube.watch import Watch
from tpuguard.model.latest import Clock
from tpuguard.model.settings import Settings
from tpuguard.model.state import Policy

WRITE_INTERVALS = 10


class Connection:
    def __init__(
        self,
        settings: Settings,
        node: str,
        clock: Clock,
        policy: Callable[[], Policy] = Policy,
        on_news: Callable[[], None] = lambda: None,
    ) -> None:
        """`policy` gives the sensor's pace, which may change. `on_news` is called on a watch's thread."""

        def pod(item: Json, before: Pod | None) -> Pod:
            return parse_pod(
                item, before, now=clock(), settle=policy().settle, label_keys=settings.pod_labels
            )

        def grace() -> float:
            return policy().lifetime

        self.api = api = Api(settings.kubeconfig)
        self._clock = clock
        self._grace = grace
        self._started_at = clock()
        self.pods = Watch(api, "pods", f"spec.nodeName={node}", pod, clock, grace, on_news)
        self.nodes: Watch[Node] = Watch(
            api, "nodes", f"metadata.name={node}", parse_node, clock, grace, on_news
        )
        self.writer = NodeWriter(api, node, clock, lambda: WRITE_INTERVALS * policy().interval)
        self._no_such_node = f"the cluster has no Node named {node!r}; check --node-name"

    def cluster(self) -> Cluster:
        now, pods, nodes = self._clock(), self.pods.latest, self.nodes.latest
        last_pods = tuple(pods.value.values()) if pods else ()
        last_node = next(iter(nodes.value.values()), None) if nodes else None
        pods_known, node_known = (bool(each and each.at(now) is not None) for each in (pods, nodes))
        patient = now <= self._started_at + self._grace()
        errors = [e for e in (self.pods.error, self.nodes.error, *self.writer.errors.copy().values()) if e]
        # A blip is no news. An outage is one that has outlasted what we knew.
        outages = [
            f"cannot {error.action}: {error}"
            for error, known in ((self.pods.error, pods_known), (self.nodes.error, node_known))
            if not known and error and error.status != HTTPStatus.FORBIDDEN and not patient
        ]
        if node_known and last_node is None:
            outages.append(self._no_such_node)
        return Cluster(
            pods=last_pods if pods_known else None,
            node=last_node if node_known else None,
            last_pods=last_pods,
            last_node=last_node,
            deleted_pods=self.pods.deleted,
            watched=True,
            forbidden={error.action: str(error) for error in errors if error.status == HTTPStatus.FORBIDDEN},
            outage=next(iter(outages), None),
            # A refusal is an answer. Any other failure may be a blip, and the Node may be paused.
            awaited=patient
            and any(
                watch.latest is None and not (watch.error and watch.error.status == HTTPStatus.FORBIDDEN)
                for watch in (self.pods, self.nodes)
            ),
        )
