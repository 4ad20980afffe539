"""Which nodes are meant, the plan for each, and the peak that its agent saw. It changes nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tpuguard.agents.access import Access
from tpuguard.agents.fan_out import fan_out
from tpuguard.agents.nodes import TPU_LABEL, in_pool, named, require_nodes
from tpuguard.agents.proxy import Answer, ask_agents, find_agents
from tpuguard.headroom.plan import Step, Targets, plan_node

_LISTS_AT_ONCE = 8


@dataclass(frozen=True)
class Peak:
    """The vBAR agent's highest working set since the sensor started, or why that is not known."""

    bytes: int | None = None
    problem: str = ""


def find_nodes(access: Access, pools: Sequence[str], names: Sequence[str]) -> dict[str, bool]:
    """Whether each is ready."""
    searches = [
        *((in_pool(pool), f"no node is in the pool {pool}") for pool in pools),
        *((named(name), f"no node is named {name}") for name in names),
    ] or [({"labelSelector": TPU_LABEL}, f"no node has the label {TPU_LABEL}")]
    return {name: node.ready for each in searches for name, node in require_nodes(access, *each).items()}


def plan_nodes(access: Access, nodes: Mapping[str, bool], targets: Targets) -> list[Step]:
    def plan(node: str) -> Step:
        # By node, since the vBAR agent's pod has no one label or namespace, and the cluster may be huge.
        pods = access.items("pods", {"fieldSelector": f"spec.nodeName={node}"})
        return plan_node(node, pods, targets, ready=nodes[node])

    steps = fan_out(plan, list(nodes), at_once=_LISTS_AT_ONCE, progress="Finding the vBAR agents")
    return sorted(steps, key=lambda step: step.node)


def find_peaks(access: Access, nodes: Collection[str]) -> dict[str, Peak]:
    agents = find_agents(access, node=next(iter(nodes)) if len(nodes) == 1 else "")
    peaks: dict[str, Peak] = {}
    for answer in ask_agents(access, [agent for agent in agents if agent.node in nodes], "/status"):
        node, peak = answer.agent.node, _peak(answer)
        peaks[node] = max(peak, peaks.get(node, peak), key=lambda each: each.bytes or 0)
    return {node: peaks.get(node, Peak(problem="tpuguard does not run there.")) for node in nodes}


def _peak(answer: Answer) -> Peak:
    if answer.document is None:
        return Peak(problem=answer.problem)
    if "vbar_agent_peak_memory_bytes" not in answer.document:
        return Peak(problem="tpuguard there is too old to report it.")
    peak = answer.document["vbar_agent_peak_memory_bytes"]
    if type(peak) is not int or not 0 < peak < 2**63:
        return Peak(problem="tpuguard has not seen the vBAR agent's memory. Only profile=default can.")
    return Peak(peak)
