"""The metrics of the chips, the host and the agent. Those of the jobs are in jobs/metrics.py."""

from collections.abc import Iterable

from tpuguard import __version__
from tpuguard.exporter.histogram import Histogram, HistogramKind
from tpuguard.exporter.jobs.metrics import JOB_METRICS, job_histograms
from tpuguard.exporter.metric import Labels, Metric, Series, single
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.collectors import Guard, Kind
from tpuguard.model.job import JOB_LABELS
from tpuguard.model.samples import Outcome, Quantity, Sample
from tpuguard.model.state import DURATION_BOUNDS, Hold

_PER_CHIP = {
    Quantity.TENSORCORE_UTILIZATION_RATIO: "Share of the TensorCores' peak compute in use, 0 to 1.",
    Quantity.HBM_BANDWIDTH_UTILIZATION_RATIO: "Share of HBM bandwidth in use, 0 to 1.",
    Quantity.ICI_UTILIZATION_RATIO: "Share of inter-chip bandwidth in use, 0 to 1.",
    Quantity.SPARSECORE_UTILIZATION_RATIO: "Share of the SparseCores' peak compute in use, 0 to 1.",
    Quantity.THROTTLE_SCORE: "Throttling, from 0 (none) to 10.",
    Quantity.ICI_LINK_HEALTH_SCORE: "Health of an inter-chip link, from 0 (healthy) to 10.",
    Quantity.DUTY_CYCLE_RATIO: "Share of time that the TensorCores were running a program, 0 to 1.",
    Quantity.HBM_USED_BYTES: "HBM that the job has allocated.",
    Quantity.HBM_TOTAL_BYTES: "HBM that the job can allocate.",
    Quantity.RUNTIME_HBM_UTILIZATION_RATIO: "Share of HBM bandwidth (not space) that the job uses, 0 to 1.",
    Quantity.TENSORCORE_IDLE_SECONDS: "TensorCore idle duration as the job's runtime reports it.",
    Quantity.HLO_QUEUE_SIZE: "Compiled programs that are queued or running.",
}


def _chip_labels(sample: Sample) -> Labels:
    labels = {"chip": sample.chip, "core": sample.core, "port": sample.port}
    return {name: str(value) for name, value in labels.items() if value is not None}


def _per_chip(quantity: Quantity) -> Metric:
    def series(snapshot: Snapshot) -> Series:
        groups = [(snapshot.owner.short_labels, snapshot.host_samples)]
        groups += [(result.job.workload.short_labels, result.samples) for result in snapshot.results]
        return [
            (_chip_labels(s) | owner, s.number)
            for owner, each in groups
            for s in each
            if s.quantity is quantity
        ]

    labels = ("chip", "port") if quantity is Quantity.ICI_LINK_HEALTH_SCORE else ("chip",)
    return Metric(f"tpu_{quantity}", _PER_CHIP[quantity], labels, series)


def _vbar_memory(part: str, description: str) -> Metric:
    def value(snapshot: Snapshot) -> float | None:
        agent = snapshot.look.vbar_agent
        return getattr(agent.memory, part) if agent and agent.memory else None

    return single(f"tpuguard_vbar_agent_memory_{part}_bytes", description, value)


def _chips(snapshot: Snapshot) -> int | None:
    look = snapshot.look
    return None if look.blindness and not look.devices else look.layout.chips


_NODE_LABELS = ("generation", "topology", "node_pool", "zone", "capacity_type")


def node_labels(snapshot: Snapshot) -> Labels:
    return {name: getattr(snapshot.node, name) for name in _NODE_LABELS}


def _vbar_container(snapshot: Snapshot) -> Series:
    container = snapshot.vbar_container
    return [({"last_reason": container.last_exit}, container.restarts)] if container else []


def _foreign_collectors(snapshot: Snapshot) -> Series:
    if not (scan := snapshot.scan):
        return []
    kinds = [collector.kind for collector in scan.collectors if not snapshot.is_guarded(collector)]
    return [
        ({"kind": kind}, kinds.count(kind))
        for kind in Kind
        if (scan.complete and snapshot.collectors_known) or kind in kinds
    ]


def _collectors(snapshot: Snapshot) -> Series:
    found = snapshot.scan.collectors if snapshot.scan else ()
    # Two processes that are alike in all this would be one series twice.
    for kind, guard, job in dict.fromkeys((c.kind, snapshot.guard_of(c), snapshot.job_of(c)) for c in found):
        yield {"kind": kind, "guarded_by": guard or "none"} | (job.labels if job else {}), 1


def _gateway_requests(snapshot: Snapshot) -> Series:
    requests = snapshot.gateway.requests if snapshot.gateway else {}
    return [({"outcome": outcome}, count) for outcome, count in requests.items()]


def _build(snapshot: Snapshot) -> Series:
    mode = "observe-only" if snapshot.policy.observe_only else "read"
    return [({"version": __version__, "backend": snapshot.backend.name, "mode": mode}, 1)]


