from pathlib import Path

import click

from tpuguard.commands.agent_options import AGENT_OPTIONS, to_client
from tpuguard.commands.cluster_options import AGENT_NAMESPACE, CLUSTER_OPTIONS, NODE
from tpuguard.commands.types import output_option
from tpuguard.status.watch import show


@click.command("status", params=[NODE, *AGENT_OPTIONS, *CLUSTER_OPTIONS, AGENT_NAMESPACE])
@click.option("--watch", is_flag=True, help="Refresh every 2s until interrupted.")
@output_option
def command(
    *,
    node: str | None,
    agent_url: str | None,
    insecure: bool,
    kubeconfig: Path | None,
    context: str | None,
    agent_namespace: str | None,
    watch: bool,
    output: str,
) -> None:
    """Show a running agent's chips, job and gate, on this host or on a cluster's NODE. Causes no read."""
    if not node:
        show(to_client(agent_url, insecure).status, output, watch=watch)
        return
    if agent_url:
        raise click.UsageError("give either NODE or --agent-url.")
    # The Kubernetes client takes most of a second to load.
    from tpuguard.agents.of_a_node import AgentOfNode

    show(AgentOfNode(node, kubeconfig, context, agent_namespace or "").status, output, watch=watch)
