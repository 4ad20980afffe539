"""The checks as a table or as JSON, and then any recording."""

import json
from dataclasses import asdict
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tpuguard.doctor import checkup, recorder
from tpuguard.doctor.checks import Finding, Result
from tpuguard.model.settings import Settings
from tpuguard.process.text import printable

_STYLES = {Result.OK: "green", Result.SKIP: "dim", Result.WARN: "yellow", Result.FAIL: "bold red"}


def examine(settings: Settings, state_dir: Path | None, output: str, record: float | None) -> bool:
    """Whether a check failed. A recording takes standard output, so the checks then go to standard error."""
    findings = list(
        checkup.of_the_sensor(settings, state_dir) if state_dir else checkup.of_this_host(settings)
    )
    failed = any(finding.result is Result.FAIL for finding in findings)
    if output == "json":
        report = {"version": 1, "ok": not failed, "checks": list(map(asdict, findings))}
        click.echo(json.dumps(report), err=bool(record))
    else:
        Console(stderr=bool(record), highlight=False).print(_table(findings))
    if record:
        click.echo(f"Recording for {record:g}s. Start and stop a job meanwhile. Ctrl-C ends it.", err=True)
        recorder.record(settings, state_dir, record, click.echo)
    return failed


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
