import click
from click.core import ParameterSource

from tpuguard.commands.agent_options import AGENT_OPTIONS, to_client
from tpuguard.commands.types import DURATION, Parsed, matching, share
from tpuguard.process.errors import SetupError
from tpuguard.profile import gcloud
from tpuguard.profile.captures import capture

# Only a unit ends a number, so there is one way to read any text, and nothing to backtrack over.
_NUMBER, _UNIT = r"(\d+(\.\d*)?|\.\d+)", "(ms|s|m|h)"
# Checked now, since gcloud would refuse a typo only once the moment had come.
GCLOUD_DURATION = Parsed(
    "duration", matching(f"(?i)(PT?)?({_NUMBER}{_UNIT})*{_NUMBER}{_UNIT}?"), "a duration, such as 5s"
)


def _levels(tracer: str, *levels: str) -> click.Choice[str]:
    return click.Choice([f"{tracer}-tracer-level-{level}" for level in levels])


@click.command("profile", params=list(AGENT_OPTIONS))
@click.argument("name", type=Parsed("name", matching(r"\w[\w./-]*"), "a session's name, such as stall"))
@click.argument("more", nargs=-1, metavar="[-- MORE GCLOUD OPTIONS]")
@click.option(
    "--when-below",
    type=Parsed("ratio", share, "a number above 0 and up to 1, such as 0.3 for 30%"),
    help="Also wait until the chips' mean TensorCore utilisation is below this.",
)
@click.option(
    "--for", "lasting", type=DURATION, default="2m", help="How long a stall lasts, or between captures."
)
@click.option("--max-captures", type=click.IntRange(1, 100), default=1)
@click.option("--timeout", type=DURATION, default="1h", help="The longest wait for a moment, and for gcloud.")
@click.option("--dry-run", is_flag=True, help="At the right moment, print the command and do not run it.")
@click.option(
    "--duration", type=GCLOUD_DURATION, default="5s", help="This and the options below are gcloud's."
)
@click.option("--location", required=True)
@click.option("--machine-learning-run", required=True)
@click.option("--targets", required=True, help="With commas between.")
@click.option("--project")
@click.option("--async", is_flag=True)
@click.option("--is-trace-enabled", is_flag=True)
@click.option("--device-tracer-level", type=_levels("device", "enabled", "disabled"), metavar="LEVEL")
@click.option(
    "--host-tracer-level", type=_levels("host", "disabled", "critical", "info", "verbose"), metavar="LEVEL"
)
@click.option("--python-tracer-level", type=_levels("python", "enabled", "disabled"), metavar="LEVEL")
def command(
    agent_url: str | None,
    insecure: bool,
    name: str,
    more: tuple[str, ...],
    when_below: float | None,
    lasting: float,
    max_captures: int,
    timeout: float,
    dry_run: bool,
    **options: str | bool | None,
) -> None:
    """Capture a profile once the node is steady or stalled."""
    _refuse_contradictions(when_below, lasting, max_captures, timeout)
    client, passed_on = to_client(agent_url, insecure), [*gcloud.flags(options), *more]
    capture(client, name, passed_on, max_captures, when_below, lasting, timeout, dry_run)


def _refuse_contradictions(when_below: float | None, lasting: float, captures: int, timeout: float) -> None:
    given = click.get_current_context().get_parameter_source("lasting") is not ParameterSource.DEFAULT
    if given and when_below is None and captures == 1:
        raise SetupError("--for is how long a stall lasts. Add --when-below, or leave it out.")
    if when_below is not None and lasting >= timeout:
        raise SetupError(
            f"no stall of {lasting:g}s fits in --timeout {timeout:g}s. Raise that, or lower --for."
        )
