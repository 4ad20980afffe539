"""Work that repeats on a thread of its own, so that the loop never waits for it."""

import threading
from collections.abc import Callable

RETRY_AFTER = 5.0


def repeat(
    name: str, work: Callable[[], float], stop: threading.Event, on_error: Callable[[str, str | None], None]
) -> threading.Thread:
    """`work` returns the time until its next run. `on_error` hears None after a run that went well."""

    def run() -> None:
        delay = 0.0
        while not stop.wait(delay):
            try:
                delay = work()
                on_error(name, None)
            except Exception as error:
                on_error(name, f"{type(error).__name__}: {error}")
                delay = RETRY_AFTER

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread
