"""Other programs that read TPU metrics: how to know them, and what to tell their owners."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

ADDRESS_VARIABLE = "VBAR_CONTROL_SERVICE_URL"


class Kind(StrEnum):
    TPU_INFO = "tpu-info"
    TPU_TOP = "tpu-top"
    WANDB = "wandb"
    ML_DIAGNOSTICS = "ml-diagnostics"
    DATADOG = "datadog"
    SDK = "libtpu-sdk"


@dataclass(frozen=True)
class Collector:
    kind: Kind
    pid: int
    name: str
    cgroup: str = ""
    # It was started with the gateway's address.
    guarded: bool = False
    holds_chips: bool = False


@dataclass(frozen=True)
class Scan:
    collectors: tuple[Collector, ...]
    # False if some process was hidden from us, so that finding none proves nothing.
    complete: bool


_PROGRAMS = {
    "tpu-info": Kind.TPU_INFO,
    "tpu_info": Kind.TPU_INFO,
    "tpu-top": Kind.TPU_TOP,
    "tpu_top": Kind.TPU_TOP,
    "wandb-symon": Kind.WANDB,
}
# For the programs that run another: their options that take a value.
_RUNNERS = {"python": ("-W", "-X"), "watch": ("-n", "--interval", "-q", "--equexit")}


def program(arguments: Sequence[str]) -> str:
    """What a command line runs, looking through python and watch. A mere mention does not count."""
    if not arguments:
        return ""
    name = arguments[0].rpartition("/")[2]
    runner = re.sub(r"[\d.]+$", "", name)
    if runner not in _RUNNERS:
        return name
    # watch takes its command as one word or as many.
    words = iter(" ".join(arguments[1:]).split() if runner == "watch" else arguments[1:])
    for word in words:
        if word in _RUNNERS[runner]:
            next(words, None)
        elif runner == "python" and word in ("-c", "-m"):
            return next(words, "").partition(".")[0] if word == "-m" else name
        elif not word.startswith("-"):
            return word.rpartition("/")[2]
    return name


def known_poller(name: str, arguments: Sequence[str]) -> Kind | None:
    return _PROGRAMS.get(name) or _PROGRAMS.get(program(arguments))


def is_gateway(address: str, gateway: str | None) -> bool:
    """A client sees the socket's folder, or the node, under a name of its own. So the ends are compared."""
    if not gateway or address.startswith("unix:") != gateway.startswith("unix:"):
        return False
    if not gateway.startswith("unix:"):
        return address.rpartition(":")[2] == gateway.rpartition(":")[2]
    # The real agent's socket has that name, so then the folder must match too.
    depth = 2 if gateway.endswith("/vbar.sock") else 1
    return address.split("/")[-depth:] == gateway.split("/")[-depth:]
