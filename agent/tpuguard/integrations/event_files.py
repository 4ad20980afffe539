"""The agent's per-chip values as TensorBoard scalars."""

from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tpuguard.client import Status


def scalars(status: Status) -> dict[str, float]:
    found: dict[str, float] = {}
    for sample in status["samples"]:
        if sample["chip"] is not None:
            core = "" if sample["core"] is None else f"_core{sample['core']}"
            tag = f"{sample['metric']}/chip{sample['chip']}{core}"
            # Of a chip's links, the worst.
            found[tag] = max(sample["value"], found.get(tag, 0))
    return found


class EventFiles:
    def __init__(self, logdir: Path) -> None:
        logdir.mkdir(parents=True, exist_ok=True)
        self._writer = EventFileWriter(str(logdir), filename_suffix=".tpuguard")

    def write(self, status: Status, now: float) -> None:
        """The step is the Unix time, so that a restart goes on where the last run stopped."""
        if values := [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars(status).items()]:
            self._writer.add_event(Event(wall_time=now, step=int(now), summary=Summary(value=values)))
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()
