"""Holders -> jobs, each with its chips and the ports to ask. Pure.

A job is the holders of one pod, of one Slurm job, or else one process. Each holder has a part of it.
"""

import ipaddress
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

from tpuguard.exporter.jobs.identity import Labels, Workload, workload_of
from tpuguard.exporter.jobs.points import Scope
from tpuguard.kube.cluster import Cluster, Pod
from tpuguard.model import slurm
from tpuguard.model.look import DeviceState, Holder, HolderDetails, Look, place_of
from tpuguard.model.settings import RUNTIME_PORTS, RUNTIME_PORTS_VARIABLE, Endpoint, Settings
from tpuguard.model.state import Report


@dataclass(frozen=True)
class Part:
    """One holder. Without procfs, a whole pod."""

    # It lasts as long as the holder has the same devices.
    key: Hashable
    scope: Scope
    workload: Workload
    # None without procfs.
    holder: Holder | None
    # However old our news of the pods is. `workload` names it only while that is fresh.
    pod: Pod | None
    addresses: tuple[str, ...] = ()
    # Why it has no address, if it has none.
    obstacle: str | None = None
    details: HolderDetails | None = None

    @property
    def pod_uid(self) -> str:
        """The control group shows a holder's pod even where there is no API server to name it."""
        return self.pod.uid if self.pod else place_of(self.holder.cgroup)[0] if self.holder else ""


@dataclass(frozen=True)
class Job:
    parts: tuple[Part, ...]

    @property
    def workload(self) -> Workload:
        first = self.parts[0].workload
        return first if all(part.workload == first for part in self.parts) else replace(first, container="")

    @property
    def scope(self) -> Scope:
        devices = sorted(device for part in self.parts for device in part.scope.devices)
        return replace(self.parts[0].scope, devices=tuple(devices))

    @property
    def running(self) -> bool:
        return not any(part.holder and part.holder.exiting for part in self.parts)

    @property
    def announces_close(self) -> bool | None:
        """Whether every holder has tpuguard-job's sign. None without procfs, where no sign can be seen."""
        holders = [part.holder for part in self.parts if part.holder]
        return all(holder.sign for holder in holders) if holders else None

    @property
    def bare(self) -> bool:
        """It is in no pod and no Slurm job."""
        return not (self.parts[0].pod_uid or self.workload.slurm_job)

    @property
    def has_whole_host(self) -> bool:
        return len(self.scope.devices) == self.scope.layout.devices

    @property
    def pid_label(self) -> Labels:
        """Jobs with no name need this to keep their series apart, where they share a host."""
        holder = self.parts[0].holder
        return {} if self.workload.named or self.has_whole_host or not holder else {"pid": str(holder.pid)}

    @property
    def name(self) -> str:
        holder = self.parts[0].holder
        return str(self.workload) or (f"{holder.name}, pid {holder.pid}" if holder else "")


def group(report: Report, cluster: Cluster, settings: Settings) -> tuple[Job, ...]:
    if report.holders_are_pods:
        parts = _pod_parts(report.look, cluster, settings)
    else:
        parts = [_process_part(holder, report, cluster, settings) for holder in report.look.holders]
    uses = Counter(address for part in parts for address in part.addresses)
    jobs: dict[Hashable, list[Part]] = {}
    for part in parts:
        addresses = tuple(address for address in part.addresses if uses[address] == 1)
        obstacle = part.obstacle if not part.addresses else _either_might_answer(part.addresses[0])
        name = (part.pod_uid, part.workload.slurm_job)
        jobs.setdefault(name if any(name) else part.key, []).append(
            replace(part, addresses=addresses, obstacle=None if addresses else obstacle)
        )
    return tuple(Job(tuple(each)) for each in jobs.values())


