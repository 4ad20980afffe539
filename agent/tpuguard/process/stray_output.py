"""What Python and libraries would print on standard error, as a few short lines.

Left alone, it breaks up the JSON log, has no limit, and blocks whichever thread prints when nobody
reads standard error. What C code writes to the descriptor itself, such as a fatal error, stays there.
"""

import io
import logging
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import TextIO

MAX_CHARACTERS = 1000
LINES_PER_WINDOW = 10
WINDOW_SECONDS = 60.0


class StrayOutput:
    """Passes on each text once in a window, and only so many texts. Any thread may call it.

    `_said` holds the texts of the window that began at `_since`. `_left_out` counts those held back
    since the last line, and goes out with the next. There is no lock, because the garbage collector can
    call in from the middle of a call. A race costs at most a miscount or an extra line.
    """

    def __init__(
        self, write: Callable[[str, int], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._write = write
        self._clock = clock
        self._said: set[str] = set()
        self._since = -math.inf
        self._left_out = 0

    def say(self, text: str) -> None:
        text = text[:MAX_CHARACTERS].strip()
        if not text:
            return
        if (now := self._clock()) - self._since >= WINDOW_SECONDS:
            self._said, self._since = set(), now
        if text in self._said or len(self._said) >= LINES_PER_WINDOW:
            self._left_out += 1
            return
        self._said.add(text)
        left_out, self._left_out = self._left_out, 0
        self._write(text, left_out)

    def install(self, before_exit: Callable[[], None]) -> None:
        """This lasts for the life of the process, since threads may still print while it exits."""

        def on_crash(_kind: object, error: BaseException, _traceback: object) -> None:
            # The last words must not be lost to the rate limit.
            self._write(f"tpuguard failed: {describe(error)}"[:MAX_CHARACTERS], self._left_out)
            before_exit()

        sys.excepthook = on_crash
        threading.excepthook = lambda failure: self.say(
            f"Thread {failure.thread and failure.thread.name} failed: {describe(failure.exc_value)}"
        )
        sys.unraisablehook = lambda failure: self.say(
            f"{failure.err_msg or 'Exception ignored'}: {describe(failure.exc_value)}"
        )
        logging.basicConfig(handlers=[_Handler(self.say)], level=logging.WARNING, force=True)
        logging.captureWarnings(True)
        sys.stderr = _Stderr(self.say, sys.stderr)


def describe(error: BaseException | None) -> str:
    """The error and its innermost places. No source is opened, since descriptors may have run out."""
    if error is None:
        return ""
    frames = list(traceback.walk_tb(error.__traceback__))[-4:]
    places = [f"{os.path.basename(frame.f_code.co_filename)}:{line}" for frame, line in reversed(frames)]
    try:
        text = str(error)[: MAX_CHARACTERS // 2]
    except Exception:
        text = "its text cannot be shown"
    return f"{type(error).__name__}: {text}" + (f" (at {', '.join(places)})" if places else "")


class _Handler(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except Exception:
            message = str(record.msg)
        if record.exc_info:
            message = f"{message[: MAX_CHARACTERS // 4]}: {describe(record.exc_info[1])}"
        self._say(f"{record.name}: {message}")


class _Stderr(io.TextIOBase):
    """Catches plain prints, such as gRPC's tracebacks.

    The main thread's pass through, because that is where a command says why it cannot start.
    """

    encoding = "utf-8"

    def __init__(self, say: Callable[[str], None], real: TextIO | None) -> None:
        self._say = say
        self._real = real

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError("standard error takes text")
        if self._real and threading.current_thread() is threading.main_thread():
            self._real.write(text)
            self._real.flush()
        else:
            self._say(text)
        return len(text)
