"""A line when the gate opens or closes, within a budget, so that a crash loop cannot flood the log."""

import math
from dataclasses import dataclass, replace

from tpuguard.exporter.alerts.book import SUMMARY_INTERVALS
from tpuguard.exporter.alerts.holds import not_reading
from tpuguard.exporter.snapshot import Snapshot
from tpuguard.model.state import Hold
from tpuguard.model.wording import setting
from tpuguard.process.log import Notice, Severity

LINES_PER_WINDOW = 12


@dataclass(frozen=True)
class GateNews:
    """The holds last seen, and how often they have changed in the current window."""

    holds: frozenset[Hold] | None = None
    window_start: float = -math.inf
    changes: int = 0


def update(news: GateNews, snapshot: Snapshot) -> tuple[GateNews, list[Notice]]:
    # Failed reads have their own alerts, and settling goes with nearly every other hold.
    holds = snapshot.holds - {Hold.BACKOFF, Hold.SETTLING} or snapshot.holds & {Hold.SETTLING}
    unlogged = 0
    if snapshot.now - news.window_start >= SUMMARY_INTERVALS * snapshot.policy.interval:
        unlogged = max(0, news.changes - LINES_PER_WINDOW)
        news = GateNews(news.holds, snapshot.now)
    if holds == news.holds and not unlogged:
        return news, []
    news = replace(news, holds=holds, changes=news.changes + 1)
    if news.changes > LINES_PER_WINDOW:
        return news, []
    observing = f"It is safe to read now, but {setting('--observe-only')} is on."
    message = (
        not_reading(holds, snapshot) if holds else observing if snapshot.policy.observe_only else "Reading."
    )
    if unlogged:
        message += f" Reading stopped or began {unlogged} more times since the last line."
    elif news.changes == LINES_PER_WINDOW:
        message += " This changes often, so further changes will be summarised."
    return news, [Notice("GateHolding" if holds else "GateOpen", Severity.INFO, message, repeats=unlogged)]
