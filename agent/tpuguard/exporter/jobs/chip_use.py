"""What each chip is being used for now, and by which team. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from tpuguard.exporter.jobs.grouping import Part
from tpuguard.exporter.jobs.results import JobResult
from tpuguard.kube.cluster import Cluster, Pod
from tpuguard.model.look import DeviceState, Look
from tpuguard.model.samples import Quantity


class Use(StrEnum):
    FREE = auto()
    ALLOCATED = auto()
    BUSY = auto()
    WAITING = auto()
    UNKNOWN = auto()


class Account(NamedTuple):
    use: Use
    namespace: str = ""
    # The chosen labels of the pod.
    labels: tuple[tuple[str, str], ...] = ()

    def unseen(self) -> "Account":
        """Where its chips' time goes while they cannot be seen. They may have changed hands."""
        return Account(Use.UNKNOWN)


class Share(NamedTuple):
    """Some chips in one use. A job that has them open has a `result` and a `part`."""

    use: Use
    chips: float
    pod: Pod | None = None
    result: JobResult | None = None
    part: Part | None = None


def shares_of(look: Look, results: Sequence[JobResult], cluster: Cluster) -> list[Share]:
    """They add up to the host's chips."""
    layout, shares = look.layout, list[Share]()
    unopened = {pod: float(sum(c.chips for c in pod.tpu_containers)) for pod in cluster.pods or ()}
    left, holding = float(layout.chips), set()
    for result, part in _holding(look, results):
        if part.scope.size > left:
            # Our news of the pods is behind, and they seem to have more chips than there are.
            return [Share(Use.UNKNOWN, layout.chips)]
        shares += (Share(use, n, part.pod, result, part) for use, n in _split_by_duty(result, part).items())
        left -= part.scope.size
        holding.add(part.pod)
        if part.pod in unopened:
            unopened[part.pod] -= part.scope.size
    unopened = {pod: chips for pod, chips in unopened.items() if chips > 0}
    idle = min(left, sum(d.state is DeviceState.IDLE for d in look.devices) / layout.devices_per_chip)
    given = sum(unopened.values())
    if given > left or (cluster.watched and cluster.pods is None):
        idle = 0.0
    else:
        # If some chip is neither held nor idle, it may be this pod's.
        use = Use.ALLOCATED if idle == left else Use.UNKNOWN
        shares += (Share(use, chips, pod) for pod, chips in unopened.items())
        left, idle = left - given, max(0.0, idle - given)
    claimed = any(pod.has_claims and not pod.finished and pod not in holding for pod in cluster.pods or ())
    free = 0.0 if claimed else idle
    shares += (Share(Use.FREE, free), Share(Use.UNKNOWN, left - free))
    return [share for share in shares if share.chips > 0]


def chip_use(shares: Sequence[Share]) -> dict[Account, float]:
    """A number of chips for each account."""
    uses = defaultdict[Account, float](float)
    for share in shares:
        uses[Account(share.use, share.pod.namespace if share.pod else "", team_of(share.pod))] += share.chips
    return uses


def team_of(pod: Pod | None) -> tuple[tuple[str, str], ...]:
    # On the page an empty label is no label, so two accounts that differed only so would be one series twice.
    return tuple(each for each in pod.labels if each[1]) if pod else ()


def _holding(look: Look, results: Sequence[JobResult]) -> list[tuple[JobResult, Part]]:
    parts = [(result, part) for result in results for part in result.job.parts if part.holder or part.pod]
    # Without procfs, a count shows whose chips are open only if every pod's are.
    all_open = sum(len(part.scope.devices) for _, part in parts) == sum(bool(d.holder) for d in look.devices)
    return [(result, part) for result, part in parts if part.holder or all_open or result.reached]


def _split_by_duty(result: JobResult, part: Part) -> dict[Use, float]:
    scope = part.scope
    duty = {(s.chip, s.core): s.number for s in result.samples if s.quantity is Quantity.DUTY_CYCLE_RATIO}
    # A pod whose chips cannot be told apart has no places, and no values either.
    cores = scope.places(scope.cores) or [(None, None)]
    uses = defaultdict[Use, float](float)
    for chip, core in cores:
        share, busy = scope.size / len(cores), duty.get((chip, core), duty.get((chip, None)))
        if busy is None:
            uses[Use.UNKNOWN] += share
        else:
            uses[Use.BUSY] += share * busy
            uses[Use.WAITING] += share * (1 - busy)
    return uses
