"""python -m guest CYCLES SEED: play the jobs beside the readers, and write down what happened."""

import json
import os
import random
import sys
import time
from pathlib import Path

from . import job, readers, tracing
from .cycles import DRIVER, LIVES, Cycle

ADDRESS = "0000:00:10.0"
DEVICE = Path("/sys/bus/pci/devices") / ADDRESS
OUT = Path("/out")
LOG = Path("/tmp/agent.log")


def main(count, seed):
    chance = random.Random(seed)
    (DEVICE / "driver_override").write_text("vfio-pci")
    (DRIVER / "bind").write_text(ADDRESS)
    errors_beside_an_opener = _open_beside_an_opener(chance)
    tracing.start()
    pci_id = ":".join((DEVICE / name).read_text().strip()[2:] for name in ("vendor", "device"))
    agent = readers.start(pci_id, LOG.open("wb"))
    while not (LOG.stat().st_size and readers.arrivals("poller")):
        assert agent.poll() is None, "the agent did not start"
        time.sleep(0.5)

    lives = [LIVES[number % len(LIVES)] for number in range(count)]
    chance.shuffle(lives)
    cycles = []
    for life in lives:
        # Half of the jobs follow at once, as in a crash loop. After the rest the host may settle.
        time.sleep(chance.choice((0, chance.uniform(0, 2 * readers.SETTLE))))
        cycle = Cycle(ADDRESS, chance)
        life(cycle)
        cycle.finish()
        cycles.append({"life": life.__name__, "steps": cycle.steps, "errors": cycle.errors})

    agent.terminate()
    run = {
        "kernel": os.uname().release,
        "agent_status": agent.wait(30),
        "cycles": cycles,
        "arrivals": {reader: readers.arrivals(reader) for reader in readers.READERS},
        "errors_beside_an_opener": errors_beside_an_opener,
    }
    (OUT / "trace.txt").write_text(tracing.finish())
    (OUT / "agent.log").write_bytes(LOG.read_bytes())
    (OUT / "run.json").write_text(json.dumps(run))


def _open_beside_an_opener(chance):
    """The control: what a job would get if the agent did open the group."""
    with open(job.group_node(ADDRESS), "rb"):
        cycle = Cycle(ADDRESS, chance)
        cycle.order("open")
        cycle.finish()
    return cycle.errors


main(*map(int, sys.argv[1:]))
