"""Signs -> crashes, each counted once however many logs tell of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tpuguard.diagnose.entry import Entry, host_name
from tpuguard.diagnose.signs import CRASHES, Kind, Sign

# Witnesses of one crash write within this many seconds, and one witness repeats itself within these.
SAME_CRASH_SECONDS = 120
REPEAT_SECONDS = 5
SAME_PID_SECONDS = 900
# A banner's frames are within this many lines of it, in either direction: exports run newest first.
TRACE_LENGTH = 100


@dataclass
class Crash:
    signs: list[Sign]

    @property
    def kind(self) -> Kind:
        return min((sign.kind for sign in self.signs), key=CRASHES.index)


def same_node(one: Entry, other: Entry) -> bool:
    """True unless they are known to differ."""
    if one.node and other.node:
        return host_name(one.node) == host_name(other.node)
    return one.instance_id == other.instance_id or not (one.instance_id and other.instance_id)


def crashes(signs: Mapping[Kind, Sequence[Sign]]) -> list[Crash]:
    frames = signs.get(Kind.STACK_FRAME, ())
    banners = [
        replace(banner, kind=Kind.SEGFAULT)
        for banner in signs.get(Kind.ANYONES_SEGFAULT, ())
        if any(_one_trace(banner, frame) for frame in frames)
    ]
    told = [*(sign for kind in CRASHES for sign in signs.get(kind, ())), *banners]
    found: list[Crash] = []
    # The kernel's come first, as only they have a process id to tell crashes apart.
    for sign in sorted(told, key=lambda sign: (sign.pid is None, sign.witness == "resolution")):
        if matches := [crash for crash in found if _belongs(sign, crash)]:
            min(matches, key=lambda crash: _apart(sign, crash.signs[0]) or 0).signs.append(sign)
        elif sign.witness != "resolution":
            found.append(Crash([sign]))
    return found


def _one_trace(banner: Sign, frame: Sign) -> bool:
    one, other = banner.entry, frame.entry
    near = banner.source == frame.source and abs(one.position - other.position) <= TRACE_LENGTH
    return near and one.program == other.program and same_node(one, other)


def _belongs(sign: Sign, crash: Crash) -> bool:
    first = crash.signs[0]
    apart = _apart(sign, first)
    # A segfault gives the id of a thread, and several may fault together.
    together = sign.kind is Kind.SEGFAULT and apart is not None and apart < 1
    if sign.pid is not None and sign.pid != first.pid and not together:
        return False
    kinds = {sign.kind, crash.kind} - {Kind.OTHER_CRASH}
    if len(kinds) > 1 or not all(same_node(sign.entry, other.entry) for other in crash.signs):
        return False
    if sign.witness == "resolution":
        told = [other for other in crash.signs if other.witness == "alert" and _not_before(sign, other)]
        return bool(told) and not any(other.witness == "resolution" for other in crash.signs)
    if apart is not None and apart > (SAME_CRASH_SECONDS if sign.pid is None else SAME_PID_SECONDS):
        return False
    earlier = [other for other in crash.signs if other.witness == sign.witness]
    return sign.pid is not None or not earlier or any(_repeats(sign, other) for other in earlier)


def _not_before(sign: Sign, other: Sign) -> bool:
    return not (sign.entry.time and other.entry.time) or sign.entry.time >= other.entry.time


def _repeats(sign: Sign, other: Sign) -> bool:
    apart = _apart(sign, other)
    if apart is not None:
        return apart <= REPEAT_SECONDS
    # A supervisor takes a few lines over one exit.
    near = sign.source == other.source and abs(sign.entry.position - other.entry.position) <= 2
    return near and sign.witness == "supervisor" and sign.kind != other.kind


def _apart(one: Sign, other: Sign) -> float | None:
    stamped = one.uptime is not None and other.uptime is not None
    gaps = [abs((one.uptime or 0) - (other.uptime or 0))] if stamped else []
    if one.entry.time and other.entry.time:
        gaps.append(abs((one.entry.time - other.entry.time).total_seconds()))
    return max(gaps, default=None)
