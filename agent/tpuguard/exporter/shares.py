"""What clients may take: a server's share of descriptors, and each address's on the ports that jobs reach."""

import asyncio
import resource
from collections import Counter
from collections.abc import Callable, Mapping

from tpuguard.model.latest import Clock

CONNECTIONS_OF_AN_ADDRESS = 16
MAX_ADDRESSES = 1024


class Budgets:
    """Each address may spend `rate` a second, and `burst` at once.

    `_clear_at` is when an address will have earned back all that it has spent, oldest spender first.
    """

    def __init__(self, rate: float, burst: float, clock: Clock) -> None:
        self._rate = rate
        self._burst = burst
        self._clock = clock
        self._clear_at: dict[str, float] = {}

    def wait(self, address: str) -> float:
        """How long until it may spend again."""
        return max(0.0, self._clear_at.get(address, 0.0) - self._clock() - self._burst / self._rate)

    def spend(self, address: str, amount: float) -> None:
        self._clear_at[address] = max(self._clear_at.pop(address, 0.0), self._clock()) + amount / self._rate
        if len(self._clear_at) > MAX_ADDRESSES:
            del self._clear_at[next(iter(self._clear_at))]


def connection_limit(most: int) -> int:
    """No server gets over a quarter of the process's limit, so that clients cannot starve other work."""
    return max(1, min(most, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4))


def make_room(
    clients: Mapping[asyncio.Task[None], str],
    address: str,
    limit: int,
    drop: Callable[[asyncio.Task[None]], None],
) -> None:
    """Before one more connection from `address`. Whoever has too many, or else the most, loses its oldest."""
    counts = Counter(clients.values())
    if counts[address] >= CONNECTIONS_OF_AN_ADDRESS:
        drop(next(task for task, each in clients.items() if each == address))
    elif len(clients) >= limit:
        greediest = counts.most_common(1)[0][0]
        drop(next(task for task, each in clients.items() if each == greediest))
