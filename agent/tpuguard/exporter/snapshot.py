"""Latest values -> what is true now. Whatever has outlived its time is dropped here, and only here."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from tpuguard.exporter.crashes import Ledger
from tpuguard.exporter.gateway import GatewayState
from tpuguard.exporter.jobs.chip_use import Account
from tpuguard.exporter.jobs.ended_pods import EndedPod, Identity
from tpuguard.exporter.jobs.grouping import Job
from tpuguard.exporter.jobs.identity import Workload, workload_of
from tpuguard.exporter.jobs.owners import sole_owner, workloads
from tpuguard.exporter.jobs.phases import JobAccount, Worker
from tpuguard.exporter.jobs.results import JobResult, result_of, with_plugin_page
from tpuguard.exporter.jobs.runtime_source import Heard
from tpuguard.exporter.sensor_link import UNKNOWN_BACKEND, SensorView
from tpuguard.kube.cluster import Cluster, Container, Node
from tpuguard.model import slurm
from tpuguard.model.collectors import Collector, Guard, Scan
from tpuguard.model.job import JobId
from tpuguard.model.look import DeviceState, Look
from tpuguard.model.samples import Outcome, Quantity, Sample
from tpuguard.model.state import BackendTraits, Hold, Policy, Readings, Report, Tally

STARVED_INTERVALS = 20


@dataclass(frozen=True)
class Sources:
    """What the exporter's own threads last published."""

    jobs: tuple[Job, ...] = ()
    heard: Mapping[Hashable, Heard] = field(default_factory=dict)
    cluster: Cluster = field(default_factory=Cluster)
    # Thread -> the unexpected error that its last run ended in.
    faults: Mapping[str, str] = field(default_factory=dict)
    observe_only: bool = False
    node_name: str = ""
    bad_link_score: int = 1
    gateway: GatewayState | None = None
    # From the flags, which win over the Node's labels.
    zone: str | None = None
    capacity_type: str | None = None


@dataclass(frozen=True)
class Snapshot:
    now: float
    sensor: SensorView
    policy: Policy
    backend: BackendTraits
    look: Look
    holds: frozenset[Hold]
    # From the backend, by their position in its reply.
    host_samples: tuple[Sample, ...]
    results: tuple[JobResult, ...]
    tally: Tally
    signals: Mapping[str, bool]
    reading_age: float | None
    next_read_in: float
    failure: tuple[Outcome, str] | None
    starved: tuple[float, frozenset[Hold]] | None
    sighted_at: float
    cluster: Cluster
    node: Node
    node_name: str
    bad_link_score: int
    workloads: tuple[Workload, ...]
    # The job that has every chip. It has no name if there is none.
    owner: Workload
    vbar_container: Container | None
    plugin_checksum_errors: int
    faults: Mapping[str, str]
    scan: Scan | None
    gateway: GatewayState | None
    # The upstream reply that the host samples came from, where there is one.
    reply: bytes | None
    # The judge adds these. The times are when this exporter began, and since when it has seen the jobs.
    started_at: float = 0.0
    watched_since: float = 0.0
    ledger: Ledger = field(default_factory=Ledger)
    ended_pods: Mapping[Identity, EndedPod] = field(default_factory=dict)
    # Only a snapshot for a scrape has these.
    chip_seconds: Mapping[Account, float] = field(default_factory=dict)
    job_seconds: Mapping[JobAccount, float] = field(default_factory=dict)
    job_starts: Mapping[Worker, float] = field(default_factory=dict)
    alerts: frozenset[str] = frozenset()

    @property
    def samples(self) -> tuple[Sample, ...]:
        return (*self.host_samples, *(sample for result in self.results for sample in result.samples))

    @property
    def jobs(self) -> tuple[JobResult, ...]:
        """The results of jobs that we see ourselves. The others are known only from the plugin's page."""
        return tuple(result for result in self.results if result.job.parts[0].key is not None)

    @property
    def workload_names(self) -> str:
        names = (*(result.job.name for result in self.jobs), *map(str, self.workloads))
        return "; ".join(dict.fromkeys(filter(None, names)))

    @property
    def metrics_held(self) -> bool:
        """A job has run for a long time with no host metrics. The log and the rules both go by this."""
        longest = max(STARVED_INTERVALS * self.policy.interval, 2 * self.policy.settle)
        return self.starved is not None and self.now - self.starved[0] >= longest

    @property
    def sensor_known(self) -> bool:
        """Until the first report, the backend and the pace are only defaults."""
        return self.backend is not UNKNOWN_BACKEND

    @property
    def sees_jobs(self) -> bool:
        """Whether a job's start or end would show now, under its name."""
        unlisted = self.sensor.report.holders_are_pods and self.cluster.pods is None
        # Any other blindness may blink just as a job starts or ends.
        return not (self.sensor.problem or self.look.unreadable or self.cluster.awaited or unlisted)

    @property
    def collectors_known(self) -> bool:
        """A new sensor misses a running job's own collectors until that job has settled."""
        report = self.sensor.report
        if not self.scan or not report.scan:
            return False
        return (
            not self.look.holders
            or report.scan.time - report.started_at > self.policy.settle + self.policy.look_period
        )

    def job_of(self, collector: Collector) -> JobId | None:
        pod = self.cluster.pod_of(collector.cgroup)
        return workload_of(pod, slurm_job=slurm.job_of_cgroup(collector.cgroup) or "").job

    def is_guarded(self, collector: Collector) -> bool:
        return self.guard_of(collector) is not None

    def guard_of(self, collector: Collector) -> Guard | None:
        served = any(map(collector.uses, self.gateway.addresses if self.gateway else ()))
        return collector.guard or (Guard.GATEWAY if served else None)


