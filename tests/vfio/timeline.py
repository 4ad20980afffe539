"""Puts the guest's records together: each reset with its cause, and each read with its look."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from tests.vfio.guest import tracing

REQUESTED = "requested reset"
# The moments from which procfs shows that a holder is leaving.
SIGNS = ("dumping", "exiting", "release")


@dataclass(frozen=True)
class Event:
    name: str
    time: float
    thread: int
    program: str


@dataclass(frozen=True)
class Reset:
    kind: str
    start: float
    end: float
    # When the holder last began to leave. For an open, that is the holder before.
    warned: float
    # From this step's first sign to the reset. None if there is no sign.
    warning: float | None
    # What the host showed while it lasted.
    views: frozenset[str]


@dataclass(frozen=True)
class Read:
    arrived: float
    # The start of the look that allowed it. None if there was no such look.
    looked: float | None
    reset: Reset | None

    @property
    def delay(self):
        return self.arrived - self.looked

    @property
    def requested(self):
        return self.reset is not None and self.reset.kind == REQUESTED

    @property
    def in_flight(self):
        """It met a reset of which nothing showed yet when its look began."""
        if self.reset is None or self.requested or self.looked is None:
            return False
        return self.looked < self.reset.warned

    @property
    def avoidable(self):
        return self.reset is not None and not self.requested and not self.in_flight


@dataclass(frozen=True)
class Close:
    """A close that was aimed at a read."""

    # When the job's program was told to end, and when the package then gave its sign, if it did.
    ended: float
    signed: float | None
    # When the kernel began to release the device, and when the reset was over.
    start: float
    end: float
    # The latest read to arrive before that.
    last_read: Read

    @property
    def met(self):
        return self.last_read.arrived >= self.start

    @property
    def outran_its_sign(self):
        """A read was on its way when the sign was given."""
        return self.signed is not None and self.last_read.looked < self.signed < self.last_read.arrived


class Timeline:
    def __init__(self, out):
        self.run = json.loads((out / "run.json").read_text())
        self.cycles = self.run["cycles"]
        self.steps = [step for cycle in self.cycles for step in cycle["steps"]]
        events = tracing.parse((out / "trace.txt").read_text())
        self.events = [Event(*event) for event in events]
        self.resets = list(self._resets())
        reader = tracing.read_thread(events)
        looks = [look.time for look in self.named("look") if look.thread == reader]
        arrivals = self.run["arrivals"]
        self.agent = [
            Read(time, _own_look(looks, previous, time), self._reset_at(time))
            for previous, time in pairwise([None, *arrivals["agent"]])
        ]
        self.poller = [Read(time, None, self._reset_at(time)) for time in arrivals["poller"]]

    def named(self, name):
        return [event for event in self.events if event.name == name]

    def cycles_read(self):
        spans = [(cycle["steps"][0]["start"], cycle["steps"][-1]["end"]) for cycle in self.cycles]
        return sum(any(start < read.arrived < end for read in self.agent) for start, end in spans)

    def closes(self, *, package, aim=None):
        return [
            self._close(cycle)
            for cycle in self.cycles[1:]
            if cycle["package"] == package and aim in (None, cycle["life"])
        ]

    def inherited_teardowns(self):
        """Who freed a dying job's memory in its place, having been inside one of its procfs files."""
        deaths = [step for step in self.steps if self.first(step, "exiting")]
        return Counter(
            event.program
            for event in self.named("teardown")
            if event.program != "job" and any(step["start"] < event.time < step["end"] for step in deaths)
        )

    def first(self, step, *names):
        """When the step's own process first did one of these."""
        times = (e.time for e in self.events if e.name in names and e.thread == step["pid"])
        return next((time for time in times if step["start"] <= time <= step["end"]), None)

    def _close(self, cycle):
        step = cycle["steps"][-1]
        start, end = self.first(step, "release"), self.first(step, "reset_end")
        read = [read for read in self.agent if read.arrived <= end][-1]
        signed = self.first(step, "sign")
        return Close(step["start"], signed, start, end, read)

    def _resets(self):
        spans = list(zip(self.named("reset"), self.named("reset_end"), strict=True))
        warned = -math.inf
        for step in self.steps:
            sign = self.first(step, *SIGNS)
            warned = sign or warned
            sign = sign or self.first(step, "enabling")
            for start, end in ((a.time, b.time) for a, b in spans if step["start"] <= a.time <= step["end"]):
                views = frozenset(
                    shown for began, ended, shown in step["views"] if start < began and ended < end
                )
                yield Reset(step["kind"], start, end, warned, sign and start - sign, views)

    def _reset_at(self, time):
        return next((reset for reset in self.resets if reset.start <= time <= reset.end), None)


def _own_look(looks, previous, arrived):
    """The first look after the previous read checks that read, and allows no other."""
    if previous is not None:
        looks = [time for time in looks if time > previous][1:]
    return max((time for time in looks if time < arrived), default=None)
