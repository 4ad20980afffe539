"""What a flood is made of. Each client is a process that runs while its switch is on."""

import contextlib
import itertools
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator

from benchmarks import real_host
from benchmarks.processes import get
from tpuguard.exporter.jobs.client import MAX_POINTS
from tpuguard.model.samples import ReadError
from tpuguard.sim import replies
from tpuguard.sim.server import SimServer, runtime_methods
from tpuguard.wire import GET_HOST_METRICS, GET_RUNTIME_METRIC, channel
from tpuguard.wire.runtime_pb2 import Family, Point, Reply

GATEWAY = "127.0.0.1:10432"
CALLERS = 4
QUIET_REPLY_SECONDS = 0.1
_SPAWN = multiprocessing.get_context("spawn")


class Load:
    """`done` counts the answers that its process has got or given while `on` was set."""

    def __init__(self, stack: contextlib.ExitStack, work: "Callable[[Load], None]") -> None:
        self.on = _SPAWN.Event()
        self.done = _SPAWN.Value("q")
        self.ready = _SPAWN.Event()
        process = _SPAWN.Process(target=_in_own_session, args=(work, self))
        process.start()
        stack.callback(process.kill)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self.on.set()
        yield
        self.on.clear()

    def count(self) -> None:
        with self.done.get_lock():
            self.done.value += 1

    def repeat(self, action: Callable[[], object], threads: int) -> None:
        def loop() -> None:
            while self.on.wait():
                with contextlib.suppress(OSError, ReadError):
                    action()
                    self.count()

        for _ in range(threads - 1):
            threading.Thread(target=loop).start()
        self.ready.set()
        loop()


def _in_own_session(work: Callable[[Load], None], load: Load) -> None:
    os.setsid()
    work(load)


def scrape(load: Load) -> None:
    load.repeat(lambda: get(real_host.AGENT), CALLERS)


def call_gateway(load: Load) -> None:
    connection = channel.open_channel(GATEWAY)
    load.repeat(lambda: channel.call(connection, GET_HOST_METRICS, b"", 5), CALLERS)


def spin(load: Load) -> None:
    load.repeat(lambda: sum(range(100_000)), 1)


def answer_oddly(load: Load) -> None:
    """The job's metrics port. Its ordinary answers are slow, or at this pace they too would be a flood."""
    ordinary = runtime_methods(replies.runtime_metrics(4))[GET_RUNTIME_METRIC]
    point = next(iter(replies.runtime_metrics(4).values())).family.points[0]
    # The most points that are allowed, the most that fit in a reply, and a reply that is too long.
    lists = ([point] * MAX_POINTS, [Point()] * (channel.MAX_REPLY_BYTES // 2 - 8), [Point()] * 500_000)
    odd = itertools.cycle([Reply(family=Family(points=points)).SerializeToString() for points in lists])

    def answer(request: bytes) -> bytes:
        if not load.on.wait(QUIET_REPLY_SECONDS):
            return ordinary(request)
        load.count()
        return next(odd)

    _server = SimServer(real_host.RUNTIME, {GET_RUNTIME_METRIC: answer})
    load.ready.set()
    while True:
        time.sleep(60)
