"""The simulator as three real processes, each of which can be a container.

Device nodes are FIFOs. The kernel releases one when it would release a real device: after the last
holder's memory has been freed. So real jobs, and their real deaths, drive the simulated resets.
"""

import contextlib
import ctypes
import http.server
import itertools
import os
import select
import threading
from collections.abc import Collection
from pathlib import Path

from google.protobuf.message import DecodeError

from tpuguard.model.settings import Endpoint
from tpuguard.model.signatures import CHECKSUM_ERROR, DEVICE_PLUGIN_NAMES, VBAR_AGENT_NAME
from tpuguard.process.errors import SetupError
from tpuguard.sensor.host.chips import PCI_DEVICES
from tpuguard.sim import replies
from tpuguard.sim.host import SimHost
from tpuguard.sim.journal import Journal
from tpuguard.sim.node import play
from tpuguard.sim.server import Method, SimServer, runtime_methods
from tpuguard.sim.tree import SimDevice
from tpuguard.sim.vbar import RefusedError, SimVbar
from tpuguard.wire import GET_HOST_METRICS, GET_RUNTIME_METRIC
from tpuguard.wire.runtime_pb2 import Reply, Request

_PR_SET_NAME = 15
_SEGFAULT_STATUS = 139
# Enough for a death to show some 25 ms before its reset.
JOB_MEMORY_BYTES = 256 * 2**20


def take_name(name: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode())


def follow_real_holders(host: SimHost) -> None:
    for device in host.devices:
        node = host.root / "dev" / device.node
        node.parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(node)
        node.chmod(0o666)
        threading.Thread(target=_follow, args=(host, device, node), daemon=True).start()


def _follow(host: SimHost, device: SimDevice, node: Path) -> None:
    while True:
        # This waits for a holder, and the poll for the last holder to let go.
        with node.open("wb") as pipe:
            play(host.power_up(device))
            released = select.poll()
            released.register(pipe, select.POLLERR)
            released.poll()
        play(host.power_down(device))


def run_host(
    host: SimHost, chips: int, plugin_address: Endpoint | None, page: bytes | None, stop: threading.Event
) -> None:
    """The kernel's side, and the device plugin's page and log."""
    take_name(DEVICE_PLUGIN_NAMES[0])
    (host.root / "sys/fs/cgroup").mkdir(parents=True, exist_ok=True)
    follow_real_holders(host)
    body = replies.plugin_page(chips).encode() if page is None else page

    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    if plugin_address:
        server = http.server.ThreadingHTTPServer(plugin_address, Page)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print("Simulating the host.", flush=True)
    while not stop.wait(0.2):
        if host.journal.fault == "plugin-checksum":
            host.journal.fault = ""
            print(f"metrics fetch failed for 0 deviceID with error: {CHECKSUM_ERROR}", flush=True)


def run_vbar(
    root: Path, chips: int, addresses: list[str], reply: bytes | None, stop: threading.Event
) -> None:
    take_name(VBAR_AGENT_NAME)
    journal = Journal(root)

    def crash() -> None:
        journal.fault = ""
        os._exit(_SEGFAULT_STATUS)

    vbar = SimVbar(
        journal, replies.host_metrics(chips).SerializeToString() if reply is None else reply, crash
    )
    with contextlib.ExitStack() as stack:
        for address in addresses:
            stack.callback(SimServer(address, {GET_HOST_METRICS: vbar.get_host_metrics}).close)
            if address.startswith("unix://"):
                # As on GKE, a client need not be root.
                Path(address.removeprefix("unix://")).chmod(0o666)
        print("Simulating the vBAR agent.", flush=True)
        stop.wait()


def _verbatim(reply: bytes) -> dict[str, Method]:
    """A runtime that knows one metric, and answers with exactly these bytes."""
    try:
        name = Reply.FromString(reply).family.name
    except DecodeError:
        raise SetupError("--reply is not a GetRuntimeMetric reply. Give the message's raw bytes.") from None

    def get(request: bytes) -> bytes:
        if Request.FromString(request).name != name:
            raise RefusedError("NOT_FOUND", f"only {name} was recorded")
        return reply

    return {GET_RUNTIME_METRIC: get}


def _chips_nodes(root: Path, chips: int) -> list[list[Path]]:
    """Each chip's device nodes, in PCI order. Empty until the host has made them all."""
    nodes = sorted((p for p in root.glob("dev/**/*") if p.is_fifo()), key=lambda p: (len(p.name), p.name))
    addresses = sorted(each.name for each in (root / PCI_DEVICES).glob("*") if (each / "driver").is_symlink())
    if len(nodes) < max(chips, len(addresses)):
        return []
    # A chip's devices differ only in the last digit of their addresses.
    by_chip = itertools.groupby(zip(addresses, nodes, strict=False), key=lambda pair: pair[0][:-1])
    return [[node for _, node in pairs] for _, pairs in by_chip]


def run_job(
    root: Path,
    chips: int,
    runtime_address: str | None,
    reply: bytes | None,
    stop: threading.Event,
    *,
    own_chips: Collection[int],
    duty_percent: float,
) -> None:
    """With `own_chips` it opens only those, and numbers them from 0 as an independent engine does."""
    if own_chips:
        answers = replies.runtime_metrics(len(own_chips), duty_percent, first_id=0)
    else:
        answers = replies.runtime_metrics(chips, duty_percent)
    methods = runtime_methods(answers) if reply is None else _verbatim(reply)
    memory = bytearray(b"x") * JOB_MEMORY_BYTES
    while not (by_chip := _chips_nodes(root, chips)):
        if stop.wait(0.1):
            return
    nodes = [node for chip, each in enumerate(by_chip) if chip in own_chips or not own_chips for node in each]
    # Left open, as a job's are when it dies.
    for node in nodes:
        os.open(node, os.O_RDONLY)
    _server = runtime_address and SimServer(runtime_address, methods)
    print(f"Holding {len(nodes)} devices and {len(memory) >> 20} MiB.", flush=True)
    stop.wait()
    os._exit(0)
