import json
import sys
from datetime import datetime, timedelta

import click

from tpuguard.commands.types import URL, Parsed, matching
from tpuguard.commands.verdicts import VerdictCommand, print_report
from tpuguard.diagnose import inputs, render
from tpuguard.diagnose.queries import Context, for_someone_else
from tpuguard.diagnose.report import report
from tpuguard.diagnose.verdict import diagnose
from tpuguard.logs.entry import Scope, Window, absolute_time
from tpuguard.process.errors import SetupError

AROUND = timedelta(minutes=30)


def _time(text: str) -> datetime:
    if time := absolute_time(text):
        return time
    raise ValueError(text)


def _name(text: str) -> str:
    if not text.isprintable() or not 0 < len(text) <= 253:
        raise ValueError(text)
    return text


TIME = Parsed(
    "time", _time, "an exact time with its zone, such as 2026-03-14T09:30:00Z or '2026-03-14 01:30-08:00'"
)
NAME = Parsed("name", _name, "a name of 1 to 253 printable characters")
PROJECT = Parsed("id", matching(r"[\w.:-]+"), "a project's id, such as my-project")


@click.command("diagnose", cls=VerdictCommand)
@click.argument("files", nargs=-1, type=click.Path(exists=True, readable=False, allow_dash=True))
@click.option("--project", type=PROJECT, help="For a live query of Cloud Logging.")
@click.option("--cluster", type=NAME, help="For a live query.")
@click.option("--node", type=NAME, help="A node's name or instance id.")
@click.option("--workload", type=NAME, help="For a live query: report on each node of this JobSet.")
@click.option("--namespace", type=NAME, help="The workload's. Without it: any.")
@click.option("--at", type=TIME, help="Search 30 minutes either side of this time.")
@click.option("--from", "start", type=TIME, help="With --to, in place of --at.")
@click.option("--to", "end", type=TIME)
@click.option(
    "--collector", type=click.Choice(["yes", "no", "unknown"]), help="Did anything poll TPU metrics?"
)
@click.option(
    "--print-queries", is_flag=True, help="Print the filters and gcloud commands, and query nothing."
)
@click.option(
    "--logging-endpoint", type=URL, default="https://logging.googleapis.com", help="Cloud Logging's API."
)
@click.option("--output", "-o", type=click.Choice(["text", "json", "markdown"]), default="text")
def command(
    files: tuple[str, ...],
    at: datetime | None,
    start: datetime | None,
    end: datetime | None,
    collector: str | None,
    print_queries: bool,
    logging_endpoint: str,
    output: str,
    **names: str | None,
) -> None:
    """Tell from logs whether the vBAR race broke a slice.

    Reads FILES, which may be folders or archives, or standard input, or else queries Cloud Logging. Exits
    with 1 on a finding, 0 on no evidence, 3 when the logs cannot tell, and 4 if it fails itself.
    """
    window, notes = _window(at, start, end), []
    cloud_names = [f"--{name}" for name in ("project", "cluster", "workload", "namespace") if names[name]]
    if print_queries:
        print_report("\n".join(for_someone_else(_context(window, names))))
        return
    if files or (not cloud_names and inputs.stdin_has_logs()):
        cases = [inputs.read_files(files or ("-",), Scope(names["node"] or "", window))]
        notes = [f"Files are not filtered by {', '.join(cloud_names)}."] if cloud_names else []
    else:
        cases = inputs.query_cloud(_context(window, names), logging_endpoint)
    diagnoses = [each for case in cases for each in diagnose(case, collector, inputs.ask_about_collectors)]
    result = report(diagnoses, notes)
    draw = render.markdown if output == "markdown" else render.text
    print_report(json.dumps(result, indent=2) if output == "json" else draw(result))
    sys.exit(result["verdict"].exit_code)


def _window(at: datetime | None, start: datetime | None, end: datetime | None) -> Window | None:
    if (at and (start or end)) or bool(start) != bool(end):
        raise SetupError("give either --at, or both --from and --to.")
    if start and end and start >= end:
        raise SetupError("--from is not before --to. Check their order and their zones.")
    return Window(at - AROUND, at + AROUND) if at else Window(start, end) if start and end else None


def _context(window: Window | None, names: dict[str, str | None]) -> Context:
    needed = {
        "--project": names["project"],
        "--cluster": names["cluster"],
        "--node or --workload": names["node"] or names["workload"],
        "--at (or --from and --to)": window,
    }
    if (missing := [flag for flag, value in needed.items() if not value]) or not window:
        raise SetupError(f"a query of Cloud Logging also needs {', '.join(missing)}. Or name files of logs.")
    return Context(window=window, **{name: value or "" for name, value in names.items()})
