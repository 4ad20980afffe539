"""The checks as a table or as JSON, and then any recording."""

import json
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tpuguard.doctor import checkup, recorder
from tpuguard.exporter.checks import Finding, Result, document
from tpuguard.model.settings import Settings
from tpuguard.process.errors import UnreachableError
from tpuguard.process.text import printable

_STYLES = {Result.OK: "green", Result.SKIP: "dim", Result.WARN: "yellow", Result.FAIL: "bold red"}


def examine(settings: Settings, state_dir: Path | None, output: str, record: float | None) -> bool:
    """Whether a check failed. A recording takes standard output, so the checks then go to standard error."""
    findings = list(
        checkup.of_the_sensor(settings, state_dir) if state_dir else checkup.of_this_host(settings)
    )
    failed = _show(findings, output, to_stderr=bool(record))
    if record:
        click.echo(f"Recording for {record:g}s. Start and stop a job meanwhile. Ctrl-C ends it.", err=True)
        recorder.record(settings, state_dir, record, click.echo)
    return failed


def relay(answer: dict[str, Any], output: str) -> bool:
    """Shows an agent's /doctor, and returns whether a check failed."""
    try:
        findings = msgspec.convert(answer.get("checks"), list[Finding])
    except ValueError:
        raise UnreachableError("that agent's /doctor is not one that this tpuguard understands.") from None
    return _show(findings, output, to_stderr=False)


def _show(findings: list[Finding], output: str, *, to_stderr: bool) -> bool:
    report = document(findings)
    if output == "json":
        click.echo(json.dumps(report), err=to_stderr)
    else:
        Console(stderr=to_stderr, highlight=False).print(_table(findings))
    return not report["ok"]


def _table(findings: list[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, style="bold")
    table.add_column(overflow="fold")
    for finding in findings:
        text = Text(printable(finding.detail))
        if finding.fix:
            text.append(f"\nFix: {printable(finding.fix)}", style="cyan")
        table.add_row(Text(finding.result.upper(), style=_STYLES[finding.result]), finding.check, text)
    return table
