"""One of the demo's collectors, as a process. For each line of its input it prints one sample, as JSON.

It is the same program on both hosts. Only its environment differs.
"""

import importlib
import json
import signal
import site
import sys
from pathlib import Path
from typing import Any

from tpuguard.sim.usual import USUAL, Place

# Where a checkout has tpuguard-job and its .pth file.
JOB_PACKAGE = Path(__file__).parents[3] / "job"
# At its own pace, tpuguard-job would serve values that are a minute old in simulated time.
CACHE_SPEED = 10
# The modules that tpuguard-job guards, by their real names. They come first in a collector's path.
STAND_INS = {
    "libtpu/__init__.py": "",
    "libtpu/sdk.py": "from tpuguard.sim import sdk as tpumonitoring\n",
    "wandb/__init__.py": "",
    "wandb/sdk/lib/service/service_process.py": "import subprocess\n",
}


def command(place: Place, program: str) -> list[str]:
    return [sys.executable, "-P", "-m", "tpuguard.sim.collector_main", place.name, program]


def main(place: Place, program: str) -> None:
    if (JOB_PACKAGE / "tpuguard_job.pth").exists():
        # This is what Python does at its start where the package is installed.
        site.addsitedir(str(JOB_PACKAGE))
    if place is Place.WANDB_CORE:
        sys.exit(_run_wandb_core(command(Place.NODE, program)))
    sdk = importlib.import_module("tpuguard.sim.sdk")
    get_metric = _import_as_a_job_does().get_metric if place is Place.JOB else sdk.get_metric
    reads = next(each.reads_a_sample for each in USUAL if each.program == program)
    print("null", flush=True)
    for _ in sys.stdin:
        print(json.dumps([get_metric(sdk.TENSORCORE).data() for _ in range(reads)]), flush=True)


def _run_wandb_core(helper: list[str]) -> int:
    """A shell with that name stands for it, and becomes the helper that reads."""
    launcher = importlib.import_module("wandb.sdk.lib.service.service_process")
    core = ["wandb-core", "-c", 'exec "$@"', "wandb-core", *helper]
    return int(launcher.subprocess.run(core, executable="/bin/sh").returncode)


def _import_as_a_job_does() -> Any:
    tpumonitoring = importlib.import_module("libtpu.sdk").tpumonitoring
    if cache := sys.modules.get("tpuguard_job.latest"):
        for name in ("REFRESH_SECONDS", "MAX_AGE_SECONDS", "LAST_RESORT_SECONDS"):
            setattr(cache, name, getattr(cache, name) / CACHE_SPEED)
    return tpumonitoring


if __name__ == "__main__":
    # If the demo is killed during a sample, this ends without a traceback.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    main(Place[sys.argv[1]], sys.argv[2])
