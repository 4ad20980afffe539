"""The hosts that findings blame, the most likely first, and whether each failed first or followed. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from tpuguard.slice.causes import Part, Weight
from tpuguard.slice.fact import Fact
from tpuguard.slice.incident import SAME_MOMENT
from tpuguard.slice.judgement import Finding


class Order(StrEnum):
    FIRST = auto()
    # It and others failed first, at the same moment.
    TIED = auto()
    FOLLOWED = auto()
    # Its finding has no time.
    UNKNOWN = auto()


@dataclass(frozen=True)
class Suspect:
    node: str
    slice: str
    order: Order
    weight: Weight
    # The one that gives it its place comes first.
    facts: tuple[Fact, ...]
    # If it followed: which host, and by how many seconds.
    after: tuple[str, float] | None = None


def suspects(findings: Sequence[tuple[str, Finding]], states: Sequence[Fact]) -> list[Suspect]:
    """`findings` are in their order, each with the name of its slice."""
    by_node: dict[str, Suspect] = {}
    facts: dict[str, list[Fact]] = defaultdict(list)
    for name, finding in (each for each in findings if each[1].outcome.blames):
        for suspect in _in_order(name, finding):
            by_node.setdefault(suspect.node, suspect)
            facts[suspect.node] += suspect.facts
    for fact in (each for each in states if each.sign.part is Part.CONTEXT and each.node in by_node):
        facts[fact.node].append(fact)
    return [replace(each, facts=tuple(dict.fromkeys(facts[node]))) for node, each in by_node.items()]


def _in_order(name: str, finding: Finding) -> Iterator[Suspect]:
    first, *rest = finding.outcome.facts
    facts = [
        first,
        *sorted((f for f in (*rest, *finding.followers) if f.node), key=lambda f: (f.time, f.node)),
    ]
    leaders = {fact.node for fact in finding.outcome.facts if abs(fact.time - first.time) < SAME_MOMENT}
    for fact in facts:
        suspect = Suspect(
            fact.node, name, Order.TIED if len(leaders) > 1 else Order.FIRST, finding.weight, (fact,)
        )
        if not (fact.onset and first.onset):
            suspect = replace(suspect, order=Order.UNKNOWN)
        elif fact.node not in leaders:
            delay = max(0.0, (fact.time - first.time).total_seconds())
            suspect = replace(suspect, order=Order.FOLLOWED, after=(first.node, delay))
        yield suspect
