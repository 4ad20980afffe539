"""A live search: find the nodes, fetch their evidence, and make sure that their logs exist at all."""

from collections.abc import Callable, Sequence

from tpuguard.diagnose import queries
from tpuguard.diagnose.case import Case, Span
from tpuguard.diagnose.cloud_logging import CloudLogging, QueryError
from tpuguard.diagnose.queries import Context
from tpuguard.logs.entry import Scope, host_name
from tpuguard.logs.records import from_record

# A filter has room for 20,000 characters.
MAX_NODES = 256

_PROBES = {
    "serial console": (
        queries.any_serial_line,
        "it has no line in the window. Serial port logging may be off",
    ),
    "device plugin": (
        queries.any_system_line,
        "the node's system pods have no line in the window. Check the names, and that system logging is on",
    ),
}


def search(logging: CloudLogging, context: Context, on_step: Callable[[str], object]) -> list[Case]:
    on_step("the nodes")
    lookup = Case(Scope(context.node, context.window))
    try:
        nodes = _nodes(logging, context)
        problem = "none has a line in the window. Check the names and the time" if not nodes else None
        if len(nodes) > MAX_NODES:
            nodes, problem = nodes[:MAX_NODES], f"only {MAX_NODES} were searched. Pass --node for the others"
    except QueryError as error:
        nodes, problem = [], str(error)
    if problem:
        lookup.open("finding the nodes").note(problem)
    cases = {host_name(node): Case(Scope(node, context.window)) for node in nodes}
    for name, query in queries.evidence(context, nodes).items() if nodes else ():
        on_step(name)
        _fetch(logging, name, query, cases)
        if name in _PROBES:
            _probe(logging, context, name, list(cases.values()))
    return [*cases.values(), *([lookup] if problem else [])]


def _nodes(logging: CloudLogging, context: Context) -> list[str]:
    if context.node and not context.node.isdecimal():
        return [context.node]
    if context.node:
        return sorted(_first_nodes(logging, queries.any_instance_line(context)))[:1]
    nodes: set[str] = set()
    # Each round leaves out the nodes found so far, so that no job's whole log is fetched.
    while len(nodes) <= MAX_NODES:
        if not (new := _first_nodes(logging, queries.any_workload_line(context, sorted(nodes))) - nodes):
            break
        nodes |= new
    return sorted(nodes)


def _first_nodes(logging: CloudLogging, query: str) -> set[str]:
    return {from_record(record, 0, "")[0].node for record in next(logging.pages(query), [])} - {""}


def _fetch(logging: CloudLogging, name: str, query: str, cases: dict[str, Case]) -> None:
    for case in cases.values():
        case.open(name, "query")
    try:
        for record in (record for page in logging.pages(query) for record in page):
            for entry in from_record(record, 0, str(record)):
                for node, case in cases.items():
                    if host_name(entry.node) in ("", node):
                        case.add(case.sources[-1], entry)
    except QueryError as error:
        for case in cases.values():
            case.sources[-1].note(str(error))


def _probe(logging: CloudLogging, context: Context, name: str, cases: Sequence[Case]) -> None:
    query, problem = _PROBES[name]
    sources = {case.scope.node: case.sources[-1] for case in cases}
    silent = {node: source for node, source in sources.items() if not source.size and not source.problems}
    try:
        while silent:
            heard = set(map(host_name, _first_nodes(logging, query(context, list(silent)))))
            if not (found := [node for node in silent if host_name(node) in heard]):
                break
            for node in found:
                silent.pop(node).spans[node, ""] = Span(covers=True, sees_crashes=name == "serial console")
    except QueryError as error:
        problem = str(error)
    for source in silent.values():
        source.note(problem)
