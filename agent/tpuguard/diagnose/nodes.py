"""A case -> the evidence about each node, so that what happened on one never explains another."""

from collections import defaultdict
from dataclasses import dataclass, field

from tpuguard.diagnose.case import Case, Origin, Sighting, Source, Span
from tpuguard.diagnose.crashes import Crash, crashes
from tpuguard.logs.entry import host_name
from tpuguard.logs.signs import CRASHES, Kind


@dataclass
class Evidence:
    # Its name or else its instance id. It is empty for lines that name no node.
    node: str
    crashes: list[Crash] = field(default_factory=list)
    sightings: dict[Kind, list[Sighting]] = field(default_factory=lambda: defaultdict(list))
    spans: dict[Source, list[Span]] = field(default_factory=dict)
    # Whether some of it does not name this node, and was taken to be from it.
    assumed: bool = False


def by_node(case: Case) -> list[Evidence]:
    """At least one. Lines that name no node go to the only node of their file, or of all the files.

    Where there is no such node they stand apart, and are reported only if they show something.
    """
    nodes, only = _nodes(case)
    found = {node: Evidence(node) for node in sorted({*nodes.values(), only or ""})}
    home: dict[tuple[Source, Origin], Evidence] = {}
    for source in case.sources:
        named = {nodes.get(origin, "") for origin in source.spans} - {""}
        sole = min(named) if len(named) == 1 else ""
        if only is not None:
            found[only].spans[source] = []
        for origin, span in source.spans.items():
            if origin in nodes:
                evidence = home[source, origin] = found[nodes[origin] or sole]
                evidence.spans.setdefault(source, []).append(span)
                says_so = evidence.node in (host_name(origin[0]), origin[1]) or all(origin)
                evidence.assumed |= not says_so and bool(span.sees_crashes or span.kinds_kept)
    unsure = [span.open_kill for source in case.sources for span in source.spans.values() if span.open_kill]
    sightings = [each for each in (*case.sightings, *unsure) if each.origin in nodes]
    for each in sightings:
        home[each.source, each.origin].sightings[each.sign.kind].append(each)
    for crash in crashes(sightings, lambda each: home[each.source, each.origin].node):
        found[crash.node].crashes.append(crash)
    if only is None and not (found[""].crashes or found[""].sightings.keys() - {*CRASHES, Kind.COLLECTOR}):
        del found[""]
    return list(found.values())


def _nodes(case: Case) -> tuple[dict[Origin, str], str | None]:
    """The node of each origin that is wanted, and the only node if there are not several."""
    origins = {origin for source in case.sources for origin in source.spans}
    # Containers log under a node's name, and the serial console under its id. Some entries have both.
    name_of = {instance: host_name(name) for name, instance in sorted(origins) if name and instance}
    nodes = {
        (name, instance): host_name(name) or name_of.get(instance, instance) for name, instance in origins
    }
    with_id = set(name_of.values())

    def differ(one: str, other: str) -> bool:
        comparable = one.isdecimal() == other.isdecimal() or one in with_id or other in with_id
        return bool(one and other and one != other and comparable)

    if asked := host_name(case.scope.node):
        wanted = (origin for origin, node in nodes.items() if not differ(node, name_of.get(asked, asked)))
        return dict.fromkeys(wanted, asked), asked
    named = sorted(set(nodes.values()) - {""}, key=str.isdecimal) or [""]
    if len(named) > 2 or differ(named[0], named[-1]):
        return nodes, None
    return dict.fromkeys(nodes, named[0]), named[0]
