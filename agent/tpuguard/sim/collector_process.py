"""Starting one of the demo's collectors, and taking its samples."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from tpuguard.process.errors import SetupError
from tpuguard.sim.collector_main import JOB_PACKAGE, STAND_INS, command
from tpuguard.sim.usual import Collector


def has_job_package() -> bool:
    return (JOB_PACKAGE / "tpuguard_job.pth").exists() or importlib.util.find_spec("tpuguard_job") is not None


def write_stand_ins(folder: Path) -> None:
    for name, text in STAND_INS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class CollectorProcess:
    """It ends when its input does, so it cannot outlive us."""

    def __init__(self, collector: Collector, stand_ins: Path, variables: Mapping[str, str]) -> None:
        self.collector = collector
        path = os.pathsep.join([str(stand_ins), *sys.path])
        self._process = subprocess.Popen(
            command(collector.place, collector.program),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables, "PYTHONPATH": path},
            # Ctrl-C is for the demo alone.
            process_group=0,
        )

    def wait_until_ready(self) -> None:
        self._line()

    def sample(self) -> list[list[str]]:
        """The rows of each of its reads."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")
        rows: list[list[str]] = json.loads(self._line())
        return rows

    def close(self) -> None:
        self._process.communicate()

    def _line(self) -> bytes:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return bytes(line)
        raise SetupError(
            f"the demo's process for {self.collector.program!r} has ended, so its counts are void."
        )
