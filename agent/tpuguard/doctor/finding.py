from dataclasses import dataclass
from enum import StrEnum, auto


class Result(StrEnum):
    OK = auto()
    SKIP = auto()
    WARN = auto()
    FAIL = auto()


@dataclass(frozen=True)
class Finding:
    check: str
    result: Result
    detail: str
    fix: str = ""
