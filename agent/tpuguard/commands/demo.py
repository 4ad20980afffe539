import click

from tpuguard.commands.types import DURATION, ENDPOINT
from tpuguard.model.settings import Endpoint
from tpuguard.sim import demo


@click.command("demo")
@click.option("--duration", type=DURATION, default="30s", help="How long to play.")
@click.option("--listen", type=ENDPOINT, default="127.0.0.1:10431", help="The address for the agent's HTTP.")
def command(duration: float, listen: Endpoint) -> None:
    """Show a simulated node with its usual collectors, before and after tpuguard."""
    demo.show(duration, listen)
