"""Ending a long-running command."""

import signal
import threading


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    # Under nohup a hang-up is ignored, and must stay so.
    hang_up = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)
    for number in (signal.SIGTERM, signal.SIGINT, *hang_up):
        signal.signal(number, lambda *_: stop.set())
    return stop
