"""The checks of `tpuguard doctor` and /doctor: of the host, and of the servers that the agent talks to."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any

from tpuguard.exporter.alerts.of_collectors import describe
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.look import DeviceState
from tpuguard.model.settings import Settings
from tpuguard.model.state import Reach
from tpuguard.model.wording import setting

if TYPE_CHECKING:
    from tpuguard.exporter.cluster.connection import Connection

_PRIVILEGES = "Run as root, with the capabilities SYS_PTRACE and DAC_READ_SEARCH and no AppArmor profile."
_GRANT = "Grant that to the agent's service account. The chart does with rbac.create=true."
_MOUNT_PROC = f"Mount the host's /proc (see {setting('--host-root')})."


class Result(StrEnum):
    OK = auto()
    SKIP = auto()
    WARN = auto()
    FAIL = auto()


@dataclass(frozen=True)
class Finding:
    check: str
    result: Result
    detail: str
    fix: str = ""


def document(findings: Sequence[Finding]) -> dict[str, Any]:
    """Keys may be added within a version, and never change or go."""
    failed = any(finding.result is Result.FAIL for finding in findings)
    return {"version": 1, "ok": not failed, "checks": list(map(asdict, findings))}


def of_the_host(snapshot: Snapshot, reach: Reach | None, permissions: Finding) -> Iterator[Finding]:
    for check in (chips, procfs, holders, vbar_agent):
        yield check(snapshot)
    yield socket(snapshot, reach)
    yield permissions
    yield from collectors(snapshot)


def through_the_sensor(snapshot: Snapshot, permissions: Finding) -> Iterator[Finding]:
    yield sensor(snapshot)
    if snapshot.sensor.problem:
        yield permissions
        return
    reach = None
    if latest := snapshot.sensor.report.reach:
        reach = replace(latest.value, detail=f"{snapshot.now - latest.time:.0f}s ago: {latest.value.detail}")
    yield from of_the_host(snapshot, reach, permissions)


def of_a_running_agent(snapshot: Snapshot) -> dict[str, Any]:
    """Anybody may ask for this, so it goes by the refusals that the agent has met, and makes no request."""
    cluster, permissions = snapshot.cluster, Finding("RBAC", Result.OK, "No request has been refused.")
    if not cluster.watched:
        permissions = Finding("RBAC", Result.SKIP, "Running without Kubernetes.")
    elif cluster.forbidden:
        permissions = Finding(
            "RBAC", Result.FAIL, f"The agent may not {', '.join(cluster.forbidden)}.", _GRANT
        )
    elif cluster.outage:
        fix = "Check the API server and the path to it."
        permissions = Finding("RBAC", Result.FAIL, f"It cannot be checked: {cluster.outage}.", fix)
    return document(list(through_the_sensor(snapshot, permissions)))


def sensor(snapshot: Snapshot) -> Finding:
    if problem := snapshot.sensor.problem:
        fix = "Read its log: the container `sensor`, or the unit tpuguard-sensor. Check --state-dir."
        return Finding("sensor", Result.FAIL, f"It is down: {problem}.", fix)
    if problem := snapshot.sensor.report.exporter_problem:
        fix = "Start `tpuguard exporter` of the same release, with the same --state-dir."
        return Finding("sensor", Result.FAIL, f"It is not reading: {problem}.", fix)
    return Finding("sensor", Result.OK, "It is up. The checks below are from what it sees.")


def chips(snapshot: Snapshot) -> Finding:
    look = snapshot.look
    if look.lacks_sysfs:
        fix = f"Mount the host's /sys (see {setting('--host-root')})."
        return Finding("chips", Result.FAIL, f"The chips cannot be seen: {look.blindness}.", fix)
    if not look.devices:
        fix = f"Check {setting('--host-root')}, or add a new kind of chip with {setting('--pci-id')}."
        return Finding(
            "chips", Result.SKIP if snapshot.backend.made_up else Result.FAIL, "No known TPU.", fix
        )
    if unbound := [device.address for device in look.devices if not device.driver]:
        fix = "Read the kernel's log for the cause, and bind the driver again or replace the node."
        return Finding("chips", Result.FAIL, f"No driver for {', '.join(unbound)}.", fix)
    first = look.devices[0]
    return Finding("chips", Result.OK, f"{look.layout.chips} {first.generation.name}, on {first.driver}.")


def procfs(snapshot: Snapshot) -> Finding:
    scan = snapshot.scan
    if snapshot.sensor.report.holders_are_pods:
        return Finding("procfs", Result.SKIP, "Not used with --holders pods.")
    if scan is None or not scan.processes:
        return Finding("procfs", Result.FAIL, "It cannot be read, or lists no process.", _MOUNT_PROC)
    if scan.hidden:
        detail = f"The descriptors of {scan.hidden} of {scan.processes} processes are hidden."
        return Finding("procfs", Result.FAIL, detail, _PRIVILEGES)
    return Finding("procfs", Result.OK, f"The descriptors of all {scan.processes} processes are visible.")


def holders(snapshot: Snapshot) -> Finding:
    look = snapshot.look
    if not look.devices:
        return Finding("holders", Result.SKIP, "There are no chips.")
    if look.blindness:
        fix = f"{_MOUNT_PROC} {_PRIVILEGES}"
        if snapshot.sensor.report.holders_are_pods:
            fix = "Check the path to the API and to the job's port 8431."
        return Finding("holders", Result.FAIL, f"Who uses the chips cannot be seen: {look.blindness}.", fix)
    if unknown := [device.address for device in look.devices if device.state is DeviceState.UNKNOWN]:
        detail = f"{', '.join(unknown)} may be in use, but we cannot see by which process."
        fix = "If a job runs, check that /proc is the host's. If none does, please send a --record timeline."
        return Finding("holders", Result.WARN, detail, fix)
    if not look.holders:
        return Finding("holders", Result.OK, "No job is using the chips. They are read once one is.")
    names = ", ".join(f"{h.name} (pid {h.pid})" if h.pid else h.name for h in look.holders)
    if not all(device.holder for device in look.devices):
        fix = f"Such a host is not read, unless you set {setting('--allow-idle-reads')}."
        return Finding("holders", Result.WARN, f"Only some chips are in use, by {names}.", fix)
    return Finding("holders", Result.OK, f"In use by {names}.")


def vbar_agent(snapshot: Snapshot) -> Finding:
    name, agent = "vBAR agent", snapshot.look.vbar_agent
    if snapshot.backend.made_up:
        return Finding(name, Result.SKIP, "Not used by the fake backend.")
    if agent is None:
        fix = "Look at the vbar-control-agent container of the node's device plugin pod."
        return Finding(
            name, Result.WARN, "No vbar_control_agent is visible, so a crash would go unseen.", fix
        )
    if agent.memory is None:
        return Finding(name, Result.OK, "Running. Its memory is not visible without the host's cgroups.")
    used, limit = agent.memory.anonymous, agent.memory.limit
    if limit and used > snapshot.policy.vbar_memory_ratio * limit:
        fix = "Nothing is read until it falls. `tpuguard headroom` raises the limit."
        return Finding(name, Result.FAIL, f"It uses {used / limit:.0%} of its memory limit.", fix)
    return Finding(name, Result.OK, f"Running, with {used >> 20} MiB of anonymous memory.")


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
            return Finding("RBAC", Result.FAIL, f"The agent may not {', '.join(missing)}.", _GRANT)
        kubernetes.pods.list()
        kubernetes.nodes.list()
    except ApiError as error:
        fix = "Check the API server and the path to it."
        return Finding("RBAC", Result.FAIL, f"Cannot {error.action}: {error}", fix)
    if outage := kubernetes.cluster().outage:
        return Finding("RBAC", Result.FAIL, f"Permitted, but {outage}.", "Pass this node's name.")
    return Finding("RBAC", Result.OK, "Every permission is granted.")


def collectors(snapshot: Snapshot) -> Iterator[Finding]:
    if (scan := snapshot.scan) is None:
        yield Finding("collectors", Result.SKIP, "They cannot be found without procfs.")
        return
    unguarded = [collector for collector in scan.collectors if not snapshot.is_guarded(collector)]
    for collector in unguarded:
        result = Result.FAIL if collector.known_to_poll else Result.WARN
        yield Finding("collectors", result, *describe(collector, snapshot))
    if not scan.complete:
        yield Finding("collectors", Result.WARN, "Some processes could not be examined.", _PRIVILEGES)
    elif not unguarded:
        detail = "None bypasses the gateway. The job itself is left alone: see `tpuguard status`."
        yield Finding("collectors", Result.OK, detail)
