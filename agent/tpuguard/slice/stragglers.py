"""Hosts whose use of their chips stays apart from the rest of their slice. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from tpuguard.model.job import JobId
from tpuguard.slice import causes
from tpuguard.slice.fact import Fact
from tpuguard.slice.slices import in_step
from tpuguard.slice.survey import Host

_METRICS = {
    "tpu_duty_cycle_ratio": "duty cycle",
    "tpu_tensorcore_utilization_ratio": "TensorCore utilisation",
}
FEWEST_HOSTS = 3
# Hosts take their readings at different moments, so a checkpoint sets any of them apart for one or two.
READINGS_APART = 5
LEAST_GAP = 0.10
# A slice whose hosts all differ needs a wider gap: this many times their median distance from the middle.
SPREADS = 5


def stragglers(hosts: Sequence[Host], job: JobId | None) -> Iterator[Fact]:
    groups, keys = defaultdict(list), in_step(hosts)
    # The readings are those of the job that a host runs now.
    for host in (each for each in hosts if not job or each.jobs[:1] in ([job], [])):
        groups[keys[host.node]].append(host)
    for group in groups.values():
        yield from _apart(group)


def _apart(hosts: Sequence[Host]) -> Iterator[Fact]:
    named: set[str] = set()
    for metric, words in _METRICS.items():
        series = [(host, host.status.recent_use.get(metric, [])) for host in hosts if host.status]
        series = [(host, values) for host, values in series if len(values) >= READINGS_APART]
        if len(series) < FEWEST_HOSTS:
            continue
        # For each reading, newest first: the middle of the hosts, and how far from it a host stands apart.
        bands = []
        for values in zip(*(reversed(values) for _, values in series), strict=False):
            middle = median(values)
            bands.append((middle, max(LEAST_GAP, SPREADS * median(abs(each - middle) for each in values))))
        usual = median(middle for middle, _ in bands)
        for host, own in series:
            for sign in (1, -1):
                pairs = zip(reversed(own), bands, strict=False)
                apart = sum(sign * (value - middle) > gap for value, (middle, gap) in pairs)
                if apart >= READINGS_APART and host.node not in named:
                    named.add(host.node)
                    yield _fact(host, words, median(own), usual, busier=sign > 0)


def _fact(host: Host, words: str, own: float, usual: float, *, busier: bool) -> Fact:
    meaning = "The others may be waiting for its chips." if busier else "Its chips may be waiting for input."
    text = f"Its {words} stays near {own:.0%}, and that of the slice near {usual:.0%}. {meaning}"
    return Fact(causes.STRAGGLER, host.node, text)
