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


def chip_use(look: Look, results: Sequence[JobResult], cluster: Cluster) -> dict[Account, float]:
    """A number of chips for each account. They add up to the host's."""
    layout, uses = look.layout, defaultdict[Account, float](float)
    unopened = {pod: float(sum(c.chips for c in pod.tpu_containers)) for pod in cluster.pods or ()}
    left, holding = float(layout.chips), set()
    for result, part in _holding(look, results):
        if part.scope.size > left:
            # Our news of the pods is behind, and they seem to have more chips than there are.
            return {Account(Use.UNKNOWN): layout.chips}
        for use, chips in _split_by_duty(result, part).items():
            uses[_account(use, part.pod)] += chips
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
        for pod, chips in unopened.items():
            uses[_account(use, pod)] += chips
        left, idle = left - given, max(0.0, idle - given)
    claimed = any(pod.has_claims and not pod.finished and pod not in holding for pod in cluster.pods or ())
    free = 0.0 if claimed else idle
    uses[Account(Use.FREE)] += free
    uses[Account(Use.UNKNOWN)] += left - free
    return {account: chips for account, chips in uses.items() if chips > 0}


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


def _account(use: Use, pod: Pod | None) -> Account:
    # On the page an empty label is no label, so two accounts that differed only so would be one series twice.
    return Account(use, pod.namespace, tuple(each for each in pod.labels if each[1])) if pod else Account(use)
