"""Who holds each device. This reads procfs, claims.py has the rules, and search.py says when to search.

A device's holder is the oldest process with its node open, preferring one with vfio-device descriptors, so
forked workers are no change. A worker that outlives the holder becomes the holder, with no reset. The vBAR
agent and the device plugin are never holders.
"""

from collections import defaultdict
from dataclasses import replace

from tpuguard.model.look import Device
from tpuguard.sensor.host import claims
from tpuguard.sensor.host.announcements import read_sign
from tpuguard.sensor.host.claims import Evidence, Tracked
from tpuguard.sensor.host.openers import target_of
from tpuguard.sensor.host.procfs import Procfs
from tpuguard.sensor.host.search import OpenerSearch


class ProcfsHolders:
    def __init__(self, procfs: Procfs, interval: float) -> None:
        self._procfs = procfs
        self._search = OpenerSearch(procfs, interval)
        self._tracked: tuple[Tracked, ...] = ()
        # What `_tracked` was last worked out from, unless a search has changed it since.
        self._seen: object = None
        # Whether a device or a holder has changed since the last search, which calls for a full one.
        self._changed = True
        # Whether any device has ever shown an open, so that the next one would show too.
        self._opens_show = False

    def recheck(self, devices: tuple[Device, ...]) -> tuple[tuple[Device, ...], str | None]:
        """The cheap part of every look: the known holders' state, and their descriptors by number."""
        # The rules give the same result for the same input, and on a steady host that is nearly every look.
        if (seen := (devices, self._evidence())) != self._seen:
            last, self._seen = {each.device.address: each for each in self._tracked}, seen
            tracked = tuple(claims.after_look(last.get(d.address) or Tracked(d), d, seen[1]) for d in devices)
            self._changed |= [each.shown for each in tracked] != [each.shown for each in self._tracked]
            self._opens_show |= any(device.opens > 0 or device.owner is not None for device in devices)
            self._tracked = tracked
        shown = tuple(each.shown for each in self._tracked)
        if self._search.denied and not all(device.holder for device in shown):
            hidden = tuple(replace(device, vacant=False) for device in shown)
            return hidden, "procfs denies access to other processes' descriptors"
        return shown, None

    def search(self, now: float) -> bool:
        host = self._tracked
        unsure = [each.device for each in host if each.unsure]
        openers = self._search.run(unsure, now, changed=self._changed, opens_show=self._opens_show)
        if openers is not None:
            self._seen = None
            self._tracked = tuple(
                claims.after_search(each, openers, host, self._procfs.cgroup) for each in host
            )
        self._changed = False
        return openers is not None

    def _evidence(self) -> dict[int, Evidence]:
        """Each holder and descriptor is read once, however many devices share it."""
        procfs, numbers = self._procfs, defaultdict[int, set[int]](set)
        for claim in filter(None, (each.claim for each in self._tracked)):
            numbers[claim.process.pid].update(claim.descriptors)
        if not numbers:
            # With no holder to read, only the next search would show that we are blind.
            procfs.check_mounted()
        # The descriptors come first. If they were another process's by then, `stat` shows that.
        targets = {pid: {n: target_of(procfs.link(pid, n)) for n in each} for pid, each in numbers.items()}
        return {pid: Evidence(procfs.process(pid), targets[pid], read_sign(procfs, pid)) for pid in numbers}
