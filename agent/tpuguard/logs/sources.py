"""Where entries come from, and where the readers put them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from tpuguard.logs.entry import Entry

MOST_PROBLEMS = 5


@dataclass(eq=False)
class Source:
    """A file, a member of an archive, or a query."""

    name: str
    form: str = "text"
    size: int = 0
    # Whether anything in it had the shape of a log entry.
    recognised: bool = False
    # Why it may hide evidence. Past MOST_PROBLEMS it is too damaged for more to be listed.
    problems: list[str] = field(default_factory=list)
    too_damaged: bool = False

    def note(self, problem: str) -> None:
        self.too_damaged |= len(self.problems) >= MOST_PROBLEMS
        if not self.too_damaged and problem not in self.problems:
            self.problems.append(problem)


S = TypeVar("S", bound=Source)


class Sink(Protocol[S]):
    """It takes the entries of one source after another."""

    @property
    def sources(self) -> Sequence[S]: ...

    def open(self, name: str) -> S: ...

    def add(self, source: S, entry: Entry) -> None: ...
