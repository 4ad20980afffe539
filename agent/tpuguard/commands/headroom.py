"""`tpuguard headroom`: a higher memory limit for the vBAR agent, with no restart."""

import math
from decimal import Decimal
from typing import Any

import click
from click.core import ParameterSource

from tpuguard.agents.fan_out import MOST_AT_ONCE
from tpuguard.commands.cluster_options import CLUSTER_OPTIONS
from tpuguard.commands.types import DURATION, Parsed, matching, output_option
from tpuguard.headroom import MOST_MEMORY


def _memory(text: str) -> int:
    """In bytes, rounded up to whole MiB. Kubernetes would take 512 as bytes and 512m as half a byte."""
    number = Decimal(matching(r"\d{1,5}(\.\d{1,3})?[MG]i")(text)[:-2])
    mebibytes = math.ceil(number * (1024 if text.endswith("Gi") else 1))
    if not 0 < mebibytes * 2**20 <= MOST_MEMORY:
        raise ValueError(text)
    return mebibytes * 2**20


def _container_limit(text: str) -> tuple[str, int]:
    name, _, limit = text.partition("=")
    return matching(r"[a-z0-9][a-z0-9-]{0,62}")(name), _memory(limit)


def _name_of(kind: str, pattern: str) -> Parsed:
    return Parsed("name", matching(pattern), f"the name of one {kind}. Repeat the flag for more")


@click.command("headroom", params=list(CLUSTER_OPTIONS))
@click.option(
    "--pool",
    "pools",
    multiple=True,
    type=_name_of("node pool", r"\w[\w.-]{0,62}"),
    help="The nodes of this GKE node pool. May be repeated.",
)
@click.option(
    "--node",
    "names",
    multiple=True,
    type=_name_of("node", r"[a-z0-9][a-z0-9.-]{0,252}"),
    help="This node. May be repeated.",
)
@click.option(
    "--memory",
    type=Parsed("size", _memory, "a size in Mi or Gi up to 16Gi, such as 512Mi"),
    default="512Mi",
    help="The limit to give the vBAR agent. A higher one is left alone.",
)
@click.option(
    "--container",
    "containers",
    multiple=True,
    type=Parsed(
        "name=limit",
        _container_limit,
        "a container's name and a size in Mi or Gi up to 16Gi, such as tpu-device-plugin=512Mi",
    ),
    help="Also raise this container of the vBAR agent's pod, where the pod has it. May be repeated.",
)
@click.option("--apply", is_flag=True, help="Make the change. Needs --pool or --node.")
@click.option(
    "--watch-first",
    type=DURATION,
    default="10s",
    help="How long the first node must go without a restart before the next is touched.",
)
@click.option(
    "--parallel",
    type=click.IntRange(1, MOST_AT_ONCE),
    default=1,
    help="How many nodes to resize at a time, after the first.",
)
@click.option("--timeout", type=DURATION, default="2m", help="How long a node's resize may take.")
@output_option
@click.pass_context
def command(
    context_: click.Context, /, *, memory: int, containers: tuple[tuple[str, int], ...], **options: Any
) -> int:
    """Raise the vBAR agent's memory limit, with no restart.

    Without --apply it changes nothing, and shows the limit, the last OOM kill and the plan for each container
    of that pod: on every TPU node, unless you name some. With --apply it changes pods that Google manages,
    using your own credentials. It does one node first, and stops at the first failure. It exits with 1 if a
    node is left below a limit that was asked for.
    """
    if options["apply"] and not (options["pools"] or options["names"]):
        raise click.UsageError("--apply needs --pool or --node.")
    # The Kubernetes client takes most of a second to load, which `tpuguard --help` should not pay.
    from tpuguard.headroom.run import run
    from tpuguard.kube.cluster import VBAR_CONTAINER

    if context_.get_parameter_source("memory") is not ParameterSource.DEFAULT:
        containers += ((VBAR_CONTAINER, memory),)
    targets = dict(containers)
    for name, limit in containers:
        if limit != targets[name]:
            raise click.UsageError(f"{name} is given two different limits. Keep one.")
    return run(targets={VBAR_CONTAINER: memory} | targets, **options)
