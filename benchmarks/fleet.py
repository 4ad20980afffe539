"""The shipped rules and fleet dashboard, on a real Prometheus that holds the series of 2,000 nodes.

Rules are timed by Prometheus itself as it runs them. Panels are timed from outside while the rules go on. The
peer is what two panels would have to ask without the recording rules.
"""

import contextlib
import json
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks.cluster_programs import ROOT, wait_until
from benchmarks.fleet_series import EXPORTED, FROM_SCRAPER, NODES, RECENT, fleet
from benchmarks.prometheus import STEP, Prometheus, Series
from benchmarks.tables import show

RULES = ROOT / "deploy/monitoring/rules.yaml"
DASHBOARD = ROOT / "deploy/monitoring/tpuguard-fleet.json"
# Seconds for one evaluation of every rule, and for any one query.
ALL_RULES_TARGET, TARGET = 3.0, 2.0
ROUNDS, LARGEST_CLUSTER = 3, 65_000
# The rules' history is evaluated at every 20th step, and repeated in between.
_REPEAT = 20
_ON_RAW_SERIES = {
    "TensorCore utilisation by pool": "avg by (node_pool) (avg by (node) (tpu_tensorcore_utilization_ratio)"
    " * on (node) group_left (node_pool) tpu_node_info)",
    "Reads, by outcome": "sum by (outcome) (rate(tpuguard_reads_total[5m]))",
}
# Empty with the shipped rules, which list no grant.
_NEED_GRANTS = ("Grants", "Cores outside every grant")
# No chip of the fleet is ever allocated, stalled or unknown.
_MAY_BE_EMPTY = (
    "Chip-hours by team: D",
    "Chip-hours by team: F",
    "Chip-hours by job: E",
    "Chip-hours by job: F",
)
_TIMES = ("Median, ms", "Worst, ms", f"Under {TARGET:.0f} s")


def _times(seconds: Sequence[float], target: float = TARGET) -> tuple[str, str, str]:
    median, worst = statistics.median(seconds), max(seconds)
    return f"{1000 * median:,.0f}", f"{1000 * worst:,.0f}", "yes" if worst < target else "**no**"


def _fill(prometheus: Prometheus, history: int) -> None:
    groups = yaml.safe_load(RULES.read_text())["groups"]
    # The other groups join what the first records, and the last reads theirs.
    groups.sort(key=lambda group: {"tpuguard-context": 0, "tpuguard-protection": 2}.get(group["name"], 1))
    records = {
        rule["record"]: rule["expr"] for group in groups for rule in group["rules"] if "record" in rule
    }
    inputs = {*re.findall(r"\w+", " ".join(records.values())), "tpuguard_build_info"}
    now = int(time.time()) // STEP * STEP
    prometheus.write(fleet(now, history, inputs))
    for name, expression in records.items():
        span = {"start": now - history, "end": now, "step": _REPEAT * STEP}
        found = prometheus.api("query_range", query=expression, **span)["result"]
        prometheus.write(_recorded(name, each, now) for each in found)


def _recorded(name: str, result: Mapping[str, Any], now: int) -> Series:
    known = {at + n * STEP: float(value) for at, value in result["values"] for n in range(_REPEAT)}
    steps = range(min(known), min(now, max(known) + STEP) + 1, STEP)
    return Series(result["metric"] | {"__name__": name}, steps.start, tuple(map(known.get, steps)))


def _time_rules(prometheus: Prometheus) -> list[float]:
    """Returns each group's median time. The first round is left out, since it finds little to join."""
    runs: dict[str, dict[str, Any]] = defaultdict(dict)

    def enough() -> bool:
        time.sleep(2)
        for group in prometheus.api("rules")["groups"]:
            seen = runs[group["name"]]
            if group["evaluationTime"]:
                seen.setdefault(group["lastEvaluation"], group)
        return all(len(seen) > ROUNDS for seen in runs.values())

    prometheus.load_rules(RULES)
    wait_until("the rules to run", enough, (ROUNDS + 4) * STEP)
    groups, rules = defaultdict(list), defaultdict(list)
    for name, seen in runs.items():
        for group in list(seen.values())[1 : ROUNDS + 1]:
            groups[name].append(group["evaluationTime"])
            for rule in group["rules"]:
                if rule["health"] != "ok":
                    raise RuntimeError(f"{rule['name']} failed: {rule.get('lastError')}")
                rules[rule["name"]].append(rule["evaluationTime"])
    together = [sum(each) for each in zip(*groups.values(), strict=True)]
    show(("Rule", *_TIMES), [(f"`{name}`", *_times(each)) for name, each in rules.items()])
    show(("Group", *_TIMES), [(name, *_times(each)) for name, each in groups.items()])
    every = ("Rules", *_TIMES[:2], f"Under {ALL_RULES_TARGET:.0f} s")
    show(every, [(f"All {len(rules)}", *_times(together, ALL_RULES_TARGET))])
    return [statistics.median(each) for each in groups.values()]


