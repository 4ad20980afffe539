from pathlib import Path
from typing import Any

import click

from tpuguard.commands.options import EXPORTER_FLAGS, FLAGS_OF_BOTH, STATE_DIR, Half, pick, to_settings
from tpuguard.exporter.process import ExporterProcess
from tpuguard.process.serving import serve


@click.command("exporter", cls=Half, params=[STATE_DIR, *pick(*EXPORTER_FLAGS, *FLAGS_OF_BOTH)])
def command(state_dir: Path, **values: Any) -> None:
    """Run the half that serves metrics and alerts."""
    settings = to_settings(**values)
    serve(lambda emit: ExporterProcess(settings, state_dir, emit), settings.log_format)
