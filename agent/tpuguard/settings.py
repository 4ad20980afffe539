"""Everything that `tpuguard run` can be told, with its defaults."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tpuguard.model import Policy

RUNTIME_PORTS = range(8431, 8439)


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    host_root: Path = Path("/")
    backend: str = "vbar"
    listen: Endpoint = Endpoint("", 10431)  # noqa: RUF009
    interval: float = Policy.interval
    settle: float = Policy.settle
    allow_idle_reads: bool = False
    observe_only: bool = False
    vbar_address: str | None = None
    host_ip: str = "127.0.0.1"
    vbar_memory_ratio: float = Policy.vbar_memory_ratio
    runtime_address: str | None = None
    runtime_histograms: bool = False
    pci_ids: tuple[tuple[int, int], ...] = ()
    fake_script: tuple[str, ...] = ("ok",)
    log_format: str = "auto"

    @property
    def policy(self) -> Policy:
        return Policy(
            self.interval, self.settle, self.allow_idle_reads, self.observe_only, self.vbar_memory_ratio
        )

    @property
    def read_timeout(self) -> float:
        return min(5.0, max(1.0, self.interval))
