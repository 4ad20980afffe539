"""GetHostMetrics for other collectors, answered from the snapshot. Nothing here can reach vBAR."""

import asyncio
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import grpc

from tpuguard.exporter.gateway import GatewayOutcome, GatewayState
from tpuguard.exporter.gateway.front import Front
from tpuguard.exporter.gateway.reply import reply, why_none
from tpuguard.exporter.gateway.unix_socket import claimed
from tpuguard.exporter.http import listen
from tpuguard.exporter.shares import Budgets, connection_limit
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.collectors import ADDRESS_VARIABLE
from tpuguard.model.latest import Clock
from tpuguard.model.settings import Settings
from tpuguard.process.errors import SetupError
from tpuguard.wire import GET_HOST_METRICS, JOB_METHODS

CALLS_PER_SECOND = 1000
BURST = 200
REQUEST_TIMEOUT = 1.0
MAX_REQUEST_BYTES = 4096
MAX_CALLS = 256
MAX_CONNECTIONS = 128

_OPTIONS = {
    "grpc.so_reuseport": 0,
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    # No compression, which would let a small message grow.
    "grpc.compression_enabled_algorithms_bitset": 1,
    # gRPC buffers each open stream before we see it, so these three and MAX_CONNECTIONS bound our memory.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": MAX_REQUEST_BYTES + 100,
    "grpc.max_concurrent_streams": 2,
    "grpc.server_handshake_timeout_ms": 2000,
    "grpc.max_connection_idle_ms": 10_000,
    # Calls that wait for Python are refused past this, in C and without the GIL.
    "grpc.server.max_pending_requests": MAX_CALLS,
    "grpc.server.max_pending_requests_hard_limit": MAX_CALLS,
}
_JOB_MISTAKE = (
    "This is tpuguard's metrics gateway, and a TPU job needs the real vBAR agent. "
    f"{ADDRESS_VARIABLE} points here: set it for the collector's process only, never for the job or its pod."
)


class _RefusedError(Exception):
    def __init__(self, outcome: GatewayOutcome, code: grpc.StatusCode, text: str) -> None:
        super().__init__(text)
        self.outcome = outcome
        self.code = code


class Gateway:
    """It serves an address for the node's own collectors, a TCP port for jobs, or both.

    All is served on one asyncio thread, so that clients which stall cannot use up a pool.
    """

    def __init__(self, settings: Settings, snapshot: Callable[[], Snapshot], clock: Clock) -> None:
        self._settings = settings
        self._snapshot = snapshot
        self._clock = clock
        self._tally = _Tally()
        self._servers: list[grpc.aio.Server] = []
        self._front: Future[None] | None = None
        # As they are served, so with a port of 0 filled in once it has started.
        self._addresses = tuple(
            str(each) for each in (settings.gateway_address, settings.gateway_listen) if each
        )

    @property
    def state(self) -> GatewayState:
        return GatewayState(self._addresses, dict(self._tally.requests), self._tally.job_called_at)

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True).start()
        if address := self._settings.gateway_address:
            with claimed(address):
                asyncio.run_coroutine_threadsafe(self._listen(address), self._loop).result()
        if endpoint := self._settings.gateway_listen:
            listener, name = listen(endpoint, "--gateway-listen"), f"tpuguard-{uuid.uuid4()}"
            self._addresses = (*self._addresses[:-1], str(endpoint._replace(port=listener.getsockname()[1])))
            asyncio.run_coroutine_threadsafe(self._listen(f"unix-abstract:{name}"), self._loop).result()
            front = Front(listener, f"\0{name}", self._clock)
            self._front = asyncio.run_coroutine_threadsafe(front.serve(), self._loop)

    def close(self) -> None:
        if self._front:
            self._front.cancel()
        for server in self._servers:
            asyncio.run_coroutine_threadsafe(server.stop(None), self._loop).result()

    async def _listen(self, address: str) -> None:
        """Each has its own limits, so that a flood on one leaves the other's clients alone."""
        options = [
            *_OPTIONS.items(),
            ("grpc.max_allowed_incoming_connections", connection_limit(MAX_CONNECTIONS)),
        ]
        handler = _Handler(self._tally, self._snapshot, self._clock)
        server = grpc.aio.server(handlers=[handler], options=options, maximum_concurrent_rpcs=MAX_CALLS)
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise SetupError(
                f"cannot listen on --gateway-address {address}. It is in use, or not this host's."
            ) from None
        await server.start()
        self._servers.append(server)


@dataclass
class _Tally:
    requests: dict[GatewayOutcome, int] = field(default_factory=lambda: dict.fromkeys(GatewayOutcome, 0))
    job_called_at: float | None = None


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, tally: _Tally, snapshot: Callable[[], Snapshot], clock: Clock) -> None:
        self._tally = tally
        self._snapshot = snapshot
        self._clock = clock
        # Clients of a unix socket have no address, so all share one budget. Its last call may overdraw it.
        self._budget = Budgets(CALLS_PER_SECOND, BURST - 0.5, clock)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        async def handle(_requests: object, context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
            try:
                answer = await self._answer(handler_call_details.method, context)
            except _RefusedError as refusal:
                self._tally.requests[refusal.outcome] += 1
                await context.abort(refusal.code, str(refusal))
            self._tally.requests[GatewayOutcome.OK] += 1
            return answer

        # As a stream, so that we decide how long to wait for the request.
        return grpc.stream_unary_rpc_method_handler(handle)

    async def _answer(self, method: str, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        self._spend_allowance()
        if method in JOB_METHODS:
            self._tally.job_called_at = self._clock()
            raise _RefusedError(GatewayOutcome.JOB_METHOD, grpc.StatusCode.FAILED_PRECONDITION, _JOB_MISTAKE)
        if method != GET_HOST_METRICS:
            text = "tpuguard's gateway serves only GetHostMetrics."
            raise _RefusedError(GatewayOutcome.BAD_REQUEST, grpc.StatusCode.UNIMPLEMENTED, text)
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                request = await context.read()
        except TimeoutError:
            request = None
        if not isinstance(request, bytes):
            text = f"Send one request of at most {MAX_REQUEST_BYTES} bytes within {REQUEST_TIMEOUT:g}s."
            raise _RefusedError(GatewayOutcome.BAD_REQUEST, grpc.StatusCode.INVALID_ARGUMENT, text)
        snapshot = self._snapshot()
        if answer := reply(snapshot):
            return answer
        text = f"tpuguard has no fresh reading: {why_none(snapshot)}."
        raise _RefusedError(GatewayOutcome.UNAVAILABLE, grpc.StatusCode.UNAVAILABLE, text)

    def _spend_allowance(self) -> None:
        if not self._budget.wait(""):
            self._budget.spend("", 1)
            return
        # Blocks this thread on purpose: a flood must leave the GIL to the loop.
        time.sleep(1 / CALLS_PER_SECOND)
        text = f"tpuguard's gateway answers at most {CALLS_PER_SECOND} calls a second."
        raise _RefusedError(GatewayOutcome.THROTTLED, grpc.StatusCode.RESOURCE_EXHAUSTED, text)
