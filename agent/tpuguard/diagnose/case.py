"""What the logs have shown so far about one node and time. Its memory is bounded."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from tpuguard.diagnose.entry import NEEDLES, Entry, Scope, host_name
from tpuguard.diagnose.signs import Kind, Sign, signs_in

SIGNS_KEPT = 2000
SIGNS_COMPARED = 100_000

_NODE_WORDS = re.compile("tpu|vbar|metrics|device|kernel|plugin|memory", re.IGNORECASE)


@dataclass
class Source:
    name: str
    form: str = "text"
    unit: str = "line"
    size: int = 0
    # Why it may hide evidence, if it may.
    problem: str | None = None
    parsed: int = 0
    recognised: int = 0
    # It has an entry of the node and time that were asked about, as far as the entry says.
    covers: bool = False
    of_the_system: bool = False
    about_a_node: bool = False
    first: datetime | None = None
    last: datetime | None = None
    seen: Counter[int] = field(default_factory=Counter)


class Case:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.sources: list[Source] = []
        self.signs: dict[Kind, list[Sign]] = defaultdict(list)
        self.checksum_errors: Counter[str] = Counter()
        self._name = ""
        self.left_out = 0
        self.kept_without_node = self.kept_without_time = False
        self._most_seen: Counter[int] = Counter()

    def open(self, name: str) -> Source:
        if self.sources:
            self.sources[-1].seen.clear()
        self.sources.append(Source(name))
        return self.sources[-1]

    def add(self, source: Source, entry: Entry) -> None:
        here, now = self.scope.has_node(entry), self.scope.has_time(entry)
        in_scope = here is not False and now is not False
        source.parsed += 1
        source.recognised += entry.recognised
        source.covers |= in_scope and entry.recognised
        source.of_the_system |= entry.of_the_system
        source.about_a_node = source.about_a_node or _about_a_node(entry)
        if entry.node and entry.instance_id and entry.instance_id == self.scope.node:
            self._name = host_name(entry.node)
        if entry.time and here is not False:
            source.first = min(source.first or entry.time, entry.time)
            source.last = max(source.last or entry.time, entry.time)
        worth_a_look = entry.alert or any(needle in entry.text for needle in NEEDLES)
        signs = list(signs_in(entry, source.name, f"{source.unit} {entry.position}")) if worth_a_look else []
        if in_scope and (signs or entry.recognised):
            self.kept_without_node |= here is None
            self.kept_without_time |= now is None
        for sign in signs:
            # A collector is reported when it starts, which may be long before the window.
            if in_scope or (sign.kind is Kind.COLLECTOR and here is not False):
                self._keep(source, sign)
            else:
                self.left_out += 1

    def close(self) -> None:
        """Containers log under a node's name. Given an instance id, we may have learnt that name by now."""
        if self._name:
            ours = ("", self._name)
            self.checksum_errors = Counter({node: self.checksum_errors[node] for node in ours})
            for kind, signs in self.signs.items():
                self.signs[kind] = [sign for sign in signs if host_name(sign.entry.node) in ours]
                self.left_out += len(signs) - len(self.signs[kind])

    def _keep(self, source: Source, sign: Sign) -> None:
        entry = sign.entry
        key = hash((entry.text, entry.time, entry.node))
        if key in self._most_seen or len(self._most_seen) < SIGNS_COMPARED:
            # A line may repeat within a source, but two sources that overlap tell of the same thing.
            source.seen[key] += 1
            if source.seen[key] <= self._most_seen[key] and sign.kind is not Kind.STACK_FRAME:
                return
            self._most_seen[key] = source.seen[key]
        if sign.kind is Kind.CHECKSUM_ERROR and sign.witness != "hearsay":
            self.checksum_errors[host_name(entry.node)] += (entry.alert and entry.alert.repeats) or 1
        if len(self.signs[sign.kind]) < SIGNS_KEPT:
            self.signs[sign.kind].append(sign)


def _about_a_node(entry: Entry) -> bool:
    """As a job's own log is not."""
    return bool(entry.of_the_system or entry.node or _NODE_WORDS.search(entry.program + entry.text))
