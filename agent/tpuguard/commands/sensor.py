from pathlib import Path
from typing import Any

import click

from tpuguard.commands.options import FLAGS_OF_BOTH, SENSOR_FLAGS, STATE_DIR, Half, pick, to_settings
from tpuguard.process.serving import serve
from tpuguard.sensor.process import SensorProcess


@click.command("sensor", cls=Half, params=[STATE_DIR, *pick(*SENSOR_FLAGS, *FLAGS_OF_BOTH)])
def command(state_dir: Path, **values: Any) -> None:
    """Run the half that looks at the host and reads vBAR."""
    settings = to_settings(**values)
    serve(lambda emit: SensorProcess(settings, state_dir, emit), settings.log_format)
