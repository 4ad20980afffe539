"""Other programs that read TPU metrics: how to know them, and what to tell their owners."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

ADDRESS_VARIABLE = "VBAR_CONTROL_SERVICE_URL"
MAX_COLLECTORS = 128
# tpuguard-job keeps this descriptor open in a Python that it guards, and sets this variable for W&B's helper.
MARKER_LINK = "/memfd:tpuguard-job (deleted)"
MARKER_VARIABLE = "TPUGUARD_JOB_GUARDED"
WANDB_LIBRARY_VARIABLE, NO_LIBRARY = "WANDB_LIBTPU_PATH", "/proc/version"
# ML Diagnostics has two switches, this variable and the argument log_system_metrics, from these releases on.
SKIP_VARIABLE = "MLRUN_SKIP_LIBTPU"
SKIP_VARIABLE_SINCE, METRICS_ARGUMENT_SINCE = (1, 0, 4), (1, 0, 5)


class Kind(StrEnum):
    TPU_INFO = "tpu-info"
    TPU_TOP = "tpu-top"
    WANDB = "wandb"
    ML_DIAGNOSTICS = "ml-diagnostics"
    DATADOG = "datadog"
    SDK = "libtpu-sdk"


class Guard(StrEnum):
    """What keeps a collector from reading vBAR."""

    GATEWAY = "gateway"
    PACKAGE = "tpuguard-job"
    # The one that the admission policy sets, which leaves W&B with no library to read through.
    VARIABLE = "variable"


@dataclass(frozen=True)
class Collector:
    kind: Kind
    pid: int
    name: str
    cgroup: str = ""
    # The address of the vBAR agent that it was started with, if any.
    address: str = ""
    holds_chips: bool = False
    # What the process itself shows. Whether `address` is the gateway's is for the exporter to say.
    guard: Guard | None = None
    # The release of ML Diagnostics, on which the advice depends. It is empty if unknown.
    release: tuple[int, ...] = ()

    @property
    def known_to_poll(self) -> bool:
        """Of the others we know only that the SDK is loaded, as it is by Ray for its chips' coordinates."""
        return self.kind not in (Kind.SDK, Kind.ML_DIAGNOSTICS)

    def uses(self, gateway: str) -> bool:
        # Datadog's agent has its address built in.
        return self.kind is not Kind.DATADOG and is_gateway(self.address, gateway)


@dataclass(frozen=True)
class Scan:
    collectors: tuple[Collector, ...]
    # How many processes there are, and how many of them we may not see into.
    processes: int = 0
    hidden: int = 0
    # There were more collectors than MAX_COLLECTORS.
    capped: bool = False

    @property
    def complete(self) -> bool:
        """Whether a kind of collector that was not found is really absent."""
        return not self.hidden and not self.capped


_PROGRAMS = {
    "tpu-info": Kind.TPU_INFO,
    "tpu_info": Kind.TPU_INFO,
    "tpu-top": Kind.TPU_TOP,
    "tpu_top": Kind.TPU_TOP,
    # W&B's helper, in 0.26 to 0.30 and from 0.31. Its forerunner, gpu_stats, does not load libtpu.
    "wandb-xpu": Kind.WANDB,
    "wandb-symon": Kind.WANDB,
}
# Options of python and watch that take a value.
_PYTHON_VALUES = ("-W", "-X")
_WATCH_VALUES = ("-n", "--interval", "-q", "--equexit")


def programs(arguments: Sequence[str]) -> list[str]:
    """What a command line runs, looking through python and watch. A mere mention does not count."""
    name = _base_name(arguments[0]) if arguments else ""
    if name == "watch":
        # It hands its words to a shell.
        commands = re.split(r"[;&|]+", " ".join(arguments[1:]))
        plain = ([w for w in command.split() if w != "env" and "=" not in w] for command in commands)
        return [_base_name(_first_operand(words, _WATCH_VALUES)) for words in plain]
    if re.fullmatch(r"python[\d.]*", name) and "-c" not in arguments:
        return [_base_name(_first_operand(arguments[1:], _PYTHON_VALUES))]
    return [name]


def _first_operand(words: Sequence[str], take_values: tuple[str, ...]) -> str:
    pairs = zip(("", *words), words, strict=False)
    return next((word for before, word in pairs if before not in take_values and word[:1] != "-"), "")


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


def known_poller(name: str, arguments: Sequence[str]) -> Kind | None:
    # A module such as tpu_info.cli is known by its package.
    names = (name, *(program.removesuffix(".cli").removesuffix(".tputop") for program in programs(arguments)))
    return next((_PROGRAMS[each] for each in names if each in _PROGRAMS), None)


def inline_address(arguments: Sequence[str]) -> str:
    """As in: watch 'VBAR_CONTROL_SERVICE_URL=... tpu-info'."""
    match = re.search(rf"(?:^| ){ADDRESS_VARIABLE}=(\S+)", " ".join(arguments))
    return match[1] if match else ""


def is_gateway(address: str, gateway: str) -> bool:
    """A client sees the socket's folder, or the node, under a name of its own. So the ends are compared."""
    if address.startswith("unix:") != gateway.startswith("unix:"):
        return False
    if not gateway.startswith("unix:"):
        return address.rpartition(":")[2] == gateway.rpartition(":")[2]
    # The real agent's socket has that name, so then the folder must match too.
    depth = 2 if gateway.endswith("/vbar.sock") else 1
    return address.split("/")[-depth:] == gateway.split("/")[-depth:]
