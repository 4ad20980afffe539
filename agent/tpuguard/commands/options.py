"""The flags of `run`, `sensor` and `exporter`, each of which is also a TPUGUARD_ variable."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tpuguard.commands.near_misses import refuse_near_misses
from tpuguard.commands.types import (
    ADDRESS,
    DURATION,
    ENDPOINT,
    FILE,
    HOST,
    PCI_IDS,
    URL,
    Parsed,
    matching,
    share,
)
from tpuguard.model.settings import CAPACITY_TYPES, VBAR_PORT, VBAR_SOCKET, Settings, label_name
from tpuguard.process.errors import SetupError
from tpuguard.sensor.backends import BACKENDS
from tpuguard.sensor.backends.fake import STEPS

FLOOR = 10.0
LOWEST_INTERVAL = 0.01


def _option(flag: str, description: str, *names: str, **details: Any) -> click.Option:
    variable = "TPUGUARD_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.Option([flag, *names], help=description, envvar=variable, show_envvar=True, **details)


def _script(text: str) -> tuple[str, ...]:
    steps = tuple(step.strip() for step in text.split(","))
    for step in set(steps) - set(STEPS):
        float(step)
    return steps


OPTIONS = (
    _option(
        "--host-root",
        "The folder that holds the host's sys and proc.",
        type=click.Path(exists=True, file_okay=False, readable=False, path_type=Path),
        default="/",
    ),
    _option(
        "--backend",
        "Where host metrics come from.",
        type=click.Choice(list(BACKENDS)),
        default="vbar",
    ),
    _option(
        "--listen", "The address for HTTP. No host means all.", type=ENDPOINT, default=str(Settings.listen)
    ),
    _option(
        "--interval",
        "The least time from the end of one read to the start of the next.",
        type=DURATION,
        default=f"{Settings.interval:g}s",
    ),
    _option(
        "--settle",
        "How long the host must be unchanged before a read.",
        type=DURATION,
        default=f"{Settings.settle:g}s",
    ),
    _option(
        "--allow-fast-polling", "Allow an interval or settle time under 10s. For test nodes.", is_flag=True
    ),
    _option("--allow-idle-reads", "Also read idle and partly used hosts, which is less safe.", is_flag=True),
    _option("--observe-only", "Make no read, and count those that would have been made.", is_flag=True),
    _option(
        "--vbar-address",
        "The vBAR agent. Without it: GKE's socket if that exists, else port 8353 at --host-ip.",
        type=ADDRESS,
    ),
    _option("--host-ip", "The node's own address.", type=HOST, default=Settings.host_ip),
    _option(
        "--vbar-memory-ratio",
        "Do not read while the vBAR agent's anonymous memory is above this share of its limit.",
        type=Parsed("ratio", share, "a number above 0 and up to 1, such as 0.9"),
        default=Settings.vbar_memory_ratio,
    ),
    _option(
        "--runtime-address",
        "The job's metrics port. Without it: the ports that each job listens on for metrics.",
        type=ADDRESS,
    ),
    _option(
        "--runtime-histograms",
        "Also export the jobs' histograms and rarer counters: many series.",
        is_flag=True,
    ),
    _option("--plugin-url", "The device plugin's page. Without it: port 2112 at --host-ip.", type=URL),
    _option(
        "--gateway-address",
        "Serve GetHostMetrics here, to other collectors, with no vBAR read.",
        type=ADDRESS,
    ),
    _option(
        "--gateway-listen",
        "Serve the gateway on this TCP port too, with a fair share for each client address.",
        type=ENDPOINT,
    ),
    _option("--job-listen", "Serve /sdk alone here, in plain HTTP, for tpuguard-job.", type=ENDPOINT),
    _option(
        "--node-name",
        "This node's name in Kubernetes. Without it the agent runs without Kubernetes.",
        type=Parsed(
            "name", matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"), "a Node's name, such as node-1"
        ),
    ),
    _option("--no-kubernetes", "Never use the Kubernetes API.", is_flag=True),
    _option("--kubeconfig", "How to reach the API. Without it: the pod's service account.", type=FILE),
    _option(
        "--zone",
        "The zone on tpu_node_info. Without it: the Node's label, if any.",
        type=Parsed("zone", matching(r"[a-z]+(-[a-z0-9]+){2,3}"), "a zone, such as us-central1-f"),
    ),
    _option(
        "--capacity-type",
        "The capacity_type on tpu_node_info. Without it: from the Node's labels, if any.",
        type=click.Choice(CAPACITY_TYPES),
    ),
    _option(
        "--holders",
        "With pods, running TPU containers stand in for the holders. That needs no procfs, and is less safe.",
        type=click.Choice(["procfs", "pods"]),
        default="procfs",
    ),
    _option(
        "--pod-label",
        "Add this pod label to tpu_workload_info and chip time, as label_<key>. May be repeated.",
        "pod_labels",
        type=Parsed(
            "key", matching(r"([\w.-]+/)?[\w.-]+"), "a label's key, such as kueue.x-k8s.io/queue-name"
        ),
        multiple=True,
    ),
    _option("--no-events", "Write no Events on the Node.", is_flag=True),
    _option(
        "--pod-event-namespace",
        "In this namespace, tell an unguarded collector's pod with an Event. May be repeated.",
        "pod_event_namespaces",
        type=Parsed("namespace", matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"), "a namespace, such as ml"),
        multiple=True,
    ),
    _option("--node-condition", "Keep the condition VbarAgentUnhealthy on the Node.", is_flag=True),
    _option(
        "--bad-link-score",
        "The health score from which a link between chips raises IciLinkUnhealthy. 11 means never.",
        type=click.IntRange(1, 11),
        default=Settings.bad_link_score,
    ),
    _option("--host-condition", "Keep the condition TPUHostUnhealthy on the Node.", is_flag=True),
    _option("--tls-cert-file", "Serve HTTPS with this PEM certificate, reloaded when it changes.", type=FILE),
    _option("--tls-key-file", "The certificate's key.", type=FILE),
    _option(
        "--pci-id", "Treat this device as a TPU too. May be repeated.", "pci_ids", type=PCI_IDS, multiple=True
    ),
    _option(
        "--fake-script",
        "What the fake backend plays, in a loop: outcomes and TensorCore percentages, as in 80,5,checksum.",
        type=Parsed("steps", _script, f"a list of numbers and {', '.join(STEPS)}, with commas between"),
        default="ok",
    ),
    _option(
        "--log-format",
        "With auto: text on a terminal, else JSON.",
        type=click.Choice(["auto", "json", "text"]),
        default="auto",
    ),
)


STATE_DIR = _option(
    "--state-dir",
    "The folder through which the sensor and the exporter talk. Each writes only its own subfolder.",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
)
FLAGS_OF_BOTH = ("--observe-only", "--host-ip", "--log-format")
SENSOR_FLAGS = (
    *("--host-root", "--holders", "--pci-id"),
    *("--backend", "--vbar-address", "--plugin-url", "--fake-script"),
    *("--interval", "--settle", "--allow-fast-polling", "--allow-idle-reads", "--vbar-memory-ratio"),
)
EXPORTER_FLAGS = tuple(o.opts[0] for o in OPTIONS if o.opts[0] not in (*FLAGS_OF_BOTH, *SENSOR_FLAGS))


class Half(click.Command):
    """The command of one half. It ignores the other's variables, so that one file can set both."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name not in (*SENSOR_FLAGS, *EXPORTER_FLAGS):
                raise
            other = "sensor" if error.option_name in SENSOR_FLAGS else "exporter"
            raise SetupError(
                f"{error.option_name} is a flag of `tpuguard {other}`, not of the {self.name}. "
                "Pass it there. The chart's extraArgs sends each flag to its half."
            ) from None


