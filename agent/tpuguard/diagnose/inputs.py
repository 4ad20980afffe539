"""What a diagnosis is made from: files, a live query, and the operator's own word."""

import os
import stat
import sys
from typing import IO, Any

import click
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from tpuguard.diagnose.case import Case
from tpuguard.diagnose.queries import Context
from tpuguard.logs.entry import Scope
from tpuguard.logs.files import read_paths
from tpuguard.process.errors import SetupError
from tpuguard.process.text import printable


def stdin_has_logs() -> bool:
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(0).st_mode)


def ask_about_collectors(node: str) -> str | None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    question = (
        f"vbar_control_agent crashed. Was anything polling TPU metrics on {printable(node) or 'the node'}?"
    )
    return str(click.prompt(question, "unknown", type=click.Choice(["yes", "no", "unknown"]), err=True))


def read_files(paths: tuple[str, ...], scope: Scope) -> Case:
    case, console = Case(scope), Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("")

        def watch(name: str, file: Any) -> IO[bytes]:
            # A pipe has no size, and cannot tell its position.
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            progress.reset(task, description=printable(name)[-30:])
            return progress.wrap_file(file, size, task_id=task) if size and console.is_terminal else file

        read_paths(case, paths, watch)
    return case


def query_cloud(context: Context, endpoint: str) -> list[Case]:
    try:
        from tpuguard.diagnose import live
        from tpuguard.diagnose.cloud_logging import CloudLogging
    except ImportError:
        raise SetupError(
            "a live query needs google-auth: install tpuguard's cloud extra, or use --print-queries."
        ) from None
    with Console(stderr=True).status("Searching") as status:
        return live.search(
            CloudLogging(context.project, endpoint), context, lambda step: status.update(f"Searching {step}")
        )
