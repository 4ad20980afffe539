"""Each hold, in words."""

import math

from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.state import Hold
from tpuguard.model.wording import setting

# What each hold means, and its override where there is one.
HOLDS = {
    Hold.SETTLING: f"a job, a chip or the vBAR agent has just changed ({setting('--settle')} sets the wait)",
    Hold.IDLE: "no job is using the chips",
    Hold.PARTLY_HELD: f"only some chips are in use ({setting('--allow-idle-reads')} overrides this)",
    Hold.HOLDER_EXITING: "the job is exiting or closing its chips",
    Hold.CLOSE_ANNOUNCED: "the job has said that it is about to close its chips",
    Hold.UNBOUND: "a chip has no driver or has vanished",
    Hold.NO_CHIPS: f"the host has no known TPU ({setting('--pci-id')} adds a kind)",
    Hold.BLIND: "the chips, or the processes that use them, cannot be seen",
    Hold.BACKOFF: "the last reads failed",
    Hold.CORRUPTION: "the device plugin logged a checksum error",
    Hold.VBAR_AGENT_MEMORY: "the vBAR agent is near its memory limit (`tpuguard headroom` raises it)",
    Hold.POD_CHANGING: "a TPU pod is starting or terminating",
    Hold.MAINTENANCE: "the node is about to be stopped",
    Hold.PAUSED: "the node has the label or annotation tpuguard/pause=true (remove it to resume)",
    Hold.DUPLICATE_AGENT: "another tpuguard is reading on this node",
    Hold.NO_EXPORTER: "the sensor does not hear from the exporter, and so could miss a pause or maintenance",
}


def meaning(hold: Hold, snapshot: Snapshot) -> str:
    if hold is Hold.BLIND and snapshot.sensor.problem:
        return f"the sensor is down: {snapshot.sensor.problem}"
    cause = snapshot.sensor.report.exporter_problem if hold is Hold.NO_EXPORTER else None
    return f"{HOLDS[hold]} ({cause})" if cause else HOLDS[hold]


def reasons(holds: frozenset[Hold], snapshot: Snapshot) -> str:
    """In words, and then as `tpuguard_hold` and the reference name them."""
    ordered = [hold for hold in Hold if hold in holds]
    return f"{'; '.join(meaning(hold, snapshot) for hold in ordered)} [{', '.join(ordered)}]"


def not_reading(holds: frozenset[Hold], snapshot: Snapshot) -> str:
    left = snapshot.sensor.report.settled_at - snapshot.now
    how_long = f" for {math.ceil(left)}s more" if holds == {Hold.SETTLING} and left > 0 else ""
    return f"Not reading{how_long}: {reasons(holds, snapshot)}."
