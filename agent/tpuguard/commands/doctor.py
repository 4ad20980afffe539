import sys
from pathlib import Path
from typing import Any

import click

from tpuguard.commands.options import STATE_DIR, pick, to_settings
from tpuguard.commands.types import DURATION, output_option
from tpuguard.doctor.report import examine

_HOST = ("--host-root", "--pci-id", "--holders", "--vbar-memory-ratio", "--gateway-address")
_BACKEND = ("--backend", "--vbar-address", "--host-ip", "--plugin-url")
_CLUSTER = (
    "--node-name",
    "--no-kubernetes",
    "--kubeconfig",
    "--no-events",
    "--node-condition",
    "--host-condition",
    "--pod-event-namespace",
)


@click.command("doctor", params=pick(*_HOST, *_BACKEND, *_CLUSTER))
@click.option(
    "--state-dir",
    type=STATE_DIR.type,
    envvar=STATE_DIR.envvar,
    show_envvar=True,
    help="Use what the sensor publishes there, and not the host itself.",
)
@output_option
@click.option(
    "--record",
    type=DURATION,
    help="Then write this long a timeline of the host's signals to standard output. It names nothing.",
)
def command(state_dir: Path | None, output: str, record: float | None, **values: Any) -> None:
    """Check what the agent depends on. Makes no vBAR read."""
    sys.exit(examine(to_settings(**values), state_dir, output, record))
