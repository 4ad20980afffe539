"""python -m guest PLAY COUNT SEED: play the jobs beside the readers, and write down what happened."""

import json
import os
import random
import sys
import time
from pathlib import Path

from . import aimed, cycles, device, readers, tracing
from .cycles import DRIVER, Cycle

ADDRESS = "0000:00:10.0"
DEVICE = Path("/sys/bus/pci/devices") / ADDRESS
OUT = Path("/out")
LOGS = {half: Path(f"/tmp/{half}.log") for half in ("sensor", "exporter")}
PLAYS = {"lives": cycles.play, "aimed": aimed.play}


def main(play, count, seed):
    chance = random.Random(seed)
    _say("binding the device")
    (DEVICE / "driver_override").write_text("vfio-pci")
    (DRIVER / "bind").write_text(ADDRESS)
    errors_beside_an_opener = _open_beside_an_opener(chance)
    _say("setting the probes")
    tracing.start()
    pci_id = ":".join((DEVICE / name).read_text().strip()[2:] for name in ("vendor", "device"))
    _say("starting the readers")
    halves = readers.start(pci_id, LOGS)
    if play == "lives":
        readers.start_poller()

    began, idle = _uptime()
    records = []
    for record in PLAYS[play](ADDRESS, count, chance):
        records.append(record)
        _say(f"job {len(records)} is over: {record['life']}")

    ended, idle_at_end = _uptime()
    for half in halves.values():
        half.terminate()
    run = {
        "kernel": os.uname().release,
        "statuses": {name: half.wait(30) for name, half in halves.items()},
        "sensor": halves["sensor"].pid,
        "idle": (idle_at_end - idle) / (ended - began),
        "cycles": records,
        "arrivals": {reader: readers.arrivals(reader) for reader in readers.READERS},
        "errors_beside_an_opener": errors_beside_an_opener,
    }
    (OUT / "trace.txt").write_text(tracing.finish())
    for log in LOGS.values():
        (OUT / log.name).write_bytes(log.read_bytes())
    (OUT / "run.json").write_text(json.dumps(run))


def _say(stage):
    """The console is all that is left of a run that is cut off."""
    print(f"{time.monotonic():.0f}s: {stage}", flush=True)


def _uptime():
    """The seconds since boot, and how many of them were idle."""
    return map(float, Path("/proc/uptime").read_text().split())


def _open_beside_an_opener(chance):
    """The control: what a job would get if the agent did open the group."""
    with open(device.group_node(ADDRESS), "rb"):
        cycle = Cycle(ADDRESS, chance)
        cycle.order("open")
        cycle.finish()
    return cycle.errors


main(sys.argv[1], *map(int, sys.argv[2:]))
