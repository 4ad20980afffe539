"""Scripted values and faults, for trying the agent without TPUs."""

import itertools

from tpuguard.model.look import Look
from tpuguard.model.samples import Outcome, Quantity, ReadError, Reading, Value, ratio
from tpuguard.model.settings import Settings
from tpuguard.model.state import BackendTraits, Reach
from tpuguard.sensor.backends import Backend
from tpuguard.sensor.host.chips import Chips

STEPS = tuple(outcome.value for outcome in Outcome if outcome is not Outcome.RACED)
CHIPS_WITHOUT_TPUS = 4

_PERCENTS = {
    Quantity.TENSORCORE_UTILIZATION_RATIO: 80.0,
    Quantity.HBM_BANDWIDTH_UTILIZATION_RATIO: 60.0,
    Quantity.ICI_UTILIZATION_RATIO: 20.0,
    Quantity.SPARSECORE_UTILIZATION_RATIO: 0.0,
}


class FakeBackend(Backend):
    """Plays its script in a loop. A step is an outcome, or a TensorCore percentage."""

    traits = BackendTraits("fake", touches_vbar=False, quantities=frozenset(_PERCENTS), made_up=True)

    def __init__(self, settings: Settings) -> None:
        self._steps = itertools.cycle(settings.fake_script)
        self._chips = Chips(settings.host_root, settings.pci_ids)

    def read(self) -> Reading:
        step, percents = next(self._steps), _PERCENTS
        if step not in STEPS:
            percents = percents | {Quantity.TENSORCORE_UTILIZATION_RATIO: float(step)}
        elif step != Outcome.OK:
            raise ReadError(Outcome(step), f"a scripted {step} fault from the fake backend")
        chips = self._count_chips() or CHIPS_WITHOUT_TPUS
        values = (Value(q, chip, chips, ratio(p)) for q, p in percents.items() for chip in range(chips))
        return Reading(tuple(values), self.traits.quantities)

    def reach(self) -> Reach:
        return Reach("The fake backend needs no server.")

    def _count_chips(self) -> int:
        try:
            return Look(0, self._chips.read()).layout.chips
        except (OSError, ValueError):
            return 0
