"""Every node at once. It reads only what the rules write, and no panel's size grows with the fleet."""

from grafana_foundation_sdk.builders import dashboard, table
from grafana_foundation_sdk.models import dashboard as model

from .board import CLUSTER, CLUSTER_LABELS, DATA_SOURCE, IN_CLUSTER, Rows, board, current, filter_variable
from .panels import Queries, graph, listing, number, totals

_CHOSEN = f'{IN_CLUSTER}, node_pool=~"$node_pool"'
_FIRING = f'service="tpuguard", alertstate="firing", node!="", {_CHOSEN}'
_OF_JOBS = 'service="tpuguard", alertstate="firing", alertname=~"SliceStalled|JobNeverBusy"'
_CHIP_SECONDS = "team:tpu_chip_seconds:increase"
_JOB_SECONDS = "job:tpu_chip_seconds:increase"
_JOB = f"{CLUSTER}, workload_namespace, workload_kind, workload_name"
_JOB_COLUMNS = {"workload_name": "Job", "workload_kind": "Kind", "workload_namespace": "Namespace"}
_WORKLOAD = f"{CLUSTER}, workload_namespace, workload"


def _chosen(name: str) -> str:
    return current(f"{name}{{{_CHOSEN}}}")


def _by_workload(name: str) -> str:
    """A Job's pods are one workload. They have its name in `workload_job`, and their own in `workload`."""
    of_jobs, others = (current(f'{name}{{workload_job{is_}"", {_CHOSEN}}}') for is_ in ("!=", "="))
    by_job = f"sum by ({CLUSTER}, workload_namespace, workload_job) ({of_jobs})"
    return f"({_named_for_job(by_job)} or sum by ({_WORKLOAD}) ({others}))"


def _named_for_job(expression: str) -> str:
    return f'label_replace({expression}, "workload", "$1", "workload_job", "(.+)")'


_NODES = f"sum({_chosen('node_pool:tpu_nodes:count')})"
_CHIPS = f"sum({_chosen('node_pool:tpu_chips:sum')})"
_HELD = f"sum({_chosen('node_pool:tpu_chips_held:sum')})"


def _linked(panel: table.Panel) -> table.Panel:
    url = (
        "/d/tpuguard-node?var-node=${__value.raw:percentencode}&${datasource:queryparam}"
        "&${project_id:queryparam}&${location:queryparam}&${cluster:queryparam}&${__url_time_range}"
    )
    link = model.DynamicConfigValue(id_val="links", value=[{"title": "Open this node", "url": url}])
    return panel.override_by_name("Node", [link])


def _protection() -> Rows:
    gaps = _chosen("node:tpuguard_gap:info")
    unprotected = f"count(group by ({CLUSTER}, node) ({gaps}))"
    announces = current(f"job:tpu_announces_close:min{{{IN_CLUSTER}}}")
    crashes = f"node_pool:tpuguard_vbar_agent_crashes:increase{{{_CHOSEN}}}"
    collectors = _chosen("job:tpu_unguarded_collectors:count")
    return {
        "Protection": [
            number(
                "Protected nodes",
                "Nodes whose agent guards its reads, and sees no collector that is unguarded. An agent "
                "without the host's processes sees none at all. tpuguard fleet says where that is so.",
                f"sum({_chosen('node_pool:tpuguard_protected_nodes:count')}) or 0 * {unprotected}",
            ),
            number(
                "Unprotected nodes",
                "Nodes with any of the gaps below. A node that never had an agent is known only from "
                "kube-state-metrics, and has no pool.",
                f"{unprotected} or 0 * {_NODES}",
            ),
            number(
                "Jobs that announce their close",
                "The share of running jobs in which tpuguard-job will stop reads on every host, before the "
                "chips are closed.",
                f"avg({announces} and on ({_JOB}) {_chosen(_JOB_SECONDS)})",
                "percentunit",
            ),
            number(
                "vBAR agent crashes",
                "Crashes of vbar_control_agent over the chosen time.",
                f"round(sum(sum_over_time({crashes}[$__range]))) or 0 * {_NODES}",
            ),
            listing(
                "Why nodes are not protected",
                "Nodes by pool and gap, for the 100 largest counts. A node can have several gaps. "
                "agent_missing means that no agent answers, and blind that it cannot see the chips or that "
                "its two containers do not hear each other.",
                f"sort_desc(topk(100, count by ({CLUSTER}, node_pool, gap) ({gaps})))",
                {"node_pool": "Pool", "gap": "Gap", "Value": "Nodes", **CLUSTER_LABELS},
            ).no_value("-"),
            listing(
                "Unguarded collectors by job",
                "Collectors that may read vBAR with no check for resets, for the 100 on the most nodes. "
                "tpuguard fleet gives each one's fix. One outside any job, or under an agent of 0.2, has no "
                "job here.",
                f"sort_desc(topk(100, sum by ({_JOB}, kind) ({collectors})))",
                {"kind": "Collector", **_JOB_COLUMNS, "Value": "Nodes", **CLUSTER_LABELS},
            ).no_value("-"),
        ]
    }


