"""Which chips `tpuguard sim --part job` opens. tests/e2e runs several such jobs on one node."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.process import TPUGUARD, tpuguard


@pytest.mark.parametrize(
    ("generation", "chosen", "nodes"),
    [("7x", (3, 1, 3), ["2", "3", "6", "7"]), ("v6e", (), ["0", "1", "2", "3"])],
)
def test_a_job_opens_every_device_of_its_chips_and_no_other(root, generation, chosen, nodes):
    sim = [*TPUGUARD, "sim", f"--root={root}", f"--generation={generation}"]
    flags = [f"--open-chip={chip}" for chip in chosen]
    with (
        subprocess.Popen([*sim, "--part=host"]) as host,
        subprocess.Popen([*sim, "--part=job", *flags], stdout=subprocess.PIPE) as job,
    ):
        try:
            job.stdout.readline()
            links = [Path(os.readlink(link)) for link in Path(f"/proc/{job.pid}/fd").iterdir()]
        finally:
            job.kill()
            host.kill()
    assert sorted(link.name for link in links if link.parent.name == "vfio") == nodes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("--duty-cycle=0",), "need --part job"), (("--part=job", "--open-chip=4"), "the last is 3")],
)
def test_flags_that_cannot_apply_are_refused(root, arguments, message):
    done = tpuguard("sim", "--root", root, *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
