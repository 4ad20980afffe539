"""A stand-in for the libtpu SDK's `tpumonitoring`. Each call is one request, and a failure gives no rows."""

import functools
import os
import sys
from dataclasses import dataclass

import grpc

from tpuguard.model.collectors import ADDRESS_VARIABLE
from tpuguard.model.samples import ReadError
from tpuguard.wire import GET_HOST_METRICS, channel
from tpuguard.wire.vbar_pb2 import HostMetrics, Metric

TENSORCORE = "tensorcore_util"
_TIMEOUT_SECONDS = 2.0


@dataclass(frozen=True)
class Result:
    rows: list[str]

    def data(self) -> list[str]:
        return self.rows


def get_metric(name: str) -> Result:
    if name != TENSORCORE:
        raise ValueError(f"the stand-in for the SDK knows only {TENSORCORE}")
    # A real request is empty. This one names its program, so that the simulator can count each one's.
    request = sys.argv[-1].encode()
    try:
        reply = channel.call(_channel(), GET_HOST_METRICS, request, _TIMEOUT_SECONDS)
    except ReadError:
        reply = None
    return Result(tensorcore_rows(reply))


def tensorcore_rows(reply: bytes | None) -> list[str]:
    chips = HostMetrics.FromString(reply or b"").chips
    return [f"{m.utilization:.2f}" for chip in chips for m in chip.metrics if m.type == Metric.TENSORCORE]


@functools.cache
def _channel() -> grpc.Channel:
    return channel.open_channel(os.environ[ADDRESS_VARIABLE])
