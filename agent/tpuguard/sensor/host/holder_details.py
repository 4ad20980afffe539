"""Each holder's metrics ports, Slurm job and halts, found off the threads that look and read.

Only the known metrics ports are taken, since a job's other ports carry its work. One on which two processes
listen is not, because gRPC allows that and either might answer. Until the second is seen, its values can pass
for the first's: for half an interval if it has chips open, and for ten intervals if it has none.

Two rare jobs get a reason in place of values: one that listens on `::` for IPv6 alone where its address is
IPv4, and a 7x process with exactly two ports that each answer for all its chips.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tpuguard.model import slurm
from tpuguard.model.latest import Clock
from tpuguard.model.look import Holder, HolderDetails, Look
from tpuguard.model.settings import MAX_RUNTIME_PORTS, RUNTIME_PORTS, RUNTIME_PORTS_VARIABLE, runtime_ports
from tpuguard.model.state import STARTING_INTERVALS, Policy
from tpuguard.sensor.host import process_memory, slurm_steps, sockets
from tpuguard.sensor.host.halts import HaltWatch
from tpuguard.sensor.host.procfs import Procfs


@dataclass
class _Known:
    """One holder, from the pass that first saw it until the one that no longer does."""

    details: HolderDetails
    since: float
    halts: HaltWatch
    slurm_checked_at: float = -math.inf
    searched_at: float = -math.inf
    # Descriptor -> link, for its metrics sockets. While these stand, so do its ports.
    sockets: dict[int, str] = field(default_factory=dict)
    # Two searches in a row have found the same ports, and nobody else on them.
    confirmed: bool = False
    # Read at most once, because a read can slow the job's own mmap calls.
    environment: Mapping[str, str] | None = None


class DetailSearch:
    """The sensor's `holders` thread calls `refresh`. Others read `latest`, which is replaced whole."""

    def __init__(self, procfs: Procfs, policy: Policy, look: Callable[[], Look], clock: Clock) -> None:
        self._procfs = procfs
        self._policy = policy
        self._look = look
        self._clock = clock
        self._known: dict[tuple[int, int], _Known] = {}
        self.latest: tuple[HolderDetails, ...] = ()

    def refresh(self) -> float:
        now, before = self._clock(), self._known
        holders = self._look().holders
        self._known = {
            h.identity: before.get(h.identity)
            or _Known(HolderDetails(*h.identity), now, HaltWatch(self._procfs, h.pid))
            for h in holders
        }
        disputed: set[int] = set()
        for holder in holders:
            known = self._known[holder.identity]
            contested = known.details.contested
            self._try_update(holder, known, now)
            disputed |= set(known.details.contested).difference(contested)
        # Whoever had that port first must lose it in the same pass, or it would get the newcomer's values.
        for holder in holders:
            known = self._known[holder.identity]
            if any(port in disputed for _, port in known.details.listeners):
                known.searched_at = -math.inf
                self._try_update(holder, known, now)
        self.latest = tuple(known.details for known in self._known.values())
        return self._policy.interval / 15

    def _try_update(self, holder: Holder, known: _Known, now: float) -> None:
        try:
            if (halt := known.halts.check(now)) != known.details.halt:
                known.details = replace(known.details, halt=halt)
            if not holder.exiting:
                self._update(holder, known, now)
        except OSError:
            # It has ended, or we may not see into it. A port that we cannot vouch for is not asked.
            known.details, known.sockets = replace(known.details, listeners=()), {}

    def _update(self, holder: Holder, known: _Known, now: float) -> None:
        interval = self._policy.interval
        served = known.sockets and not known.details.contested
        # A neighbour that is starting may bind the same port, so its youth counts as this one's does.
        if any(now - each.since < STARTING_INTERVALS * interval for each in self._known.values()):
            wait = interval / 5 if known.sockets else 0.0
        else:
            wait = STARTING_INTERVALS * interval if served else interval / 2
        closed = any(self._procfs.link(holder.pid, number) != link for number, link in known.sockets.items())
        if known.confirmed and len(self._known) == 1:
            # The kernel takes milliseconds to list its sockets, and there is no neighbour to watch for.
            wait = max(wait, interval)
        if closed or now - known.searched_at >= wait:
            known.searched_at, known.confirmed, before = now, False, known.details.listeners
            self._search(holder.pid, known)
            found = known.details
            known.confirmed = bool(before) and before == found.listeners and not found.contested
        named = slurm.job_of_cgroup(holder.cgroup)
        # A process that is stuck in the kernel may keep its memory map locked, and us waiting with it.
        if now - known.since >= self._policy.settle and not named and not known.details.halt:
            self._environment(holder.pid, known)
        if (job := named or known.details.slurm_job) and now - known.slurm_checked_at >= 2 * interval:
            known.slurm_checked_at, gone_at = now, known.details.slurm_job_gone_at
            ended = slurm_steps.has_ended(self._procfs, holder.pid, job)
            known.details = replace(known.details, slurm_job_gone_at=(gone_at or now) if ended else None)

    def _search(self, pid: int, known: _Known) -> None:
        numbers = {link: number for number, link in self._procfs.links(pid) if link.startswith("socket:")}
        everyones = list(sockets.listeners(self._procfs, pid)) if numbers else []
        own = [each for each in everyones if each.link in numbers]
        wanted = set(RUNTIME_PORTS)
        # Its other ports carry its work, and must never be asked.
        if known.environment or (own and not any(each.port in wanted for each in own)):
            wanted.update(runtime_ports(self._environment(pid, known)[RUNTIME_PORTS_VARIABLE]))
        found = [each for each in own if each.port in wanted][:MAX_RUNTIME_PORTS]
        others = [each for each in everyones if each.link not in numbers]
        # gRPC servers let others bind their port, and the kernel then spreads the calls among them.
        contested = {each.port for each in found if any(map(each.overlaps, others))}
        known.sockets = {numbers[each.link]: each.link for each in found}
        network = sockets.own_network(self._procfs, pid) if found else None
        # Rootless containers get a copy of the host's address. Asked from here, it is the host that answers.
        copied = sockets.addresses(self._procfs, sockets.HOST_PID) if network is not None else set()
        listeners = {("" if e.host in copied else e.host, e.port) for e in found if e.port not in contested}
        known.details = replace(
            known.details,
            listeners=tuple(sorted(listeners)),
            contested=tuple(sorted(contested)),
            own_network="" if network in copied else network,
        )

    def _environment(self, pid: int, known: _Known) -> Mapping[str, str]:
        if known.environment is None:
            names = (RUNTIME_PORTS_VARIABLE, slurm.VARIABLE)
            # A read that fails is not repeated either.
            known.environment = dict.fromkeys(names, "")
            known.environment = process_memory.variables(self._procfs, pid, names)
            job = slurm.job_of_variable(known.environment[slurm.VARIABLE])
            known.details = replace(known.details, slurm_job=job)
        return known.environment
