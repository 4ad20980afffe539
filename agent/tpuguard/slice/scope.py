"""Which nodes to ask, and their agents."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus

from tpuguard.agents.access import Access, ClusterError
from tpuguard.agents.fan_out import fan_out
from tpuguard.agents.nodes import TPU_LABEL, Node, in_pool, list_nodes, named, require_nodes
from tpuguard.agents.proxy import Agent, find_agents
from tpuguard.kube.api import Json
from tpuguard.kube.objects import TPU_RESOURCE
from tpuguard.model.job import JOBSET, LABELS
from tpuguard.process.errors import SetupError
from tpuguard.slice.survey import Event

MOST_HOSTS = 10_000
USUAL_NAMESPACE = "tpuguard"
# Up to here it is lighter to ask for each node's agent than to list those of a large cluster.
_FEW_NODES = 32


@dataclass
class Scope:
    nodes: dict[str, Node] = field(default_factory=dict)
    agents: dict[str, Agent] = field(default_factory=dict)
    # As namespace/name, once its pods have been found.
    jobset: str = ""
    # By node: the JobSet's containers that ended in an error.
    failures: dict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)


def find_scope(access: Access, *, jobset: str, namespace: str, pool: str, agent_namespace: str) -> Scope:
    """If the JobSet's pods cannot be found, this is every host, and their histories must say which ran it."""
    scope = Scope()
    members = _find_members(access, scope, jobset, namespace) if jobset else set()
    if pool:
        scope.nodes = require_nodes(access, in_pool(pool), f"no node is in the pool {pool}")
        if members and not members & scope.nodes.keys():
            # It may have run there before it was restarted elsewhere.
            scope.jobset = ""
    elif members:
        scope.nodes = _with_their_slices(access, members)
    else:
        scope.nodes = list_nodes(access, {"labelSelector": TPU_LABEL})
    _refuse_too_many(scope.nodes)

    everywhere = not (pool or members)
    for agent in _agents(access, agent_namespace, () if everywhere else scope.nodes):
        # During an upgrade a node has two.
        if (everywhere or agent.node in scope.nodes) and (agent.running or agent.node not in scope.agents):
            scope.agents[agent.node] = agent
    if not scope.agents:
        where = f"the namespace {agent_namespace}" if agent_namespace else "any namespace that you may list"
        raise ClusterError(
            f"no tpuguard pod runs on those nodes, in {where}. Install the chart, or pass --agent-namespace.",
            0,
            "",
        )
    _refuse_too_many(scope.nodes.keys() | scope.agents.keys())
    return scope


def _refuse_too_many(nodes: Collection[str]) -> None:
    if len(nodes) > MOST_HOSTS:
        raise SetupError(f"that is {len(nodes):,} hosts, and the limit is {MOST_HOSTS:,}. Name a --pool.")


def _find_members(access: Access, scope: Scope, jobset: str, namespace: str) -> set[str]:
    """The nodes of the JobSet's TPU pods."""
    nodes: dict[str, set[str]] = defaultdict(set)
    try:
        for pod in access.items("pods", {"labelSelector": f"{LABELS[JOBSET]}={jobset}"}, namespace):
            if (node := pod["spec"].get("nodeName")) and _wants_chips(pod):
                nodes[pod["metadata"]["namespace"]].add(node)
                scope.failures[node] += _failures(pod, jobset)
    except ClusterError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        scope.notes.append(
            "You may not list the JobSet's pods, so its hosts were found from their histories."
        )
        return set()
    if len(nodes) > 1:
        raise SetupError(f"{jobset} is a JobSet in {', '.join(sorted(nodes))}. Choose one with --namespace.")
    if not nodes:
        scope.notes.append(
            "The JobSet has no TPU pod on any node, so its hosts were found from their histories."
        )
        return set()
    ((namespace, members),) = nodes.items()
    scope.jobset = f"{namespace}/{jobset}"
    return members


def _wants_chips(pod: Json) -> bool:
    return bool(pod["spec"].get("resourceClaims")) or any(map(_has_chips, pod["spec"]["containers"]))


def _has_chips(container: Json) -> bool:
    resources = container.get("resources", {})
    return bool(resources.get("claims")) or TPU_RESOURCE in resources.get("limits", {})


def _failures(pod: Json, jobset: str) -> Iterator[Event]:
    name = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
    # A log shipper that restarts beside the job is no failure of the job.
    workers = {container["name"] for container in pod["spec"]["containers"] if _has_chips(container)}
    statuses = pod.get("status", {}).get("containerStatuses", [])
    for container in (each for each in statuses if each["name"] in workers):
        for state in ("lastState", "state"):
            ended = container.get(state, {}).get("terminated", {})
            if ended.get("exitCode") and ended.get("finishedAt"):
                why = f"code {ended['exitCode']} ({ended.get('reason', 'Error')})"
                message = f"The container {container['name']} of {name} exited with {why}."
                yield Event(
                    datetime.fromisoformat(ended["finishedAt"]), "pod_failed", name, message, 1, jobset
                )


def _with_their_slices(access: Access, members: set[str]) -> dict[str, Node]:
    """A dead host's pod is soon deleted, so the rest of each member's slice is asked too."""
    nodes: dict[str, Node] = {}
    for member in sorted(members):
        if member in nodes:
            continue
        for node in list_nodes(access, named(member)).values():
            pool = list_nodes(access, in_pool(node.pool)) if node.pool else {member: node}
            whole = (node.slice_hosts or 1) > 1
            nodes |= {name: each for name, each in pool.items() if whole or name in members}
    return nodes


def _agents(access: Access, namespace: str, nodes: Collection[str]) -> list[Agent]:
    try:
        if not 0 < len(nodes) <= _FEW_NODES:
            return find_agents(access, namespace=namespace)
        lists = fan_out(lambda n: find_agents(access, namespace=namespace, node=n), list(nodes), at_once=8)
        return [agent for agents in lists for agent in agents]
    except ClusterError as error:
        if namespace or error.status != HTTPStatus.FORBIDDEN:
            raise
        return _agents(access, USUAL_NAMESPACE, nodes)
