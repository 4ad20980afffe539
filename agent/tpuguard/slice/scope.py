"""Which nodes to ask, and their agents."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus

from tpuguard.agents.access import Access, ClusterError
from tpuguard.agents.fan_out import fan_out
from tpuguard.agents.nodes import SLICE_LABEL, TPU_LABEL, Node, in_pool, list_nodes, named, require_nodes
from tpuguard.agents.proxy import Agent, find_agents
from tpuguard.agents.rounds import refuse_too_many
from tpuguard.model.job import JobId
from tpuguard.slice.kube_events import KubeEvent, list_events, of_a_job
from tpuguard.slice.lookup import Found, look_up

# A job that was restarted may have moved. In a cluster of up to this many TPU hosts, all are asked.
MOST_TO_FIND_A_MOVE = 512
# Up to here it is lighter to ask for each node or agent than to list those of a large cluster.
_FEW_NODES = 32


@dataclass
class Scope:
    found: Found = field(default_factory=Found)
    kube_events: list[KubeEvent] = field(default_factory=list)
    nodes: dict[str, Node] = field(default_factory=dict)
    # The nodes that the job's pods name, and that have been deleted.
    gone: set[str] = field(default_factory=set)
    agents: dict[str, Agent] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def do_without(self, what: str, error: ClusterError) -> None:
        """Once the job itself has been found, Kubernetes alone may explain it, so the rest is optional."""
        if not self.found.job:
            raise error
        self.notes.append(f"{what} left out: {error}")


def find_scope(access: Access, wanted: JobId | None, pool: str, agent_namespace: str) -> Scope:
    """If the job has no pod on a TPU host, this is every host, and their histories must say which ran it."""
    scope = Scope(look_up(access, wanted) if wanted else Found())
    job, listing = scope.found.job, scope.found.listing
    if wanted and not listing.tpu_nodes:
        why = (
            "The job has no TPU pod on any node" if scope.found.listed else "You may not list the job's pods"
        )
        scope.notes.append(f"{why}, so its hosts were found from their histories.")
    with ThreadPoolExecutor(1) as aside:
        namespace = (job or wanted or JobId("default", "", "")).namespace
        listed = aside.submit(list_events, access, namespace, notes := list[str]())
        members = set(listing.events) - {""}
        _add_nodes(access, scope, members, pool)
        scope.kube_events = listed.result()
    if job and not pool:
        live = {pod.name: pod.node for pod in listing.pods}
        if earlier := {node for node, _ in of_a_job(scope.kube_events, job, live, ())} - members - {""}:
            _add_nodes(access, scope, earlier, "")
    refuse_too_many(len(scope.nodes))
    _add_agents(access, scope, agent_namespace, everywhere=not (pool or listing.tpu_nodes))
    refuse_too_many(len(scope.nodes.keys() | scope.agents.keys()))
    scope.notes += notes
    return scope


def _add_nodes(access: Access, scope: Scope, members: set[str], pool: str) -> None:
    listing = scope.found.listing
    try:
        if pool:
            scope.nodes = require_nodes(access, in_pool(pool), f"no node is in the pool {pool}")
            return
        tpu_hosts: dict[str, Node] = {}
        if not scope.nodes and not listing.tpu_nodes:
            scope.nodes = list_nodes(access, {"labelSelector": TPU_LABEL})
        elif not scope.nodes and (listing.restarted or len(members) > MOST_TO_FIND_A_MOVE):
            tpu_hosts = _tpu_hosts_if_few(access, max(MOST_TO_FIND_A_MOVE, 2 * len(members)))
            if len(tpu_hosts) <= MOST_TO_FIND_A_MOVE:
                scope.nodes = tpu_hosts
        for member in sorted(members):
            if member not in scope.nodes:
                scope.nodes |= _with_its_slice(access, member, members, tpu_hosts)
        scope.gone |= members - scope.nodes.keys()
    except ClusterError as error:
        if pool or error.status != HTTPStatus.FORBIDDEN:
            raise
        scope.do_without("Nodes are", error)


def _tpu_hosts_if_few(access: Access, most: int) -> dict[str, Node]:
    """All of the cluster's, or none. For a job that has most of them, this spares a list for each pool."""
    nodes = list_nodes(access, {"labelSelector": TPU_LABEL}, most + 1)
    return nodes if len(nodes) <= most else {}


def _with_its_slice(
    access: Access, member: str, members: set[str], tpu_hosts: dict[str, Node]
) -> dict[str, Node]:
    """A dead host's pod is soon deleted, so the rest of each member's slice is asked too."""
    if not (node := tpu_hosts.get(member) or list_nodes(access, named(member)).get(member)):
        return {}
    if not (node.slice or (node.pool and node.has_chips)):
        return {member: node}
    selector = {"labelSelector": f"{SLICE_LABEL}={node.slice}"} if node.slice else in_pool(node.pool)
    nearby = tpu_hosts if member in tpu_hosts else list_nodes(access, selector)
    if node.slice:
        return {name: each for name, each in nearby.items() if each.slice == node.slice}
    is_a_slice = (node.slice_hosts or 1) > 1
    return {
        name: each
        for name, each in nearby.items()
        if each.pool == node.pool and (is_a_slice or name in members)
    }


def _add_agents(access: Access, scope: Scope, namespace: str, *, everywhere: bool) -> None:
    nodes = () if everywhere else scope.nodes.keys() | (set(scope.found.listing.events) - scope.gone - {""})
    try:
        if 0 < len(nodes) <= _FEW_NODES:
            lists = fan_out(
                lambda n: find_agents(access, namespace=namespace, node=n), list(nodes), at_once=8
            )
            agents = [agent for each in lists for agent in each]
        else:
            agents = find_agents(access, namespace=namespace)
    except ClusterError as error:
        scope.do_without("The agents are", error)
        return
    for agent in agents:
        # During an upgrade a node has two.
        if (everywhere or agent.node in nodes) and (agent.running or agent.node not in scope.agents):
            scope.agents[agent.node] = agent
