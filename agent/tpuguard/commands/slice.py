"""`tpuguard slice`: why a job failed. slice/__init__.py says how its parts fit together."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tpuguard.commands.cluster_options import AGENT_NAMESPACE, CLUSTER_OPTIONS, NAME, cluster_flags, name_of
from tpuguard.commands.types import DURATION, Parsed, matching
from tpuguard.commands.verdicts import ClusterCommand, print_report
from tpuguard.model.events import KEPT_SECONDS
from tpuguard.model.job import KINDS, JobId
from tpuguard.process.text import printable

if TYPE_CHECKING:
    from tpuguard.slice.survey import Survey

SUSPECT = 1
# As kubectl spells them: in the singular, in the plural, or short.
_KINDS = {kind.lower() + ending: kind for kind in ("", *KINDS) for ending in ("", "s") if kind or not ending}
_KINDS |= {
    "lws": "LeaderWorkerSet",
    "sts": "StatefulSet",
    "deploy": "Deployment",
    "po": "Pod",
    "js": "JobSet",
}


def _job(text: str) -> JobId:
    """`kubectl get -o name` puts the kind and its API group in front."""
    kind, _, name = text.rpartition("/")
    if (kind := kind.partition(".")[0].lower()) not in _KINDS:
        raise ValueError(text)
    return JobId("", _KINDS[kind], matching(NAME)(name))


_JOB = Parsed(
    "[kind/]name",
    _job,
    f"a job's name, or KIND/NAME with one of {', '.join(KINDS)}. Give its namespace with -n",
)


@click.command("slice", cls=ClusterCommand, params=[*CLUSTER_OPTIONS, AGENT_NAMESPACE])
@click.argument("job", metavar="[[KIND/]NAME]", required=False, type=_JOB)
@click.option("--namespace", "-n", type=name_of("namespace"), help="The job's, if several have its name.")
@click.option("--pool", type=name_of("node pool"), help="Ask the nodes of this GKE node pool.")
@click.option(
    "--since",
    type=DURATION,
    help="How far to look back. Without it: 1h, or to the job's end. Hosts remember 24h.",
)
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
    "--from-logs",
    type=click.Path(exists=True, readable=False, allow_dash=True),
    multiple=True,
    help="Report on the agents' saved logs, with no cluster. It may be repeated.",
)
@click.option("--timeout", type=DURATION, default="5s", help="How long to wait for each agent.")
@click.pass_context
def command(
    context_: click.Context, /, *, output: str, bundle: Path | None, from_bundle: Path | None, **options: Any
) -> int:
    """Say why a job failed, and which host or pod is to blame, if any is.

    It looks at one job, one --pool, or else every TPU node. It asks the API server and the agents with your
    own credentials, causes no read of a chip, and changes nothing.

    Exit codes: 0 no suspect, 1 a suspect, 2 a wrong call or file, 3 the cluster could not be asked, 4 the
    command itself failed.
    """
    # The Kubernetes client takes most of a second to load, which `tpuguard --help` should not pay.
    from tpuguard.slice import bundle as bundles
    from tpuguard.slice import report, text

    if from_bundle:
        if bundle or any(
            context_.get_parameter_source(name) is not ParameterSource.DEFAULT for name in options
        ):
            raise click.UsageError("--from-bundle reports on the whole file, and takes only --output.")
        survey = bundles.read(from_bundle)
    else:
        if bundle:
            bundles.refuse_to_overwrite(bundle)
        survey = _survey(**options)
        if bundle:
            bundles.write(survey, bundle)
            click.echo(printable(f"Wrote {bundle}. It has the names of nodes, pods and processes."), err=True)
    found = report.conclude(survey)
    print_report(
        json.dumps(report.as_json(found))
        if output == "json"
        else "\n".join(map(printable, text.lines(found)))
    )
    return SUSPECT if found.suspects else 0


def _survey(
    *, job: JobId | None, from_logs: tuple[str, ...], since: float | None, timeout: float, **options: Any
) -> "Survey":
    from tpuguard.agents.access import Access
    from tpuguard.slice import from_cluster
    from tpuguard.slice import from_logs as logs

    namespace, pool, agents = (options[name] or "" for name in ("namespace", "pool", "agent_namespace"))
    wanted = job and job._replace(namespace=namespace)
    if from_logs:
        survey = logs.survey(from_logs, wanted, pool=pool, since=since)
    elif since and since > KEPT_SECONDS:
        raise click.UsageError("--since is over 24h, which is as long as a host remembers. Use --from-logs.")
    else:
        access = Access(options["kubeconfig"], options["context"])
        survey = from_cluster.survey(
            access, wanted, pool=pool, agent_namespace=agents, since=since, timeout=timeout
        )
        survey.cluster_flags = cluster_flags(options["kubeconfig"], options["context"])
    if namespace and not job:
        survey.notes.append("--namespace is a job's, so it has no effect without one.")
    return survey
