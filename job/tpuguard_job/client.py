"""One request for the agent's `/sdk`, which its caller moves on step by step. No step waits.

It speaks HTTP/1.0 on a plain socket. `urllib` would load `ssl` and `email` into the job, obey its proxy
variables, and wait.

The job's signal handlers can raise anything at any line. So only what we or the kernel raise is caught, and
every state between two lines is one that the next call can go on from.
"""

import _socket
import errno
import functools
import os
import re
from json import JSONDecodeError, loads

from tpuguard_job import _now
from tpuguard_job.lookup import Address, Lookup

# Parsing holds the GIL, so this also bounds the job's pause.
MAX_REPLY_BYTES = 256 * 1024
# The parser recurses at each, on a stack whose size the job chose. The agent's reply has about ten.
MAX_BRACKETS = 64
# Thousands of hosts can lose their agents at once, and they share the cluster's DNS.
LOOKUP_PAUSE_SECONDS = 10.0
VERSION = 1

_URL = re.compile(
    r"(?:http://)?(?P<place>(?:\[(?P<v6>[\da-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?)"
    r"(?P<path>/[!-~]*?)??(?:/sdk)?/*",
    re.ASCII | re.IGNORECASE,
)
_IPV4 = re.compile(r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(?=.)|$)){4}")
_SO_COOKIE = 57

Metrics = dict[str, list[str]]
# The metrics, and the agent's reason if it has none.
Reply = tuple[Metrics, str | None]


class NoAnswerError(Exception):
    """Its text is meant for the user."""


class NoAddressError(NoAnswerError):
    pass


class _Host:
    """A host's addresses, with the one to try first at the front.

    A name is looked up again only after a request has `failed`. Its addresses outlive a lookup that fails,
    since the DNS can be down while the agent is up. `_read` is the last lookup whose result was taken.
    """

    def __init__(self, name: str) -> None:
        self._name, self.failed = name, False
        # Anything else could make `connect` look it up, and wait.
        self._numeric = _IPV4.fullmatch(name) is not None
        self.addresses: list[Address] = [(_socket.AF_INET, name)] if self._numeric else []
        self._lookup: Lookup | None = None
        self._read: Lookup | None = None

    def refresh(self) -> None:
        last = self._lookup
        if self._numeric or (self.addresses and not self.failed):
            return
        # A forked child inherits a lookup without its thread.
        if last is None or last.pid != os.getpid() or (last is self._read and _is_old(last)):
            try:
                self._lookup = Lookup(self._name)
            except RuntimeError as error:
                if not _is_ours(error):
                    raise
                if not self.addresses:
                    raise NoAnswerError(f"cannot look up {self._name}: {error}") from None

    def first(self) -> Address | None:
        """None until the DNS has answered."""
        if (lookup := self._lookup) and lookup.done:
            if lookup is not self._read:
                self.addresses, self._read = lookup.addresses() or self.addresses, lookup
            if not self.addresses:
                raise NoAddressError(f"cannot look up {self._name}: {lookup.error}")
        return self.addresses[0] if self.addresses else None


_host = functools.lru_cache(maxsize=1)(_Host)


def _is_old(lookup: Lookup) -> bool:
    return _now() - lookup.started >= LOOKUP_PAUSE_SECONDS


class _Connection(_socket.socket):
    """A job may close descriptors that it did not open, and reuse their numbers. So each use checks."""

    # Python's own finalizer would close it unchecked.
    __del__ = _socket.socket.detach

    def __init__(self, family: int) -> None:
        super().__init__(family, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        self._cookie = self._identity()

    def _identity(self) -> object:
        # Unlike fstat, this keeps the GIL. Beside a busy thread, getting it back takes 5 ms.
        try:
            return self.getsockopt(_socket.SOL_SOCKET, _SO_COOKIE, 8)
        except OSError as error:
            if not _is_ours(error):
                raise
            return error.errno

    def checked(self) -> "_Connection":
        if self._identity() != self._cookie:
            raise OSError("the job has closed our connection")
        return self

    def release(self) -> None:
        if self._identity() == self._cookie:
            self.close()


class Request:
    """Whoever makes one calls `step` until it has the reply, and `close` in the end. One thread at a time."""

    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if not parts or not 0 < (port := int(parts["port"] or 80)) < 2**16:
            raise NoAnswerError("TPUGUARD_AGENT_URL must look like http://HOST:PORT")
        self.url, self.started, self.pid = url, _now(), os.getpid()
        self._text = f"GET {parts['path'] or ''}/sdk HTTP/1.0\r\nHost: {parts['place']}\r\n\r\n".encode()
        self._host, self._port = _host(parts["v6"] or parts["host"]), port
        self._connection: _Connection | None = None
        self._unsent, self._reply, self._tries = b"", b"", 0
        self._host.refresh()

    def step(self) -> Reply | None:
        """Does all that can be done without waiting."""
        while address := self._host.first():
            try:
                reply = _parse(self._exchange(address))
            except OSError as error:
                if not _is_ours(error):
                    raise
                if isinstance(error, BlockingIOError):
                    break
                self.give_up()
                if self._tries >= len(self._host.addresses):
                    raise NoAnswerError(str(error)) from None
            except NoAnswerError:
                self.give_up()
                raise
            else:
                self._host.failed = False
                return reply
        return None

    def give_up(self) -> NoAnswerError:
        """Returns the error for a time-out. The next request starts with another address."""
        host = self._host
        self.close()
        self._tries += 1
        host.failed, host.addresses = True, host.addresses[1:] + host.addresses[:1]
        return NoAnswerError("timed out") if host.addresses else NoAddressError("the DNS has not answered")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.release()

    def _exchange(self, address: Address) -> bytes:
        if self._connection is None:
            self._connection, self._unsent, self._reply = _Connection(address[0]), self._text, b""
            if (code := self._connection.connect_ex((address[1], self._port))) not in (0, errno.EINPROGRESS):
                raise OSError(code, os.strerror(code))
        while self._unsent:
            # A job may have restored SIGPIPE's default, which ends the process.
            sent = self._connection.checked().send(self._unsent, _socket.MSG_NOSIGNAL | _socket.MSG_DONTWAIT)
            self._unsent = self._unsent[sent:]
        while chunk := self._connection.checked().recv(MAX_REPLY_BYTES, _socket.MSG_DONTWAIT):
            self._reply += chunk
            if len(self._reply) > MAX_REPLY_BYTES:
                raise NoAnswerError(f"the reply is over {MAX_REPLY_BYTES} bytes")
        return self._reply


def _is_ours(error: BaseException) -> bool:
    """Whether it comes from our code or from C that we called, and not from a signal handler of the job's."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return bool(trace and trace.tb_frame.f_globals.get("__package__") == __package__)


def _parse(reply: bytes) -> Reply:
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
