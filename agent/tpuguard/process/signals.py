"""Ending a long-running command."""

import os
import signal
import threading


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    # Python runs a handler only when the main thread wakes, and a signal need not wake it.
    # The pipe is written at once, on whichever thread the signal lands.
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told)

    def listen() -> None:
        os.read(heard, 1)
        stop.set()

    threading.Thread(target=listen, name="signals", daemon=True).start()
    # Under nohup a hang-up is ignored, and must stay so.
    hang_up = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)
    for number in (signal.SIGTERM, signal.SIGINT, *hang_up):
        signal.signal(number, lambda *_: None)
    return stop
