"""The commands as `tpuguard --help` lists them: by who needs them, each with an example."""

from typing import NamedTuple


class Entry(NamedTuple):
    summary: str
    example: str


MENU = {
    "When a job has failed, or an alert fires": {
        "slice": Entry("Say why a job failed, and which host or pod is to blame.", "slice llama"),
        "status": Entry("Show one node's chips, jobs and alerts.", "status gke-tpu-a-04"),
        "doctor": Entry("Check what one node's agent depends on.", "doctor gke-tpu-a-04"),
        "diagnose": Entry(
            "Tell from logs whether the vBAR race broke a slice.", "diagnose serial-console.log"
        ),
    },
    "To look after a fleet": {
        "fleet": Entry(
            "Say which nodes are protected, and which jobs wasted chips.",
            "fleet --since 7d --prometheus http://localhost:9090",
        ),
        "headroom": Entry("Raise the vBAR agent's memory limit, with no restart.", "headroom --pool v6e-256"),
    },
    "To study a job, on its host": {
        "tensorboard": Entry("Write the chips' metrics for TensorBoard.", "tensorboard --logdir logs"),
        "profile": Entry(
            "Capture a profile once the node is steady or stalled.",
            "profile stall --when-below 0.1 --location us-east5 --machine-learning-run llama --targets w0",
        ),
    },
    "To run the agent without the Helm chart": {
        "run": Entry("Run both halves in one process.", "run --observe-only"),
        "sensor": Entry(
            "Run the half that looks at the host and reads vBAR.", "sensor --state-dir /run/tpuguard"
        ),
        "exporter": Entry(
            "Run the half that serves metrics and alerts.", "exporter --state-dir /run/tpuguard"
        ),
    },
    "To try it without a TPU": {
        "demo": Entry("Show a simulated node before and after tpuguard.", "demo"),
        "sim": Entry("Simulate a TPU host for the agent to read.", "sim --root /tmp/tpu-host"),
    },
}
COMMANDS = {name: entry for group in MENU.values() for name, entry in group.items()}