def _now() -> Rows:
    alerts = f"{CLUSTER}, node, node_pool, workload_jobset, workload_job, slurm_job, alertname, severity"
    firing = current(f"ALERTS{{{_FIRING}}}")
    # JobNeverBusy names no pool, since a job can span several. It outlasts the job's chip time by 10 minutes.
    in_pool = f"last_over_time({_JOB_SECONDS}{{{_CHOSEN}}}[15m])"
    anywhere = current(f"ALERTS{{{_OF_JOBS}, {IN_CLUSTER}}}")
    named = current(f"ALERTS{{{_OF_JOBS}, {_CHOSEN}}}")
    of_jobs = f"({named} or {anywhere} and on ({_JOB}) {in_pool})"
    critical = current(f'ALERTS{{severity="critical", {_FIRING}}}')
    return {
        "Now": [
            number("Nodes", "Nodes whose agent is scraped.", _NODES),
            number("Chips", "Chips that those agents have seen.", _CHIPS),
            number("Chips in use", "Chips that a job holds, whether or not it computes on them.", _HELD),
            number(
                "Nodes with alerts",
                "Nodes with a firing alert. Empty if the rules are not loaded.",
                f"count(group by ({CLUSTER}, node) ({firing})) or 0 * {_NODES}",
            ),
            _linked(
                listing(
                    "Nodes that need attention",
                    "Up to 100 firing alerts, critical ones first. An alert about a whole job names no node.",
                    f"sort_desc(topk(100, max by ({alerts}) (3 * {critical} or 2 * {of_jobs} or {firing})))",
                    {"node": "Node", "alertname": "Alert", "severity": "Severity", "node_pool": "Pool"}
                    | {"workload_jobset": "JobSet", "workload_job": "Job", "slurm_job": "Slurm job"}
                    | CLUSTER_LABELS,
                    width=24,
                ).no_value("-")
            ),
        ]
    }


def _use() -> Rows:
    hosts = _by_workload("workload:tpu_nodes:count")
    busy = _by_workload("workload:tpu_tensorcore_utilization_ratio:sum")
    pools = _chosen("node_pool:tpu_tensorcore_utilization_ratio:avg")
    bottom, top = (_chosen(f"node:tpu_tensorcore_utilization_vs_jobset:{end}3") for end in ("bottom", "top"))
    apart = (
        f'label_replace(1 / clamp_min({bottom} <= 1, 0.01), "direction", "less busy", "node", ".*")'
        f' or label_replace({top} > 1, "direction", "busier", "node", ".*")'
    )
    return {
        "Use": [
            graph(
                "Chips in use over time",
                "Chips that jobs hold, against all that are seen.",
                {"in use": _HELD, "all": _CHIPS},
                "none",
            ),
            graph(
                "TensorCore utilisation by pool",
                "The mean over a pool's nodes that have a value, for the 20 largest pools at each "
                "moment. An idle node counts as zero.",
                {"{{cluster}} {{node_pool}}": f"{pools} and topk(20, {_chosen('node_pool:tpu_chips:sum')})"},
                "percentunit",
            ),
            graph(
                "TensorCore utilisation by workload",
                "The mean over the hosts of a JobSet, a Job, a Slurm job or any other pod, for the 20 "
                "largest at each moment. Nodes that several jobs share are left out.",
                {"{{cluster}} {{workload_namespace}}/{{workload}}": f"{busy} / topk(20, {hosts})"},
                "percentunit",
            ),
            _linked(
                listing(
                    "Slowest hosts of each JobSet",
                    "The hosts furthest from the median of their JobSet, Job or Slurm job, in TensorCore "
                    "utilisation over 5 minutes. A slow host can be the least busy, or the busiest while the "
                    "others wait for it. The furthest 60 are shown. Near 1 is healthy.",
                    f"sort_desc(topk(60, max by ({_WORKLOAD}, node, direction) ({_named_for_job(apart)})))",
                    {"workload": "Job", "node": "Node", "Value": "Times", "direction": "Direction"}
                    | {"workload_namespace": "Namespace", **CLUSTER_LABELS},
                )
            ),
        ]
    }


