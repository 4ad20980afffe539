import click

from tpuguard.commands.agent_options import AGENT_OPTIONS, to_client
from tpuguard.commands.types import DURATION, Parsed, matching
from tpuguard.process.errors import SetupError
from tpuguard.tensorboard.export import export

EXPERIMENT = Parsed(
    "name", matching(r"[a-z0-9][a-z0-9-]{0,127}"), "up to 128 lower-case letters, digits and -"
)


@click.command("tensorboard", params=list(AGENT_OPTIONS))
@click.option(
    "--logdir", required=True, type=click.Path(file_okay=False), help="A local folder for this host."
)
@click.option("--duration", type=DURATION, help="Stop after this long. Without it: when interrupted.")
@click.option("--vertex-project", "project", help="With the next three: upload the folder to Vertex AI.")
@click.option("--vertex-location", "location")
@click.option("--vertex-experiment", "experiment", type=EXPERIMENT, help="Made if it is missing.")
@click.option("--vertex-tensorboard", "tensorboard", help="The instance's name. Made if it is missing.")
def command(
    agent_url: str | None, insecure: bool, logdir: str, duration: float | None, **vertex: str
) -> None:
    """Write a running agent's chip metrics for TensorBoard."""
    missing = [f"--vertex-{name}" for name, value in vertex.items() if not value]
    if missing and any(vertex.values()):
        raise SetupError(f"an upload to Vertex AI also needs {', '.join(missing)}.")
    if "://" in logdir:
        raise SetupError(
            f"--logdir {logdir} is not a local folder. Mount the bucket, or upload to Vertex AI."
        )
    export(to_client(agent_url, insecure), logdir, duration, vertex)
