"""One request for the agent's `/sdk`, made on the caller's own thread.

No descriptor outlives a call and no lock is taken, so a call is safe in a signal handler, in a forked child,
and after the job has closed descriptors that it did not open. It speaks HTTP/1.0 on a plain socket: `urllib`
would load `ssl` and `email` into the job, obey its proxy variables, and have no deadline for a request.

The job's signal handlers can raise anything at any line. So only what we or the kernel raise is caught, and
every state between two lines is one that the next call can go on from.
"""

import _socket
import errno
import os
import re
import time
from collections.abc import Callable
from json import JSONDecodeError, loads
from typing import TypeVar

from tpuguard_job.lookup import Address, Lookup

# Parsing holds the GIL, so this also bounds the job's pause.
MAX_REPLY_BYTES = 256 * 1024
# The parser recurses at each, on a stack whose size the job chose. The agent's reply has about ten.
MAX_BRACKETS = 64
# Thousands of hosts can lose their agents at once, and they share the cluster's DNS.
LOOKUP_PAUSE_SECONDS = 10.0
# A forked child inherits a lookup without its thread, so one may never end.
LOST_LOOKUP_SECONDS = 60.0
VERSION = 1

_URL = re.compile(
    r"(?:http://)?(?P<place>(?:\[(?P<v6>[\da-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?)"
    r"(?P<path>/[!-~]*?)??(?:/sdk)?/*",
    re.ASCII | re.IGNORECASE,
)
_IPV4 = re.compile(r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(?=.)|$)){4}")

Metrics = dict[str, list[str]]
T = TypeVar("T")


class NoAnswerError(Exception):
    """Its text is meant for the user."""


class NoAddressError(NoAnswerError):
    pass


class _Host:
    """A host's addresses, with the one to try first at the front.

    A name is looked up again only after a request has `failed`. Its addresses outlive a lookup that fails,
    since the DNS can be down while the agent is up. `_read` is the lookup that they came from.
    """

    def __init__(self, name: str) -> None:
        self.name, self.failed = name, False
        # Anything else could make `connect` look it up, and wait.
        self._numeric = _IPV4.fullmatch(name) is not None
        self.addresses: list[Address] = [(_socket.AF_INET, name)] if self._numeric else []
        self._lookup: Lookup | None = None
        self._read: Lookup | None = None

    def resolve(self, deadline: float) -> list[Address]:
        if not self._numeric:
            lookup = self._current_lookup()
            while not (self.addresses or lookup.done) and time.monotonic() < deadline:
                time.sleep(0.001)
            self._take(lookup)
            if not self.addresses:
                raise NoAddressError(f"cannot look up {self.name}: {lookup.error}")
        return self.addresses

    def _current_lookup(self) -> Lookup:
        if last := self._lookup:
            self._take(last)
            pause = LOOKUP_PAUSE_SECONDS if last.done else LOST_LOOKUP_SECONDS
            if (self.addresses and not self.failed) or time.monotonic() < last.started + pause:
                return last
        try:
            self._lookup = Lookup(self.name)
        except RuntimeError as error:
            if not _is_ours(error):
                raise
            if not last:
                raise NoAnswerError(f"cannot look up {self.name}: {error}") from None
            return last
        return self._lookup

    def _take(self, lookup: Lookup) -> None:
        if lookup.done and lookup is not self._read:
            self.addresses, self._read = lookup.addresses() or self.addresses, lookup


class Client:
    def __init__(self) -> None:
        self._host = _Host("")

    def ask(self, url: str, seconds: float) -> tuple[Metrics, str | None]:
        """The metrics, and the agent's reason if it has none. It waits for `seconds` at most."""
        deadline, parts = time.monotonic() + seconds, _URL.fullmatch(url)
        if not parts or not 0 < (port := int(parts["port"] or 80)) < 2**16:
            raise NoAnswerError("TPUGUARD_AGENT_URL must look like http://HOST:PORT")
        if (host := self._host).name != (name := parts["v6"] or parts["host"]):
            self._host = host = _Host(name)
        request = f"GET {parts['path'] or ''}/sdk HTTP/1.0\r\nHost: {parts['place']}\r\n\r\n".encode()
        addresses = host.resolve(deadline)
        host.failed = True
        for tried, address in enumerate(addresses, 1):
            try:
                answer = _parse(_exchange(address, port, request, deadline))
            except NoAnswerError:
                host.addresses = addresses[tried:] + addresses[:tried]
                if tried == len(addresses) or time.monotonic() >= deadline:
                    raise
            else:
                break
        host.failed = False
        return answer


def _is_ours(error: BaseException) -> bool:
    """Whether it comes from our code or from C that we called, and not from a signal handler of the job's."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return bool(trace and trace.tb_frame.f_globals.get("__package__") == __package__)


def _exchange(address: Address, port: int, request: bytes, deadline: float) -> bytes:
    connection = None
    try:
        connection = _socket.socket(address[0], _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        if (code := connection.connect_ex((address[1], port))) not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))
        # A job may have restored SIGPIPE's default, which ends the process.
        _when_ready(deadline, connection.send, request, _socket.MSG_NOSIGNAL)
        reply = b""
        while len(reply) <= MAX_REPLY_BYTES:
            if not (chunk := _when_ready(deadline, connection.recv, MAX_REPLY_BYTES)):
                return reply
            reply += chunk
        raise NoAnswerError(f"the reply is over {MAX_REPLY_BYTES} bytes")
    except OSError as error:
        if not _is_ours(error):
            raise
        if connection and error.errno in (errno.EBADF, errno.ENOTSOCK):
            # Another thread of the job has closed it, and its number may be one of the job's files by now.
            connection.detach()
        raise NoAnswerError(str(error)) from None
    finally:
        if connection:
            connection.close()


def _when_ready(deadline: float, call: Callable[..., T], *arguments: object) -> T:
    """Beside a busy thread each system call waits 5 ms for the GIL. A socket's own timeout doubles the calls.

    Only waiting ends at the deadline, so a reply that has arrived is read however busy the job is.
    """
    while True:
        try:
            return call(*arguments)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise NoAnswerError("timed out") from None
        time.sleep(0.001)


def _parse(reply: bytes) -> tuple[Metrics, str | None]:
    head, _, body = reply.partition(b"\r\n\r\n")
    status = head.partition(b"\r\n")[0]
    if status.split()[1:2] != [b"200"]:
        raise NoAnswerError(f"the reply is {status[:80].decode('latin-1')!r}, and not 200 OK")
    shallow = body.count(b"[") + body.count(b"{") <= MAX_BRACKETS
    try:
        # Python refuses a whole number of thousands of digits, but no float.
        page = loads(body.decode(errors="replace"), parse_int=float) if shallow else None
    except JSONDecodeError:
        page = None
    if not isinstance(page, dict) or "version" not in page:
        raise NoAnswerError("the reply is not tpuguard's")
    if page["version"] != VERSION:
        raise NoAnswerError(f"the reply's version is not {VERSION}: upgrade tpuguard-job")
    metrics, reason = page.get("metrics"), page.get("reason")
    if not isinstance(metrics, dict) or not all(map(_is_rows, metrics.values())):
        raise NoAnswerError("the reply's metrics are not lists of strings")
    return metrics, reason if isinstance(reason, str) else None


def _is_rows(rows: object) -> bool:
    return isinstance(rows, list) and all(isinstance(row, str) for row in rows)
