"""The flags that choose a cluster, as kubectl's do."""

import click

from tpuguard.commands.types import FILE

CLUSTER_OPTIONS = (
    click.Option(
        ["--kubeconfig"],
        type=FILE,
        help="How to reach the cluster. Without it: $KUBECONFIG, or else ~/.kube/config.",
    ),
    click.Option(["--context"], help="The kubeconfig's context. Without it: the current one."),
)