def _requests(dashboard: Mapping[str, Any], history: int) -> Iterator[tuple[str, str, dict[str, object]]]:
    """Title, path and parameters, as Grafana sends them with All chosen and panels over 360 pixels wide."""
    variables = {each["name"]: each for each in dashboard["templating"]["list"]}
    filters = [each for each in variables.values() if "allValue" in each]
    chosen = {f"${each['name']}": each["allValue"] for each in filters} | {"$__range": f"{history}s"}
    chosen |= {"$max_age": variables["max_age"]["query"], "$team": variables["team"]["current"]["value"]}
    end = int(time.time()) // STEP * STEP
    span: dict[str, object] = {"start": end - history, "end": end}

    def filled(text: str) -> str:
        return re.sub(r"\$(?!\d)\w+", lambda name: chosen[name[0]], text)

    for variable in filters:
        series, _, label = variable["query"].removeprefix("label_values(")[:-1].rpartition(", ")
        yield f"Variable: {variable['label']}", f"label/{label}/values", span | {"match[]": filled(series)}
    for panel in dashboard["panels"]:
        for target in panel.get("targets", ()):
            part = target.get("legendFormat", target["refId"])
            title = panel["title"] + (f": {part}" if len(panel["targets"]) > 1 else "")
            if target.get("instant"):
                yield title, "query", {"query": filled(target["expr"])}
            else:
                yield (
                    title,
                    "query_range",
                    span | {"query": filled(target["expr"]), "step": target["interval"]},
                )


def _time_panels(prometheus: Prometheus, dashboard: Mapping[str, Any], history: int) -> None:
    def timed(path: str, query: Mapping[str, object]) -> tuple[int, list[float]]:
        seconds = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            answer = prometheus.api(path, **query)
            seconds.append(time.perf_counter() - began)
        return len(answer if isinstance(answer, list) else answer["result"]), seconds

    ours, peers = {}, {}
    for title, path, query in _requests(dashboard, history):
        if title.partition(":")[0] in _NEED_GRANTS:
            continue
        ours[title] = timed(path, query)
        # A variable may be empty: only managed Prometheus sets the project, location and cluster.
        if "query" in query and not ours[title][0] and title not in _MAY_BE_EMPTY:
            raise RuntimeError(f"{title} is empty, so its time means nothing")
        if title in _ON_RAW_SERIES:
            peers[f"Peer, on raw series: {title}"] = timed(path, query | {"query": _ON_RAW_SERIES[title]})
    together = [sum(each) for each in zip(*(seconds for _, seconds in ours.values()), strict=True)]
    ours["All, one after another"] = sum(count for count, _ in ours.values()), together
    rows = [(title, count, *_times(seconds)) for title, (count, seconds) in (ours | peers).items()]
    show(("Panel", "Series", *_TIMES), rows)


def _size(prometheus: Prometheus, groups: Sequence[float]) -> None:
    def live(selector: str) -> float:
        return float(prometheus.api("query", query=f"count({selector})")["result"][0]["value"][1])

    recorded = live('{__name__=~".+:.+"}') / NODES
    each = EXPORTED + len(FROM_SCRAPER) + recorded
    rows = [
        ("Series from the agents, all busy", EXPORTED),
        ("Series that the scraper adds", len(FROM_SCRAPER)),
        ("Series that the rules record", recorded),
        ("Series in all", each),
        (f"Samples a second, at one every {STEP} s", each / STEP),
    ]
    show(
        ("Size", "A node", f"{NODES:,} nodes", f"{LARGEST_CLUSTER:,} nodes, on paper"),
        [(name, f"{n:.4g}", f"{n * NODES:,.0f}", f"{n * LARGEST_CLUSTER:,.0f}") for name, n in rows],
    )
    scale, most = LARGEST_CLUSTER / NODES, round(NODES * STEP / max(groups), -3)
    print(
        f"In proportion, on {LARGEST_CLUSTER:,} nodes the rules take {sum(groups) * scale:.0f} s in all, "
        f"and the slowest group {max(groups) * scale:.0f} s. It fills its {STEP} s at {most:,.0f} nodes."
    )


def main() -> None:
    dashboard = json.loads(DASHBOARD.read_text())
    hours = int(dashboard["time"]["from"].removeprefix("now-").removesuffix("h"))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        prometheus = Prometheus(Path(folder), stack)
        _fill(prometheus, 3600 * hours)
        print(
            f"{NODES:,} nodes, {prometheus.api('status/tsdb')['headStats']['numSeries']:,} series. What the "
            f"recording rules read and write goes back {hours} hours, and the rest {RECENT // 60} minutes.\n",
            flush=True,
        )
        groups = _time_rules(prometheus)
        _time_panels(prometheus, dashboard, 3600 * hours)
        _size(prometheus, groups)
