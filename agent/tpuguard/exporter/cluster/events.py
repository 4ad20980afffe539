"""Which alerts reach the cluster, as Events and as the Node's conditions."""

from typing import TYPE_CHECKING

from tpuguard.exporter.alerts.book import Book, firing
from tpuguard.exporter.alerts.of_collectors import unguarded_pods
from tpuguard.exporter.alerts.of_the_host import fault_suspected, links_undecided
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.kube.cluster import HOST_CONDITION, VBAR_CONDITION, Node

if TYPE_CHECKING:
    from tpuguard.exporter.cluster.writes import NodeWriter

# These mean that a job would fail here. A job's own trouble is never among them.
HOST_FAULTS = ("VbarAgentMissing", "LeftoverHolder", "ChipUnbound", "ChipMissing", "IciLinkUnhealthy")
EVENT_ALERTS = ("VbarAgentCrashed", "ChecksumError", "UnguardedCollector", "JobUsesGateway", *HOST_FAULTS)
VBAR_FAULTS = ("VbarAgentCrashed", "ChecksumError", "VbarAgentMemoryHigh")


def write_events(writer: "NodeWriter", book: Book) -> None:
    for name in EVENT_ALERTS:
        if summary := book.summaries.get(name):
            writer.event(name, summary.message, summary.occurrences)


def write_pod_events(writer: "NodeWriter", snapshot: Snapshot, namespaces: tuple[str, ...]) -> None:
    writer.forget_pods(keep={pod.uid for pod in snapshot.cluster.last_pods})
    for pod, message in unguarded_pods(snapshot).items():
        if pod.namespace in namespaces:
            writer.event("UnguardedCollector", message, 1, pod)


def write_vbar_condition(writer: "NodeWriter", book: Book, node: Node) -> None:
    wanted, message = _judged(book, VBAR_FAULTS, "No recent crash or corrupt read.")
    writer.condition(VBAR_CONDITION, node.conditions.get(VBAR_CONDITION), wanted, message)


def write_host_condition(writer: "NodeWriter", book: Book, snapshot: Snapshot, node: Node) -> None:
    wanted, message = _judged(book, HOST_FAULTS, "No fault of the host is known.")
    # A new exporter has not seen the reading that found a link bad, and an idle host gives no other.
    bad_link = node.conditions.get(HOST_CONDITION) == ("True", "IciLinkUnhealthy")
    unsure = fault_suspected(snapshot) or snapshot.cluster.pods is None
    unsure = unsure or (bad_link and links_undecided(snapshot))
    if snapshot.sensor.lasting:
        wanted, message = (
            ("Unknown", "SensorDown"),
            "tpuguard's sensor is down, so the host cannot be judged.",
        )
    elif snapshot.sensor.problem or (wanted[0] == "False" and unsure):
        # A fault takes time to confirm, and a restart of ours must not make a broken host look mended.
        return
    writer.condition(HOST_CONDITION, node.conditions.get(HOST_CONDITION), wanted, message)


def _judged(book: Book, faults: tuple[str, ...], healthy: str) -> tuple[tuple[str, str], str]:
    """An alert may linger after its cause has gone. A condition, which others act on, does not."""
    for alert, entry in firing(book):
        if alert.name in faults and entry.applies:
            return ("True", alert.name), entry.message or ""
    return ("False", "Healthy"), healthy
