"""Makes other threads wait for the SDK's submodules until they are guarded.

An extension puts its submodules straight into `sys.modules`, where another thread can take a function from
one before the extension's import has ended. Python would make that thread wait for a module that it loads
itself. An extension fills in a module that is there already, so we put one there that does the waiting.
"""

import _thread
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

# Python cannot see a cycle of imports that passes through our lock, so this is what breaks one.
LONGEST_WAIT_SECONDS = 20.0

_loading = _thread.RLock()
# A child that is forked during a load has no thread that would let go of it.
os.register_at_fork(after_in_child=lambda: globals().update(_loading=_thread.RLock()))
# Only the thread that has the lock ever finds anything here.
_placed: dict[str, ModuleType] = {}
_attribute = ModuleType.__getattribute__


class _Awaited(ModuleType):
    def __getattribute__(self, attribute: str) -> Any:
        if attribute == "__module__":
            # A plain module has none. pybind11 would give this class's to every class that it defines here.
            raise AttributeError(attribute)
        # An import asks for these two. Code that walks sys.modules asks for the others, and must not wait.
        passing_by = attribute.startswith("__") and attribute not in ("__spec__", "__all__")
        if passing_by or not _loading.acquire(timeout=LONGEST_WAIT_SECONDS):
            return _attribute(self, attribute)
        try:
            if _placed:
                return _attribute(self, attribute)
        finally:
            _loading.release()
        # An extension loads in two steps, and the one that made this module may not have filled it in.
        name = _attribute(self, "__name__")
        with contextlib.suppress(ImportError):
            __import__(name.rpartition(".")[0])
        return _attribute(sys.modules.get(name, self), attribute)


@contextlib.contextmanager
def awaited(names: Iterable[str]) -> Iterator[None]:
    """Afterwards those that the extension filled in are plain modules, and the others are gone."""
    with _loading:
        try:
            for name in names:
                if name not in sys.modules:
                    sys.modules[name] = _placed[name] = _Awaited(name)
            yield
        finally:
            for name, module in _placed.items():
                if vars(module).keys() - vars(ModuleType(name)).keys():
                    module.__class__ = ModuleType
                elif sys.modules.get(name) is module:
                    del sys.modules[name]
            _placed.clear()
