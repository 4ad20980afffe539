"""gRPC channels on which one call is one request, and failures as outcomes."""

import queue

import grpc

from tpuguard.model.samples import Outcome, ReadError
from tpuguard.model.signatures import around_checksum_error, is_checksum_error
from tpuguard.wire.allowance import OverLimitError

# No reply is received past this. Those who parse one may allow less.
MAX_REPLY_BYTES = 256 * 1024
# An error's text travels as metadata. By default gRPC drops some over 8 KiB, and all over 16 KiB.
MAX_ERROR_BYTES = 256 * 1024

_OPTIONS = (
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    # A service config from DNS could switch hedging or retries back on.
    ("grpc.service_config_disable_resolution", 1),
    # A shared pool would hand a new channel the reconnect backoff of an old one.
    ("grpc.use_local_subchannel_pool", 1),
    # Its pings only size the window for bulk transfers, and each keeps gRPC's threads waking for seconds.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.max_metadata_size", MAX_ERROR_BYTES),
    ("grpc.absolute_max_metadata_size", MAX_ERROR_BYTES),
)
_OUTCOMES = {"DEADLINE_EXCEEDED": Outcome.TIMEOUT, "UNAVAILABLE": Outcome.UNAVAILABLE}


def open_channel(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, options=_OPTIONS)


def connect(channel: grpc.Channel, address: str, timeout: float) -> None:
    """Finish the handshake without sending a request."""
    settled: queue.SimpleQueue[grpc.ChannelConnectivity] = queue.SimpleQueue()

    def on_change(state: grpc.ChannelConnectivity) -> None:
        if state in (grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE):
            settled.put(state)

    channel.subscribe(on_change, try_to_connect=True)
    try:
        if settled.get(timeout=timeout) is not grpc.ChannelConnectivity.READY:
            raise ReadError(Outcome.UNAVAILABLE, f"no gRPC server answers at {address}")
    except queue.Empty:
        raise ReadError(Outcome.TIMEOUT, f"{address} did not connect in {timeout:g}s") from None
    finally:
        channel.unsubscribe(on_change)


def call(channel: grpc.Channel, method: str, request: bytes, timeout: float) -> bytes:
    send: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
    try:
        return send(request, timeout=timeout)
    except grpc.RpcError as error:
        refusal = failure(error.code().name, error.details() or "")
    # Raised out here, it does not keep gRPC's error and the whole of its text alive.
    raise refusal


def failure(code: str, text: str) -> ReadError:
    # Which status code carries the checksum verdict is unknown, so the text decides.
    if is_checksum_error(text):
        return ReadError(Outcome.CHECKSUM, f"{code}: {around_checksum_error(text)}")
    if code == "RESOURCE_EXHAUSTED" and "larger than max" in text:
        return OverLimitError(MAX_REPLY_BYTES, "bytes")
    if code == "RESOURCE_EXHAUSTED" and "metadata size exceeds" in text:
        return ReadError(
            Outcome.ERROR, "an error was too long to receive, and may have been the checksum error"
        )
    return ReadError(_OUTCOMES.get(code, Outcome.ERROR), f"{code}: {text}")
