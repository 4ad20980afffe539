"""Keeps vBAR reads away from a job: its collectors read from tpuguard, and it announces its close.

`tpuguard_job.pth` calls `install` at every start of Python, so this file stays small and imports only
what is built into Python. The other modules load with a collector or a framework.
"""

import _thread
import atexit
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

__version__ = "0.3.0"

# The modules that we guard, each with the module of ours that guards it.
_GUARDS = {
    "libtpu.sdk": "sdk",
    "libtpu.sdk.tpumonitoring": "sdk",
    "libtpu.sdk.monitoring": "sdk",
    "wandb.sdk.lib.service.service_process": "wandb_core",
    "wandb.cli.beta_leet": "wandb_core",
    "wandb.cli.leet": "wandb_core",
    "jax._src.api": "closing",
    "torch_xla": "closing",
}
# A node's link ends in one of these and a number. Its start depends on the job's mounts.
_NODES = ("/vfio/", "/vfio/noiommu-", "/vfio/devices/vfio", "/accel")
# The agent looks no further either.
_MAX_DESCRIPTORS = 16_384
# The real ones, before gevent, eventlet or a job's tests replace them.
_start_thread, _sleep, _read_clock = _thread.start_new_thread, time.sleep, time.clock_gettime


def install() -> None:
    """Guard what this process has imported, and what it will. It can be repeated."""
    if sys.platform != "linux" or _is_off() or _Finder in sys.meta_path:
        return
    sys.meta_path.insert(0, _Finder)
    atexit.register(_at_exit)
    for name in _GUARDS:
        if name in sys.modules:
            _after_import(name, sys.modules[name])


def _is_off(variable: str = "TPUGUARD_JOB") -> bool:
    return os.environ.get(variable, "").strip().lower() == "off"


def _now() -> float:
    return _read_clock(time.CLOCK_MONOTONIC)


def _at_exit() -> None:
    if _holds_chips() and (closing := _ours("closing")):
        closing.announce(exiting=True)


def _holds_chips() -> bool:
    """Whether this process has a chip open that its parent has not. A copy is closed without a reset."""
    try:
        numbers = os.listdir("/proc/self/fd")[:_MAX_DESCRIPTORS]
    except OSError:
        # A job may be ending for lack of descriptors, and the listing needs one.
        numbers = list(map(str, range(1024)))
    for number in numbers:
        link = _link("self", number)
        node = link.removesuffix(" (deleted)")
        is_node = node[-1:].isdecimal() and node.rstrip("0123456789").endswith(_NODES)
        if is_node and link != _link(os.getppid(), number):
            return True
    return False


def _link(process: object, descriptor: object) -> str:
    try:
        return os.readlink(f"/proc/{process}/fd/{descriptor}")
    except OSError:
        return ""


def _ours(name: str) -> "Any":
    try:
        return __import__(f"{__name__}.{name}", fromlist=["*"])
    except Exception:
        return None


def _after_import(name: str, module: object) -> None:
    try:
        _ours(_GUARDS[name]).after_import(module)
    except Exception:
        # The job's import must succeed. What we failed to guard has no marker, so the agent reports it.
        return


class _Finder:
    """Lets the other finders find a guarded module, and wraps the loader that they chose."""

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _GUARDS or _is_off():
            return None
        # The finders before ours have had their turn, and one of them may be our caller.
        finders = list(sys.meta_path)
        for finder in finders[finders.index(cls) + 1 if cls in finders else 0 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    wrapper: Any = getattr(_ours(_GUARDS[name]), "Loader", _Loader)
                    spec.loader = wrapper(name, spec.loader)
                return spec
        return None


class _Loader:
    """Runs a guard after the real loader, and leaves no trace of itself on the module."""

    def __init__(self, name: str, loader: "Any") -> None:
        self._name, self._loader = name, loader

    def __getattr__(self, attribute: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), attribute)

    def exec_module(self, module: "Any") -> None:
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        if getattr(getattr(module, "__spec__", None), "loader", None) is self:
            module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        finally:
            _after_import(self._name, module)
