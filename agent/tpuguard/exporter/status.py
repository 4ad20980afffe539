"""A snapshot as the JSON of /status. Keys may be added within a version, and never change or go."""

from dataclasses import asdict
from typing import Any

from tpuguard import __version__
from tpuguard.exporter.alerts.book import Entry
from tpuguard.exporter.alerts.holds import meaning
from tpuguard.exporter.alerts.of_collectors import fix
from tpuguard.exporter.jobs.metrics import ERROR_KINDS
from tpuguard.exporter.jobs.recent_use import RecentUse
from tpuguard.exporter.jobs.results import JobResult
from tpuguard.exporter.metrics import node_labels
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.alerts import Alert
from tpuguard.model.collectors import Collector
from tpuguard.model.look import Device
from tpuguard.model.samples import Outcome, Sample
from tpuguard.model.state import Hold

VERSION = 1


def status(snapshot: Snapshot, alerts: list[tuple[Alert, Entry]], use: RecentUse) -> dict[str, Any]:
    look, agent = snapshot.look, snapshot.look.vbar_agent
    return {
        "version": VERSION,
        "agent": {
            "version": __version__,
            "backend": snapshot.backend.name,
            "interval_seconds": snapshot.policy.interval,
            "settle_seconds": snapshot.policy.settle,
            "observe_only": snapshot.policy.observe_only,
        },
        "sensor": {"up": not snapshot.sensor.problem, "problem": snapshot.sensor.problem},
        "gate": {
            "open": not snapshot.holds,
            "holds": [
                {"reason": hold, "meaning": meaning(hold, snapshot)}
                for hold in Hold
                if hold in snapshot.holds
            ],
            "next_read_in_seconds": None if snapshot.holds - {Hold.BACKOFF} else snapshot.next_read_in,
        },
        "chips": look.layout.chips,
        "devices": [_device(device) for device in look.devices],
        "node_name": snapshot.node_name,
        "node": node_labels(snapshot),
        "workloads": [workload.info_labels for workload in snapshot.workloads],
        "jobs": [_job(result) for result in snapshot.jobs],
        "samples": [
            *(_sample(sample, str(snapshot.owner)) for sample in snapshot.host_samples),
            *(_sample(s, result.job.name) for result in snapshot.results for s in result.samples),
        ],
        "recent_use": {f"tpu_{quantity}": means for quantity, means in use.means.items()},
        "reading_age_seconds": snapshot.reading_age,
        "reads": {outcome: snapshot.tally.reads[outcome] for outcome in Outcome},
        "last_failure": snapshot.failure and {"outcome": snapshot.failure[0], "detail": snapshot.failure[1]},
        "vbar_agent": agent
        and {
            "pid": agent.pid or None,
            "restarts": snapshot.tally.vbar_agent_restarts,
            "memory_bytes": agent.memory and asdict(agent.memory),
        },
        "vbar_agent_peak_memory_bytes": snapshot.tally.vbar_agent_peak_bytes,
        "collectors": snapshot.scan and [_collector(each, snapshot) for each in snapshot.scan.collectors],
        "collectors_known": snapshot.collectors_known,
        "gateway": snapshot.gateway
        and {"address": snapshot.gateway.address, "requests": dict(snapshot.gateway.requests)},
        "signals": dict(snapshot.signals),
        "alerts": [
            {
                "alert": alert.name,
                "severity": alert.severity,
                "message": entry.message,
                "action": alert.action,
            }
            | {"active": entry.applies, "count": entry.occurrences, "workload": entry.workload or None}
            | {"age_seconds": round(snapshot.now - entry.since, 3), "command": entry.facts.get("command")}
            | {key: entry.facts.get(key) for key in ("namespace", "job_kind", "job_name")}
            for alert, entry in alerts
        ],
    }


def _job(result: JobResult) -> dict[str, Any]:
    job, framework = result.job, result.framework
    return {
        "name": job.name,
        "workload": job.workload.info_labels,
        "chip_count": job.scope.size,
        "chips": job.scope.chips if job.scope.located else None,
        "pids": [part.holder.pid for part in job.parts if part.holder],
        "addresses": [address for part in job.parts for address in part.addresses],
        "framework": framework and {"name": framework[0], "version": framework[1]},
        "errors": {ERROR_KINDS[fact]: text for fact, text in result.errors.items() if text},
        "problem": result.problem,
        "announces_close": job.announces_close,
    }


def _sample(sample: Sample, job: str) -> dict[str, Any]:
    place = {"chip": sample.chip, "core": sample.core, "port": sample.port or None}
    return {"metric": f"tpu_{sample.quantity}"} | place | {"value": sample.number, "job": job or None}


def _collector(collector: Collector, snapshot: Snapshot) -> dict[str, Any]:
    pod, job = snapshot.cluster.pod_of(collector.cgroup), snapshot.job_of(collector)
    return {
        "kind": collector.kind,
        "pid": collector.pid,
        "name": collector.name,
        "pod": pod and f"{pod.namespace}/{pod.name}",
        "guarded": snapshot.is_guarded(collector),
        "guarded_by": snapshot.guard_of(collector),
        "job": job and job._asdict(),
        "fix": None if snapshot.is_guarded(collector) else fix(collector, pod, snapshot),
    }


def _device(device: Device) -> dict[str, Any]:
    return {
        "pci_address": device.address,
        "generation": device.generation.name,
        "state": device.state,
        "driver": device.driver,
        "enable": device.enable,
        "holder": device.holder and {"pid": device.holder.pid or None, "name": device.holder.name},
    }
