"""The flags that choose a cluster, as kubectl's do."""

from pathlib import Path

import click

from tpuguard.commands.types import FILE, Parsed, matching

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"


def name_of(kind: str) -> Parsed:
    return Parsed("name", matching(NAME), f"the name of one {kind}")


def _node(text: str) -> str:
    """`kubectl get -o name` puts the kind in front."""
    return matching(NAME)(text.removeprefix("node/"))


NODE = click.Argument(["node"], required=False, type=Parsed("node", _node, "the name of one node"))
CONTEXT = click.Option(["--context"], help="The kubeconfig's context. Without it: the current one.")
AGENT_NAMESPACE = click.Option(
    ["--agent-namespace"], type=name_of("namespace"), help="Where tpuguard runs. Without it: anywhere."
)
CLUSTER_OPTIONS = (
    click.Option(
        ["--kubeconfig"],
        type=FILE,
        help="How to reach the cluster. Without it: $KUBECONFIG, or else ~/.kube/config.",
    ),
    CONTEXT,
)


def cluster_flags(kubeconfig: Path | None, context: str | None) -> list[str]:
    """What a command that we suggest needs to reach the same cluster."""
    given = {"--kubeconfig": kubeconfig, "--context": context}
    return [word for flag, value in given.items() if value for word in (flag, str(value))]
