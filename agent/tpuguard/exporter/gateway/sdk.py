"""A snapshot as the JSON of /sdk: the SDK's four vBAR metrics, in its own formats, for tpuguard-job. Pure."""

from typing import Any

from tpuguard.exporter.gateway.reply import reply, why_none
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.state import Hold
from tpuguard.wire.vbar_pb2 import HostMetrics, Metric

VERSION = 1


def sdk_answer(snapshot: Snapshot) -> dict[str, Any]:
    # A job that has announced its close still runs, and the last values are still its own.
    data = None if snapshot.holds - {Hold.CLOSE_ANNOUNCED} else reply(snapshot)
    chips = HostMetrics.FromString(data or b"").chips
    throttling = [chip.health.throttling for chip in chips if chip.health.HasField("throttling")]

    def percents(kind: int) -> list[str]:
        return [f"{m.utilization + 0.0:.2f}" for chip in chips for m in chip.metrics if m.type == kind]

    metrics = {
        "tensorcore_util": percents(Metric.TENSORCORE),
        "hbm_util": percents(Metric.HBM),
        "ici_link_health": [f"{link.port}: {link.score}" for chip in chips for link in chip.health.links],
        "tpu_throttle_score": [f"{each.tray}-{each.chip}: {each.score}" for each in throttling],
    }
    return {"version": VERSION, "metrics": metrics, "reason": None if data else why_none(snapshot)}
