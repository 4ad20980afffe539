"""The agents' pods, asked through the API server's pod proxy. Asking causes no read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from tpuguard.agents.access import Access, ClusterError
from tpuguard.agents.client import MAX_STATUS_BYTES
from tpuguard.agents.fan_out import fan_out
from tpuguard.kube import Json
from tpuguard.kube.api import Fault
from tpuguard.model.settings import USUAL_NAMESPACE, Settings

SELECTOR = "app.kubernetes.io/name=tpuguard,app.kubernetes.io/component=agent"


@dataclass(frozen=True)
class Agent:
    node: str
    namespace: str
    pod: str
    scheme: str
    port: int
    running: bool


@dataclass(frozen=True)
class Answer:
    """It has a document or a problem. Agents with one problem share its text, so a report can fold them."""

    agent: Agent
    document: Json | None = None
    problem: str = ""
    # The HTTP status of a refusal.
    status: int = 0
    # Nothing came from the agent, as when a NetworkPolicy or a firewall is in the way.
    blocked: bool = False
    # Its machine refused the connection, and so is alive.
    port_closed: bool = False

    @property
    def forbidden(self) -> bool:
        return self.status == HTTPStatus.FORBIDDEN


def find_agents(access: Access, *, namespace: str = "", node: str = "") -> list[Agent]:
    """Of every release, and by default in every namespace, if we may list them all. A node can have two."""
    selectors = {"labelSelector": SELECTOR} | ({"fieldSelector": f"spec.nodeName={node}"} if node else {})
    try:
        pods = access.items("pods", selectors, namespace)
        return [_agent(pod) for pod in pods if pod["spec"].get("nodeName")]
    except ClusterError as error:
        if namespace or error.status != HTTPStatus.FORBIDDEN:
            raise
        return find_agents(access, namespace=USUAL_NAMESPACE, node=node)


def _agent(pod: Json) -> Agent:
    metadata, containers = pod["metadata"], pod["spec"]["containers"]
    # A service mesh may put its own container first.
    container = next((each for each in containers if each["name"] == "agent"), containers[0])
    ports = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
    return Agent(
        node=pod["spec"]["nodeName"],
        namespace=metadata["namespace"],
        pod=metadata["name"],
        # The probe has to know whether TLS is on.
        scheme=container.get("readinessProbe", {}).get("httpGet", {}).get("scheme", "HTTP").lower(),
        port=ports.get("metrics", Settings.listen.port),
        running=pod.get("status", {}).get("phase") == "Running",
    )


class Proxy:
    """Threads may share it. A permission is given by namespace, so one refusal there stands for all."""

    def __init__(self, access: Access, timeout: float = 5.0) -> None:
        self._access = access
        self._timeout = timeout
        self._refused: set[str] = set()

    def ask(self, agent: Agent, path: str, **query: str) -> Answer:
        if not agent.running:
            return Answer(agent, problem="tpuguard's pod is not running.")
        action = f"get pods/proxy in the namespace {agent.namespace}"
        refusal = Answer(agent, problem=f"you lack the permission to {action}.", status=HTTPStatus.FORBIDDEN)
        if agent.namespace in self._refused:
            return refusal
        try:
            document = self._access.call(
                action,
                "GET",
                f"/api/v1/namespaces/{agent.namespace}/pods/{agent.scheme}:{agent.pod}:{agent.port}/proxy{path}",
                query=query,
                timeout=self._timeout,
                most_bytes=MAX_STATUS_BYTES,
            )
        except ClusterError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                self._refused.add(agent.namespace)
                return refusal
            blocked = _why_blocked(error, agent)
            problem = blocked or _problem(error, path)
            closed = _port_is_closed(error)
            return Answer(agent, None, problem, error.status, blocked=bool(blocked), port_closed=closed)
        if not isinstance(document, dict) or document.get("version") != 1:
            return Answer(agent, problem=not_understood(path))
        return Answer(agent, document)


def ask_agents(access: Access, agents: Sequence[Agent], path: str) -> Iterator[Answer]:
    """Each agent's JSON at `path`, in the order that they come. One that fails does not stop the rest."""
    proxy = Proxy(access)
    return fan_out(lambda agent: proxy.ask(agent, path), agents, at_once=32, progress="Asking the agents")


def _port_is_closed(error: ClusterError) -> bool:
    # The API server tells how its own connection failed only in words.
    return bool(error.status) and "connection refused" in error.cause.lower()


def _why_blocked(error: ClusterError, agent: Agent) -> str | None:
    if _port_is_closed(error):
        return "tpuguard's pod refuses connections. It may be restarting."
    cause = error.cause.lower() if error.status else ""
    if error.fault is Fault.TIMED_OUT or "timeout" in cause:
        return (
            "tpuguard did not answer in time. Its node may be down, or a NetworkPolicy or firewall may keep "
            f"the API server from port {agent.port}."
        )
    if "error trying to reach service" in cause:
        # The rest of its text has the pod's address, which would keep such hosts from being folded.
        return f"the API server cannot reach tpuguard's pod: {error.cause.rpartition(': ')[2]}."
    return None


def _problem(error: ClusterError, path: str) -> str:
    if error.status == HTTPStatus.NOT_FOUND:
        return f"tpuguard's pod has gone, or is too old to serve {path}."
    return not_understood(path) if error.fault is Fault.GARBLED else str(error)


def not_understood(path: str) -> str:
    return f"the pod's {path} is not one that this version of tpuguard understands."
