"""Settings -> a wired, running agent."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tpuguard import __version__
from tpuguard.alerts import book, gate_news
from tpuguard.backends import Backend
from tpuguard.backends.fake import FakeBackend
from tpuguard.backends.libtpu import LibtpuBackend
from tpuguard.backends.vbar import VbarBackend
from tpuguard.background import repeat
from tpuguard.host.chips import Chips
from tpuguard.host.holders import ProcfsHolders
from tpuguard.host.lock import NodeLock
from tpuguard.host.looks import Host
from tpuguard.host.procfs import Procfs
from tpuguard.host.vbar_agent import VbarAgentWatch
from tpuguard.loop import Loop, on_a_worker
from tpuguard.model import Clock, Notice, Severity
from tpuguard.outputs import prometheus
from tpuguard.outputs.http import HttpServer, listen
from tpuguard.outputs.routes import Routes
from tpuguard.outputs.status import status
from tpuguard.settings import Endpoint, Settings
from tpuguard.snapshot import Snapshot, Sources, assemble
from tpuguard.workload.runtime_source import RuntimeSource


def boot_time() -> float:
    # Unlike the wall clock it never jumps, and unlike the monotonic one it counts a suspension.
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Agent:
    """The parts, wired together. `running` gives them threads; a simulation calls `step` itself."""

    def __init__(
        self,
        settings: Settings,
        emit: Callable[[Notice], None],
        *,
        clock: Clock = boot_time,
        backend: Backend | None = None,
        spawn: Callable[[Callable[[], None]], None] = on_a_worker,
    ) -> None:
        self.settings = settings
        self._emit = emit
        self._clock = clock
        self._backend = backend or self._make_backend()
        root, interval = settings.host_root, settings.interval
        reads_vbar = self._backend.traits.touches_vbar and not settings.observe_only
        self._lock = NodeLock(root) if reads_vbar else None
        host = Host(
            clock,
            Chips(root, settings.pci_ids),
            ProcfsHolders(Procfs(root), interval),
            VbarAgentWatch(root, interval),
            self._lock,
        )
        self.loop = Loop(
            look=host.look, backend=self._backend, policy=settings.policy, clock=clock, spawn=spawn
        )
        self.runtime = RuntimeSource(settings, lambda: self.loop.ledger, clock)
        self.routes = Routes(prometheus.registry(self.snapshot), self.status, lambda: self.loop.stuck)
        self._book: book.Book = {}
        self._gate_news = gate_news.GateNews()
        self._faults: dict[str, str] = {}

    def snapshot(self) -> Snapshot:
        return assemble(self.loop.ledger, Sources(self.runtime.latest, dict(self._faults)), self._clock())

    def status(self) -> dict[str, Any]:
        return status(self.snapshot(), book.firing(self._book))

    def step(self) -> float:
        try:
            return self.loop.step()
        finally:
            self._report()

    def close(self) -> None:
        self.loop.stop()
        self._backend.close()
        if self._lock:
            self._lock.release()

    @contextlib.contextmanager
    def running(self) -> Iterator[Endpoint]:
        """Yields the address that it serves."""
        stop = threading.Event()
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            listener = listen(self.settings.listen)
            endpoint = Endpoint(*listener.getsockname()[:2])
            stack.callback(HttpServer(listener, self.routes).close)
            stack.callback(stop.set)
            self._announce(endpoint)
            repeat("loop", self.step, stop, self._note_fault)
            if self._backend.traits.touches_vbar:
                repeat("runtime", self.runtime.refresh, stop, self._note_fault)
            yield endpoint

    def _make_backend(self) -> Backend:
        backends: dict[str, Callable[[], Backend]] = {
            "vbar": lambda: VbarBackend(self.settings),
            "libtpu": lambda: LibtpuBackend(self.settings),
            "fake": lambda: FakeBackend(
                self.settings.fake_script, lambda: self.loop.ledger.gate.look.layout.chips
            ),
        }
        return backends[self.settings.backend]()

    def _report(self) -> None:
        snapshot = self.snapshot()
        self._gate_news, news = gate_news.update(self._gate_news, snapshot)
        self._book, alerts = book.update(self._book, snapshot)
        for notice in (*news, *alerts):
            self._emit(notice)

    def _note_fault(self, thread: str, error: str | None) -> None:
        if error:
            self._faults[thread] = error
        else:
            self._faults.pop(thread, None)

    def _announce(self, endpoint: Endpoint) -> None:
        settings = self.settings
        message = (
            f"tpuguard {__version__} serves {endpoint}. Backend {settings.backend}, "
            f"interval {settings.interval:g}s, settle {settings.settle:g}s, "
            f"{self.loop.ledger.gate.look.layout.chips} chips"
            f"{', observe-only' if settings.observe_only else ''}."
        )
        self._emit(Notice("Started", Severity.INFO, message))
