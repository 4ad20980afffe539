"""Announces that this process is about to close its chips, and waits until no read can be on its way.

A close resets the chips, and the host shows it only a millisecond before. So the process first shows a sign,
which every later look of the agent sees, and then waits for longer than an earlier look permits a read. It
sends nothing and expects no answer, so the agent may be dead or absent.

The sign is the name of a marker at the first of SLOTS that is free. The agent's side, which must know these
names and numbers, is sensor/host/announcements.py.

    ready     a framework is loaded, and its close will be announced
    close:N   a close is coming, after which the job may go on. N is new each time
    exit      the process is ending. Its close may come much later, so this one stays
"""

import _thread
import atexit
import contextlib
import fcntl
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from tpuguard_job import _at_exit, _holds_chips, _is_off, _link, _now, _sleep
from tpuguard_job.markers import open_marker

# A look permits a read for 0.25 s.
WAIT_SECONDS = 0.3
SLOTS = (1023, 4095, 16383, 65535, 255)
OFF_VARIABLE = "TPUGUARD_JOB_ANNOUNCE"
_PREFIX = "tpuguard-job:"

# When the wait after the sign of our exit is over. Nothing is announced after that sign.
_exit_wait_ends: float | None = None
# Held while the sign changes. A signal handler may take it again, and a forked child needs its own.
_changing = _thread.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_changing=_thread.RLock()))


def after_import(_module: object) -> None:
    """JAX or torch_xla has just registered its exit handler, and the last one to be registered runs first."""
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    # Every public name of JAX's clear_backends calls this, and looks it up anew at each call.
    bridge: Any = sys.modules.get("jax._src.xla_bridge")
    clear = getattr(bridge, "_clear_backends", None)
    if clear and not hasattr(clear, "announces_close"):
        bridge._clear_backends = _announcing(clear)
    if not _is_off(OFF_VARIABLE) and _slot() is None:
        _show("ready")


def announce(*, exiting: bool) -> None:
    global _exit_wait_ends
    if _is_off() or _is_off(OFF_VARIABLE):
        return
    with _changing:
        if (ends := _exit_wait_ends) is None:
            _show("exit" if exiting else f"close:{int(_now() * 1e6)}")
            ends = _now() + WAIT_SECONDS
            if exiting:
                _exit_wait_ends = ends
    _wait_until(ends)


def _announcing(clear: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(clear)
    def announce_and_clear(*arguments: Any, **keywords: Any) -> Any:
        try:
            if _holds_chips():
                announce(exiting=False)
        finally:
            result = clear(*arguments, **keywords)
        return result

    announce_and_clear.announces_close = True  # type: ignore[attr-defined]
    return announce_and_clear


def _wait_until(end: float) -> None:
    """What a signal handler raises, such as a second Ctrl-C, is raised once the wait is over."""
    try:
        _sleep(max(0.0, end - _now()))
    except BaseException:
        if _now() < end:
            _wait_until(end)
        raise


def _slot() -> int | None:
    """Where our marker is. The job may have closed it and reused its number, so we remember none."""
    return next((slot for slot in SLOTS if _link("self", slot).startswith(f"/memfd:{_PREFIX}")), None)


def _show(sign: str) -> None:
    with contextlib.suppress(OSError):
        # Closing the old one first leaves room for the new one in a job that is out of descriptors.
        if (old := _slot()) is not None:
            os.close(old)
        marker = open_marker(_PREFIX + sign)
        if marker not in SLOTS:
            try:
                any(_copy_to(slot, marker) for slot in SLOTS)
            finally:
                os.close(marker)


def _copy_to(slot: int, marker: int) -> bool:
    """Unlike dup2, this can never replace a descriptor of the job's."""
    try:
        copy = fcntl.fcntl(marker, fcntl.F_DUPFD_CLOEXEC, slot)
    except OSError:
        return False
    if copy != slot:
        os.close(copy)
    return copy == slot
