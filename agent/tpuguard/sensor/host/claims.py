"""Who holds one device, as rules with no I/O. holders.py reads what they need.

The rules
---------
`opens` is the count that rises when a job opens the device, which is `enable` under vfio-pci.

1. Only a search makes a claim, and only on a device whose `opens` is above 0.
2. A claim is *departing* once its process is dying or one of its descriptors differs, and never recovers.
3. A claim ends when its process is gone, when the device has no opens or no driver, or when it is departing
   and `opens` drops. Until then the reset may be still to come, since the kernel frees a job's memory first.
4. `opens` may idle above 0. The level to which it drops with no claim left is taken as its idle level.
5. A process with a group open and no vfio-device descriptor is in mid-open, or has closed the device. It
   gets a claim only if `opens` is above the idle level and we did not see it close.
6. A device with no claim is *suspect* if `opens` rose and has not dropped, or if it is open while `opens`
   is 0. It is *vacant* if it is not suspect and `opens` is at the idle level.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tpuguard.model.look import Device, Holder, Sign
from tpuguard.sensor.host.openers import VFIO_DEVICE, Opener
from tpuguard.sensor.host.procfs import Process


@dataclass(frozen=True)
class Claim:
    process: Process
    # Descriptor number -> name under /dev, or VFIO_DEVICE.
    descriptors: Mapping[int, str]
    # False when caught in mid-open, with vfio-device descriptors still to come.
    complete: bool
    departing: bool
    cgroup: str
    sign: Sign | None = None

    @functools.cached_property
    def holder(self) -> Holder:
        who = self.process.pid, self.process.start_time, self.process.name
        numbers = tuple(sorted(self.descriptors))
        vfio_devices = list(self.descriptors.values()).count(VFIO_DEVICE)
        return Holder(*who, numbers, self.departing, self.cgroup, vfio_devices, self.sign)


@dataclass(frozen=True)
class Evidence:
    """What a look read of one claimant. `process` is None if it has gone."""

    process: Process | None
    # What each claimed descriptor is now.
    targets: Mapping[int, str | None]
    sign: Sign | None


@dataclass(frozen=True)
class Tracked:
    """One device as sysfs last showed it, and all that is remembered of it."""

    device: Device
    claim: Claim | None = None
    idle_level: int = 0
    rose: bool = False
    open_while_disabled: bool = False

    @property
    def raised(self) -> bool:
        return self.device.opens > self.idle_level

    @property
    def unsure(self) -> bool:
        """Whether a search could find it a holder, or a better one."""
        if self.claim is None:
            return True
        if self.claim.process.dying:
            return self.claim.process.finished
        return self.claim.departing or not self.claim.complete

    @functools.cached_property
    def shown(self) -> Device:
        if self.claim:
            return replace(self.device, holder=self.claim.holder)
        suspect = self.rose or self.open_while_disabled
        return replace(self.device, suspect=suspect, vacant=not (suspect or self.raised))


def after_look(last: Tracked, device: Device, evidence: Mapping[int, Evidence]) -> Tracked:
    """`evidence` is by pid."""
    dropped = device.opens < last.device.opens
    claim = last.claim and _rechecked(last.claim, device, dropped, evidence[last.claim.process.pid])
    rose = device.opens > last.device.opens or (last.rose and not dropped)
    idle_level = device.opens if dropped and not claim else last.idle_level
    return Tracked(device, claim, idle_level, rose, last.open_while_disabled)


def after_search(
    last: Tracked, openers: Sequence[Opener], host: Sequence[Tracked], cgroup_of: Callable[[int], str]
) -> Tracked:
    """`openers` has the likeliest holder first, and `host` has every device."""
    device, tracked = last.device, replace(last, open_while_disabled=False)
    own = [opener for opener in openers if opener.opens(device)]
    if not own or not last.unsure:
        return tracked
    # The accel driver names the owner, but by the host's pid, which our procfs may not use.
    opener = next((each for each in own if each.process.pid == device.owner), own[0])
    groups = sum(opener.opens_group(each.device) and (each is last or each.raised) for each in host)
    complete = opener.vfio_devices >= groups
    if device.opens == 0:
        # A read-only open does not own an accel device, and cannot use it.
        return replace(tracked, open_while_disabled=complete and device.owner is None)
    seen_to_close = last.claim and last.claim.departing and VFIO_DEVICE in last.claim.descriptors.values()
    if not complete and (seen_to_close or not last.raised):
        return tracked
    process = opener.process
    claim = Claim(process, opener.descriptors_for(device), complete, process.dying, cgroup_of(process.pid))
    return replace(tracked, claim=claim)


def _rechecked(claim: Claim, device: Device, dropped: bool, seen: Evidence) -> Claim | None:
    if seen.process is None or seen.process.start_time != claim.process.start_time:
        return None
    intact = all(seen.targets[number] == target for number, target in claim.descriptors.items())
    departing = claim.departing or seen.process.dying or not intact
    if device.opens == 0 or device.driver is None or (departing and dropped):
        return None
    # A dying job's sign goes with its other descriptors, and it was no less given for that.
    return replace(
        claim, process=seen.process, departing=departing, sign=claim.sign if departing else seen.sign
    )