def assemble(sensor: SensorView, sources: Sources, now: float) -> Snapshot:
    report = _while_down(sensor.report, sensor.problem, now) if sensor.problem else sensor.report
    look, holds, readings = report.look, report.holds, report.readings
    host = tuple(sample for latest in readings.values.values() for sample in latest.at(now) or ())
    results = tuple(result_of(job, sources.heard, now) for job in sources.jobs)
    if page := readings.relayed and readings.relayed.at(now):
        results = with_plugin_page(results, page, host, look.layout)
    cluster = sources.cluster
    vbar = cluster.vbar_container if cluster.pods else None
    scan = report.scan.at(now) if report.scan else None
    return Snapshot(
        now=now,
        sensor=sensor,
        policy=replace(report.policy, observe_only=True) if sources.observe_only else report.policy,
        backend=report.backend,
        look=look,
        holds=holds,
        host_samples=host if any(result.samples for result in results) else (*host, *_idle_zeros(report)),
        results=results,
        tally=readings.tally,
        signals={
            "vbar_agent": look.vbar_agent is not None,
            "vbar_agent_memory": bool(look.vbar_agent and look.vbar_agent.memory),
            "runtime": any(result.reached and result.samples for result in results),
            "plugin_log": report.plugin_log_available,
            "collectors": bool(scan and scan.complete),
            "pods": cluster.pods is not None,
            "node": cluster.node is not None,
        },
        reading_age=None if readings.last_good_at is None else now - readings.last_good_at,
        next_read_in=max(0.0, report.next_read_at - now),
        failure=readings.failure,
        starved=readings.starved,
        sighted_at=readings.sighted_at,
        cluster=cluster,
        node=_node(sources, look),
        node_name=sources.node_name,
        bad_link_score=sources.bad_link_score,
        workloads=workloads(sources.jobs, cluster.pods or ()),
        owner=Workload() if sensor.problem else sole_owner(look, sources.jobs, cluster.pods or ()),
        vbar_container=vbar[1] if vbar else None,
        plugin_checksum_errors=report.plugin_checksum_errors,
        faults={**report.faults, **sources.faults},
        scan=scan,
        gateway=sources.gateway,
        reply=readings.reply.at(now) if readings.reply else None,
    )


def _while_down(report: Report, problem: str, now: float) -> Report:
    """Only the counters stay true when nobody is looking at the host."""
    return Report(
        started_at=report.started_at,
        policy=report.policy,
        backend=report.backend,
        look=Look(now, blindness=f"the sensor is down: {problem}"),
        holds=frozenset({Hold.BLIND}),
        readings=Readings(last_good_at=report.readings.last_good_at, tally=report.readings.tally),
        plugin_checksum_errors=report.plugin_checksum_errors,
    )


def _node(sources: Sources, look: Look) -> Node:
    node = sources.cluster.node or Node()
    node = replace(
        node, zone=sources.zone or node.zone, capacity_type=sources.capacity_type or node.capacity_type
    )
    return replace(node, generation=look.devices[0].generation.name) if look.devices else node


def _idle_zeros(report: Report) -> list[Sample]:
    """An idle host is not read, but chips that nobody can be using are known to be doing nothing."""
    if Hold.IDLE not in report.holds or Hold.SETTLING in report.holds:
        return []
    if any(device.state is not DeviceState.IDLE for device in report.look.devices):
        return []
    quantities = [q for q in report.backend.quantities if q.endswith("_ratio")] + [Quantity.DUTY_CYCLE_RATIO]
    return [
        Sample(quantity, chip, 0.0) for quantity in quantities for chip in range(report.look.layout.chips)
    ]
