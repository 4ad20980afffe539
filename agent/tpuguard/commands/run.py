import os
from typing import Any

import click

from tpuguard.commands import exporter
from tpuguard.commands.options import OPTIONS, STATE_DIR, to_settings
from tpuguard.process.errors import SetupError
from tpuguard.process.serving import serve
from tpuguard.run import Agent


class _Run(click.Command):
    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        # An overlay written for the one-container pod may set the arguments of `agent` to `run ...`. That
        # container has this variable and cannot see the host, and a sensor waits beside it.
        if not os.environ.get(str(STATE_DIR.envvar)):
            return super().make_context(info_name, args, parent, **extra)
        try:
            return exporter.command.make_context(info_name, args, parent, **extra)
        except SetupError as error:
            raise SetupError(
                f"{STATE_DIR.envvar} is set, so `tpuguard run` is only the exporter. "
                f"Unset it to run both halves. As it is, {error}"
            ) from None


@click.command("run", cls=_Run, params=list(OPTIONS))
def command(**values: Any) -> None:
    """Run the agent: the sensor and the exporter in one process.

    If TPUGUARD_STATE_DIR is set, as in the chart's pod, it is `tpuguard exporter` instead.
    """
    settings = to_settings(**values)
    serve(lambda emit: Agent(settings, emit), settings.log_format)
