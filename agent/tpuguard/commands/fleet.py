"""`tpuguard fleet`: is the fleet protected, and what did its jobs do with their chips?"""

import json
from dataclasses import replace
from pathlib import Path
from time import time

import click

from tpuguard.commands.cluster_options import AGENT_NAMESPACE, CLUSTER_OPTIONS, cluster_flags, name_of
from tpuguard.commands.types import DURATION, FILE, PERIOD, URL, output_option
from tpuguard.commands.verdicts import CANNOT_ASK, ClusterCommand, print_report
from tpuguard.process.errors import UnreachableError, error_line
from tpuguard.process.text import printable

HAS_A_GAP = 1


@click.command("fleet", cls=ClusterCommand, params=[*CLUSTER_OPTIONS, AGENT_NAMESPACE])
@click.option("--pool", type=name_of("node pool"), help="Only the nodes of this GKE node pool.")
@click.option("--namespace", "-n", type=name_of("namespace"), help="List only this namespace's jobs.")
@click.option("--since", type=PERIOD, default="24h", help="How far to look back. Agents remember 24h.")
@click.option("--prometheus", type=URL, help="Add the chip-hours by team and by job, from this Prometheus.")
@click.option("--prometheus-token-file", type=FILE, help="A file with a bearer token for it.")
@click.option("--prometheus-ca-file", type=FILE, help="A PEM file with the CA of its certificate.")
@click.option("--timeout", type=DURATION, default="5s", help="How long to wait for each agent.")
@output_option
def command(
    *,
    kubeconfig: Path | None,
    context: str | None,
    agent_namespace: str | None,
    pool: str | None,
    namespace: str | None,
    since: float,
    prometheus: str | None,
    prometheus_token_file: Path | None,
    prometheus_ca_file: Path | None,
    timeout: float,
    output: str,
) -> int:
    """Say which TPU nodes are protected, and what jobs did with their chips.

    It asks the API server and the agents with your own credentials, causes no read of a chip, and changes
    nothing.

    Exit codes: 0 no gap but advice, 1 a gap, 2 a wrong call, 3 the cluster or Prometheus could not be asked,
    4 the command itself failed.
    """
    # The Kubernetes client takes most of a second to load, which `tpuguard --help` should not pay.
    from tpuguard.agents.access import Access
    from tpuguard.fleet import cost, survey, text
    from tpuguard.fleet.prometheus import Prometheus
    from tpuguard.fleet.report import Report, as_json

    if (prometheus_token_file or prometheus_ca_file) and not prometheus:
        raise click.UsageError("--prometheus-token-file and --prometheus-ca-file need --prometheus.")
    store = Prometheus(prometheus, prometheus_token_file, prometheus_ca_file) if prometheus else None
    pool, namespace, agents = pool or "", namespace or "", agent_namespace or ""
    access = Access(kubeconfig, context)
    nodes = survey.survey(access, pool=pool, agent_namespace=agents, since=since, timeout=timeout)
    agent_flags = ["--agent-namespace", agents] * bool(agents)
    report = Report(nodes, since, namespace, cluster_flags(kubeconfig, context), agent_flags)
    if store:
        try:
            spent = cost.ask(store, now=time(), since=since, namespace=namespace, pool=pool)
            report = replace(report, cost=spent)
        except UnreachableError as error:
            report = replace(report, cost_problem=str(error))
    print_report(
        json.dumps(as_json(report)) if output == "json" else "\n".join(map(printable, text.lines(report)))
    )
    if report.cost_problem:
        click.echo(error_line(f"there are no chip-hours: {report.cost_problem}"), err=True)
    if not all(node.protected for node in nodes):
        return HAS_A_GAP
    return CANNOT_ASK if report.cost_problem else 0
