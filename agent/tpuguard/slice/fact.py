"""One sign, with its place and its time. Every source is reduced to these."""

from dataclasses import dataclass
from datetime import UTC, datetime

from tpuguard.slice.causes import Sign

NEVER = datetime.max.replace(year=9000, tzinfo=UTC)
ALWAYS = datetime.min.replace(year=1000, tzinfo=UTC)


@dataclass(frozen=True, eq=False, slots=True)
class Fact:
    sign: Sign
    # Empty for the job as a whole, and for a pod that has no node.
    node: str
    # The evidence, in whole sentences.
    text: str
    # When it began, as near as is known.
    onset: datetime | None = None
    # When it was last true, or when a pod that ended ran again. None while it still holds.
    until: datetime | None = None
    namespace: str = ""
    pod: str = ""
    container: str = ""
    # What the sign's words leave open, such as a reason or an exit code.
    detail: str = ""
    # Of an exit: for how many seconds the container had run.
    lasted: float | None = None

    @property
    def time(self) -> datetime:
        return self.onset or ALWAYS

    @property
    def end(self) -> datetime:
        return self.until or NEVER

    @property
    def place(self) -> tuple[str, str]:
        return self.node, self.pod

    @property
    def words(self) -> str:
        return self.sign.words.format(detail=self.detail)
