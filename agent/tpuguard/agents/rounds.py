"""A visit to each of many nodes' agents, which ends early if none can be got through to."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from tpuguard.agents.access import ClusterError
from tpuguard.agents.fan_out import MOST_AT_ONCE, fan_out
from tpuguard.agents.proxy import Answer
from tpuguard.process.errors import SetupError

MOST_HOSTS = 10_000


@dataclass(frozen=True, kw_only=True)
class Visit:
    answered: bool = False
    # The failure, if it may be ours and not the node's.
    failure: Answer | None = None


Made = TypeVar("Made", bound=Visit)


def refuse_too_many(hosts: int) -> None:
    if hosts > MOST_HOSTS:
        raise SetupError(f"that is {hosts:,} hosts, and the limit is {MOST_HOSTS:,}. Name a --pool.")


def visit_all(visit: Callable[[str], Made], nodes: Sequence[str]) -> list[Made]:
    visits: list[Made] = []
    asking = fan_out(visit, _interleaved(nodes), at_once=MOST_AT_ONCE, progress="Asking the agents")
    with contextlib.closing(asking):
        for made in asking:
            if made.failure and made.failure.forbidden:
                advice = "The chart's value sliceRole gives it."
                raise ClusterError(f"{made.failure.problem} {advice}", HTTPStatus.FORBIDDEN, "")
            visits.append(made)
            # Where the way is blocked, each further batch would only add its time-out.
            if len(visits) == 2 * MOST_AT_ONCE:
                _require_an_answer(visits)
    _require_an_answer(visits)
    return visits


def _interleaved(nodes: Sequence[str]) -> list[str]:
    """The first to be asked come from all over, so that one dead pool does not look like a blocked proxy."""
    stride = max(1, len(nodes) // MOST_AT_ONCE)
    return [name for start in range(stride) for name in nodes[start::stride]]


def _require_an_answer(visits: Sequence[Visit]) -> None:
    """A dead node is a finding. Silence from every healthy one means that we cannot get through."""
    problems = Counter((each.failure.problem, each.failure.blocked) for each in visits if each.failure)
    if problems and not any(each.answered for each in visits):
        problem, blocked = problems.most_common(1)[0][0]
        advice = " If the chart's NetworkPolicy is on, set networkPolicy.apiProxy.enabled=true." * blocked
        raise ClusterError(f"no agent answered through the API server's proxy: {problem}{advice}", 0, "")
