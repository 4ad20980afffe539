"""What the logs have shown so far. Its memory is bounded, and it says when a bound was reached."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tpuguard.logs import sources
from tpuguard.logs.entry import Entry, Scope
from tpuguard.logs.signs import (
    AGENT,
    INVOKER,
    Kind,
    Sign,
    may_be_in_a_report,
    oom_steps,
    plainly_names_a_victim,
    signs_in,
    worth_a_look,
)

SIGNS_KEPT = 2000
SIGNS_COMPARED = 100_000
MOST_SPANS = 10_000
# A serial console can take this long to print a report's table of tasks.
LONGEST_REPORT_SECONDS = 60

# A node's name and its instance id. An entry may give both, either or neither.
Origin = tuple[str, str]

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = re.compile(
    rf"(?:(?P<month>{'|'.join(_MONTHS)}|0[1-9]|1[0-2])[ /-]?(?P<day>\d\d?)[ T])?(\d\d):(\d\d):(\d\d)"
)
_UPTIME = re.compile(r"\[ *(\d{1,9}\.\d+)\]")


@dataclass(slots=True)
class Span:
    """What one source has from one origin. The flags are about entries that may be inside the window."""

    first: datetime | None = None
    last: datetime | None = None
    covers: bool = False
    sees_crashes: bool = False
    checksum_errors: int = 0
    kinds_kept: frozenset[Kind] = frozenset()
    # The start of a kill for memory whose victim has not been named yet, and a victim whose start has not
    # been seen yet, as in an export that runs newest first.
    open_kill: "Sighting | None" = None
    victim: "Sighting | None" = None
    # The entry of a later victim. Only the last one can matter, so it is not parsed until a report begins.
    put_off: Entry | None = None


@dataclass(eq=False)
class Source(sources.Source):
    # Whether its name says that it is the vBAR agent's own log.
    is_the_agents: bool = False
    spans: dict[Origin, Span] = field(default_factory=dict)


class Clocks(NamedTuple):
    """The times in a line's text, each of which it may lack."""

    # Seconds since boot.
    uptime: float | None
    # In an unknown zone, the seconds since midnight and the day of the year.
    seconds: int | None
    day: int | None


class Sighting(Struct, frozen=True, dict=True):
    """A sign, with where and when it was seen."""

    sign: Sign
    entry: Entry
    source: Source
    # The number of its entry in the source.
    position: int

    @functools.cached_property
    def clocks(self) -> Clocks:
        """Found on demand, as most sightings are of other processes' kills and are never compared."""
        return _clocks(self.sign.quote)

    @property
    def origin(self) -> Origin:
        return self.entry.node, self.entry.instance_id

    @property
    def where(self) -> str:
        return f"line {self.entry.line}" if self.entry.line else f"entry {self.position}"


