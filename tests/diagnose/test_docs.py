"""The documented commands and samples, through a shell, as a user types them."""

import gzip
import json
import os
import re
import shlex
import subprocess

import pytest

from tests.support.chart import ROOT
from tests.support.logs import KILL, PODS, ended, plugin_pod, record, report
from tests.support.process import TPUGUARD

PAGE = (ROOT / "docs/slice.md").read_text().split("\n## Diagnose\n")[1]
COMMANDS = [line for block in re.findall(r"(?s)```sh\n(.*?)```", PAGE) for line in block.splitlines()]
SAMPLES = {
    "serial-console.log": "race",
    "pod-description.txt": "race",
    "tpu-vm-journal.log": "race",
    "device-plugin.log": "corruption-only",
    "job.log": "inconclusive",
}


@pytest.fixture
def shell(tmp_path):
    """journalctl and kubectl are stand-ins that tell of a crash."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    (tmp_path / "export.json.gz").write_bytes(
        gzip.compress(json.dumps([record(KILL, node="gke-tpu-a1")]).encode())
    )
    (tmp_path / "pods").write_text(PODS["json list"]([plugin_pod(agent=ended())]))

    def run(command, flags=()):
        script = f"""tpuguard() {{ {shlex.join(TPUGUARD)} "$@" {shlex.join(flags)}; }}
            journalctl() {{ cat docs/samples/tpu-vm-journal.log; }}
            kubectl() {{ cat pods; }}
            {command}"""
        return subprocess.run(
            ["sh", "-c", script], cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_every_documented_command(request, shell, command):
    flags = []
    if "--project" in command:
        stand_in = request.getfixturevalue("cloud")
        stand_in.entries += [("jobset", record("step 1")), ("serial", record(KILL))]
        flags = stand_in.flags[-2:]
    result = shell(command, flags)
    expected = (0, "gcloud logging read") if "--print-queries" in command else (1, "crashed")
    assert (result.returncode, result.stderr) == (expected[0], "")
    assert expected[1] in result.stdout


@pytest.mark.parametrize("name", sorted(os.listdir(ROOT / "docs/samples")))
def test_every_sample_gives_its_verdict_from_a_file_and_from_a_pipe(shell, name):
    piped = json.loads(shell(f"cat docs/samples/{name} | tpuguard diagnose --collector yes -o json").stdout)
    named = report(ROOT / "docs/samples" / name, "--collector=yes")
    assert (piped["verdict"], named["verdict"], piped["counts"]) == (
        SAMPLES[name],
        SAMPLES[name],
        named["counts"],
    )


def test_the_example_is_what_the_command_prints(shell):
    example = re.search(r"\$ (tpuguard diagnose .*)\n((?s:.*?))```", PAGE)
    printed = shell(example[1]).stdout
    assert [part for part in example[2].split("...\n") if part not in printed] == []
