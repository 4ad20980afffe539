"""/status as people read it, in 80 columns."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from tpuguard.agents.client import Status
from tpuguard.process.text import printable
from tpuguard.status.chip_table import chip_table

_GUARDS = {
    "gateway": "uses the gateway",
    "tpuguard-job": "guarded by tpuguard-job",
    "variable": "reads no vBAR",
}
_ANNOUNCES = {
    True: "It will announce its close, so that no read meets it.",
    False: "It is not known to announce its close. tpuguard-job does that.",
}
_SEVERITY_STYLES = {"INFO": "", "WARNING": "yellow"}

Row = tuple[str, str, str]


def view(status: Status) -> Group:
    # An agent of release 0.1 has no such key.
    if not status.get("sensor", {"up": True})["up"]:
        problem = f"The sensor is down, so nothing is known of the chips: {status['sensor']['problem']}."
        return Group(_facts((("Agent", problem, "red"), *(_alerts(status) if status["alerts"] else ()))))
    head = (*_agent(status), *_gate(status), *_job(status))
    foot = (*_devices(status), *_vbar_agent(status), *_collectors(status), *_alerts(status))
    return Group(_facts(head), "", chip_table(status), "", _facts(foot))


def _facts(rows: tuple[Row, ...]) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="bold", width=10)
    table.add_column(overflow="fold")
    last = None
    for label, text, style in rows:
        table.add_row("" if label == last else label, Text(printable(text), style=style))
        last = label
    return table


def _agent(status: Status) -> Iterator[Row]:
    agent = status["agent"]
    node = ", ".join(value for value in (f"{status['chips']} chips", *status["node"].values()) if value)
    yield "Node", node, ""
    fake = agent["backend"] == "fake"
    note = " (values are made up)" if fake else ", observe-only" if agent["observe_only"] else ""
    pace = f"every {agent['interval_seconds']:g}s"
    yield "Agent", f"{agent['version']}, backend {agent['backend']}, {pace}{note}", "yellow" if note else ""


def _gate(status: Status) -> Iterator[Row]:
    age = status["reading_age_seconds"]
    last = "no good read yet" if age is None else f"last good read {age:.0f}s ago"
    if status["gate"]["open"]:
        yield "Reading", f"{'would be, ' if status['agent']['observe_only'] else 'yes, '}{last}", "green"
    else:
        yield "Reading", f"no, {last}", "yellow"
        for hold in status["gate"]["holds"]:
            yield "Reading", f"{hold['meaning']} [{hold['reason']}]", ""
    yield "Reads", ", ".join(f"{n} {name}" for name, n in status["reads"].items() if n) or "none", ""


def _job(status: Status) -> Iterator[Row]:
    # An agent of release 0.1 knows workloads only.
    jobs = status.get("jobs", [])
    for job in jobs:
        chips = f"{job['chip_count']:g} chips" if job["chips"] is None else f"chip {_listed(job['chips'])}"
        framework = job["framework"] and " ".join(job["framework"].values())
        yield "Job", ", ".join(filter(None, (job["name"], _jobset(job["workload"]), framework, chips))), ""
        if (announces := job.get("announces_close")) is not None:
            yield "Job", _ANNOUNCES[announces], ""
        if job["problem"]:
            yield "Job", f"No duty cycle or HBM bytes: {job['problem']}.", "yellow"
    holding = {_workload_name(job["workload"]) for job in jobs}
    for workload in status["workloads"]:
        if (name := _workload_name(workload)) not in holding:
            yield "Job", ", ".join(filter(None, (name, _jobset(workload)))), ""


def _workload_name(workload: Status) -> str:
    pod = workload["workload_pod"] and f"{workload['workload_namespace']}/{workload['workload_pod']}"
    return ", ".join(filter(None, (pod, workload["slurm_job"] and f"Slurm job {workload['slurm_job']}")))


def _jobset(workload: Status) -> str:
    return f"JobSet {workload['workload_jobset']}" if workload["workload_jobset"] else ""


def _listed(numbers: list[int]) -> str:
    return " ".join(map(str, numbers))


def _devices(status: Status) -> Iterator[Row]:
    groups = defaultdict(list)
    for device in status["devices"]:
        holder = device["holder"]
        who = f": {holder['name']}" + (f", pid {holder['pid']}" if holder["pid"] else "") if holder else ""
        groups[device["state"], who].append(device["pci_address"])
    for (state, who), addresses in groups.items():
        style = "red" if state in ("unbound", "missing") else ""
        yield "Devices", f"{'in use' if state == 'held' else state}{who}", style
        yield "Devices", " ".join(addresses), "dim"


def _vbar_agent(status: Status) -> Iterator[Row]:
    if not (agent := status["vbar_agent"]):
        yield "vBAR agent", "not seen", "yellow"
        return
    text = f"running, {agent['restarts']} restarts seen"
    if memory := agent["memory_bytes"]:
        limit = f" of {memory['limit'] >> 20}" if memory["limit"] else ""
        text += f", {memory['working_set'] >> 20}{limit} MiB"
    yield "vBAR agent", text, ""


def _collectors(status: Status) -> Iterator[Row]:
    for each in status["collectors"] or ():
        place = f" in {each['pod']}" if each["pod"] else ""
        state, style = (
            (_GUARDS[each.get("guarded_by", "gateway")], "green") if each["guarded"] else ("UNGUARDED", "red")
        )
        yield "Collectors", f"{each['kind']}, pid {each['pid']}{place}: {state}", style
    if not status["signals"]["collectors"]:
        yield "Collectors", "not every process could be examined", "yellow"
    elif not status["collectors"]:
        yield "Collectors", "none found", ""
    if gateway := status["gateway"]:
        yield "Gateway", f"{gateway['address']}, {gateway['requests']['ok']} answered", ""


def _alerts(status: Status) -> Iterator[Row]:
    for alert in status["alerts"]:
        times = f", {alert['count']} times" if alert.get("count", 1) > 1 else ""
        style = _SEVERITY_STYLES.get(alert["severity"], "red")
        yield "Alerts", f"{alert['alert']}{times}: {alert['message']}", style
        yield "Alerts", f"What to do: {alert['action']}", ""
    if not status["alerts"]:
        yield "Alerts", "none", "green"