def _jobs() -> table.Panel:
    def hours(phases: str) -> str:
        seconds = f'{_JOB_SECONDS}{{phase=~"{phases}", {_CHOSEN}}}'
        return f"sum by ({_JOB}) (sum_over_time({seconds}[$__range])) / 3600"

    every = hours(".+")
    worst = f"topk(100, {hours('starting|waiting|stalled')} or 0 * {every})"
    columns = {
        "Wasted": f"sort_desc({worst})",
        "Chip-hours": f"{every} and {worst}",
        "Share busy": f"({hours('busy')} or 0 * {every}) / ({every} and {worst})",
    }
    columns |= {
        each.capitalize(): f"{hours(each)} and {worst}" for each in ("starting", "stalled", "unknown")
    }
    return totals(
        "Chip-hours by job",
        "Over the chosen time, for the 100 jobs that wasted most. Wasted chip-hours were spent starting, "
        "waiting or stalled. Starting includes every restart. Busy means that the chips computed, even if "
        "that work was later lost. Agents of 0.2 count no job's time.",
        columns,
        _JOB_COLUMNS | CLUSTER_LABELS,
    ).override_by_name("Share busy", [model.DynamicConfigValue(id_val="unit", value="percentunit")])


def _chip_hours() -> Rows:
    team = "workload_namespace, $team"

    def hours(uses: str) -> str:
        seconds = f'{_CHIP_SECONDS}{{use=~"{uses}", {_CHOSEN}}}'
        return f"sum by ({team}) (sum_over_time({seconds}[$__range])) / 3600"

    largest = f"topk(100, {hours('.+')})"
    uses = ("busy", "waiting", "allocated", "free", "unknown")
    return {
        "Chip-hours": [
            _jobs(),
            totals(
                "Chip-hours by team",
                "Over the chosen time, by namespace and the label chosen above, for the 100 largest teams. "
                "Busy and waiting split a job's time by its duty cycle. Allocated chips were given to a pod "
                "that had not opened them. Free time, and that of Slurm jobs, has no namespace.",
                {"All": largest} | {use.capitalize(): f"{hours(use)} and {largest}" for use in uses},
                {"workload_namespace": "Namespace"},
            ),
        ]
    }


def _team() -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable("team")
        .label("Team label")
        .datasource(DATA_SOURCE)
        .query(f"label_names({_CHIP_SECONDS})")
        .regex("/^(label_.+|workload_namespace)$/")
        .current(model.VariableOption(text="workload_namespace", value="workload_namespace"))
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .allow_custom_value(False)
    )


def _by_place(what: str) -> Queries:
    place = "generation, zone, capacity_type"
    legend = "{{generation}} {{zone}} {{capacity_type}}"
    present = f"topk(20, sum by ({place}) ({_chosen(f'placement:tpu_{what}:sum')}))"
    held = f"sum by ({place}) ({_chosen(f'placement:tpu_{what}_held:sum')})"
    return {f"{legend} present": present, f"{legend} in use": f"{held} and {present}"}


def _quota() -> Rows:
    largest = "by generation, zone and capacity type, for the 20 largest at each moment."
    outside = _chosen("placement:tpu_cores_outside_grants:sum")
    return {
        "Quota and placement": [
            graph("Chips by placement", f"Chips present and held, {largest}", _by_place("chips"), "none"),
            graph(
                "Cores by placement",
                f"Cores present and held, {largest} A v5e or v6e chip has one core, and the others two.",
                _by_place("cores"),
                "none",
            ),
            listing(
                "Grants",
                "Cores present, held or not, as a share of those granted. The filters above do not apply, "
                "and nodes of unknown zone or capacity type are left out.",
                "sort_desc(topk(100, max by (generation, zone, preemptible) "
                f"({current('grant:tpu_cores_present:ratio')})))",
                {"generation": "Generation", "zone": "Zone", "preemptible": "Preemptible", "Value": "Used"},
                "percentunit",
            ).no_value("No grant is listed"),
            graph(
                "Cores outside every grant",
                "Cores whose generation, zone and capacity type match no grant. They may be billed.",
                {"outside": f"sum({outside}) or 0 * sum({current('grant:tpu_cores:limit')})"},
                "none",
            ).no_value("No grant is listed"),
        ]
    }


def _reads() -> Rows:
    return {
        "Why values are missing": [
            graph(
                "Nodes not reading, by reason",
                "Nodes that are not being read. A node can have several reasons, and idle is normal.",
                {"{{reason}}": f"sum by (reason) ({_chosen('node_pool:tpuguard_hold:count')})"},
                "none",
            ).no_value("No node is holding"),
            graph(
                "Reads, by outcome",
                "Reads a second across the fleet. Only ok yields values.",
                {"{{outcome}}": f"sum by (outcome) ({_chosen('node_pool:tpuguard_reads:rate5m')})"},
                "rps",
            ).no_value("No node is being read"),
        ]
    }


def build() -> model.Dashboard:
    pool = filter_variable("node_pool", "Pool", f"node_pool:tpu_nodes:count{{{IN_CLUSTER}}}")
    description = "Protection, chips, jobs and alerts across every TPU node. It needs tpuguard's rules."
    rows = {**_protection(), **_now(), **_chip_hours(), **_use(), **_quota(), **_reads()}
    return board("Fleet", description, [pool, _team()], rows)
