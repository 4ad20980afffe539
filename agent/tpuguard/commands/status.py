import click

from tpuguard.commands.agent_options import AGENT_OPTIONS, to_client
from tpuguard.commands.types import output_option
from tpuguard.status.watch import show


@click.command("status", params=list(AGENT_OPTIONS))
@click.option("--watch", is_flag=True, help="Refresh every 2s until interrupted.")
@output_option
def command(agent_url: str | None, insecure: bool, watch: bool, output: str) -> None:
    """Show a running agent's chips, job and gate. Causes no read."""
    show(to_client(agent_url, insecure), output, watch=watch)
