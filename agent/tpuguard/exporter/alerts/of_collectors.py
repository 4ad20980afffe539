"""What to say about a collector that bypasses the gateway.

A job finds the real vBAR agent through the variable that moves a collector. So the advice never sets it
for a pod that has TPUs, for a pod that we cannot see, or for a process that holds chips.
"""

from tpuguard.exporter.alerts.check import Finding
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.kube.cluster import Pod
from tpuguard.model.collectors import (
    ADDRESS_VARIABLE,
    METRICS_ARGUMENT_SINCE,
    SKIP_VARIABLE,
    SKIP_VARIABLE_SINCE,
    Collector,
    Kind,
)
from tpuguard.model.wording import setting

_SDK_LOADED = "has the TPU monitoring SDK loaded, so it may be polling"
_EVIDENCE = {
    Kind.TPU_INFO: "runs tpu-info, which reads vBAR at every refresh",
    Kind.TPU_TOP: "runs tpu-top, which reads vBAR at every refresh",
    Kind.WANDB: "is the system monitor of Weights & Biases, which polls by default",
    Kind.ML_DIAGNOSTICS: f"{_SDK_LOADED}, perhaps through the ML Diagnostics SDK installed beside it",
    Kind.DATADOG: "is Datadog's agent, and has a connection to the vBAR agent",
    Kind.SDK: _SDK_LOADED,
}
_SWITCH_OFF = {
    Kind.WANDB: "pass settings=wandb.Settings(x_disable_stats=True) to wandb.init",
    Kind.ML_DIAGNOSTICS: "pass log_system_metrics=False to machinelearning_run, which needs 1.0.5 or later",
    Kind.DATADOG: "disable its tpu check",
    Kind.SDK: "remove its calls to tpumonitoring",
}
_PACKAGE = "install tpuguard-job with pip in its Python (see docs/collectors.md)"


def unguarded(snapshot: Snapshot) -> dict[str, Finding]:
    """One message for each program and pod, so that its restarts and workers are no new alert."""
    messages: dict[str, Finding] = {}
    for collector in snapshot.scan.collectors if snapshot.scan else ():
        if not snapshot.is_guarded(collector):
            pod = snapshot.cluster.pod_of(collector.cgroup)
            subject = f"{collector.kind} {collector.name} {pod and (pod.namespace, pod.name)}"
            workload = f"{pod.namespace}/{pod.name}" if pod else ""
            # An Event has only the message's words, and must be seen to be about the same collector.
            which = f"({collector.name}){f' in pod {workload}' if pod else ''}"
            facts = {"collector": which, "polls": "yes" if collector.known_to_poll else "maybe"}
            messages.setdefault(
                subject,
                Finding(" ".join(describe(collector, snapshot)), workload, pod.job if pod else None, facts),
            )
    return messages


def unguarded_pods(snapshot: Snapshot) -> dict[Pod, str]:
    """What to tell each pod's owner."""
    messages: dict[Pod, str] = {}
    for collector in snapshot.scan.collectors if snapshot.scan else ():
        if not snapshot.is_guarded(collector) and (pod := snapshot.cluster.pod_of(collector.cgroup)):
            finding = f"{collector.name} {_EVIDENCE[collector.kind]}. That can crash the node's vBAR agent."
            messages.setdefault(pod, f"{finding} {_advice(collector, pod, snapshot)}")
    return messages


def describe(collector: Collector, snapshot: Snapshot) -> tuple[str, str]:
    """What was found, and what to do."""
    pod = snapshot.cluster.pod_of(collector.cgroup)
    place = f" in pod {pod.namespace}/{pod.name}" if pod else ""
    finding = f"Process {collector.pid} ({collector.name}){place} {_EVIDENCE[collector.kind]}."
    return finding, _advice(collector, pod, snapshot)


def _advice(collector: Collector, pod: Pod | None, snapshot: Snapshot) -> str:
    if collector.kind is Kind.DATADOG:
        return fix(collector, pod, snapshot)
    return f"{fix(collector, pod, snapshot)} {_switch_off(collector)}"


def fix(collector: Collector, pod: Pod | None, snapshot: Snapshot) -> str:
    """The way that keeps the collector working, if there is one."""
    if collector.kind is Kind.DATADOG:
        return f"It has its address built in, and cannot use the gateway. {_switch_off(collector)}"
    # These share the job's own environment, so the gateway's variable is not for them.
    if collector.kind is Kind.WANDB or collector.holds_chips or (pod and _has_tpus(pod, snapshot)):
        return f"To make it safe, {_PACKAGE}."
    gateway = snapshot.gateway
    variable = f"{ADDRESS_VARIABLE}={gateway.address if gateway else '<its address>'}"
    if gateway and gateway.address.startswith((":", "[::]:", "0.0.0.0:")):
        variable = f"{ADDRESS_VARIABLE}=<this node's tpuguard>:{gateway.address.rpartition(':')[2]}"
    first = "" if gateway else f"turn the gateway on with {setting('--gateway-address')}, then "
    if pod:
        return f"To make it safe, {first}set {variable} on its container, which must reach that address."
    return (
        f"To make it safe, {_PACKAGE}. "
        f"Or {first}start that one process with {variable}, unless it is the job or starts it. "
        "Never set that for a whole pod or shell that runs a TPU job: the job would fail to start."
    )


def _switch_off(collector: Collector) -> str:
    usual = _SWITCH_OFF.get(collector.kind, "end it")
    if not collector.release or collector.release >= METRICS_ARGUMENT_SINCE:
        return f"To switch it off, {usual}."
    installed = f"ML Diagnostics {'.'.join(map(str, collector.release))}"
    if collector.release < SKIP_VARIABLE_SINCE:
        return f"{installed} has no switch, and ignores {SKIP_VARIABLE}. To stop it, upgrade and {usual}."
    return (
        f"To switch {installed} off, set {SKIP_VARIABLE}=true, but only for one host or one indexed Job. "
        "In any other job, several hosts would each act as its master."
    )


def _has_tpus(pod: Pod, snapshot: Snapshot) -> bool:
    holds = any(pod.owns(holder.cgroup) for holder in snapshot.look.holders)
    return holds or pod.may_use_devices or any(container.chips for container in pod.containers)
