"""Writes a recording: a header, then each frame that differs from the one before."""

import threading
import time
from collections.abc import Callable

from tpuguard.model.look import Look
from tpuguard.model.recording import Frame, frame_line, header_line
from tpuguard.process.errors import SetupError

SAMPLE_PERIOD = 0.02


def write_timeline(
    first: Look,
    sample: Callable[[float], Frame],
    seconds: float,
    write: Callable[[str], object],
    stop: threading.Event,
) -> None:
    if not first.devices:
        raise SetupError("there is no TPU to record. Check --host-root, or pass --pci-id.")
    write(header_line(first.devices[0].generation.name, first.layout.chips))
    began, last = time.monotonic(), None
    while True:
        frame = sample(round(time.monotonic() - began, 3))
        ending = frame.seconds >= seconds or stop.is_set()
        if frame != last or ending:
            write(frame_line(frame))
        if ending:
            return
        last = frame
        stop.wait(SAMPLE_PERIOD)
