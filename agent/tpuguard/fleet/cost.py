"""What each job did with its chips in a period, from the agents' counters in Prometheus.

It reads the counters themselves, so it needs none of our rules, and a gap in the scrapes loses nothing that
the counter outlasted.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from tpuguard.fleet.prometheus import Prometheus, Series
from tpuguard.model.job import JOB_LABELS, JobId, Phase
from tpuguard.process.errors import UnreachableError

SECONDS, STARTS = "tpu_job_chip_seconds_total", "tpu_job_starts_total"
# Earlier releases do not count jobs' time.
_COUNTING_AGENTS = 'tpuguard_build_info{version!~"0[.][12][.].*"}'
_WASTE = (Phase.STARTING, Phase.WAITING, Phase.STALLED)
# Managed Prometheus holds every cluster of a project, and tells them apart by this label.
_JOB = ", ".join(("cluster", *JOB_LABELS))
# One agent, even if two monitors scrape it.
_AGENT = "instance, pod"
# The period is cut into this many steps to see which have data. A step outlasts any usual scrape interval.
_STEPS, _SHORTEST_STEP = 500, 60
_LONGEST_SCRAPE = 120
# A start shows in its counter two of the agent's intervals late, which is well within this.
_START_SHOWS_WITHIN = 300


class Team(NamedTuple):
    cluster: str
    namespace: str
    # The values of the chart's kubernetes.podLabels, by their names on a metric.
    labels: tuple[tuple[str, str], ...]


class Job(NamedTuple):
    cluster: str
    id: JobId


@dataclass
class Spending:
    hours: dict[Phase, float] = field(default_factory=lambda: dict.fromkeys(Phase, 0.0))
    restarts: int = 0

    @property
    def total(self) -> float:
        return sum(self.hours.values())

    @property
    def wasted(self) -> float:
        return sum(self.hours[phase] for phase in _WASTE)

    @property
    def busy_share(self) -> float:
        return self.hours[Phase.BUSY] / self.total if self.total else 0.0


@dataclass(frozen=True)
class Cost:
    """Teams and jobs are in order of their waste."""

    # The share of the period in which some agent that counts was scraped.
    coverage: float
    total: Spending
    teams: Mapping[Team, Spending]
    jobs: Mapping[Job, Spending]
    team_of: Mapping[Job, Team]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Queries:
    since: int
    namespace: str
    pool: str

    def _select(self, metric: str) -> str:
        # JSON's quoting is also PromQL's, so a name stays text.
        return metric + (f"{{workload_namespace={json.dumps(self.namespace)}}}" if self.namespace else "")

    def _in_pool(self, expression: str, window: int) -> str:
        nodes = f"last_over_time(tpu_node_info{{node_pool={json.dumps(self.pool)}}}[{window}s])"
        return f"{expression} and on (cluster, {_AGENT}) {nodes}" if self.pool else expression

    def seconds(self, team_labels: Iterable[str]) -> str:
        by = ", ".join((_JOB, "phase", *team_labels))
        each = self._in_pool(f"increase({self._select(SECONDS)}[{self.since}s])", self.since)
        return f"sum by ({by}) (max by ({by}, {_AGENT}) ({each})) > 0"

    def starts(self) -> str:
        """Of each job's worker that started most often. increase() extrapolates, and only ever upwards."""
        each = self._in_pool(f"floor(increase({self._select(STARTS)}[{self.since}s]) + 0.001)", self.since)
        return f"max by ({_JOB}) (sum by ({_JOB}, worker) (max by ({_JOB}, worker, {_AGENT}) ({each}))) > 0"

    def started_earlier(self) -> str:
        """The jobs whose first start `starts` leaves out. One that an agent found running has counted 0."""
        starts, opening = self._select(STARTS), min(self.since, _LONGEST_SCRAPE)
        offset = f" offset {self.since - opening}s" * (self.since > opening)
        as_it_began = f"min_over_time({starts}[{opening}s]{offset}) > 0"
        long_before = f"{starts} offset {self.since + _START_SHOWS_WITHIN}s"
        return f"group by ({_JOB}) ({as_it_began} or {long_before})"

    def agents(self, step: int) -> str:
        return f"count({self._in_pool(f'last_over_time({_COUNTING_AGENTS}[{step}s])', step)})"


def ask(prometheus: Prometheus, *, now: float, since: float, namespace: str, pool: str) -> Cost:
    queries = _Queries(math.ceil(since), namespace, pool)
    steps = max(1, min(_STEPS, queries.since // _SHORTEST_STEP))
    step = math.ceil(queries.since / steps)
    names = prometheus.label_names(SECONDS, now - since, now)
    team_labels = sorted(name for name in names if re.fullmatch(r"label_\w+", name, re.ASCII))
    with ThreadPoolExecutor() as pool_of_threads:
        spent = pool_of_threads.submit(prometheus.query, queries.seconds(team_labels), now)
        agents = prometheus.query_range(queries.agents(step), now - (steps - 1) * step, now, step)
        starts = prometheus.query(queries.starts(), now)
        earlier = {_job(each) for each in prometheus.query(queries.started_earlier(), now)}
    if not agents and not spent.result():
        where = f" in the pool {pool}" * bool(pool)
        raise UnreachableError(
            f"Prometheus at {prometheus.url} has no series in that time from a 0.3 agent or later{where}. "
            "Check that it scrapes them, as with the chart's monitoring.podMonitor or podMonitoring."
        )
    restarts = {_job(each): int(_number(each)) - (_job(each) not in earlier) for each in starts}
    coverage = sum(len(each.values) for each in agents) / steps
    return _add_up(spent.result(), restarts, team_labels, coverage, tuple(sorted(prometheus.warnings)))


def _job(series: Series) -> Job:
    return Job(series.metric.get("cluster", ""), JobId(*(series.metric.get(name, "") for name in JOB_LABELS)))


def _number(series: Series) -> float:
    if not 0 <= (number := series.value[1]) < math.inf:
        raise UnreachableError(f"Prometheus gives {number} for {_job(series).id}, which no counter can have.")
    return number


def _add_up(
    spent: Iterable[Series],
    restarts: Mapping[Job, int],
    team_labels: list[str],
    coverage: float,
    warnings: tuple[str, ...],
) -> Cost:
    total, teams, jobs = (
        Spending(),
        defaultdict[Team, Spending](Spending),
        defaultdict[Job, Spending](Spending),
    )
    hours_by_team = defaultdict[Job, dict[Team, float]](dict)
    phases = {str(phase): phase for phase in Phase}
    for series in spent:
        job, hours = _job(series), _number(series) / 3600
        labels = tuple((name, series.metric[name]) for name in team_labels if name in series.metric)
        team = Team(job.cluster, job.id.namespace, labels)
        for spending in (total, teams[team], jobs[job]):
            spending.hours[phases.get(series.metric.get("phase", ""), Phase.UNKNOWN)] += hours
        hours_by_team[job][team] = hours_by_team[job].get(team, 0.0) + hours
    # A job's pods may differ in their labels. Its restarts then go to the team that had most of its time.
    team_of = {job: max(hours, key=hours.__getitem__) for job, hours in hours_by_team.items()}
    for job, team in team_of.items():
        for spending in (total, teams[team], jobs[job]):
            spending.restarts += max(0, restarts.get(job, 0))
    return Cost(
        coverage,
        total,
        dict(sorted(teams.items(), key=lambda item: (-item[1].wasted, item[0]))),
        dict(sorted(jobs.items(), key=lambda item: (-item[1].wasted, item[0]))),
        team_of,
        warnings,
    )
