"""One process that answers as thousands of agents, each at its own address, with a real agent's documents."""

import asyncio
import contextlib
import json
import tempfile
from collections.abc import Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tpuguard.model.settings import Settings
from tpuguard.run import Agent
from tpuguard.sim import replies
from tpuguard.sim.host import SimHost
from tpuguard.sim.vbar import SimVbar
from tpuguard.sim.virtual import DirectBackend, VirtualTime

PORT = Settings.listen.port
RESTARTS = 5


def _documents() -> tuple[bytes, list[dict[str, Any]]]:
    """The /status and the events of a host whose job has been restarted a few times."""
    with tempfile.TemporaryDirectory() as folder:
        clock, host = VirtualTime(), SimHost(Path(folder))
        host.start_vbar_agent()
        reply = replies.host_metrics(4).SerializeToString()
        backend = DirectBackend(SimVbar(host.journal, reply, clock=clock.now, sleep=clock.sleep))
        agent = Agent(Settings(host_root=Path(folder)), lambda _: None, clock=clock.now, backend=backend)
        with contextlib.closing(agent):
            clock.start(iter(agent.step, None))
            for restart in range(RESTARTS + 1):
                clock.play(host.open(job := host.new_job()))
                clock.sleep(100)
                if restart < RESTARTS:
                    clock.play(host.close(job))
                    clock.sleep(5)
            routes = agent.exporter.routes
            return routes("/status", {}).body, json.loads(routes("/history", {}).body)["events"]


@dataclass
class Agents:
    """The agents at `silent` never answer, and the one at `crashed` remembers a crash."""

    silent: Set[str]
    crashed: str

    def __post_init__(self) -> None:
        self._status, events = _documents()
        began = datetime.now(UTC) - timedelta(seconds=10 * len(events))
        timed = [e | {"time": (began + timedelta(seconds=10 * n)).isoformat()} for n, e in enumerate(events)]
        crash = timed[-1] | {"kind": "vbar_agent_crash", "message": "vbar_control_agent crashed."}
        self._events = {False: json.dumps(timed), True: json.dumps([*timed, crash])}
        self.event_count, self.status_bytes = len(events), len(self._status)

    async def serve(self) -> None:
        server = await asyncio.start_server(self._answer, "0.0.0.0", PORT, backlog=1024)
        await server.serve_forever()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address = writer.get_extra_info("sockname")[0]
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            request = await reader.readuntil(b"\r\n\r\n")
            if address in self.silent:
                await reader.read()
                return
            body = self._status if b"/status" in request.partition(b"\r")[0] else self._history(address)
            writer.write(
                b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            await writer.drain()

    def _history(self, address: str) -> bytes:
        # As in a real slice, each host's job has a name of its own.
        events = self._events[address == self.crashed].replace("python3", f"ml/llama-{address}")
        now = datetime.now(UTC).isoformat()
        return f'{{"version": 1, "time": "{now}", "incomplete": [], "events": {events}}}'.encode()
