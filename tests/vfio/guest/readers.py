"""The agent, the plain poller, and a server that notes when each one's reads arrive."""

import multiprocessing
import signal
import subprocess
import sys
import time
from pathlib import Path

from tpuguard.sim import replies
from tpuguard.sim.server import SimServer
from tpuguard.wire import GET_HOST_METRICS, channel

# Far faster than in production, so that a run is short and has many reads near resets.
# Any faster, and the two halves fill the emulated core.
INTERVAL = 0.5
SETTLE = 0.5
READERS = ("agent", "poller")
_FORK = multiprocessing.get_context("fork")


def start(pci_id, logs):
    """Returns the agent's two processes, by the name of their half, once both run.

    The guest has one slow core, so whatever keeps it busy starts last.
    """
    _FORK.Process(target=_serve, daemon=True).start()
    pace = ["--interval", f"{INTERVAL}s", "--settle", f"{SETTLE}s", "--allow-fast-polling"]
    flags = {
        "exporter": ["--listen", "127.0.0.1:0", "--no-kubernetes"],
        "sensor": ["--pci-id", pci_id, "--vbar-address", _address("agent"), *pace],
    }
    program, halves = Path(sys.executable).with_name("tpuguard"), {}
    for half, options in flags.items():
        command = [program, half, "--state-dir", "/tmp/state", *options]
        halves[half] = subprocess.Popen(command, stdout=logs[half].open("wb"))
        while not logs[half].stat().st_size:
            assert halves[half].poll() is None, f"the {half} did not start"
            time.sleep(INTERVAL)
    return halves


def start_poller():
    _FORK.Process(target=_poll, daemon=True).start()
    while not arrivals("poller"):
        time.sleep(INTERVAL)


def arrivals(reader):
    return [float(line) for line in _record(reader).read_text().split()] if _record(reader).exists() else []


def _address(reader):
    return f"unix:///tmp/{reader}.sock"


def _record(reader):
    return Path(f"/tmp/{reader}.reads")


def _serve():
    reply = replies.host_metrics(1).SerializeToString()

    def server(reader):
        record = _record(reader).open("ab", buffering=0)

        def answer(_request):
            record.write(b"%f\n" % time.monotonic())
            return reply

        return SimServer(_address(reader), {GET_HOST_METRICS: answer})

    _servers = [server(reader) for reader in READERS]
    signal.pause()


def _poll():
    while not Path(_address("poller").removeprefix("unix://")).exists():
        time.sleep(INTERVAL)
    connection = channel.open_channel(_address("poller"))
    while True:
        time.sleep(INTERVAL)
        channel.call(connection, GET_HOST_METRICS, b"", 30)
