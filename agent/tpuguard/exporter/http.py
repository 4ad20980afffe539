"""An HTTP server on one thread, on which slow and idle clients cannot crowd out a probe or a scrape."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

import h11

from tpuguard.exporter.shares import Budgets, connection_limit, make_room
from tpuguard.exporter.streams import Stream, TlsStream
from tpuguard.exporter.tls import Certificate
from tpuguard.model.settings import Endpoint
from tpuguard.process.errors import SetupError

MAX_CONNECTIONS = 256
# OpenSSL sets aside some 200 KiB for a client that announces a long handshake.
MAX_TLS_CONNECTIONS = 64
MAX_REQUEST_BYTES = 16 * 1024
# For the answers that clients have not yet taken, all together.
MAX_UNSENT_BYTES = 8 << 20
# The kernel's buffers count towards our memory too, and would grow to several MiB each.
SOCKET_BUFFERS = {socket.SO_SNDBUF: 128 * 1024, socket.SO_RCVBUF: MAX_REQUEST_BYTES}
ACCEPT_RETRY_SECONDS = 0.1
REFUSALS_A_TURN = 64
# For the whole exchange, so that sending a byte at a time gains nothing.
CONNECTION_TIMEOUT = 10.0


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()


Handler = Callable[[str, Mapping[str, str]], Response]


def listen(endpoint: Endpoint, flag: str = "--listen") -> socket.socket:
    """An empty host means every address, IPv6 too where the host has it."""
    try:
        if endpoint.host in ("", "::") and socket.has_dualstack_ipv6():
            return socket.create_server(endpoint, family=socket.AF_INET6, dualstack_ipv6=True)
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        return socket.create_server(endpoint, family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise SetupError(
            f"cannot listen on {endpoint}: {cause}. Choose another address with {flag}."
        ) from None


async def accepted(
    listener: socket.socket, refused: Callable[[str], bool]
) -> AsyncIterator[tuple[socket.socket, str]]:
    """Each client, with its address. Those from a `refused` address are closed at once.

    All clients wait in the kernel's one queue, so a refusal must cost us less than connecting costs them.
    """
    refusals = 0
    listener.setblocking(False)
    # A burst then waits in the kernel, where a short queue would drop a probe for a second.
    listener.listen(socket.SOMAXCONN)
    for option, size in SOCKET_BUFFERS.items():
        listener.setsockopt(socket.SOL_SOCKET, option, size)
    while True:
        try:
            client, (address, *_) = await asyncio.get_running_loop().sock_accept(listener)
        except OSError as error:
            logging.getLogger(__name__).warning("cannot accept a connection: %s", error)
            await asyncio.sleep(ACCEPT_RETRY_SECONDS)
            continue
        if refused(address):
            client.close()
            if (refusals := refusals + 1) % REFUSALS_A_TURN:
                continue
        else:
            yield client, address
        # One client a turn, so that each starts, and a dropped one is closed, before the next comes.
        await asyncio.sleep(0)


class HttpServer:
    """Serves from its construction until `close`, which also closes the listener.

    `_clients` has a task for each connection, oldest first, with the size of the answer that it was given.
    At a limit the oldest gives way, since a probe or a scrape is over long before it becomes the oldest.
    Only the server's own thread touches it, and the handler runs there too.
    """

    def __init__(
        self,
        listener: socket.socket,
        handler: Handler,
        certificate: Certificate | None,
        budgets: Budgets | None = None,
    ) -> None:
        """With `budgets`, each client address gets only its share of requests and connections."""
        self._budgets = budgets
        self._addresses: dict[asyncio.Task[None], str] = {}
        self._certificate = certificate
        self._listener = listener
        self._handler = handler
        self._clients: dict[asyncio.Task[None], int] = {}
        self._events = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._events.call_soon_threadsafe(self._stop.set)
        self._thread.join(timeout=0.3)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._events) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        with self._listener:
            accepting = asyncio.create_task(self._accept())
            await self._stop.wait()
            accepting.cancel()
            await asyncio.wait([accepting])

    async def _accept(self) -> None:
        async for client, address in accepted(self._listener, self._over_budget):
            limit = connection_limit(MAX_TLS_CONNECTIONS if self._certificate else MAX_CONNECTIONS)
            if self._budgets:
                self._budgets.spend(address, 1)
                make_room(self._addresses, address, limit, self._drop)
            while len(self._clients) >= limit:
                self._drop(next(iter(self._clients)))
            task = asyncio.create_task(self._client(client))
            self._clients[task], self._addresses[task] = 0, address

    def _over_budget(self, address: str) -> bool:
        return bool(self._budgets and self._budgets.wait(address))

    async def _client(self, client: socket.socket) -> None:
        task = asyncio.current_task()
        assert task is not None
        try:
            with client, contextlib.suppress(OSError, asyncio.CancelledError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                stream = (
                    TlsStream(client, self._certificate.context()) if self._certificate else Stream(client)
                )
                async with asyncio.timeout(CONNECTION_TIMEOUT):
                    await stream.write(self._hold(task, await self._exchange(stream)))
                    await stream.finish()
        finally:
            self._clients.pop(task, None)
            self._addresses.pop(task, None)

    def _hold(self, task: asyncio.Task[None], answer: bytes) -> bytes:
        while sum(self._clients.values()) > max(0, MAX_UNSENT_BYTES - len(answer)):
            self._drop(next(other for other, size in self._clients.items() if size))
        self._clients[task] = len(answer)
        return answer

    def _drop(self, task: asyncio.Task[None]) -> None:
        del self._clients[task], self._addresses[task]
        task.cancel()

    async def _exchange(self, stream: Stream) -> bytes:
        connection = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES - 1)
        head_only, room = False, MAX_REQUEST_BYTES
        try:
            while (request := connection.next_event()) is h11.NEED_DATA:
                # h11 measures only a head that has not ended, so it must never see past the limit.
                data = await stream.read(room)
                room -= len(data)
                connection.receive_data(data)
            if not isinstance(request, h11.Request):
                return b""
            response, head_only = self._answer(request), request.method == b"HEAD"
        except h11.RemoteProtocolError as error:
            response = Response(error.error_status_hint, b"bad request\n")
        headers = [
            ("content-type", response.content_type),
            ("content-length", str(len(response.body))),
            ("connection", "close"),
            *response.headers,
        ]
        reason = HTTPStatus(response.status).phrase
        head = connection.send(h11.Response(status_code=response.status, reason=reason, headers=headers))
        return head if head_only else head + response.body

    def _answer(self, request: h11.Request) -> Response:
        if request.method not in (b"GET", b"HEAD"):
            return Response(405, b"use GET\n", headers=(("allow", "GET, HEAD"),))
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        try:
            return self._handler(request.target.decode("latin-1"), headers)
        except Exception as error:
            return Response(500, f"{type(error).__name__}: {str(error)[:500]}\n".encode(errors="replace"))
