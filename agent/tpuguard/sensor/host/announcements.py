"""The sign by which tpuguard-job tells a look that its process is about to close its chips.

It is the name of a memfd at one of a few fixed descriptors, so a look finds it without listing them all.
job/tpuguard_job/closing.py is the other side. Jobs' images lag, so neither the names nor the numbers may go.
"""

import re

from tpuguard.model.look import Sign
from tpuguard.sensor.host.procfs import Procfs

SLOTS = (1023, 4095, 16383, 65535, 255)

_LINK = re.compile(r"/memfd:tpuguard-job:(ready|close|exit)(?::(\d{1,18}))? \(deleted\)")


def link_of(text: str) -> str:
    return f"/memfd:tpuguard-job:{text} (deleted)"


def read_sign(procfs: Procfs, pid: int) -> Sign | None:
    for slot in SLOTS:
        if found := _LINK.fullmatch(procfs.link(pid, slot) or ""):
            return Sign(exiting=found[1] == "exit", close=int(found[2] or 0))
    return None
