"""Every metric that we read from a job's runtime, and what it becomes. A new one is a row here."""

from dataclasses import dataclass
from enum import Enum, auto

from tpuguard.exporter.histogram import HistogramKind
from tpuguard.model.samples import Quantity

_MICROSECOND = 1e-6
_MEGABIT = 125_000
_BIT = 1 / 8


@dataclass(frozen=True)
class CounterKind:
    """A running total, summed over a job's processes."""

    name: str
    description: str
    # From the source's unit to the metric's.
    scale: float = 1.0
    bulky: bool = False


class Fact(Enum):
    """Gauges whose meaning is in their attributes."""

    UPTIME = auto()
    HANG = auto()
    SLICE_ERROR = auto()


Target = Quantity | CounterKind | HistogramKind | Fact


def _count(
    upstream: str, name: str, text: str, scale: float = 1.0, *, bulky: bool = False
) -> tuple[str, Target]:
    return f"megascale.{upstream}.cumulative.count", CounterKind(f"tpu_{name}_total", text, scale, bulky)


def _bamm2(upstream: str, text: str) -> tuple[str, Target]:
    text = f"Data {text} over the BAMM2 transport."
    return _count(f"bamm2_bits_{upstream}", f"bamm2_{upstream}_bytes", text, _BIT, bulky=True)


def _spread(upstream: str, name: str, text: str, scale: float = 1.0) -> tuple[str, Target]:
    return f"megascale.{upstream}.cumulative.distribution", HistogramKind(f"tpu_{name}", text, scale, "size")


def _latency(upstream: str, name: str, text: str) -> tuple[str, Target]:
    return _spread(f"{upstream}.microsecond", f"{name}_seconds", text, _MICROSECOND)


_HLO_TIMING = HistogramKind(
    "tpu_hlo_execution_seconds", "Time to run a compiled program.", _MICROSECOND, "chip"
)

# They are asked for in this order, so a slow runtime gives the most useful ones. The first gauge that it has
# decides which chips it answers for, and memory is the surest guide, since it lists every core.
RUNTIME_METRICS: dict[str, Target] = dict(
    [
        ("tpu.runtime.hbm.memory.total.bytes", Quantity.HBM_TOTAL_BYTES),
        ("tpu.runtime.hbm.memory.usage.bytes", Quantity.HBM_USED_BYTES),
        ("tpu.runtime.tensorcore.dutycycle.percent", Quantity.DUTY_CYCLE_RATIO),
        ("tpu.runtime.hbm.utilization.percent", Quantity.RUNTIME_HBM_UTILIZATION_RATIO),
        ("tpu.runtime.tensorcore.idle_duration.seconds", Quantity.TENSORCORE_IDLE_SECONDS),
        ("hlo.queue.size.gauge", Quantity.HLO_QUEUE_SIZE),
        ("megascale.error.detected.gauge", Fact.HANG),
        ("slice.error.detected.gauge", Fact.SLICE_ERROR),
        ("tpu.runtime.uptime.seconds.gauge", Fact.UPTIME),
        _count("grpc_tcp_packets_sent", "tcp_sent_packets", "TCP packets sent to other slices."),
        _count("grpc_tcp_packets_retransmitted", "tcp_retransmitted_packets", "TCP packets sent again."),
        _count(
            "grpc_tcp_packets_spurious_retransmitted",
            "tcp_spurious_retransmitted_packets",
            "TCP packets sent again that had not been lost.",
        ),
        _count(
            "grpc_tcp_recurring_retransmits", "tcp_recurring_retransmits", "Repeated TCP retransmissions."
        ),
        _count("grpc_tcp_bytes_sent", "tcp_sent_bytes", "Data sent to other slices over TCP."),
        _count("grpc_tcp_bytes_retransmitted", "tcp_retransmitted_bytes", "TCP data sent again."),
        _count("grpc_tcp_syscall_writes", "tcp_write_calls", "System calls that wrote to TCP.", bulky=True),
        _count("grpc_tcp_syscall_reads", "tcp_read_calls", "System calls that read from TCP.", bulky=True),
        _bamm2("sent", "sent"),
        _bamm2("received", "received"),
        _bamm2("read", "read"),
        _bamm2("written", "written"),
        _bamm2("written_with_imm", "written with an immediate value"),
        ("hlo.execution.timing.distribution.microseconds", _HLO_TIMING),
        _latency("dcn_transfer_latencies", "dcn_transfer", "Latency of transfers to other slices."),
        _latency(
            "dcn_inbound_transfer_latencies",
            "dcn_inbound_transfer",
            "Latency of transfers from other slices.",
        ),
        _latency("host_to_device_transfer_latencies", "host_to_device_transfer", "Host to TPU latency."),
        _latency("device_to_host_transfer_latencies", "device_to_host_transfer", "TPU to host latency."),
        _latency("collective_end_to_end_latencies", "collective", "End-to-end latency of collectives."),
        _latency("mxla_compute_latencies", "host_compute", "Latency of reductions computed on the host."),
        _latency("grpc_tcp_min_rtt", "tcp_min_rtt", "Least round-trip time of TCP connections."),
        _spread(
            "grpc_tcp_delivery_rate.Mbps",
            "tcp_delivery_rate_bytes_per_second",
            "Delivery rate of TCP connections.",
            _MEGABIT,
        ),
        _latency(
            "grpc_client_call_latencies", "grpc_client_call", "Latency of gRPC calls that the job makes."
        ),
        _latency("grpc_server_call_latencies", "grpc_server_call", "Latency of gRPC calls that it answers."),
        _latency("grpc_tcp_sender_latency", "tcp_sender", "TCP latency on the sender's side."),
        _latency("grpc_tcp_transfer_latency", "tcp_transfer", "Latency of TCP transfers."),
        _spread("grpc_tcp_write_size", "tcp_write_bytes", "Size of TCP writes."),
        _spread("grpc_tcp_read_size", "tcp_read_bytes", "Size of TCP reads."),
        _spread("dcn_transfer_size.bytes", "dcn_transfer_bytes", "Size of transfers to other slices."),
        _spread("dcn_inbound_transfer_size.bytes", "dcn_inbound_transfer_bytes", "Size of those from them."),
        _spread("host_to_device_transfer_size.bytes", "host_to_device_transfer_bytes", "Host to TPU sizes."),
        _spread("device_to_host_transfer_size.bytes", "device_to_host_transfer_bytes", "TPU to host sizes."),
        _spread("collective_input_size.bytes", "collective_input_bytes", "Size of collectives' inputs."),
        _spread(
            "mxla_compute_operand_size.bytes", "host_compute_operand_bytes", "Size of operands on the host."
        ),
    ]
)
COUNTERS = tuple(target for target in RUNTIME_METRICS.values() if isinstance(target, CounterKind))
HISTOGRAMS = tuple(target for target in RUNTIME_METRICS.values() if isinstance(target, HistogramKind))


def is_bulky(target: Target) -> bool:
    """Such a metric is read only under --runtime-histograms."""
    return isinstance(target, HistogramKind) or (isinstance(target, CounterKind) and target.bulky)
