"""The alerts on their way to the cluster, as Events and as the Node's conditions."""

from typing import TYPE_CHECKING

from tpuguard.exporter.alerts.book import Book, firing
from tpuguard.exporter.alerts.of_collectors import unguarded_pods
from tpuguard.exporter.alerts.of_the_host import fault_suspected, links_undecided
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.kube.cluster import HOST_CONDITION, VBAR_CONDITION, Node
from tpuguard.model import alerts
from tpuguard.model.alerts import Role, has_role
from tpuguard.model.settings import Settings

if TYPE_CHECKING:
    from tpuguard.exporter.cluster.writes import NodeWriter


def publish(writer: "NodeWriter", settings: Settings, book: Book, snapshot: Snapshot) -> None:
    for name, summary in book.summaries.items():
        if has_role(name, Role.EVENT) and not settings.no_events:
            writer.event(name, summary.message, summary.occurrences)
    writer.recheck_refusals()
    writer.forget_pods(keep={pod.uid for pod in snapshot.cluster.last_pods})
    for pod, message in unguarded_pods(snapshot).items():
        if pod.namespace in settings.pod_event_namespaces:
            writer.event(alerts.UNGUARDED_COLLECTOR.name, message, 1, pod)
    if (node := snapshot.cluster.node) and settings.node_condition:
        wanted, message = _judged(book, Role.VBAR_CONDITION, "No recent crash or corrupt read.")
        writer.condition(VBAR_CONDITION, node.conditions.get(VBAR_CONDITION), wanted, message)
    if node and settings.host_condition:
        write_host_condition(writer, book, snapshot, node)


def write_host_condition(writer: "NodeWriter", book: Book, snapshot: Snapshot, node: Node) -> None:
    wanted, message = _judged(book, Role.HOST_CONDITION, "No fault of the host is known.")
    # A new exporter has not seen the reading that found a link bad, and an idle host gives no other.
    bad_link = node.conditions.get(HOST_CONDITION) == ("True", alerts.ICI_LINK_UNHEALTHY.name)
    unsure = fault_suspected(snapshot) or snapshot.cluster.pods is None
    unsure = unsure or (bad_link and links_undecided(snapshot))
    if snapshot.sensor.lasting:
        wanted = "Unknown", alerts.SENSOR_DOWN.name
        message = "tpuguard's sensor is down, so the host cannot be judged."
    elif snapshot.sensor.problem or (wanted[0] == "False" and unsure):
        # A fault takes time to confirm, and a restart of ours must not make a broken host look mended.
        return
    writer.condition(HOST_CONDITION, node.conditions.get(HOST_CONDITION), wanted, message)


def _judged(book: Book, condition: Role, healthy: str) -> tuple[tuple[str, str], str]:
    """An alert may linger after its cause has gone. A condition, which others act on, does not."""
    for alert, entry in firing(book):
        if condition in alert.roles and entry.applies:
            return ("True", alert.name), entry.message or ""
    return ("False", "Healthy"), healthy
