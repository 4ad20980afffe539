"""One call for each of many nodes, a bounded number at a time."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")

# The most requests that a command has in flight, and so the most connections that it keeps.
MOST_AT_ONCE = 64


def fan_out(
    call: Callable[[Item], Result], items: Sequence[Item], *, at_once: int, progress: str = ""
) -> Generator[Result, None, None]:
    """Results in the order that they come. An error or an interrupt cancels the calls that have not begun.

    `progress` is the title of a bar, which only a terminal shows.
    """
    console = Console(stderr=True)
    pool = ThreadPoolExecutor(min(at_once, MOST_AT_ONCE))
    try:
        # Nothing here keeps a result once it has been given out.
        done = as_completed([pool.submit(call, item) for item in items])
        if progress and console.is_terminal:
            done = iter(track(done, progress, total=len(items), console=console, transient=True))
        for future in done:
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
