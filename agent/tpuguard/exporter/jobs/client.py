"""Asking one holder's metrics ports, within limits of time and size."""

import contextlib
import time
from collections.abc import Sequence

import grpc
from google.protobuf.message import DecodeError

from tpuguard.model.samples import Outcome, ReadError
from tpuguard.wire import GET_RUNTIME_METRIC, LIST_RUNTIME_METRICS, channel
from tpuguard.wire.allowance import Allowance, OverLimitError
from tpuguard.wire.runtime_pb2 import Point, Reply, Request, Supported

# For one metric from all of a holder's ports together, so that more ports do not mean more memory.
MAX_METRIC_BYTES = channel.MAX_REPLY_BYTES
MAX_METRIC_FIELDS = 8192
MAX_METRIC_COUNTS = 32_768
MAX_POINTS = 512


class Client:
    """It connects when it is made. That has one deadline, and all of its later calls share another."""

    def __init__(self, addresses: Sequence[str], wanted: Sequence[str], timeout: float) -> None:
        end = self._deadline = time.monotonic() + timeout
        self._stack = contextlib.ExitStack()
        # Each port that answered, with the wanted names that it may know.
        self._ports: list[tuple[str, grpc.Channel, frozenset[str]]] = []
        # Why each of the others did not.
        self.failures: list[str] = []
        for position, address in enumerate(addresses):
            # A network policy can make a port silent, which must not use up the others' time.
            # The first is the likeliest to answer, and has at least half.
            shares = len(addresses) - position if position else min(2, len(addresses))
            self._deadline = (now := time.monotonic()) + (end - now) / shares
            connection = self._stack.enter_context(channel.open_channel(address))
            try:
                self._ports.append((address, connection, self._supported(connection, frozenset(wanted))))
            except ReadError as error:
                self.failures.append(f"{address}: {error}")
        self._deadline = time.monotonic() + timeout

    @property
    def addresses(self) -> tuple[str, ...]:
        """Those that answered."""
        return tuple(address for address, *_ in self._ports)

    def ask(self, name: str) -> list[list[Point]]:
        """The points of each port that has some. On ReadError there are none, as a part would mislead."""
        allowance, answers, request = _allowance(), [], Request(name=name).SerializeToString()
        for address, connection, known in self._ports:
            try:
                reply = self._call(connection, GET_RUNTIME_METRIC, request) if name in known else None
                if reply and (points := allowance.parse(Reply, reply).family.points):
                    answers.append(points)
            except DecodeError:
                raise ReadError(Outcome.INVALID, f"{address}: the reply is not a runtime metric") from None
            except ReadError as error:
                raise ReadError(error.outcome, f"{address}: {name}: {error}") from None
            if sum(map(len, answers)) > MAX_POINTS:
                raise ReadError(Outcome.INVALID, f"{name}: {OverLimitError(MAX_POINTS, 'points')}")
        return [list(points) for points in answers]

    def close(self) -> None:
        self._stack.close()

    def _supported(self, connection: grpc.Channel, wanted: frozenset[str]) -> frozenset[str]:
        """A runtime that has no usable list is asked for everything."""
        with contextlib.suppress(DecodeError, OverLimitError):
            reply = self._call(connection, LIST_RUNTIME_METRICS, b"")
            if reply and (listed := _allowance().parse(Supported, reply).metrics):
                return wanted.intersection(metric.name for metric in listed)
        return wanted

    def _call(self, connection: grpc.Channel, method: str, request: bytes) -> bytes | None:
        try:
            return channel.call(connection, method, request, self._deadline - time.monotonic())
        except ReadError as error:
            # Older runtimes refuse the methods and names that they do not know.
            if error.outcome is not Outcome.ERROR:
                raise
            return None


def _allowance() -> Allowance:
    return Allowance(size=MAX_METRIC_BYTES, fields=MAX_METRIC_FIELDS, integers=MAX_METRIC_COUNTS)
