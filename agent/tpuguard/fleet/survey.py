"""Asks the API server for the TPU nodes, and each node's agent for its status and its crashes."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tpuguard.agents.access import Access
from tpuguard.agents.nodes import TPU_LABEL, Node, in_pool, list_nodes, require_nodes
from tpuguard.agents.proxy import Agent, Proxy, find_agents, not_understood
from tpuguard.agents.rounds import Visit, refuse_too_many, visit_all
from tpuguard.fleet.protection import Gap, Protection, Status, judge, with_collectors_of
from tpuguard.model.events import KEPT_SECONDS, Kind
from tpuguard.model.state import Hold
from tpuguard.process.errors import SetupError

_Time = Annotated[datetime, Meta(tz=True)]


class _Event(Struct):
    kind: str
    count: Annotated[int, Meta(ge=0)] = 1


class _History(Struct):
    time: _Time
    incomplete: list[str]
    events: list[_Event]
    # An agent of 0.2 does not say since when it has watched.
    began: _Time | None = None


@dataclass(frozen=True, kw_only=True)
class _Visit(Visit):
    protection: Protection
    # Another agent on its node is the one that reads.
    is_second: bool = False


def survey(
    access: Access, *, pool: str, agent_namespace: str, since: float, timeout: float
) -> list[Protection]:
    if pool:
        nodes = require_nodes(access, in_pool(pool), f"no node is in the pool {pool}")
    else:
        nodes = list_nodes(access, {"labelSelector": TPU_LABEL})
    agents = defaultdict[str, list[Agent]](list)
    for agent in find_agents(access, namespace=agent_namespace):
        agents[agent.node].append(agent)
    if (not pool and agents.keys() - nodes.keys()) or not nodes:
        # Outside GKE a TPU node has no such label, and only its chips or its agent show what it is.
        nodes = list_nodes(access, {})
    nodes = {name: node for name, node in nodes.items() if node.has_chips or name in agents}
    if not nodes:
        where = f"in the pool {pool}" if pool else f"at {access.server}"
        raise SetupError(f"no node {where} has TPUs. See `kubectl get nodes -L {TPU_LABEL}`.")
    refuse_too_many(len(nodes))
    proxy = Proxy(access, timeout)
    visits = visit_all(lambda name: _visit(proxy, nodes[name], agents.get(name, ()), since), sorted(nodes))
    return sorted((visit.protection for visit in visits), key=lambda each: each.node)


def _visit(proxy: Proxy, node: Node, agents: Sequence[Agent], since: float) -> _Visit:
    if not agents:
        return _Visit(protection=Protection(node.name, node.pool, (Gap.NO_AGENT,)))
    # During an upgrade, or under two releases, a node has two.
    visits = [_ask(proxy, node, agent, since) for agent in agents]
    # One that stands by says nothing of the one that reads, so even a silent agent comes before it.
    reader = min(visits, key=lambda visit: (visit.is_second, not visit.answered))
    protection = with_collectors_of(reader.protection, (visit.protection for visit in visits))
    return replace(reader, protection=protection, answered=any(visit.answered for visit in visits))


def _ask(proxy: Proxy, node: Node, agent: Agent, since: float) -> _Visit:
    answer = proxy.ask(agent, "/status")
    try:
        status = msgspec.convert(answer.document, Status)
    except ValueError:
        problem = answer.problem or not_understood("/status")
        may_be_ours = answer.forbidden or (answer.blocked and node.ready)
        silent = Protection(node.name, node.pool, (Gap.SILENT,), problem, (agent.namespace, agent.pod))
        return _Visit(protection=silent, failure=answer if may_be_ours else None)
    protection = judge(node.name, node.pool, status)
    with contextlib.suppress(ValueError):
        answer = proxy.ask(agent, "/history", since=f"{min(since, KEPT_SECONDS):f}")
        history = msgspec.convert(answer.document, _History)
        protection = _with_crashes(protection, history, since, sees_vbar_agent=status.vbar_agent is not None)
    is_second = status.why_not_reading(Hold.DUPLICATE_AGENT) is not None
    return _Visit(protection=protection, answered=True, is_second=is_second)


def _with_crashes(node: Protection, history: _History, since: float, *, sees_vbar_agent: bool) -> Protection:
    crashes = sum(event.count for event in history.events if event.kind == Kind.VBAR_AGENT_CRASH)
    if not crashes and not sees_vbar_agent:
        return node
    watched = (history.time - history.began).total_seconds() if history.began else 0.0
    is_short = watched < min(since, KEPT_SECONDS) or Kind.VBAR_AGENT_CRASH in history.incomplete
    return replace(node, crashes=crashes, history_is_short=is_short)
