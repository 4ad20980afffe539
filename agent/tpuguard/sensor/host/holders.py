"""Who holds each device.

`recheck` is the cheap part of every look: it reads the known holders' state, and their descriptors
by number. `search` walks procfs, and only while some device has no sure holder.

A holder that is dying, or whose descriptors differ, is *departing*. It stays so until `enable` drops
or the process is gone, because the reset comes only once the kernel has freed its memory.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tpuguard.model.look import Device, Holder, Sign
from tpuguard.sensor.host.announcements import read_sign
from tpuguard.sensor.host.census import Census
from tpuguard.sensor.host.openers import VFIO_DEVICE, Opener, find_openers, target_of
from tpuguard.sensor.host.procfs import Process, Procfs
from tpuguard.sensor.host.sleepers import Sleepers


@dataclass(frozen=True)
class _Claim:
    process: Process
    descriptors: dict[int, str]
    # False when caught in mid-open, with vfio-device descriptors still to come.
    complete: bool
    departing: bool
    cgroup: str
    sign: Sign | None = None

    @functools.cached_property
    def holder(self) -> Holder:
        process = self.process
        numbers = tuple(sorted(self.descriptors))
        vfio_devices = sum(target == VFIO_DEVICE for target in self.descriptors.values())
        who = process.pid, process.start_time, process.name
        return Holder(*who, numbers, self.departing, self.cgroup, vfio_devices, self.sign)

    @property
    def replaceable(self) -> bool:
        if self.process.dying:
            return self.process.finished
        return self.departing or not self.complete


class ProcfsHolders:
    def __init__(self, procfs: Procfs, interval: float) -> None:
        self._procfs = procfs
        self._interval = interval
        self._census = Census(procfs, interval)
        self._sleepers = Sleepers(procfs)
        self._devices: tuple[Device, ...] = ()
        # By PCI address. `search` makes a claim, and `recheck` marks it as departing and drops it.
        self._claims: dict[str, _Claim] = {}
        # Whether `enable` was ever above 0 on this host, and so would show an open.
        self._enable_counts = False
        # `enable` may idle above 0. Its level is known once we have seen it drop with no holder left.
        self._idle_levels: dict[str, int] = {}
        self._last_held: dict[str, tuple[Device, Device]] = {}
        # Devices that may have a holder that we cannot see, for either of these reasons.
        self._rose: set[str] = set()
        self._open_while_disabled: set[str] = set()
        # The pids that the last search found with a node open, and those that it could not see into.
        self._openers: set[int] = set()
        self._denied: set[int] = set()
        # Something has changed since the last search, which calls for a full one.
        self._changed = True
        self._changed_at = -math.inf

    def recheck(self, devices: tuple[Device, ...]) -> tuple[tuple[Device, ...], str | None]:
        # One reading of each holder and descriptor, however many devices share it.
        claims = self._claims.values()
        targets = {
            (pid, number): target_of(self._procfs.link(pid, number))
            for pid, number in {
                (claim.process.pid, number) for claim in claims for number in claim.descriptors
            }
        }
        processes = {pid: self._procfs.process(pid) for pid in {claim.process.pid for claim in claims}}
        signs = {pid: read_sign(self._procfs, pid) for pid in processes}
        before = self._holders()
        enables = {device.address: device.opens for device in self._devices}
        for device in devices:
            self._enable_counts |= device.opens > 0 or device.owner is not None
            dropped = device.opens < enables.get(device.address, 0)
            if device.opens > enables.get(device.address, device.opens):
                self._rose.add(device.address)
            elif dropped:
                self._rose.discard(device.address)
            claim = self._claims.get(device.address)
            if claim := claim and _recheck(claim, device, dropped, processes, targets, signs):
                self._claims[device.address] = claim
            else:
                self._claims.pop(device.address, None)
                if dropped:
                    self._idle_levels[device.address] = device.opens
        holders = self._holders()
        self._changed |= devices != self._devices or holders != before
        self._devices = devices
        seen = tuple(
            self._held(d, holders[d.address]) if d.address in holders else self._unheld(d) for d in devices
        )
        if self._denied and len(holders) < len(devices):
            return seen, "procfs denies access to other processes' descriptors"
        return seen, None

    def search(self, now: float) -> bool:
        unsure = [d for d in self._devices if (c := self._claims.get(d.address)) is None or c.replaceable]
        pids = self._whom_to_examine(unsure, now)
        if pids is not None:
            openers, self._denied = find_openers(self._procfs, pids | self._denied)
            self._openers = {opener.process.pid for opener in openers}
            self._sleepers.cleared(pids - self._openers - self._denied)
            self._open_while_disabled.clear()
            for device in unsure:
                own = [opener for opener in openers if opener.opens(device)]
                # The driver's pid is the host's, which our procfs may not be.
                owner = [opener for opener in own if opener.process.pid == device.owner]
                if own:
                    self._consider((owner or own)[0], device)
        self._changed = False
        return pids is not None

    def _whom_to_examine(self, unsure: list[Device], now: float) -> set[int] | None:
        if self._changed:
            self._changed_at = now
        if not unsure:
            return None
        may_be_held = any(device.opens > 0 for device in unsure)
        if may_be_held and (self._changed or self._census.everyone_due(now)):
            return self._census.everyone(now)
        if self._census.due(now):
            if self._enable_counts:
                return self._census.newcomers(now) | self._openers
            # Where `enable` may stay at 0, only a look into every process shows that the chips are idle.
            return self._sleepers.awake(self._census.everyone(now)) | self._openers
        if may_be_held and self._openers and now - self._changed_at < self._interval:
            return self._openers
        return None

    def _consider(self, opener: Opener, device: Device) -> None:
        groups = [d for d in self._devices if opener.opens_group(d) and (d is device or self._raised(d))]
        complete = opener.vfio_devices >= len(groups)
        if device.opens == 0:
            # A read-only open does not own an accel device, and cannot use it.
            if complete and device.owner is None:
                self._open_while_disabled.add(device.address)
            return
        old = self._claims.get(device.address)
        # A job that has closed its devices may keep their groups open, and is no holder for that.
        closed_before = old.departing and VFIO_DEVICE in old.descriptors.values() if old else False
        if complete or (self._raised(device) and not closed_before):
            descriptors = opener.descriptors_for(device)
            process = opener.process
            cgroup = self._procfs.cgroup(process.pid)
            self._claims[device.address] = _Claim(process, descriptors, complete, process.dying, cgroup)

    def _held(self, device: Device, holder: Holder) -> Device:
        # The same objects as last time make the gate's comparisons cheap.
        last = self._last_held.get(device.address)
        if not last or last[0] is not device or last[1].holder is not holder:
            last = self._last_held[device.address] = device, replace(device, holder=holder)
        return last[1]

    def _unheld(self, device: Device) -> Device:
        suspect = device.address in self._rose | self._open_while_disabled
        return replace(device, suspect=suspect, vacant=not (suspect or self._denied or self._raised(device)))

    def _raised(self, device: Device) -> bool:
        return device.opens > self._idle_levels.get(device.address, 0)

    def _holders(self) -> dict[str, Holder]:
        return {address: claim.holder for address, claim in self._claims.items()}


def _recheck(
    claim: _Claim,
    device: Device,
    enable_dropped: bool,
    processes: Mapping[int, Process | None],
    targets: Mapping[tuple[int, int], str | None],
    signs: Mapping[int, Sign | None],
) -> _Claim | None:
    pid = claim.process.pid
    process = processes[pid]
    intact = all(targets[pid, number] == target for number, target in claim.descriptors.items())
    if process is None or process.start_time != claim.process.start_time:
        return None
    departing = claim.departing or process.dying or not intact
    if device.opens == 0 or device.driver is None or (departing and enable_dropped):
        return None
    # A dying job's sign goes with its other descriptors, and it was no less given for that.
    sign = claim.sign if departing else signs[pid]
    same = (process, departing, sign) == (claim.process, claim.departing, claim.sign)
    return claim if same else replace(claim, process=process, departing=departing, sign=sign)