METRICS = (
    *map(_per_chip, Quantity),
    single("tpu_chips", "TPU chips seen on this host since the agent started.", _chips),
    Metric(
        "tpu_device_state",
        "1 for the current state of a PCI device: held, exiting, idle, unknown, unbound or missing.",
        ("pci_address", "state"),
        lambda s: [({"pci_address": d.address, "state": d.state}, 1) for d in s.look.devices],
    ),
    *JOB_METRICS,
    Metric(
        "tpu_node_info",
        "The node's kind and place. capacity_type is on-demand, reserved, spot, preemptible or flex-start.",
        _NODE_LABELS,
        lambda s: [(node_labels(s), 1)],
    ),
    Metric(
        "tpu_foreign_collectors",
        f"Processes that may read vBAR without the gateway: {', '.join(Kind)}.",
        ("kind",),
        _foreign_collectors,
    ),
    Metric(
        "tpu_collector_info",
        f"1 for each kind of collector in each job. What guards it is {', '.join(Guard)} or none.",
        ("kind", "guarded_by", *JOB_LABELS),
        _collectors,
    ),
    Metric(
        "tpuguard_gateway_requests_total",
        "Calls to the gateway, if it is on: ok, unavailable, job_method, bad_request or throttled.",
        ("outcome",),
        _gateway_requests,
    ),
    Metric(
        "tpuguard_hold",
        "1 for each reason why the backend is not being read.",
        ("reason",),
        lambda s: [({"reason": hold}, hold in s.holds) for hold in Hold],
    ),
    Metric(
        "tpuguard_hold_seconds_total",
        "Time spent not reading, by the reason. Reasons overlap.",
        ("reason",),
        lambda s: [({"reason": hold}, round(s.tally.held_seconds.get(hold, 0), 3)) for hold in Hold],
    ),
    single(
        "tpuguard_metrics_held",
        "1 once a job has run for 20 intervals, or twice the settle time if longer, with no host metrics.",
        lambda s: s.metrics_held,
    ),
    Metric(
        "tpuguard_alert",
        "1 for each of the log's alerts whose cause is there now. The others are absent.",
        ("alert",),
        lambda s: [({"alert": name}, 1) for name in sorted(s.alerts)],
    ),
    Metric(
        "tpuguard_reads_total",
        "The backend's reads: ok, checksum, invalid, raced, timeout, unavailable or error.",
        ("outcome",),
        lambda s: [({"outcome": outcome}, s.tally.reads[outcome]) for outcome in Outcome],
    ),
    single(
        "tpuguard_observed_reads_total",
        "Reads that --observe-only would have made.",
        lambda s: s.tally.observed_reads,
    ),
    single(
        "tpuguard_reading_age_seconds",
        "Time since the last good reading. Absent before the first.",
        lambda s: None if s.reading_age is None else round(s.reading_age, 3),
    ),
    single(
        "tpuguard_interval_seconds",
        "The least time between reads.",
        lambda s: s.policy.interval if s.sensor_known else None,
    ),
    single(
        "tpuguard_sensor_up",
        "1 while the sensor looks at the host. At 0, nothing is known of the chips.",
        lambda s: not s.sensor.problem,
    ),
    single(
        "tpuguard_resets_seen_total",
        "Device resets that showed in a device's enable count, or in its driver's own count. A lower bound.",
        lambda s: s.tally.resets,
    ),
    single(
        "tpuguard_plugin_checksum_errors_total",
        "Checksum errors in the device plugin's log.",
        lambda s: s.plugin_checksum_errors,
    ),
    single(
        "tpuguard_vbar_agent_crashes_total",
        "Times that vbar_control_agent crashed. An orderly stop of its pod or its node is not counted.",
        lambda s: s.ledger.crashes,
    ),
    Metric(
        "tpuguard_vbar_agent_container_restarts",
        "Restarts of its container as Kubernetes counts them, with the last reason, such as OOMKilled.",
        ("last_reason",),
        _vbar_container,
    ),
    single(
        "tpuguard_vbar_agent_restarts_total",
        "Times that vbar_control_agent ended and came back.",
        lambda s: s.tally.vbar_agent_restarts,
    ),
    _vbar_memory("working_set", "Working set of vbar_control_agent's cgroup."),
    _vbar_memory("anonymous", "The part of that memory which cannot be reclaimed."),
    _vbar_memory("limit", "That cgroup's limit, if it has one."),
    Metric(
        "tpuguard_signal_available",
        "1 if an optional signal can be seen. One that cannot does not stop reads.",
        ("signal",),
        lambda s: [({"signal": signal}, available) for signal, available in s.signals.items()],
    ),
    Metric("tpuguard_build_info", "The version, backend and mode.", ("version", "backend", "mode"), _build),
)

READ_DURATION = HistogramKind("tpuguard_read_duration_seconds", "Duration of the backend's reads.", 1, "")


def histograms(snapshot: Snapshot) -> Iterable[tuple[HistogramKind, Iterable[Histogram]]]:
    duration = Histogram(
        READ_DURATION, (), DURATION_BOUNDS, snapshot.tally.durations, snapshot.tally.read_seconds
    )
    return [(READ_DURATION, [duration]), *job_histograms(snapshot).items()]
