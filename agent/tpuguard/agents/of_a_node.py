"""One node's agent, asked through the API server, so that an operator needs no `exec`."""

from pathlib import Path

from tpuguard.agents.access import Access
from tpuguard.agents.nodes import named, require_nodes
from tpuguard.agents.proxy import Proxy, find_agents, not_understood
from tpuguard.kube import Json
from tpuguard.process.errors import UnreachableError


class AgentOfNode:
    def __init__(self, node: str, kubeconfig: Path | None, context: str | None, namespace: str) -> None:
        self._node = node
        self._namespace = namespace
        self._access = Access(kubeconfig, context)

    def ask(self, path: str) -> Json:
        """The pod is looked up each time, since it may be replaced while somebody watches."""
        if not (agents := find_agents(self._access, namespace=self._namespace, node=self._node)):
            require_nodes(self._access, named(self._node), f"there is no node {self._node}")
            raise UnreachableError(
                f"no tpuguard pod runs on {self._node}. Install the chart there, or pass --agent-namespace."
            )
        answer = Proxy(self._access).ask(max(agents, key=lambda agent: agent.running), path)
        if answer.document is None:
            raise UnreachableError(f"cannot ask the agent on {self._node}: {answer.problem}")
        return answer.document

    def status(self) -> Json:
        if "gate" not in (status := self.ask("/status")):
            raise UnreachableError(f"cannot ask the agent on {self._node}: {not_understood('/status')}")
        return status
