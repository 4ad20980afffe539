"""The gateway's TCP port for jobs. gRPC has no limits for each client, so connections pass through this."""

import asyncio
import contextlib
import socket

from tpuguard.exporter.http import accepted
from tpuguard.exporter.shares import Budgets, connection_limit, make_room
from tpuguard.model.latest import Clock

# Half of what the server behind takes, which is slower than we are to see that a connection has ended.
MAX_CONNECTIONS = 64
# No call takes under 30 bytes, so one address can use up neither the gateway's rate nor its burst.
# A call on a new connection takes under 1 KiB.
BYTES_PER_SECOND = 16 * 1024
BURST_BYTES = 4 * 1024
_CHUNK_BYTES = 1024
# More than an address could use with its bytes, so only one that leaks or floods is ever refused.
CONNECTIONS_PER_SECOND = 100


class Front:
    """`_clients` has a task for each connection, oldest first, with its address."""

    def __init__(self, listener: socket.socket, server: str, clock: Clock) -> None:
        """`server` is the unix socket to pass them on to."""
        self._listener = listener
        self._server = server
        self._budgets = Budgets(BYTES_PER_SECOND, BURST_BYTES, clock)
        self._openings = Budgets(CONNECTIONS_PER_SECOND, CONNECTIONS_PER_SECOND, clock)
        self._clients: dict[asyncio.Task[None], str] = {}

    async def serve(self) -> None:
        with self._listener:
            async for client, address in accepted(self._listener, self._floods):
                self._openings.spend(address, 1)
                make_room(self._clients, address, connection_limit(2 * MAX_CONNECTIONS) // 2, self._drop)
                self._clients[task := asyncio.create_task(self._relay(client, address))] = address
                task.add_done_callback(lambda task: self._clients.pop(task, None))

    def _floods(self, address: str) -> bool:
        return self._openings.wait(address) > 0

    def _drop(self, task: asyncio.Task[None]) -> None:
        del self._clients[task]
        task.cancel()

    async def _relay(self, client: socket.socket, address: str) -> None:
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError, ExceptionGroup):
            # A connection costs the server about as much as a call, even if nothing is sent on it.
            await self._charge(address, _CHUNK_BYTES // 4)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.setblocking(False)
            await asyncio.get_running_loop().sock_connect(server, self._server)
            async with asyncio.TaskGroup() as both:
                both.create_task(self._copy(client, server, address))
                both.create_task(self._copy(server, client, None))

    async def _copy(self, source: socket.socket, sink: socket.socket, payer: str | None) -> None:
        """It ends in an error, which ends the other direction too."""
        events = asyncio.get_running_loop()
        while data := await events.sock_recv(source, _CHUNK_BYTES if payer else 16 * _CHUNK_BYTES):
            if payer:
                await self._charge(payer, len(data))
            await events.sock_sendall(sink, data)
        raise ConnectionResetError

    async def _charge(self, address: str, size: int) -> None:
        while wait := self._budgets.wait(address):
            await asyncio.sleep(wait)
        self._budgets.spend(address, size)
