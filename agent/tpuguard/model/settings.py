"""Everything that the sensor and the exporter can be told, with its defaults."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tpuguard.model.state import Policy

CAPACITY_TYPES = ("on-demand", "reserved", "spot", "preemptible", "flex-start")
# The namespace that the docs install the chart in.
USUAL_NAMESPACE = "tpuguard"

VBAR_PORT = 8353
VBAR_SOCKET = "tpu-plugin/vbar.sock"
RUNTIME_PORTS = range(8431, 8439)
RUNTIME_PORTS_VARIABLE = "TPU_RUNTIME_METRICS_PORTS"
MAX_RUNTIME_PORTS = 16


def runtime_ports(variable: str) -> tuple[int, ...]:
    """The ports in a job's TPU_RUNTIME_METRICS_PORTS. What is not a port is passed over."""
    words = (word.strip() for word in variable[:1024].split(","))
    ports = (int(word) for word in words if word.isascii() and word.isdecimal())
    return tuple(dict.fromkeys(port for port in ports if 0 < port < 2**16))[:MAX_RUNTIME_PORTS]


def label_name(key: str) -> str:
    """The metric label for a pod's label, as kube-state-metrics would name it."""
    return "label_" + re.sub(r"[^a-zA-Z0-9]", "_", key)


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
    plugin_url: str | None = None
    gateway_address: str | None = None
    gateway_listen: Endpoint | None = None
    job_listen: Endpoint | None = None
    node_name: str | None = None
    no_kubernetes: bool = False
    kubeconfig: Path | None = None
    zone: str | None = None
    capacity_type: str | None = None
    holders: str = "procfs"
    pod_labels: tuple[str, ...] = ()
    no_events: bool = False
    pod_event_namespaces: tuple[str, ...] = ()
    node_condition: bool = False
    host_condition: bool = False
    bad_link_score: int = 1
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    pci_ids: tuple[tuple[int, int], ...] = ()
    fake_script: tuple[str, ...] = ("ok",)
    log_format: str = "auto"

    @property
    def policy(self) -> Policy:
        return Policy(
            self.interval, self.settle, self.allow_idle_reads, self.observe_only, self.vbar_memory_ratio
        )
