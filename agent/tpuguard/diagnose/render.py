"""The report as text, and as Markdown for a ticket. Whatever came from a log or a user stays text."""

import re
import textwrap
from collections.abc import Iterator

from tpuguard.diagnose.report import Json
from tpuguard.logs.signs import Kind
from tpuguard.process.text import printable

WIDTH = 80
NODES_SHOWN = 20

_EVENTS = {
    Kind.OOM_KILL: "killed for lack of memory",
    Kind.SEGFAULT: "segfault",
    Kind.OTHER_CRASH: "crashed or could not start",
    Kind.CHECKSUM_ERROR: "corrupt read",
    Kind.STACK_FRAME: "stack frame",
    Kind.COLLECTOR: "collector seen",
}


def text(report: Json) -> str:
    return "\n\n".join(
        "\n".join(lines) for lines in (*_overview(report), *map(_text, report["nodes"][:NODES_SHOWN]))
    )


def markdown(report: Json) -> str:
    head = [[_escape(line) for line in lines] for lines in _overview(report)]
    return "\n\n".join("\n".join(lines) for lines in (*head, *map(_markdown, report["nodes"][:NODES_SHOWN])))


def _overview(report: Json) -> Iterator[list[str]]:
    verdicts = [node["verdict"] for node in report["nodes"]]
    if len(verdicts) > 1:
        parts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
        yield [f"{len(verdicts)} nodes, the gravest first: {parts}."]
    if len(verdicts) > NODES_SHOWN:
        yield [f"The first {NODES_SHOWN} are shown here. --output json has them all."]


def _text(node: Json) -> Iterator[str]:
    def wrap(line: str, first: str = "", rest: str = "") -> str:
        return textwrap.fill(
            printable(line), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
        )

    yield wrap(f"Verdict: {node['verdict']}. {node['summary']}")
    for label, fact in _facts(node):
        yield wrap(fact, f"  {label + ':':<12}", " " * 14)
    if node["timeline"]:
        yield "\nTimeline"
    for event in node["timeline"]:
        yield wrap(_headline(event), "  ", "  ")
        for line in event["lines"]:
            yield wrap(_quote(line), "    ", "      ")
    for title, items in _sections(node):
        yield f"\n{title}"
        yield from (wrap(item, "  - ", "    ") for item in items)


def _markdown(node: Json) -> Iterator[str]:
    yield f"## Verdict: {node['verdict']}\n\n{_escape(node['summary'])}\n"
    yield from (f"- **{label}:** {_escape(fact)}" for label, fact in _facts(node))
    if node["timeline"]:
        yield "\n### Timeline"
    for event in node["timeline"]:
        quotes = "\n".join(printable(_quote(line)) for line in event["lines"])
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", quotes)))
        yield f"\n{_escape(_headline(event))}\n\n{fence}text\n{quotes}\n{fence}"
    for title, items in _sections(node):
        yield f"\n### {title}\n"
        yield from (f"- {item if title == 'Next steps' else _escape(item)}" for item in items)


def _escape(line: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&~|#!@$]|^[-+]|(?<=\w):(?=//))", r"\\\1", printable(line))


def _facts(node: Json) -> Iterator[tuple[str, str]]:
    yield "Confidence", f"{node['confidence']}. {node['confidence_reason']}"
    if node["node"]:
        yield "Node", node["node"]
    if window := node["window"]:
        yield "Window", f"{window['from']} to {window['to']}"
    counts = {name.replace("_", " ").replace("oom", "OOM"): n for name, n in node["counts"].items()}
    yield "Evidence", ", ".join(f"{name}: {n}" for name, n in counts.items() if n) or "none"
    yield "Collector", f"{node['collector']} ({node['collector_basis']})"


def _headline(event: Json) -> str:
    return " ".join(
        filter(None, (event["time"] or "(no absolute time)", event["node"], _EVENTS[event["kind"]]))
    )


def _quote(line: Json) -> str:
    return f"{line['source']}, {line['where']}: {line['text']}"


def _sections(node: Json) -> Iterator[tuple[str, list[str]]]:
    sections = {
        "Hints": node["hints"],
        "Searched": [_source(source) for source in node["searched"]],
        "What could hide a crash": node["not_searched"],
        "Notes": node["notes"],
        "Next steps": node["next_steps"],
    }
    return ((title, items) for title, items in sections.items() if items)


def _source(source: Json) -> str:
    span = f", {source['from']} to {source['to']}" if source["from"] else ""
    outside = ", none of this node and time" if source["entries"] and not source["in_scope"] else ""
    unit = {"text": "lines", "query": "matches"}.get(source["form"], "entries")
    return f"{source['source']}: {source['entries']:,} {unit}{span}{outside}"
