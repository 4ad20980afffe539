"""The metrics that are about jobs."""

from collections.abc import Callable
from dataclasses import replace

from tpuguard.exporter.histogram import Histogram, HistogramKind
from tpuguard.exporter.jobs.chip_use import Use
from tpuguard.exporter.jobs.identity import WORKLOAD_LABELS, Workload
from tpuguard.exporter.jobs.results import JobResult
from tpuguard.exporter.jobs.table import COUNTERS, CounterKind, Fact
from tpuguard.exporter.metric import Metric, Series, single
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.job import JOB_LABELS, Phase

ERROR_KINDS = {Fact.HANG: "hang", Fact.SLICE_ERROR: "slice_error"}


def _chips_held(snapshot: Snapshot) -> int | None:
    look = snapshot.look
    if look.blindness or any(device.suspect for device in look.devices):
        return None
    return len({n // look.layout.devices_per_chip for n, device in enumerate(look.devices) if device.holder})


def _device_workloads(snapshot: Snapshot) -> Series:
    devices = snapshot.look.devices
    parts = (part for result in snapshot.jobs for part in result.job.parts)
    return [
        ({"pci_address": devices[n].address} | part.workload.all_labels, 1)
        for part in parts
        if part.workload.named and part.scope.located
        for n in part.scope.devices
        if devices[n].holder
    ]


def _chip_seconds(snapshot: Snapshot) -> Series:
    for (use, namespace, labels), total in sorted(snapshot.chip_seconds.items()):
        chosen = Workload(labels=labels).chosen_labels
        yield {"use": use, "workload_namespace": namespace} | chosen, round(total, 3)


def _job_seconds(snapshot: Snapshot) -> Series:
    for (job, phase, labels), total in sorted(snapshot.job_seconds.items()):
        yield {"phase": phase} | job.labels | Workload(labels=labels).chosen_labels, round(total, 3)


def _errors(snapshot: Snapshot) -> Series:
    for result in snapshot.jobs:
        labels = result.job.workload.all_labels | result.job.pid_label
        for fact, text in result.errors.items():
            yield {"kind": ERROR_KINDS[fact]} | labels, text is not None


def _frameworks(snapshot: Snapshot) -> Series:
    for result in snapshot.jobs:
        if framework := result.framework:
            yield result.labels | {"framework": framework[0], "framework_version": framework[1]}, 1


def _per_job(name: str, description: str, value: Callable[[JobResult], float | None]) -> Metric:
    return Metric(
        name, description, (), lambda s: [(r.labels, n) for r in s.jobs if (n := value(r)) is not None]
    )


def _counter(kind: CounterKind) -> Metric:
    note = " Needs --runtime-histograms." if kind.bulky else ""
    return _per_job(kind.name, kind.description + note, lambda result: result.counters.get(kind))


JOB_METRICS = (
    single("tpu_chips_held", "Chips that a process has open.", _chips_held),
    Metric(
        "tpu_workload_info",
        "1 for each job that holds or was given this node's chips.",
        (*WORKLOAD_LABELS, *JOB_LABELS[1:]),
        lambda s: [(workload.info_labels, 1) for workload in s.workloads],
    ),
    Metric(
        "tpu_device_workload_info",
        "1 for each PCI device whose job is known.",
        ("pci_address", *WORKLOAD_LABELS),
        _device_workloads,
    ),
    Metric(
        "tpu_chip_seconds_total",
        f"The chips' time by use: {', '.join(Use)}. A new series shows 0 for two intervals, then catches up.",
        ("use", "workload_namespace"),
        _chip_seconds,
    ),
    Metric(
        "tpu_job_chip_seconds_total",
        f"Each job's chips' time by phase: {', '.join(Phase)}. A new series shows 0 for two intervals.",
        ("phase", *JOB_LABELS),
        _job_seconds,
    ),
    Metric(
        "tpu_job_starts_total",
        "Runs that a job's worker began on this node. A worker is a Job's index, a pod or a Slurm host. "
        "One that ends in * is all the pods of an unindexed Job.",
        ("worker", *JOB_LABELS),
        lambda s: [({"worker": name} | job.labels, n) for (job, name), n in sorted(s.job_starts.items())],
    ),
    Metric(
        "tpu_job_error",
        "1 while the job's runtime reports an error: hang or slice_error.",
        ("kind", *WORKLOAD_LABELS),
        _errors,
    ),
    _per_job(
        "tpu_job_announces_close",
        "1 if tpuguard-job will stop vBAR reads before the job closes its chips. Needs the host's procfs.",
        lambda result: result.job.announces_close,
    ),
    Metric("tpu_runtime_info", "The job's framework.", ("framework", "framework_version"), _frameworks),
    _per_job(
        "tpu_runtime_uptime_seconds", "How long the job's runtime has run.", lambda result: result.uptime
    ),
    *map(_counter, COUNTERS),
)


def job_histograms(snapshot: Snapshot) -> dict[HistogramKind, list[Histogram]]:
    found: dict[HistogramKind, list[Histogram]] = {}
    for result in snapshot.jobs:
        owner = tuple((name, value) for name, value in result.labels.items() if value)
        for each in result.histograms:
            found.setdefault(each.kind, []).append(replace(each, labels=(*each.labels, *owner)))
    return found
