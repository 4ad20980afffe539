import sys
from pathlib import Path
from typing import Any

import click

from tpuguard.commands.cluster_options import AGENT_NAMESPACE, CONTEXT, NODE
from tpuguard.commands.options import STATE_DIR, pick, to_settings
from tpuguard.commands.types import DURATION, output_option
from tpuguard.doctor.report import examine, relay

_HOST = ("--host-root", "--pci-id", "--holders", "--vbar-memory-ratio", "--gateway-address")
_BACKEND = ("--backend", "--vbar-address", "--host-ip", "--plugin-url")
_CLUSTER = (
    "--node-name",
    "--no-kubernetes",
    "--kubeconfig",
    "--no-events",
    "--node-condition",
    "--host-condition",
    "--pod-event-namespace",
)


@click.command("doctor", params=[NODE, *pick(*_HOST, *_BACKEND, *_CLUSTER), CONTEXT, AGENT_NAMESPACE])
@click.option(
    "--state-dir",
    type=STATE_DIR.type,
    envvar=STATE_DIR.envvar,
    show_envvar=True,
    help="Use what the sensor publishes there, and not the host itself.",
)
@output_option
@click.option(
    "--record",
    type=DURATION,
    help="Then write this long a timeline of the host's signals to standard output. It names nothing.",
)
def command(
    node: str | None,
    context: str | None,
    agent_namespace: str | None,
    state_dir: Path | None,
    output: str,
    record: float | None,
    **values: Any,
) -> None:
    """Check what the agent depends on, on this host or on a cluster's NODE. Makes no vBAR read."""
    if node:
        if record:
            raise click.UsageError("--record works only on the host itself, so it takes no NODE.")
        from tpuguard.agents.of_a_node import AgentOfNode

        agent = AgentOfNode(node, values["kubeconfig"], context, agent_namespace or "")
        sys.exit(relay(agent.ask("/doctor"), output))
    sys.exit(examine(to_settings(**values), state_dir, output, record))
