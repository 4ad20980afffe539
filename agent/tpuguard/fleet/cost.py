"""What each job did with its chips in a period, from the agents' counters in Prometheus.

It reads the counters themselves, so it needs none of our rules. A gap in the scrapes loses only the time of
the counters that began or ended in it.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tpuguard.fleet.prometheus import Prometheus, Series
from tpuguard.model.job import ANY_POD, JOB_LABELS, JobId, Phase
from tpuguard.process.errors import UnreachableError

SECONDS, STARTS = "tpu_job_chip_seconds_total", "tpu_job_starts_total"
# Earlier releases do not count jobs' time.
_COUNTING_AGENTS = 'tpuguard_build_info{version!~"0[.][12][.].*"}'
_WASTE = (Phase.STARTING, Phase.WAITING, Phase.STALLED)
# Managed Prometheus holds every cluster of a project, and tells them apart by this label.
_JOB = ", ".join(("cluster", *JOB_LABELS))
# One agent, even if two monitors scrape it.
_AGENT = "instance, pod"
_LONGEST_SCRAPE = 120
# The period is cut into this many steps to see which have data, or into fewer that each outlast a scrape.
_STEPS = 500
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
    # If not, there may have been fewer. The further pods of an unindexed Job look just like restarts.
    restarts_exact: bool = True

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

    total: Spending
    teams: Mapping[Team, Spending]
    jobs: Mapping[Job, Spending]
    team_of: Mapping[Job, Team]
    # The share of the period in which some agent that counts was scraped, and how many were as it ended.
    coverage: float = 0.0
    agents: int = 0
    warnings: tuple[str, ...] = ()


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

    def restarts(self) -> str:
        """Of each job's worker that has most: one fewer than the runs that it had in the period."""
        starts, worker = self._select(STARTS), f"{_JOB}, worker"
        counter, period = f"{worker}, {_AGENT}", f"{starts}[{self.since}s]"
        opening = min(self.since, _LONGEST_SCRAPE)
        offset = f" offset {self.since - opening}s" * (self.since > opening)

        # increase() extrapolates, and only ever upwards.
        seen = f"max by ({counter}) (floor(increase({period}) + 0.001))"
        # After a slow scrape or an outage, a new counter's first sample already holds its first start.
        is_old = f"last_over_time({starts}[{opening + _LONGEST_SCRAPE + _START_SHOWS_WITHIN}s]{offset})"
        unseen = f"group by ({counter}) (min by ({counter}) (min_over_time({period})) > 0)"
        unseen = f'label_replace({unseen} unless on ({counter}) {is_old}, "start", "unseen", "", "")'
        # A run from before the period shows as 1 by its opening, or stays at 0 if its agent is newer.
        counted = f"min_over_time({starts}[{opening}s]{offset}) > 0"
        long_before = (
            f"last_over_time({starts}[{_LONGEST_SCRAPE}s] offset {self.since + _START_SHOWS_WITHIN}s)"
        )
        earlier = f"group by ({worker}) ({counted} or {long_before})"

        # The three differ in their labels, so `or` keeps them all.
        runs = f"{self._in_pool(f'({seen} or {unseen})', self.since)} or {earlier}"
        marked = f'label_replace(sum by ({worker}) ({runs}), "unindexed", "1", "worker", ".*[{ANY_POD}]")'
        return f"max by ({_JOB}, unindexed) ({marked}) - 1 > 0"

    def agents(self, step: int) -> str:
        scraped = self._in_pool(f"last_over_time({_COUNTING_AGENTS}[{step}s])", step)
        return f"count(group by (cluster, {_AGENT}) ({scraped}))"


def ask(prometheus: Prometheus, *, now: float, since: float, namespace: str, pool: str) -> Cost:
    queries = _Queries(math.ceil(since), namespace, pool)
    steps = max(1, min(_STEPS, queries.since // _LONGEST_SCRAPE))
    step = math.ceil(queries.since / steps)
    names = prometheus.label_names(SECONDS, now - since, now)
    team_labels = sorted(name for name in names if re.fullmatch(r"label_\w+", name, re.ASCII))
    with ThreadPoolExecutor() as pool_of_threads:
        spent = pool_of_threads.submit(prometheus.query, queries.seconds(team_labels), now)
        agents = prometheus.query_range(queries.agents(step), now - (steps - 1) * step, now, step)
        restarted = prometheus.query(queries.restarts(), now)
    if not agents and not spent.result():
        where = f" in the pool {pool}" * bool(pool)
        raise UnreachableError(
            f"Prometheus at {prometheus.url} has no series in that time from a 0.3 agent or later{where}. "
            "Check that it scrapes them, as with the chart's monitoring.podMonitor or podMonitoring."
        )
    cost = _add_up(spent.result(), restarted, team_labels)
    counts = [point for each in agents for point in each.values]
    return replace(
        cost,
        coverage=len(counts) / steps,
        agents=sum(int(count) for time, count in counts if now - time < step / 2 and math.isfinite(count)),
        warnings=tuple(sorted(prometheus.warnings)),
    )


def _job(series: Series) -> Job:
    return Job(series.metric.get("cluster", ""), JobId(*(series.metric.get(name, "") for name in JOB_LABELS)))


def _number(series: Series) -> float:
    if not 0 <= (number := series.value[1]) < math.inf:
        raise UnreachableError(f"Prometheus gives {number} for {_job(series).id}, which no counter can have.")
    return number


def _add_up(spent: Iterable[Series], restarted: Iterable[Series], team_labels: list[str]) -> Cost:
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
    restarts = defaultdict[Job, list[tuple[int, bool]]](list)
    for series in restarted:
        restarts[_job(series)].append((int(_number(series)), "unindexed" not in series.metric))
    for job, team in team_of.items():
        most, is_exact = max(restarts[job], default=(0, True))
        for spending in (total, teams[team], jobs[job]):
            spending.restarts += most
            spending.restarts_exact &= is_exact
    return Cost(
        total,
        dict(sorted(teams.items(), key=lambda item: (-item[1].wasted, item[0]))),
        dict(sorted(jobs.items(), key=lambda item: (-item[1].wasted, item[0]))),
        team_of,
    )
