"""Cloud Logging's filters. They are broad, since `:` matches only a literal substring, and we classify."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from tpuguard.logs.entry import Window

NODE_LABEL = 'labels."compute.googleapis.com/resource_name"'
# A collector is reported once, when it starts.
ALERT_HISTORY = timedelta(days=30)

_SERIAL = 'log_id("serialconsole.googleapis.com/serial_port_1_output")'
_JOBSET_LABEL = 'labels."k8s-pod/jobset_sigs_k8s_io/jobset-name"'
# A query that fails must not look like one that found nothing.
_APPEND = " >> evidence.json || echo 'ERROR: (gcloud) a query failed' >> evidence.json"
_CHECKSUM = "match with the metrics data"


@dataclass(frozen=True)
class Context:
    project: str
    cluster: str
    window: Window
    node: str = ""
    workload: str = ""
    namespace: str = ""


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _any(values: Sequence[str]) -> str:
    return quote(values[0]) if len(values) == 1 else f"({' OR '.join(map(quote, values))})"


def _all(window: Window, *terms: str) -> str:
    times = (f"timestamp>={quote(window.start.isoformat())}", f"timestamp<={quote(window.end.isoformat())}")
    return " AND ".join(filter(None, (*terms, *times)))


def _says(*phrases: str) -> str:
    return f"(textPayload:{_any(phrases)} OR jsonPayload.message:{_any(phrases)})"


def _containers(context: Context) -> str:
    return f'resource.type="k8s_container" AND resource.labels.cluster_name={quote(context.cluster)}'


def _on(nodes: Sequence[str], field: str = NODE_LABEL) -> str:
    return f"{field}={_any(nodes)}" if nodes else ""


def evidence(context: Context, nodes: Sequence[str]) -> dict[str, str]:
    """By the name of the source. `nodes` are names; with none, the whole cluster is searched."""
    window, containers = context.window, f"{_containers(context)} AND resource.labels.container_name"
    serial = _on([context.node], "resource.labels.instance_id") if context.node.isdecimal() else _on(nodes)
    cluster = f"resource.labels.cluster_name={quote(context.cluster)}"
    return {
        "serial console": _all(window, _SERIAL, serial, _says("vbar", "VBARControl")),
        "device plugin": _all(window, f'{containers}="tpu-device-plugin"', _on(nodes), _says(_CHECKSUM)),
        "vbar-control-agent": _all(
            window,
            f'{containers}="vbar-control-agent"',
            _on(nodes),
            _says("SIGSEGV", "SIGABRT", "SIGILL", "SIGBUS", "SIGFPE", "VBARControlHelper", _CHECKSUM),
        ),
        "OOM events": _all(
            window,
            'log_id("events")',
            cluster,
            _on(nodes, "jsonPayload.source.host"),
            _says("vbar_control", "vbar-control"),
        ),
        "tpuguard alerts": _all(
            replace(window, start=window.start - ALERT_HISTORY),
            _containers(context),
            _on(nodes),
            '(jsonPayload.alert="UnguardedCollector" OR '
            '(jsonPayload.event=("Started" OR "Stopped") AND jsonPayload.message:"tpuguard ") OR '
            '(jsonPayload.alert=("VbarAgentCrashed" OR "ChecksumError") '
            f"AND timestamp>={quote(window.start.isoformat())}))",
        ),
    }


def any_serial_line(context: Context, nodes: Sequence[str]) -> str:
    return _all(context.window, _SERIAL, _on(nodes))


def any_system_line(context: Context, nodes: Sequence[str]) -> str:
    return _all(
        context.window, _containers(context), 'resource.labels.namespace_name="kube-system"', _on(nodes)
    )


def any_instance_line(context: Context) -> str:
    return _all(context.window, _on([context.node], "resource.labels.instance_id"), f"{NODE_LABEL}:*")


def any_workload_line(context: Context, except_on: Sequence[str] = ()) -> str:
    return _all(
        context.window,
        _containers(context),
        context.namespace and f"resource.labels.namespace_name={quote(context.namespace)}",
        f"{_JOBSET_LABEL}={quote(context.workload)}",
        f"NOT {_on(except_on)}" if except_on else "",
    )


def for_someone_else(context: Context) -> Iterator[str]:
    """A shell script. Its comments hold nothing that the user typed."""

    def read(query: str, *options: str) -> str:
        return shlex.join(["gcloud", "logging", "read", query, f"--project={context.project}", *options])

    nodes = [context.node] if context.node and not context.node.isdecimal() else []
    yield "# The first argument of each command is a filter for the Logs Explorer too."
    if not nodes:
        yield "# The node's name. The other commands cover every node, so pass it to diagnose as --node."
        query = any_instance_line(context) if context.node else any_workload_line(context)
        yield read(query, "--limit=5000", f"--format=value({NODE_LABEL})") + " | sort -u"
    yield "# Proof that serial logging is on. Without it, finding nothing means nothing."
    by_id = context.node.isdecimal()
    probe = f"{any_instance_line(context)} AND {_SERIAL}" if by_id else any_serial_line(context, nodes)
    yield read(probe, "--limit=100", "--format=json") + " > serial-sample.json"
    yield ": > evidence.json"
    for name, query in evidence(context, nodes).items():
        yield f"# {name}"
        yield read(query, "--format=json") + _APPEND
    yield read(any_system_line(context, nodes), "--limit=100", "--format=json") + _APPEND
    yield "# Then, with --node and --at as here: tpuguard diagnose serial-sample.json evidence.json"
