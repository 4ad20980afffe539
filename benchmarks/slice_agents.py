"""One process that answers as thousands of agents, each at its own address, with a real agent's documents."""

import asyncio
import contextlib
import json
import tempfile
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks import slice_job as job
from benchmarks.virtual import DirectBackend, VirtualTime
from tpuguard.kube.pod_events import pod_events
from tpuguard.model.events import Kind
from tpuguard.model.job import JOBSET
from tpuguard.model.settings import Settings
from tpuguard.run import Agent
from tpuguard.sim import replies
from tpuguard.sim.host import SimHost
from tpuguard.sim.vbar import SimVbar

PORT = Settings.listen.port


def _documents() -> tuple[bytes, list[dict[str, Any]]]:
    """The /status and the events of a host whose job has been restarted a few times."""
    events: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        clock, host = VirtualTime(), SimHost(Path(folder))
        host.start_vbar_agent()
        reply = replies.host_metrics(4).SerializeToString()
        backend = DirectBackend(SimVbar(host.journal, reply, clock=clock.now, sleep=clock.sleep))
        agent = Agent(Settings(host_root=Path(folder)), lambda _: None, clock=clock.now, backend=backend)
        with contextlib.closing(agent):
            clock.start(iter(agent.step, None))
            clock.sleep(job.PAUSE)
            routes, seen = agent.exporter.routes, 0
            for attempt in range(job.RESTARTS + 1):
                clock.play(host.open(process := host.new_job()))
                clock.sleep(job.RUN)
                if attempt < job.RESTARTS:
                    clock.play(host.close(process))
                    clock.sleep(job.PAUSE)
                history = json.loads(routes("/history", {}).body)["events"]
                events += _in_a_pod(history[seen:], attempt)
                seen = len(history)
            return routes("/status", {}).body, events


def _in_a_pod(events: list[dict[str, Any]], attempt: int) -> list[dict[str, Any]]:
    """One attempt's events, with the times and the pod that the API server has for it."""
    pod, offset, dated = job.pod_name(0, attempt), 1, []
    names = {
        "namespace": job.NAMESPACE,
        "job_kind": JOBSET,
        "job_name": job.NAME,
        "jobset": job.NAME,
        "pod": pod,
    }
    for event in events:
        offset = job.RUN if event["kind"] == Kind.JOB_END else offset
        own = json.loads(json.dumps(event).replace("python3", f"{job.NAMESPACE}/{pod}"))
        own |= names if event["kind"] in (Kind.JOB_START, Kind.JOB_END) else {}
        dated.append(own | {"time": job.start_of(attempt).timestamp() + offset})
    dated += (
        {k: v for k, v in vars(e).items() if v is not None} for e in pod_events(job.pod(0, "", attempt))
    )
    dated.sort(key=lambda event: event["time"])
    return [each | {"time": datetime.fromtimestamp(each["time"], UTC).isoformat()} for each in dated]


@dataclass
class Agents:
    """The agents at `silent` never answer, and the one at `crashed` remembers a crash."""

    addresses: Sequence[str]
    silent: Set[str]
    crashed: str

    def __post_init__(self) -> None:
        self._status, events = _documents()
        self._numbers = {address: number for number, address in enumerate(self.addresses)}
        crash = {"time": datetime.now(UTC).isoformat(), "kind": Kind.VBAR_AGENT_CRASH, "subject": ""}
        crash["message"] = "vbar_control_agent crashed."
        self._events = {False: json.dumps(events), True: json.dumps([*events, crash])}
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
        # The events are the first host's, and each host has pods of its own.
        events = self._events[address == self.crashed].replace(job.stem(0), job.stem(self._numbers[address]))
        now = datetime.now(UTC).isoformat()
        return f'{{"version": 1, "time": "{now}", "incomplete": [], "events": {events}}}'.encode()
