"""Many agents' real `Connection`s, as threads of one child process."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from tpuguard.exporter.cluster.connection import Connection
from tpuguard.kube import watch
from tpuguard.kube.cluster import Cluster
from tpuguard.model.settings import Settings
from tpuguard.process.background import Threads


def _then_wait(run: Callable[[], float], seconds: float) -> float:
    run()
    return seconds


def _serve(
    pipe: Pipe, kubeconfig: Path, nodes: Sequence[str], retry: float | None, watch_seconds: int | None
) -> None:
    if watch_seconds:
        watch.WATCH_SECONDS = (watch_seconds, watch_seconds)
    connections = [Connection(Settings(kubeconfig=kubeconfig), node, time.monotonic) for node in nodes]
    threads = Threads()
    for connection in connections:
        for run in (connection.pods.run, connection.nodes.run):
            work = run if retry is None else partial(_then_wait, run, retry)
            threads.start({"watch": work})
    while pipe.recv():
        if threads.faults.current:
            print(f"A watch failed: {threads.faults.current}", flush=True)
        pipe.send([connection.cluster() for connection in connections])


@contextlib.contextmanager
def agents(
    kubeconfig: Path, nodes: Sequence[str], *, retry: float | None = None, watch_seconds: int | None = None
) -> Iterator[Callable[[], list[Cluster]]]:
    """Yields a way to ask what each one knows. `retry` replaces every wait by a fixed one."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_serve, args=(theirs, kubeconfig, nodes, retry, watch_seconds)
    )

    def views() -> list[Cluster]:
        ours.send(True)
        return list(ours.recv())

    process.start()
    theirs.close()
    try:
        yield views
    finally:
        process.kill()
        process.join()