def _process_part(holder: Holder, report: Report, cluster: Cluster, settings: Settings) -> Part:
    look, known = report.look, {(each.pid, each.start_time): each for each in report.details}
    details = known.get(holder.identity) or HolderDetails(*holder.identity)
    devices = tuple(
        n for n, d in enumerate(look.devices) if d.holder and d.holder.identity == holder.identity
    )
    pod = cluster.pod_of(holder.cgroup)
    container = pod.container_of(holder.cgroup) if pod else None
    slurm_job = slurm.job_of_cgroup(holder.cgroup) or details.slurm_job
    workload = workload_of(pod if cluster.pods else None, container, slurm_job)
    if given := settings.runtime_address:
        addresses = [given] if len(look.holders) == 1 else _given_addresses(given, details)
    else:
        hosts = {port: _host(bound, details, pod, settings) for bound, port in reversed(details.listeners)}
        addresses = [str(Endpoint(host, port)) for port, host in sorted(hosts.items()) if host]
    obstacle = _why_no_address(details, settings)
    if any(look.devices[n].state is DeviceState.EXITING for n in devices):
        addresses, obstacle = [], "it is exiting or closing its chips"
    key, scope = (holder.identity, devices), Scope(look.layout, devices)
    return Part(key, scope, workload, holder, pod, tuple(addresses), obstacle, details)


def _given_addresses(given: str, details: HolderDetails) -> list[str]:
    """Among several holders, the address belongs to the one that listens on its port."""
    host, _, port = given.rpartition(":")
    ports = sorted({each for _, each in details.listeners})
    # The usual port stands for the whole range, as a job with one process a chip has one port a chip.
    return [f"{host}:{each}" for each in ports if port in (str(each), str(RUNTIME_PORTS[0]))]


def _host(bound: str, details: HolderDetails, pod: Pod | None, settings: Settings) -> str:
    """Where a socket that is bound to `bound` can be reached from here. Empty if it cannot."""
    if details.own_network is None:
        return bound or (pod and pod.ip) or settings.host_ip
    if bound and ipaddress.ip_address(bound).is_loopback:
        return ""
    # A job chooses the addresses in its own network, so the cluster's word comes first.
    return (pod and pod.ip) or bound or details.own_network


def _why_no_address(details: HolderDetails, settings: Settings) -> str:
    if details.contested:
        return _either_might_answer(f"port {details.contested[0]}")
    if settings.runtime_address:
        return "several processes have chips, and the runtime address is not at a metrics port of this one"
    if details.listeners:
        return "its metrics port is in a network of its own, at no address that we can find"
    return f"it listens on none of the ports 8431 to 8438, nor on one in its {RUNTIME_PORTS_VARIABLE}"


def _either_might_answer(where: str) -> str:
    return f"another process may answer at {where} too. Give each its own {RUNTIME_PORTS_VARIABLE}"


def _pod_parts(look: Look, cluster: Cluster, settings: Settings) -> list[Part]:
    """Only the number of a pod's chips is known, and not which ports it listens on."""
    layout, parts = look.layout, []
    pods = [pod for pod in cluster.pods or () if any(container.running for container in pod.tpu_containers)]
    at_address = Counter(pod.ip for pod in pods)
    for pod in pods if look.devices else ():
        running = [container for container in pod.tpu_containers if container.running]
        count = min(sum(container.chips for container in running) * layout.devices_per_chip, layout.devices)
        ports = {port for container in running for port in container.runtime_ports}
        # Pods on the host's network have one address, and only the ports that they name tell them apart.
        if at_address[pod.ip] == 1 or not all(container.runtime_ports for container in running):
            ports.update(RUNTIME_PORTS)
        addresses = [str(Endpoint(pod.ip, port)) for port in sorted(ports)] if pod.ip else []
        parts.append(
            Part(
                key=tuple(container.id for container in running),
                scope=Scope(layout, tuple(range(count)), located=count == layout.devices),
                workload=workload_of(pod, running[0] if len(running) == 1 else None),
                holder=None,
                pod=pod,
                addresses=(settings.runtime_address,) if settings.runtime_address else tuple(addresses),
                obstacle="its pod has no address yet",
            )
        )
    return parts