def pick(*flags: str) -> list[click.Parameter]:
    return [option for option in OPTIONS if option.opts[0] in flags]


def to_settings(
    *, allow_fast_polling: bool = False, pci_ids: Sequence[tuple[tuple[int, int], ...]] = (), **values: Any
) -> Settings:
    refuse_near_misses(os.environ, {str(option.envvar) for option in (*OPTIONS, STATE_DIR)})
    settings = Settings(pci_ids=tuple(pci_id for group in pci_ids for pci_id in group), **values)
    for name, seconds in (("interval", settings.interval), ("settle", settings.settle)):
        if seconds < FLOOR and not allow_fast_polling:
            raise SetupError(
                f"--{name} (TPUGUARD_{name.upper()}) {seconds:g}s is below the {FLOOR:g}s floor: "
                f"reading this soon can crash vbar_control_agent. Use {FLOOR:g}s or more, "
                "or pass --allow-fast-polling on a test node."
            )
    if settings.interval < LOWEST_INTERVAL:
        raise SetupError(f"--interval {settings.interval:g}s is too short. Use {LOWEST_INTERVAL:g}s or more.")
    # The sensor alone has no --node-name, since its exporter asks the API for it.
    lacks_api = "node_name" in values and (settings.no_kubernetes or not settings.node_name)
    if settings.holders == "pods" and lacks_api:
        raise SetupError("--holders pods needs the API: set --node-name, and leave out --no-kubernetes.")
    _refuse_contradictions(settings)
    return settings


def _refuse_contradictions(settings: Settings) -> None:
    if settings.kubeconfig and not settings.no_kubernetes and not settings.node_name:
        raise SetupError("--kubeconfig needs --node-name, to know which node's pods to watch.")
    served = {
        "--gateway-address": settings.gateway_address,
        "--gateway-listen": settings.gateway_listen,
        "--job-listen": settings.job_listen,
    }
    for flag, address in ((flag, str(value)) for flag, value in served.items() if value):
        if address == settings.vbar_address or address.endswith((f":{VBAR_PORT}", VBAR_SOCKET)):
            raise SetupError(
                f"{flag} {address} is the vBAR agent's, and jobs would fail to start. Name another."
            )
    if bool(settings.tls_cert_file) != bool(settings.tls_key_file):
        raise SetupError("--tls-cert-file and --tls-key-file go together. Give both or neither.")
    if len({label_name(key) for key in settings.pod_labels}) < len(set(settings.pod_labels)):
        raise SetupError("two --pod-label keys differ only in punctuation, and would be one label. Drop one.")
