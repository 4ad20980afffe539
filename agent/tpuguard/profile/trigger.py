"""When to capture a profile. Pure."""

import statistics
from dataclasses import dataclass

from tpuguard.agents.client import Status
from tpuguard.model.state import Hold

# These stop reads, and say nothing about the job.
_HARMLESS = {Hold.BACKOFF, Hold.PAUSED, Hold.DUPLICATE_AGENT, Hold.VBAR_AGENT_MEMORY}
_UNGATED_BACKENDS = ("device-plugin", "fake")


@dataclass
class Trigger:
    below: float | None
    stall_seconds: float
    _holders: object = None
    _held_since: float = 0.0
    _stalled_since: float | None = None

    def waiting_for(self, status: Status | None, now: float) -> str | None:
        """None when the moment has come."""
        stalled_since, self._stalled_since = self._stalled_since, None
        holders = status and [device["holder"] for device in status["devices"]]
        if holders != self._holders:
            self._holders, self._held_since, stalled_since = holders, now, None
        if status is None:
            return "the agent to answer"
        if not status["devices"] or any(device["state"] != "held" for device in status["devices"]):
            return "a job to use every chip"
        agent = status["agent"]
        # With these backends the agent does not say that the host is settling.
        young = agent["backend"] in _UNGATED_BACKENDS and now - self._held_since < agent["settle_seconds"]
        if young or {hold["reason"] for hold in status["gate"]["holds"]} - _HARMLESS:
            return "the node to be steady"
        if self.below is None:
            return None
        values = [s["value"] for s in status["samples"] if s["metric"] == "tpu_tensorcore_utilization_ratio"]
        if not values:
            return "fresh TensorCore utilisation"
        if statistics.fmean(values) >= self.below:
            return f"TensorCore utilisation to fall below {self.below:.0%}"
        # By the readings' own times, so that one old reading cannot pass for a long stall.
        read_at = now - status["reading_age_seconds"]
        self._stalled_since = read_at if stalled_since is None else stalled_since
        return None if read_at - self._stalled_since >= self.stall_seconds else "the stall to last"
