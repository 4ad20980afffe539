"""The flags that choose a cluster, as kubectl's do."""

from pathlib import Path

import click

CLUSTER_OPTIONS = (
    click.Option(
        ["--kubeconfig"],
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="How to reach the cluster. Without it: $KUBECONFIG, or else ~/.kube/config.",
    ),
    click.Option(["--context"], help="The kubeconfig's context. Without it: the current one."),
)
