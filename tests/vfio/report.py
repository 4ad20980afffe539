"""A run's figures, as Markdown."""

from statistics import median

from tests.vfio.guest.aimed import SHARES
from tests.vfio.guest.readers import INTERVAL, SETTLE


def of_lives(timeline):
    agent, poller = timeline.agent, timeline.poller
    lines = [
        f"{len(timeline.cycles)} jobs and {len(timeline.resets)} resets on Linux {timeline.run['kernel']}.",
        f"Interval {INTERVAL}s, settle {SETTLE}s. Times are median (least to most).",
        f"The guest was idle {timeline.run['idle']:.0%} of the time. Near 0, it is starved and misses steps.",
        "",
        "| Cause | Resets | Warning, ms | Poller's reads inside | Agent's reads inside |",
        "|---|---|---|---|---|",
    ]
    for kind in sorted({reset.kind for reset in timeline.resets}):
        resets = [reset for reset in timeline.resets if reset.kind == kind]
        warning = _spread([reset.warning for reset in resets if reset.warning is not None])
        hits = [sum(read.reset in resets for read in reads) for reads in (poller, agent)]
        lines.append(f"| {kind} | {len(resets)} | {warning} | {hits[0]} | {hits[1]} |")
    lines += [
        "",
        f"Reset length, ms: {_spread([reset.end - reset.start for reset in timeline.resets])}",
        f"Poller: {len(poller)} reads, {sum(read.reset is not None for read in poller)} inside a reset",
        f"Agent: {len(agent)} reads, in {timeline.cycles_read()} of {len(timeline.cycles)} jobs",
        f"  look to arrival, ms: {_spread([read.delay for read in agent if read.looked])}",
        f"  inside a reset that its look could have seen coming: {sum(read.avoidable for read in agent)}",
        f"  inside a reset that the job asked for, which nothing shows: {sum(r.requested for r in agent)}",
        f"  inside a reset whose first sign came after the look: {sum(read.in_flight for read in agent)}",
    ]
    lines += [
        f"    {read.reset.kind}: look to first sign {_ms(read.reset.warned - read.looked)} ms, "
        f"to reset {_ms(read.reset.start - read.looked)} ms, to arrival {_ms(read.delay)} ms"
        for read in agent
        if read.in_flight
    ]
    heirs = timeline.inherited_teardowns()
    lines.append(
        f"Jobs whose memory a procfs reader freed: {heirs.total()} ({heirs['tpuguard']} by the agent)"
    )
    lines.append(f"Errors that jobs got: {sum(len(cycle['errors']) for cycle in timeline.cycles)}")
    return "\n".join(lines)


def of_aimed_closes(timeline):
    lines = [
        f"Closes aimed at a read on Linux {timeline.run['kernel']}. Times are median (least to most).",
        "",
        "| Aim | Package | Closes | Met | Signs during a read | End to close, ms | Read to close, ms |",
        "|---|---|---|---|---|---|---|",
    ]
    for aim, package in sorted(SHARES):
        closes = timeline.closes(aim=aim, package=package)
        cells = (
            aim,
            "yes" if package else "no",
            len(closes),
            sum(close.met for close in closes),
            sum(close.outran_its_sign for close in closes),
            _spread([close.start - close.ended for close in closes]),
            _spread([close.start - close.last_read.arrived for close in closes]),
        )
        lines.append(f"| {' | '.join(map(str, cells))} |")
    delays = [read.delay for read in timeline.agent if read.looked]
    lines += ["", f"Agent: {len(timeline.agent)} reads. Look to arrival, ms: {_spread(delays)}"]
    return "\n".join(lines)


def _spread(seconds):
    return f"{_ms(median(seconds))} ({_ms(min(seconds))} to {_ms(max(seconds))})" if seconds else "none"


def _ms(seconds):
    return f"{seconds * 1000:.1f}"
