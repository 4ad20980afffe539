"""The page that GKE's device plugin already serves. It causes no vBAR read, and shows no age or error."""

import itertools
import math
import re
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

from tpuguard.model.samples import Outcome, Quantity, ReadError, Reading, Relayed, Value, ratio
from tpuguard.model.settings import Endpoint, Settings
from tpuguard.model.state import BackendTraits, Reach
from tpuguard.model.validation import MAX_CHIPS
from tpuguard.model.wording import setting
from tpuguard.sensor.backends import Backend
from tpuguard.wire.page import fetch

PLUGIN_PORT = 2112
MAX_LINE_LENGTH = 2048
MAX_CONTAINERS = 64
MAX_NAME_LENGTH = 253

# Unlike their twins without the suffix, these exist with or without a pod.
_HOST_SERIES = {
    "tensorcore_utilization_node": Quantity.TENSORCORE_UTILIZATION_RATIO,
    "memory_bandwidth_utilization_node": Quantity.HBM_BANDWIDTH_UTILIZATION_RATIO,
}
# The plugin has these from the jobs, under the jobs' own ids. Each comes by container, and for the node.
_JOB_SERIES = {
    f"{name}{suffix}": quantity
    for name, quantity in (
        ("duty_cycle", Quantity.DUTY_CYCLE_RATIO),
        ("memory_used", Quantity.HBM_USED_BYTES),
        ("memory_total", Quantity.HBM_TOTAL_BYTES),
    )
    for suffix in ("", "_node")
}
SERIES = _HOST_SERIES | _JOB_SERIES
_OUR_LINE = re.compile(rf"^(?:{'|'.join(SERIES)})[{{ \t].*\n", re.MULTILINE)


class DevicePluginBackend(Backend):
    traits = BackendTraits("device-plugin", touches_vbar=False, quantities=frozenset(SERIES.values()))

    def __init__(self, settings: Settings) -> None:
        self._url = settings.plugin_url or f"http://{Endpoint(settings.host_ip, PLUGIN_PORT)}/metrics"
        self._timeout = settings.policy.read_timeout

    def read(self) -> Reading:
        return parse_page(fetch(self._url, self._timeout).decode(errors="replace"))

    def reach(self) -> Reach:
        try:
            self.read()
        except ReadError as error:
            return Reach(f"The device plugin serves no page: {error}.", f"Set {setting('--plugin-url')}.")
        return Reach("The device plugin serves its page.")


def parse_page(page: str) -> Reading:
    # A page that was cut in mid-number would still parse.
    if not page.endswith("\n"):
        raise ReadError(Outcome.INVALID, "the page is empty or was cut short")
    found = defaultdict[tuple[Quantity, tuple[str, str, str] | None], list[tuple[int, float]]](list)
    try:
        for family in text_string_to_metric_families(_our_lines(page)):
            for name, labels, number, *_ in family.samples:
                quantity = SERIES[name]
                # <instance>-<number>, where the number can count across the slice.
                device = int(labels["accelerator_id"].rpartition("-")[2][:18])
                if not math.isfinite(number):
                    raise ReadError(Outcome.INVALID, f"{name} is {number}")
                value = ratio(number) if quantity.endswith("_ratio") else float(number)
                whose = None if name.endswith("_node") else _container(labels)
                found[quantity, whose].append((device, value))
    except (ValueError, KeyError, IndexError, OverflowError):
        raise ReadError(Outcome.INVALID, "the page is not the device plugin's metrics") from None
    if not found:
        raise ReadError(Outcome.INVALID, "the page has no TPU metrics")
    if any(len(dict(points)) < len(points) for points in found.values()):
        raise ReadError(Outcome.INVALID, "a chip is listed twice")
    if len({container for _, container in found if container}) > MAX_CONTAINERS:
        raise ReadError(Outcome.INVALID, f"the page lists more than {MAX_CONTAINERS} containers")
    host = frozenset(_HOST_SERIES.values())
    values = tuple(
        Value(quantity, position, len(points), number)
        for (quantity, _), points in found.items()
        if quantity in host
        for position, (_, number) in enumerate(sorted(points))
    )
    relayed = (
        Relayed(q, whose, tuple(sorted(points))) for (q, whose), points in found.items() if q not in host
    )
    return Reading(values, host, relayed=tuple(relayed))


def _container(labels: dict[str, str]) -> tuple[str, str, str]:
    namespace, pod, name = (
        labels.get(key, "")[:MAX_NAME_LENGTH] for key in ("namespace", "pod", "container")
    )
    return namespace, pod, name


def _our_lines(page: str) -> str:
    """The parser builds objects for every series and label, so it gets only the few lines that we use."""
    most = MAX_CHIPS * len(SERIES)
    lines = [match[0] for match in itertools.islice(_OUR_LINE.finditer(page), most + 1)]
    if len(lines) > most:
        raise ReadError(Outcome.INVALID, f"the page lists more than {MAX_CHIPS} chips")
    if any(len(line) > MAX_LINE_LENGTH for line in lines):
        raise ReadError(Outcome.INVALID, f"a line of the page is over {MAX_LINE_LENGTH} characters")
    return "".join(lines)
