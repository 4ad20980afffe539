"""One look at the host, put together from its parts."""

from dataclasses import dataclass

from tpuguard.host.chips import Chips
from tpuguard.host.holders import ProcfsHolders
from tpuguard.host.lock import NodeLock
from tpuguard.host.vbar_agent import VbarAgentWatch
from tpuguard.model import Clock, Look


@dataclass(frozen=True)
class Host:
    clock: Clock
    chips: Chips
    holders: ProcfsHolders
    vbar_agent: VbarAgentWatch
    # None for an agent that does not read vBAR, which must not keep a real reader waiting.
    lock: NodeLock | None

    def look(self) -> Look:
        # The chips and holders come last, so that they are the freshest part when a read follows.
        vbar_agent = self.vbar_agent.read(self.clock())
        try:
            duplicate = self.lock is not None and not self.lock.acquire()
            time = self.clock()
            devices, blindness = self.holders.recheck(self.chips.read())
            if self.holders.search(time):
                time = self.clock()
                devices, blindness = self.holders.recheck(self.chips.read())
        except (OSError, ValueError) as error:
            return Look(self.clock(), blindness=f"cannot read the host: {error}", vbar_agent=vbar_agent)
        return Look(time, devices, blindness, vbar_agent, duplicate)
