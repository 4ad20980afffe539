"""The counters of chips' time, and of jobs' starts."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from tpuguard.model.latest import Clock

MAX_ACCOUNTS = 128
FORGET_AFTER = 3600.0
# Uses are judged every few seconds. Time past this, as in a frozen process, is not credited to any.
LONGEST_GAP = 15.0
# Prometheus counts only from a series' first sample, so that sample must be 0 or a short job's start is lost.
INTERVALS_AT_ZERO = 2

Key = TypeVar("Key")


@dataclass
class _Total:
    shown_from: float
    used_at: float
    value: float = 0.0


class ChipTime(Generic[Key]):
    """`update` sets each account's number of chips, and time is added at those rates until the next update.

    While the chips cannot be seen, an account's time goes to `unseen(account)`, or by default stays with it.
    The clock is read under the lock, so that no counter can ever be seen to fall.
    """

    def __init__(self, clock: Clock, unseen: Callable[[Key], Key] = lambda account: account) -> None:
        self._clock, self._when_unseen = clock, unseen
        self._lock = threading.Lock()
        self._totals: dict[Key, _Total] = {}
        self._rates: Mapping[Key, float] = {}
        self._interval = 0.0
        self._counted_until = self._updated_at = clock()

    def update(self, rates: Mapping[Key, float] | None, interval: float, counts: Iterable[Key] = ()) -> None:
        """None means that the chips cannot be seen. They are still there. Each of `counts` gains 1."""
        with self._lock:
            now = self._updated_at = self._advance()
            self._rates, self._interval = self._unseen() if rates is None else rates, interval
            for account in counts:
                self._add({account: 1}, 1, now)
            self._forget(now)

    def totals(self) -> dict[Key, float]:
        with self._lock:
            self._forget(now := self._advance())
            return {account: t.value if now >= t.shown_from else 0.0 for account, t in self._totals.items()}

    def _forget(self, now: float) -> None:
        newest = sorted(self._totals.items(), key=lambda item: -item[1].used_at)[:MAX_ACCOUNTS]
        self._totals = {account: each for account, each in newest if now - each.used_at < FORGET_AFTER}

    def _advance(self) -> float:
        now = self._clock()
        trusted_until = min(now, max(self._counted_until, self._updated_at + LONGEST_GAP))
        self._add(self._rates, trusted_until - self._counted_until, now)
        if now > trusted_until:
            self._add(self._unseen(), now - trusted_until, now)
        self._counted_until = now
        return now

    def _add(self, rates: Mapping[Key, float], seconds: float, now: float) -> None:
        for account, chips in rates.items():
            total = self._totals.setdefault(account, _Total(now + INTERVALS_AT_ZERO * self._interval, now))
            total.value += chips * seconds
            total.used_at = now

    def _unseen(self) -> dict[Key, float]:
        rates: dict[Key, float] = {}
        for account, chips in self._rates.items():
            unseen = self._when_unseen(account)
            rates[unseen] = round(rates.get(unseen, 0.0) + chips, 9)
        return rates
