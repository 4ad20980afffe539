"""The real command under 200 slow or idle clients, a blocked stdout and a SIGSTOP, while jobs crash."""

import contextlib
import itertools
import json
import os
import signal
import socket
import time
from pathlib import Path
from typing import Any

from benchmarks.processes import TPUGUARD, during_a_read, get, start, until
from tpuguard.sim.host import SimHost
from tpuguard.sim.node import SimNode, play

INTERVAL = 0.2
CLIENTS = 200


def _full_pipe(stack: contextlib.ExitStack) -> int:
    read_end, write_end = os.pipe()
    for end in (read_end, write_end):
        stack.callback(os.close, end)
    os.set_blocking(write_end, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(write_end, bytes(4096))
    os.set_blocking(write_end, True)
    return write_end


def _crowd(stack: contextlib.ExitStack, port: int) -> None:
    """They send nothing, half a request, or a whole one whose answer they never read."""
    for number in range(CLIENTS):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        client.sendall((b"", b"GET /metrics HTTP/1.1\r\nHo", b"GET /metrics HTTP/1.0\r\n\r\n")[number % 3])


def run(root: Path, stopped_seconds: float) -> dict[str, bool]:
    with contextlib.ExitStack() as stack:
        host = SimHost(root)
        node = stack.enter_context(contextlib.closing(SimNode(host, 4)))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        addresses = (
            "--vbar-address",
            node.vbar_server.address,
            "--runtime-address",
            node.runtime_server.address,
        )
        pace = (
            f"--interval={INTERVAL}s",
            "--settle=1s",
            "--allow-fast-polling",
            f"--listen=127.0.0.1:{port}",
        )
        agent = start(
            stack, *TPUGUARD, "run", "--host-root", root, *addresses, *pace, stdout=_full_pipe(stack)
        )
        url, probes = f"http://127.0.0.1:{port}", []

        def status() -> Any:
            return json.loads(get(f"{url}/status"))

        def busy() -> bool:
            return any(sample["value"] == 0.7916 for sample in status()["samples"])

        until(status)
        for stop in (False, True, False):
            with contextlib.ExitStack() as clients:
                _crowd(clients, port)
                play(host.open(job := host.new_job()))
                until(busy)
                probes += [get(f"{url}/healthz"), get(f"{url}/readyz")]
                if stop:
                    # At any other time a read may be on its way out, and such a one cannot be called back.
                    during_a_read(node, lambda: agent.send_signal(signal.SIGSTOP))
                play(host.crash(job))
                if stop:
                    time.sleep(stopped_seconds)
                    reset = host.reset()
                    next(reset)
                    agent.send_signal(signal.SIGCONT)
                    stale = busy()
                    time.sleep(2 * INTERVAL)
                    play(reset)
        reads = host.journal.reads()
        agent.terminate()
        return {
            "No read starts in a reset": not any(read.started_in_reset for read in reads),
            "Reads are an interval apart": all(
                b.started - a.ended >= INTERVAL for a, b in itertools.pairwise(reads)
            ),
            "The first answer after SIGCONT has no old value": not stale,
            "Probes pass, and metrics return for each job": probes == ["ok\n"] * 6,
            "SIGTERM ends it cleanly": agent.wait(10) == 0,
        }
