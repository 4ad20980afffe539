"""Checks of the servers that the agent talks to."""

from typing import TYPE_CHECKING

from tpuguard.doctor.finding import Finding, Result
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.settings import Settings
from tpuguard.model.state import Reach

if TYPE_CHECKING:
    from tpuguard.exporter.cluster.connection import Connection


def socket(snapshot: Snapshot, reach: Reach | None) -> Finding:
    if snapshot.backend.made_up:
        return Finding("socket", Result.SKIP, "Not used by the fake backend.")
    if reach is None:
        return Finding("socket", Result.SKIP, "The sensor has not tried it yet.")
    return Finding("socket", Result.FAIL if reach.fix else Result.OK, reach.detail, reach.fix or "")


def rbac(settings: Settings, kubernetes: "Connection | None") -> Finding:
    if kubernetes is None:
        return Finding("RBAC", Result.SKIP, "Running without Kubernetes.")
    from tpuguard.exporter.cluster.permissions import missing_permissions
    from tpuguard.kube.api import ApiError

    try:
        if missing := missing_permissions(kubernetes.api, settings):
            fix = "Grant that to the agent's service account. The chart does with rbac.create=true."
            return Finding("RBAC", Result.FAIL, f"The agent may not {', '.join(missing)}.", fix)
        kubernetes.pods.list()
        kubernetes.nodes.list()
    except ApiError as error:
        fix = "Check the API server and the path to it."
        return Finding("RBAC", Result.FAIL, f"Cannot {error.action}: {error}", fix)
    if outage := kubernetes.cluster().outage:
        return Finding("RBAC", Result.FAIL, f"Permitted, but {outage}.", "Pass this node's name.")
    return Finding("RBAC", Result.OK, "Every permission is granted.")
