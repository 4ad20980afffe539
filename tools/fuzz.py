"""Fuzzes the parsers behind `tpuguard diagnose`. Its arguments go to libFuzzer.

Beyond crashes and slow inputs, it looks for one wrong answer: a kill that follows any bytes at all, on a
line of its own, must never be called clean.
"""

import io
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tpuguard.diagnose"]):
    from tpuguard.diagnose import render
    from tpuguard.diagnose.case import Case
    from tpuguard.diagnose.report import Json, report
    from tpuguard.diagnose.verdict import diagnose
    from tpuguard.logs.entry import Scope, Window, absolute_time
    from tpuguard.logs.files import read_file

ROOT = Path(__file__).parents[1]
KILL = (
    b"\n2026-03-14T09:31:07Z node-a kernel: Killed process 1 (vbar_control_ag) total-vm:1kB, anon-rss:1kB\n"
)


def _report(data: bytes, scope: Scope) -> Json:
    case = Case(scope)
    read_file(case, "input", io.BytesIO(data))
    return report(diagnose(case, None, lambda _: None))


def check(data: bytes) -> None:
    result = _report(data, Scope())
    for output in (render.text(result), render.markdown(result), json.dumps(result)):
        assert output.replace("\n", "").isprintable()
    start, end = absolute_time("2026-03-14T09:00Z"), absolute_time("2026-03-14T10:00Z")
    assert start and end  # noqa: PT018
    assert _report(data + KILL, Scope("node-a", Window(start, end)))["verdict"] != "no-evidence"


def _write_seeds(folder: Path) -> None:
    """Every form that the tests know, clean and with a crash. They have no types, so mypy is kept out."""
    logs = __import__("tests.support.logs", fromlist=["*"])
    seeds = [path.read_text() for path in (ROOT / "docs/samples").iterdir()]
    for text in (logs.QUIET, logs.SEGFAULT, logs.CHECKSUM, logs.BANNER):
        seeds += [write([logs.record(logs.QUIET), logs.record(text)]) for write in logs.FORMS.values()]
    seeds += [write([logs.plugin_pod(plugin=logs.ended())]) for write in logs.PODS.values()]
    seeds += [write([logs.plugin_pod(agent=logs.ended())]) for write in logs.PODS.values()]
    for reason in ("OOMKilling", "VbarAgentCrashed", "UnguardedCollector"):
        seeds += [write([logs.event(logs.KILL, reason, count=2)]) for write in logs.EVENTS.values()]
    for number, seed in enumerate(seeds):
        (folder / str(number)).write_text(seed)
    (folder / "tar").write_bytes(logs.tar(a=KILL)[:2048])
    (folder / "zip").write_bytes(logs.zipped(a=KILL))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        _write_seeds(Path(corpus))
        atheris.Setup([*sys.argv, corpus] if all(arg[0] == "-" for arg in sys.argv[1:]) else sys.argv, check)
        atheris.Fuzz()
