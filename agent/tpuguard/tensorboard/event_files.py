"""The agent's per-chip values as TensorBoard scalars."""

import os
import socket
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tpuguard.agents.client import Status, chip_values


def scalars(status: Status) -> dict[str, float]:
    return {
        f"{metric}/chip{chip}" + ("" if core is None else f"_core{core}"): value
        for (chip, core), values in chip_values(status).items()
        for metric, value in values.items()
    }


class EventFiles:
    def __init__(self, logdir: Path) -> None:
        logdir.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}.tpuguard"
        # Not EventFileWriter, whose own thread would meet a full disk where we cannot report it.
        self._writer = RecordWriter((logdir / name).open("xb"))
        self._add(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, status: Status, now: float) -> None:
        """The step is the Unix time, so that a restart goes on where the last run stopped."""
        if values := [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars(status).items()]:
            self._add(Event(wall_time=now, step=int(now), summary=Summary(value=values)))

    def _add(self, event: Event) -> None:
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
