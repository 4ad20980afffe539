"""`tpuguard headroom`: a higher memory limit for the vBAR agent, with no restart."""

import math
from decimal import Decimal
from typing import Any

import click

from tpuguard.agents.fan_out import MOST_AT_ONCE
from tpuguard.commands.cluster_options import CLUSTER_OPTIONS
from tpuguard.commands.types import DURATION, Parsed, matching, output_option

_MOST_MEBIBYTES = 16 * 1024


def _memory(text: str) -> int:
    """In bytes, rounded up to whole MiB. Kubernetes would take 512 as bytes and 512m as half a byte."""
    number = Decimal(matching(r"\d{1,5}(\.\d{1,3})?[MG]i")(text)[:-2])
    mebibytes = math.ceil(number * (1024 if text.endswith("Gi") else 1))
    if not 0 < mebibytes <= _MOST_MEBIBYTES:
        raise ValueError(text)
    return mebibytes * 2**20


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
    "target",
    type=Parsed("size", _memory, "a size in Mi or Gi up to 16Gi, such as 512Mi"),
    default="512Mi",
    help="The limit to give. A higher one is left alone.",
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
def command(**options: Any) -> int:
    """Raise the vBAR agent's memory limit, with no restart.

    Without --apply it changes nothing, and shows each node's limit, its peak and the plan: for every TPU
    node, unless you name some. With --apply it changes pods that Google manages, using your own credentials.
    It does one node first, and stops at the first failure. It exits with 1 if a node is left below the limit.
    """
    if options["apply"] and not (options["pools"] or options["names"]):
        raise click.UsageError("--apply needs --pool or --node.")
    # The Kubernetes client takes most of a second to load, which `tpuguard --help` should not pay.
    from tpuguard.headroom.run import run

    return run(**options)
