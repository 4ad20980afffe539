"""The exporter's watches, on a clock that the test moves."""

import threading

from tests.support.process import eventually


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def follow(api, connection, *events):
    """One run of the pod watch, which gets `events` and is then closed. Returns the wait that it asks for."""
    known, waits = len(api.watchers["pods"]), []
    thread = threading.Thread(target=lambda: waits.append(connection.pods.run()))
    thread.start()
    eventually(lambda: len(api.watchers["pods"]) > known)
    for event in events:
        api.send("pods", *event)
    api.hang_up()
    thread.join()
    return waits[0]
