"""Every host metric from one GetHostMetrics call."""

import time
from collections.abc import Iterator

import grpc
from google.protobuf.message import DecodeError

from tpuguard.model.samples import Outcome, Quantity, ReadError, Reading, Value, ratio
from tpuguard.model.settings import Settings
from tpuguard.model.state import BackendTraits, Reach
from tpuguard.sensor.backends import Backend
from tpuguard.sensor.backends.address import reach_vbar_agent, vbar_address
from tpuguard.wire import GET_HOST_METRICS, channel
from tpuguard.wire.allowance import Allowance
from tpuguard.wire.vbar_pb2 import Chip, HostMetrics
from tpuguard.wire.vbar_types import QUANTITY_OF_TYPE

QUANTITIES = frozenset({*QUANTITY_OF_TYPE.values(), Quantity.THROTTLE_SCORE, Quantity.ICI_LINK_HEALTH_SCORE})
# A real reply has a few hundred bytes a chip. Sixteen chips with every link that we allow take 20 KiB.
MAX_REPLY_BYTES = 32 * 1024
MAX_REPLY_FIELDS = 2048
# gRPC goes on watching a connection for a moment after a handshake, and a second watch can trip it.
FRESH_CONNECTION_SECONDS = 0.5


class VbarBackend(Backend):
    traits = BackendTraits("vbar", touches_vbar=True, quantities=QUANTITIES)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._channel: grpc.Channel | None = None
        self._answering_at: str | None = None
        self._connected_at = 0.0

    def prepare(self) -> None:
        address = vbar_address(self._settings)
        # After silence a new channel follows a recreated socket at once, where the old one would back off.
        if self._channel is None or address != self._answering_at:
            self.close()
            self._channel = channel.open_channel(address)
        elif time.monotonic() - self._connected_at < FRESH_CONNECTION_SECONDS:
            return
        self._answering_at = None
        channel.connect(self._channel, address, self._settings.policy.read_timeout)
        self._answering_at, self._connected_at = address, time.monotonic()

    def read(self) -> Reading:
        assert self._channel is not None
        try:
            reply = channel.call(self._channel, GET_HOST_METRICS, b"", self._settings.policy.read_timeout)
        except ReadError as error:
            if error.outcome in (Outcome.TIMEOUT, Outcome.UNAVAILABLE):
                self._answering_at = None
            raise
        return parse_reply(reply)

    def reach(self) -> Reach:
        return reach_vbar_agent(self._settings)

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()


def parse_reply(reply: bytes) -> Reading:
    try:
        chips = Allowance(size=MAX_REPLY_BYTES, fields=MAX_REPLY_FIELDS).parse(HostMetrics, reply).chips
    except DecodeError:
        raise ReadError(Outcome.INVALID, "the reply is not a GetHostMetrics message") from None
    if not all(chip.metrics for chip in chips):
        raise ReadError(Outcome.INVALID, "a chip is listed with no metrics")
    values = tuple(
        Value(quantity, position, len(chips), number, port)
        for position, chip in enumerate(chips)
        for quantity, number, port in _numbers(chip)
    )
    return Reading(values, QUANTITIES, tuple(chip.identifier for chip in chips), reply)


def _numbers(chip: Chip) -> Iterator[tuple[Quantity, float, str]]:
    for metric in chip.metrics:
        if quantity := QUANTITY_OF_TYPE.get(metric.type):
            yield quantity, ratio(metric.utilization), ""
    if chip.health.HasField("throttling"):
        yield Quantity.THROTTLE_SCORE, chip.health.throttling.score, ""
    for link in chip.health.links:
        yield Quantity.ICI_LINK_HEALTH_SCORE, link.score, link.port
