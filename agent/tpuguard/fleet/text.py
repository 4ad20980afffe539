"""The report as people read it. However large the fleet, each list shows only its first few. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tpuguard.fleet.cost import Cost, Job, Spending, Team
from tpuguard.fleet.protection import ADVICE, Gap, Protection
from tpuguard.fleet.report import Report, counted, place_of
from tpuguard.model.events import KEPT_SECONDS
from tpuguard.model.job import Phase
from tpuguard.process.text import printable

MOST_POOLS, MOST_COLLECTORS, MOST_NAMED, MOST_ROWS = 4, 3, 2, 5
_LONGEST_NAME, _LONGEST_TEXT = 40, 400
_WORDS = {
    Gap.NO_AGENT: "with no agent",
    Gap.SILENT: "silent",
    Gap.BLIND: "blind",
    Gap.OBSERVE_ONLY: "observe-only",
    Gap.PAUSED: "paused",
    Gap.UNGUARDED_COLLECTOR: "with an unguarded collector",
}
_LOST = (Phase.STARTING, Phase.STALLED, Phase.WAITING, Phase.UNKNOWN)


def lines(report: Report) -> Iterator[str]:
    protected, total = sum(node.protected for node in report.nodes), len(report.nodes)
    verb = "is" if 1 in (protected, total) else "are"
    yield f"{protected:,} of {counted(total, 'TPU node')} {verb} protected."
    yield from _pools(report.nodes)
    yield from _collectors(report)
    yield ""
    yield from _facts(report)
    if report.cost:
        yield ""
        yield from _cost(report.cost, report.since)
    yield ""
    yield from (f"Note: {note}" for note in report.notes)
    yield f"Next: {report.next_step}" if report.next_step else "Nothing needs doing."


def _pools(nodes: Sequence[Protection]) -> Iterator[str]:
    pools = defaultdict[str, list[Protection]](list)
    for node in nodes:
        pools[node.pool or "(no pool)"].append(node)
    lacking = {name: sum(not node.protected for node in own) for name, own in pools.items()}
    worst = sorted((name for name in pools if lacking[name]), key=lambda name: (-lacking[name], name))
    rows = [(name, pools[name]) for name in worst[:MOST_POOLS]]
    if rest := worst[MOST_POOLS:]:
        rows.append((counted(len(rest), "more pool"), [node for name in rest for node in pools[name]]))
    yield from _aligned([(_cut(name), _gaps(own)) for name, own in rows])
    problems = Counter(node.problem for node in nodes if node.problem)
    for problem, _ in problems.most_common(1):
        example = next(node.node for node in nodes if node.problem == problem)
        yield f"  {example}: {_cut(problem, _LONGEST_TEXT)}"


def _gaps(nodes: Sequence[Protection]) -> str:
    gaps = Counter(gap for node in nodes for gap in node.gaps if gap not in ADVICE)
    why = ", ".join(f"{count:,} {_WORDS[gap]}" for gap, count in gaps.most_common())
    return f"{sum(not node.protected for node in nodes):,} of {len(nodes):,} not protected: {why}"


def _collectors(report: Report) -> Iterator[str]:
    if not report.collectors:
        return
    yield from ("", "Unguarded collectors")
    shown = list(report.collectors)[:MOST_COLLECTORS]
    for fix in dict.fromkeys(collector.fix for collector in shown):
        for each in (collector for collector in shown if collector.fix == fix):
            place = _cut(place_of(each), 2 * _LONGEST_NAME)
            yield f"  {_cut(each.kind)} in {place}, on {counted(len(report.collectors[each]), 'node')}"
        yield f"    {_cut(fix, _LONGEST_TEXT)}"
    if more := len(report.collectors) - len(shown):
        yield f"  and {more:,} more, which --output json lists"


def _facts(report: Report) -> Iterator[str]:
    if jobs := report.announcing:
        unknown = f" For {jobs.count(None):,} the agents cannot tell." * (None in jobs)
        do, known = jobs.count(True), len(jobs) - jobs.count(None)
        share = f"{do:,} of {known:,} ({_percent(do / known)})" if known else "not known"
        yield f"Jobs that announce their close: {share}.{unknown}"
    if unseen := report.having(Gap.CANNOT_SEE_COLLECTORS):
        yield f"Collectors may go unseen on {_some(node.node for node in unseen)}."
    if low := report.having(Gap.LOW_MEMORY_LIMIT):
        yield f"The vBAR agent is still at its low memory limit on {_some(node.node for node in low)}."
    crashes = f"{sum(node.crashes or 0 for node in report.nodes):,}"
    if report.crashed:
        crashes += f", on {_some(node.node for node in report.crashed)}"
    elif all(node.crashes is None for node in report.nodes):
        crashes = "not known"
    yield f"Crashes of the vBAR agent in the last {_period(min(report.since, KEPT_SECONDS))}: {crashes}."


def _cost(cost: Cost, since: float) -> Iterator[str]:
    covered = _percent(cost.coverage)
    yield f"Chip-hours in the last {_period(since)}. Prometheus has data for {covered} of that time."
    if not cost.jobs:
        yield "  It knows of no job that had chips."
        return
    has_clusters = len({job.cluster for job in cost.jobs}) > 1
    head = ("Total", "Busy", *(phase.capitalize() for phase in _LOST), "Restarts")
    teams = [(_team(team, has_clusters), each) for team, each in list(cost.teams.items())[:MOST_ROWS]]
    jobs = [(_job(job, has_clusters), each) for job, each in list(cost.jobs.items())[:MOST_ROWS]]
    rows = [("", *head), ("All", *_figures(cost.total))]
    for title, shown, total in (("Teams", teams, len(cost.teams)), ("Jobs", jobs, len(cost.jobs))):
        rows.append((f"{title}, most wasted first" + f" ({len(shown)} of {total:,})" * (total > len(shown)),))
        rows += ((f"  {_cut(name)}", *_figures(each)) for name, each in shown)
    yield from _aligned(rows, numbers=True)


def _team(team: Team, has_clusters: bool) -> str:
    names = (team.cluster * has_clusters, team.namespace or "(Slurm)", *(value for _, value in team.labels))
    return " ".join(filter(None, names))


def _job(job: Job, has_clusters: bool) -> str:
    return f"{job.cluster} {job.id}" if has_clusters else str(job.id)


def _figures(spending: Spending) -> tuple[str, ...]:
    lost = (f"{spending.hours[phase]:,.1f}" for phase in _LOST)
    is_known = spending.hours[Phase.UNKNOWN] <= spending.total / 2
    busy = _percent(spending.busy_share) if is_known else "?"
    bound = "" if spending.restarts_exact else "up to "
    return f"{spending.total:,.1f}", busy, *lost, f"{bound}{spending.restarts:,}"


def _aligned(rows: Sequence[Sequence[str]], *, numbers: bool = False) -> Iterator[str]:
    columns = max(map(len, rows), default=0)
    widths = [max(len(row[n]) for row in rows if len(row) == columns) for n in range(columns)]
    for first, *rest in rows:
        cells = (cell.rjust(width * numbers) for cell, width in zip(rest, widths[1:], strict=False))
        yield "  ".join(("", first.ljust(widths[0]), *cells)).rstrip()


def _cut(text: str, most: int = _LONGEST_NAME) -> str:
    """The middle goes, since the names of one user's jobs often differ only at the end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def _some(names: Iterable[str]) -> str:
    every = list(names)
    if len(every) <= MOST_NAMED:
        return " and ".join(every)
    return f"{every[0]} and {len(every) - 1:,} more nodes"


def _percent(share: float) -> str:
    """Only all is 100%."""
    return f"{min(round(100 * share), math.floor(100 * share + 1e-9) if share > 0.99 else 99)}%"


def _period(seconds: float) -> str:
    for unit, length in (("d", 24 * 3600), ("h", 3600), ("m", 60)):
        if seconds % length == 0 and (unit != "d" or seconds > length):
            return f"{seconds / length:g}{unit}"
    return f"{seconds:g}s"
