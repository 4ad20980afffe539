"""Guards the libtpu SDK: its four vBAR metrics come from the agent, and every other call is its own.

The SDK is one extension, `libtpu/sdk.so`, which puts its submodules straight into `sys.modules`. No finder
sees them, so they are guarded when their parent's import ends, before the importer can take `get_metric`.
"""

import contextlib
import os
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any

from tpuguard_job import _Loader, _ours
from tpuguard_job.markers import open_marker
from tpuguard_job.submodules import awaited

VBAR_METRICS = {
    "tensorcore_util": "TensorCore utilization of each chip, in percent.",
    "hbm_util": "HBM bandwidth utilization of each chip, in percent.",
    "ici_link_health": "The health of each ICI link, from 0 (healthy) to 10.",
    "tpu_throttle_score": "How much each chip is throttled, from 0 (not at all) to 10.",
}
# Older releases use the second name.
_SUBMODULES = ("tpumonitoring", "monitoring")
_MARKER_NAME = "tpuguard-job"

# The descriptor that tells the agent that this process is guarded. A forked child inherits it with the guard.
_marker: int | None = None
# Our replacements for `get_metric`. While there is none, the marker is only a promise.
_replacements: list[object] = []

# Loaded with the SDK, so that no call pays for an import unless this one was cut short.
_latest = _ours("latest")
_NOT_LOADED = "tpuguard-job could not load. `python -m tpuguard_job` in the job's folder shows why"


def _rows_and_reason(name: str) -> tuple[list[str], str | None]:
    latest = _latest or _ours("latest")
    # A job's own json.py can keep it from loading. That must not lead to a real read.
    return latest.LATEST.rows_and_reason(name) if latest else ([], _NOT_LOADED)


class Metric:
    """What `get_metric` returns, with the methods of the SDK's own result."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rows, self._reason = _rows_and_reason(name)

    def data(self) -> list[str]:
        return list(self._rows)

    def description(self) -> str:
        source = f"tpuguard has no values: {self._reason}" if self._reason else "Read from tpuguard."
        return f"{VBAR_METRICS[self._name]} {source}"

    def __repr__(self) -> str:
        return f"<{self._name} {self._rows}: {self.description()}>"


class Loader(_Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        _open_marker()
        with self._submodules_awaited():
            try:
                module: ModuleType | None = self._loader.create_module(spec)
            except BaseException:
                after_import(None)
                raise
            # An extension can have its functions by now, and a lazy import puts off the next step.
            _replace_get_metric(module)
            return module

    def exec_module(self, module: ModuleType) -> None:
        with self._submodules_awaited():
            super().exec_module(module)

    def _submodules_awaited(self) -> contextlib.AbstractContextManager[None]:
        if not isinstance(self._loader, ExtensionFileLoader) or self._name != "libtpu.sdk":
            return contextlib.nullcontext()
        return awaited(f"{self._name}.{each}" for each in _SUBMODULES)


def after_import(module: ModuleType | None) -> None:
    """Replace `get_metric`. If the import failed or the SDK has no such function, take the marker back."""
    global _marker
    _replace_get_metric(module)
    if _replacements:
        _open_marker()
    elif _marker is not None:
        descriptor, _marker = _marker, None
        os.close(descriptor)


def _open_marker() -> None:
    """It comes before the SDK, so that the agent never sees the SDK in this process without it."""
    global _marker
    if _marker is None:
        with contextlib.suppress(OSError, ImportError, AttributeError):
            _marker = open_marker(_MARKER_NAME)


def _replace_get_metric(module: ModuleType | None) -> None:
    for owner in (module, *(getattr(module, name, None) for name in _SUBMODULES)):
        original = getattr(owner, "get_metric", None)
        if owner is not None and original is not None and original not in _replacements:
            owner.get_metric = replacement = _guarded(original, owner)  # type: ignore[union-attr]
            _replacements.append(replacement)


def _guarded(original: Callable[..., Any], owner: object) -> Callable[..., Any]:
    def get_metric(*arguments: Any, **keywords: Any) -> Any:
        # Any argument counts, so that no way of passing the name leads to a real read.
        for argument in (*arguments, *keywords.values()):
            text = argument.decode("latin-1") if isinstance(argument, bytes) else argument
            for name in VBAR_METRICS:
                if isinstance(text, str) and text == name:
                    return Metric(name)
        return original(*arguments, **keywords)

    # With these names it is pickled by reference, as the SDK's own function.
    get_metric.__module__ = getattr(owner, "__name__", __name__)
    get_metric.__qualname__ = "get_metric"
    get_metric.__doc__ = original.__doc__
    return get_metric
