"""Host metrics through Google's SDK. Each of its calls is a vBAR read, so a turn asks for one metric."""

import importlib.util
import itertools
import re

from tpuguard.model.samples import Outcome, Quantity, ReadError, Reading, Value, ratio
from tpuguard.model.settings import Settings
from tpuguard.model.signatures import around_checksum_error, is_checksum_error
from tpuguard.model.state import BackendTraits, Reach
from tpuguard.process.errors import SetupError
from tpuguard.sensor.backends import Backend
from tpuguard.sensor.backends.address import reach_vbar_agent, vbar_address
from tpuguard.sensor.backends.libtpu_process import NOWHERE, SdkProcess
from tpuguard.wire.channel import failure

METRICS = {
    "tensorcore_util": Quantity.TENSORCORE_UTILIZATION_RATIO,
    "hbm_util": Quantity.HBM_BANDWIDTH_UTILIZATION_RATIO,
    "ici_link_health": Quantity.ICI_LINK_HEALTH_SCORE,
    "tpu_throttle_score": Quantity.THROTTLE_SCORE,
}
START_TIMEOUT = 30.0

_FAILURE = re.compile(r"Failed to get metric values: (\w+): (.*?)(?:\n=== Source Location|\Z)", re.DOTALL)
_CHIP_OF_PORT = re.compile(r"tray\d+\.chip\d+(?=\.)")


class LibtpuBackend(Backend):
    traits = BackendTraits(
        "libtpu", touches_vbar=True, quantities=frozenset(METRICS.values()), turns=len(METRICS)
    )

    def __init__(self, settings: Settings) -> None:
        if importlib.util.find_spec("libtpu") is None:
            raise SetupError(
                "--backend libtpu needs the libtpu package: install tpuguard's libtpu extra, "
                "or use --backend vbar."
            )
        self._settings = settings
        self._metrics = itertools.cycle(METRICS)
        self._sdk: SdkProcess | None = None
        self._address = NOWHERE
        # The health metrics do not say how many chips there are, so the others tell us.
        self._chips = 0

    def prepare(self) -> None:
        if self._sdk is None:
            self._sdk = SdkProcess(self._settings.policy.read_timeout)
            # The first call sends its request late, which must not happen after the last look.
            self._ask(NOWHERE, "tensorcore_util", START_TIMEOUT)
        self._address = vbar_address(self._settings)

    def read(self) -> Reading:
        metric = next(self._metrics)
        # The SDK's own deadline comes first, and it counts in whole seconds.
        rows, log = self._ask(self._address, metric, self._settings.policy.read_timeout + 1.5)
        if is_checksum_error(log):
            raise ReadError(Outcome.CHECKSUM, around_checksum_error(log))
        if failed := _FAILURE.search(log):
            raise failure(failed[1], failed[2].strip())
        quantity = METRICS[metric]
        try:
            return Reading(self._values(quantity, rows), frozenset({quantity}))
        except ValueError:
            raise ReadError(Outcome.INVALID, f"cannot parse {metric}: {rows[:4]}") from None

    def reach(self) -> Reach:
        return reach_vbar_agent(self._settings)

    def close(self) -> None:
        if self._sdk is not None:
            self._sdk.kill()

    def _ask(self, address: str, metric: str, timeout: float) -> tuple[list[str], str]:
        assert self._sdk is not None
        try:
            return self._sdk.ask(address, metric, timeout)
        except Exception:
            # A late answer would be taken for the next question's.
            self.close()
            self._sdk = None
            raise

    def _values(self, quantity: Quantity, rows: list[str]) -> tuple[Value, ...]:
        if quantity.endswith("_ratio"):
            self._chips = len(rows) or self._chips
            return tuple(Value(quantity, n, len(rows), ratio(float(row))) for n, row in enumerate(rows))
        scores = [(name, float(score)) for name, _, score in (row.rpartition(": ") for row in rows)]
        if quantity is Quantity.THROTTLE_SCORE:
            # Only chips with a health block are listed, and a short list does not say which they are.
            complete = scores if len(scores) >= self._chips else []
            return tuple(Value(quantity, n, len(rows), score) for n, (_, score) in enumerate(complete))
        positions = self._positions([port for port, _ in scores])
        return tuple(Value(quantity, positions.get(port), self._chips, score, port) for port, score in scores)

    def _positions(self, ports: list[str]) -> dict[str, int]:
        """The SDK lists all links as one. Their chips are known only if the names tell every chip apart."""
        if self._chips == 1:
            return dict.fromkeys(ports, 0)
        prefixes = {port: match[0] for port in ports if (match := _CHIP_OF_PORT.match(port))}
        chips = list(dict.fromkeys(prefixes.values()))
        if len(chips) != self._chips:
            return {}
        return {port: chips.index(prefix) for port, prefix in prefixes.items()}
