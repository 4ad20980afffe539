"""`tpuguard slice`: which host of a slice failed, and what happened.

`scope` chooses the hosts, and `gather` asks them for a `survey`, which is also what a `bundle` holds. The
rest is pure: `findings`, `early` and `stragglers` feed `suspects`, and `report` adds the `timeline`.
"""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tpuguard.commands.cluster_options import CLUSTER_OPTIONS
from tpuguard.commands.types import DURATION, Parsed, matching
from tpuguard.process.errors import UnreachableError
from tpuguard.process.text import printable

if TYPE_CHECKING:
    from tpuguard.slice.survey import Survey

SUSPECT, CANNOT_ASK, INTERRUPTED = 1, 3, 130
_DAY = 24 * 3600
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"


def _jobset(text: str) -> str:
    """`kubectl get -o name` puts the kind in front."""
    kind, _, name = text.rpartition("/")
    if kind and kind.partition(".")[0] not in ("jobset", "jobsets"):
        raise ValueError(text)
    return matching(_NAME)(name)


def _name_of(kind: str) -> Parsed:
    return Parsed("name", matching(_NAME), f"the name of one {kind}")


@click.command("slice", params=list(CLUSTER_OPTIONS))
@click.argument(
    "jobset", required=False, type=Parsed("jobset", _jobset, "a JobSet's name. Give its namespace with -n")
)
@click.option("--namespace", "-n", type=_name_of("namespace"), help="The JobSet's, if several have its name.")
@click.option("--pool", type=_name_of("node pool"), help="Ask the nodes of this GKE node pool.")
@click.option("--since", type=DURATION, default="1h", help="How far to look back. Hosts remember 24h.")
@click.option("--output", "-o", type=click.Choice(["text", "json"]), default="text")
@click.option(
    "--bundle",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write all that was learnt to this new file, for a support case.",
)
@click.option(
    "--from-bundle",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Report on such a file, with no cluster.",
)
@click.option(
    "--agent-namespace", type=_name_of("namespace"), help="Where tpuguard runs. Without it: anywhere."
)
@click.option("--timeout", type=DURATION, default="5s", help="How long to wait for each agent.")
@click.pass_context
def command(
    context_: click.Context, /, *, output: str, bundle: Path | None, from_bundle: Path | None, **options: Any
) -> int:
    """Find the host of a slice that failed, and say what happened.

    It looks at one JobSet, one --pool, or else every TPU node. It asks the agents through the API server with
    your own credentials, causes no read of a chip, and changes nothing.

    Exit codes: 0 no suspect, 1 a suspect, 2 a wrong call or file, 3 the cluster could not be asked.
    """
    # The Kubernetes client takes most of a second to load, which `tpuguard --help` should not pay.
    from tpuguard.slice import bundle as bundles
    from tpuguard.slice import report, text

    if from_bundle:
        given = (
            name for name in options if context_.get_parameter_source(name) is not ParameterSource.DEFAULT
        )
        if bundle or any(given):
            raise click.UsageError("--from-bundle reports on the whole file, and takes only --output.")
        survey = bundles.read(from_bundle)
    else:
        if options["since"] > _DAY:
            raise click.UsageError("--since is over 24h, which is as long as a host remembers.")
        if bundle:
            bundles.refuse_to_overwrite(bundle)
        try:
            survey = _ask(**options)
        except UnreachableError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            return CANNOT_ASK
        except KeyboardInterrupt:
            # Python would wait for each request to a silent host, and nothing is left to finish or undo.
            os._exit(INTERRUPTED)
        if bundle:
            bundles.write(survey, bundle)
            click.echo(printable(f"Wrote {bundle}. It has the names of nodes, pods and processes."), err=True)
    found = report.conclude(survey)
    if output == "json":
        click.echo(json.dumps(report.as_json(found)))
    else:
        click.echo("\n".join(map(printable, text.lines(found))))
    return SUSPECT if found.suspects else 0


def _ask(
    *, kubeconfig: Path | None, context: str | None, since: float, timeout: float, **names: str | None
) -> "Survey":
    from tpuguard.agents.access import Access
    from tpuguard.slice.gather import gather
    from tpuguard.slice.scope import find_scope

    access, chosen = Access(kubeconfig, context), {key: name or "" for key, name in names.items()}
    scope = find_scope(access, **chosen)
    if chosen["namespace"] and not chosen["jobset"]:
        scope.notes.append("--namespace is a JobSet's, so it has no effect without one.")
    del chosen["agent_namespace"]
    return gather(access, scope, **chosen, since=since, timeout=timeout)