class Case:
    """Takes the entries of one source after another.

    `sightings` are the signs that may be of the node and time that were asked about, and `left_out` counts
    the others. `dropped` counts those of each kind past SIGNS_KEPT. `_seen` counts each distinct sign in the
    current source, and `_most_seen` is the most that any source had of it.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.sources: list[Source] = []
        self.sightings: list[Sighting] = []
        self.left_out = 0
        self.dropped: Counter[Kind] = Counter()
        self.kept_without_time = self.overlap_unchecked = False
        self._kept: Counter[Kind] = Counter()
        self._seen: Counter[int] = Counter()
        self._most_seen: Counter[int] = Counter()
        self._spans = 0

    def open(self, name: str, form: str = "text") -> Source:
        self._seen.clear()
        self.sources.append(Source(name, form, is_the_agents=_is_the_agents_log(name)))
        return self.sources[-1]

    def add(self, source: Source, entry: Entry) -> None:
        source.size += 1
        span = source.spans.get((entry.node, entry.instance_id)) or self._new_span(source, entry)
        now = self.scope.has_time(entry)
        if entry.recognised:
            source.recognised = True
        if span and entry.recognised:
            if time := entry.time:
                if not span.last or time > span.last:
                    span.last = time
                if not span.first or time < span.first:
                    span.first = time
            if now is not False:
                span.covers = True
                if entry.sees_crashes:
                    span.sees_crashes = True
                    self.kept_without_time |= now is None
        in_a_report = may_be_in_a_report(entry.text)
        if entry.notice or source.is_the_agents or "vbar" in entry.program or worth_a_look(entry.text):
            for sign in signs_in(entry, source.is_the_agents):
                source.recognised = True
                if sign.kind is Kind.OOM_BEGUN:
                    in_a_report = True
                # A collector is reported when it starts, which may be long before the window.
                elif span and (now is not False or sign.kind is Kind.COLLECTOR):
                    self.kept_without_time |= now is None
                    self._keep(span, _sighting(source, sign, entry))
                else:
                    self.left_out += sign.kind is not Kind.COLLECTOR
        if span and (in_a_report or "Killed" in entry.text):
            if not (in_a_report or span.open_kill) and plainly_names_a_victim(entry.text):
                span.put_off = entry
                return
            for each in filter(None, (span.put_off, entry)):
                for sign in oom_steps(each.text):
                    self._follow_report(span, _sighting(source, sign, each))
            span.put_off = None

    def _follow_report(self, span: Span, step: Sighting) -> None:
        """A victim ends only its own report: the one of that node which began last, and not long before."""
        begun = span.open_kill
        if step.sign.kind is Kind.OOM_ENDED:
            if begun and _in_one_report(begun, step):
                span.open_kill = span.victim = None
            else:
                span.victim = step
            return
        first_line = step.sign.witness == INVOKER
        victim = span.victim
        ended = victim and _in_one_report(step, victim) and any(_seconds_between(step, victim))
        if begun and victim and ended and _in_one_report(begun, victim):
            # Time has run backwards, so the line that shared the victim's time was of its report too.
            span.open_kill = None
        elif begun and (first_line or not _in_one_report(begun, step)):
            span.open_kill = None
            self._keep(span, begun)
        if first_line:
            span.victim = None
        if not (ended or span.open_kill) and self.scope.has_time(step.entry) is not False:
            # Unless a victim follows, it is a failure that we cannot explain.
            span.open_kill = replace(step, sign=Sign(Kind.NOT_UNDERSTOOD, step.sign.quote))

    def _new_span(self, source: Source, entry: Entry) -> Span | None:
        """None for an entry that is not wanted, or for which there is no room."""
        if self.scope.has_node(entry) is False:
            return None
        if self._spans >= MOST_SPANS and source.spans:
            source.note(f"it names more nodes than the {MOST_SPANS:,} that are followed. Pass --node")
            return None
        self._spans += 1
        return source.spans.setdefault((entry.node, entry.instance_id), Span())

    def _keep(self, span: Span, sighting: Sighting) -> None:
        sign, entry = sighting.sign, sighting.entry
        if sign.kind is Kind.CHECKSUM_ERROR or entry.notice:
            # Each form of log puts something else before a message, and gives its time more or less finely.
            message = sign.quote[-120:] if entry.time and not entry.notice else sign.quote
            key = hash((message, entry.time and int(entry.time.timestamp()), entry.node))
            if key in self._most_seen or len(self._most_seen) < SIGNS_COMPARED:
                # A line may repeat within a source, but two sources that overlap tell of the same thing.
                self._seen[key] += 1
                if self._seen[key] <= self._most_seen[key]:
                    return
                self._most_seen[key] = self._seen[key]
            else:
                self.overlap_unchecked = True
        if sign.kind is Kind.CHECKSUM_ERROR and sign.witness != "hearsay":
            span.checksum_errors += (entry.notice and entry.notice.repeats) or 1
        # The first of its kind is always kept, so that no node looks clean for lack of room.
        if self._kept[sign.kind] >= SIGNS_KEPT and sign.kind in span.kinds_kept:
            self.dropped[sign.kind] += 1
            return
        self._kept[sign.kind] += 1
        span.kinds_kept |= {sign.kind}
        self.sightings.append(sighting)


def _sighting(source: Source, sign: Sign, entry: Entry) -> Sighting:
    small = replace(entry, text="", program=entry.program[:253])
    return Sighting(sign, small, source, source.size)


def _in_one_report(first: Sighting, last: Sighting) -> bool:
    return all(0 <= seconds <= LONGEST_REPORT_SECONDS for seconds in _seconds_between(first, last))


def _seconds_between(first: Sighting, last: Sighting) -> Iterator[float]:
    """By each clock that both lines have."""
    early, late = first.clocks, last.clocks
    if early.uptime is not None and late.uptime is not None:
        yield late.uptime - early.uptime
    if first.entry.time and last.entry.time:
        yield (last.entry.time - first.entry.time).total_seconds()
    elif early.seconds is not None and late.seconds is not None:
        yield late.seconds - early.seconds + ((late.day or 0) - (early.day or 0)) * 86_400


def _clocks(line: str) -> Clocks:
    uptime = float(found[1]) if (found := _UPTIME.search(line)) else None
    if not (clock := _CLOCK.search(line, 0, 60)):
        return Clocks(uptime, None, None)
    month, day, hours, minutes, seconds = clock.groups()
    since_midnight = (int(hours) * 60 + int(minutes)) * 60 + int(seconds)
    if not month:
        return Clocks(uptime, since_midnight, None)
    # The year is unknown, so it is taken to be a common one.
    first = date(2001, int(month) if month.isdecimal() else _MONTHS.index(month) + 1, 1)
    return Clocks(uptime, since_midnight, (first - date(2001, 1, 1)).days + int(day))


def _is_the_agents_log(path: str) -> bool:
    """As the kubelet and people name it. A folder such as vbar-control-agent-crash says nothing."""
    *_, folder, file = f"/{path}".split("/")
    return bool(AGENT.search(file) or AGENT.fullmatch(folder))
