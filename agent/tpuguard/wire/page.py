"""One HTTP GET, with one deadline and one limit of size for the whole answer, headers included."""

import contextlib
import http.client
import io
import socket
import time
from typing import Any, cast
from urllib.parse import urlsplit

from tpuguard.model.samples import Outcome, ReadError

MAX_PAGE_BYTES = 1 << 20


class _MeteredSocket(io.RawIOBase):
    """Stands for the socket, because http.client's own timeout starts again with every byte.

    `_received` counts all that has come in, and reading stops at the limit or at `_deadline`.
    """

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        self._deadline = deadline
        self._received = 0

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(left)
        count = self._connection.recv_into(buffer)
        self._received += count
        if self._received > MAX_PAGE_BYTES:
            raise ReadError(Outcome.INVALID, f"the page is over the limit of {MAX_PAGE_BYTES} bytes")
        return count


def fetch(url: str, timeout: float) -> bytes:
    """It uses no proxy and follows no redirect, so it calls only the host that is named."""
    try:
        return _get(url, timeout)
    except (OSError, http.client.HTTPException) as error:
        outcome = Outcome.TIMEOUT if isinstance(error, TimeoutError) else Outcome.UNAVAILABLE
        raise ReadError(outcome, f"{url}: {error}") from None


def _get(url: str, timeout: float) -> bytes:
    deadline, parts = time.monotonic() + timeout, urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(kind(parts.netloc, timeout=timeout)) as connection:
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        connection.request("GET", target, headers={"Connection": "close"})
        response = http.client.HTTPResponse(cast(socket.socket, _MeteredSocket(connection.sock, deadline)))
        response.begin()
        if response.status != http.client.OK:
            raise ReadError(Outcome.ERROR, f"{url}: HTTP Error {response.status}: {response.reason}")
        page = bytearray()
        while chunk := response.read1(65536):
            page += chunk
        if response.length:
            raise ReadError(Outcome.INVALID, "the page was cut short")
        return bytes(page)
