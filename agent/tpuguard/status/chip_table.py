"""The table of /status's values: a row for each chip or core, with its job."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tpuguard.agents.client import Status, chip_values
from tpuguard.process.text import printable

_ABSENT = "-"
_PERCENTS = {
    "TensorCore": "tpu_tensorcore_utilization_ratio",
    "Duty": "tpu_duty_cycle_ratio",
    "HBM b/w": "tpu_hbm_bandwidth_utilization_ratio",
    "ICI": "tpu_ici_utilization_ratio",
    "Sparse": "tpu_sparsecore_utilization_ratio",
}
# What the other columns leave of 80.
_JOB_WIDTH = 13
_ORDER_NOTE = "Duty and HBM GiB are the job's own. The rest may be in another order of chips."


def chip_table(status: Status) -> RenderableType:
    rows = [
        (f"{chip}" if core is None else f"{chip}.{core}", values, _job_of(status, chip, core))
        for (chip, core), values in sorted(chip_values(status).items(), key=_in_order)
    ]
    rows += [("?", values, job) for (job, _), values in _of_unknown_chips(status).items()]
    if not rows:
        return Text("No fresh values.", style="yellow")
    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="bold")
    for name in ("Chip", *_PERCENTS, "HBM GiB", "Throttle", "Link"):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("Job", no_wrap=True)
    for chip, values, job in rows:
        percents = [f"{values[name]:.1%}" if name in values else _ABSENT for name in _PERCENTS.values()]
        scores = [_score(values.get(name)) for name in ("tpu_throttle_score", "tpu_ici_link_health_score")]
        table.add_row(chip, *percents, _hbm(values), *scores, Text(_short(job)))
    mixed = len({job for *_, job in rows}) > 1 and any(_PERCENTS["TensorCore"] in each for _, each, _ in rows)
    return Group(table, Text(_ORDER_NOTE, style="dim")) if mixed else table


def _in_order(item: tuple[tuple[int, int | None], object]) -> tuple[int, int]:
    chip, core = item[0]
    return chip, -1 if core is None else core


def _job_of(status: Status, chip: int, core: int | None) -> str:
    named = {s.get("job") for s in status["samples"] if (s["chip"], s["core"]) == (chip, core)} - {None}
    names = named or {job["name"] for job in status.get("jobs", []) if chip in (job["chips"] or ())}
    return str(names.pop()) if len(names) == 1 else "several" if names else ""


def _of_unknown_chips(status: Status) -> dict[tuple[str, int | None], dict[str, float]]:
    """By job and core. Without procfs, a one-chip pod's values are known and its chip is not."""
    found: dict[tuple[str, int | None], dict[str, float]] = {}
    for sample in status["samples"]:
        if sample["chip"] is None and sample.get("job") and not sample["port"]:
            found.setdefault((sample["job"], sample["core"]), {})[sample["metric"]] = sample["value"]
    return found


def _short(job: str) -> str:
    """The lines above the table give the whole name. Its end is what tells one job from another."""
    name = printable(job.rpartition(", ")[2].replace("Slurm job", "Slurm"))
    return (name or _ABSENT) if len(name) <= _JOB_WIDTH else f"…{name[1 - _JOB_WIDTH :]}"


def _hbm(values: dict[str, float]) -> str:
    sizes = [values.get(name) for name in ("tpu_hbm_used_bytes", "tpu_hbm_total_bytes")]
    if sizes == [None, None]:
        return _ABSENT
    return "/".join(_ABSENT if size is None else f"{size / 2**30:.1f}" for size in sizes)


def _score(score: float | None) -> Text:
    if score is None:
        return Text(_ABSENT)
    return Text(f"{score:g}/10", style="red") if score else Text("ok")
