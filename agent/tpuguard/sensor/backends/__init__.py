"""Sources of host metrics. A backend returns a reading or raises ReadError, within a deadline.

To add one, write a subclass of Backend that takes the Settings, and name it in BACKENDS.
"""

import pkgutil
from typing import Protocol

from tpuguard.model.samples import Reading
from tpuguard.model.settings import Settings
from tpuguard.model.state import BackendTraits, Reach

# Named and not imported, so that the sensor loads only the libraries of the one that it uses.
BACKENDS = {
    "vbar": "vbar:VbarBackend",
    "libtpu": "libtpu:LibtpuBackend",
    "device-plugin": "device_plugin:DevicePluginBackend",
    "fake": "fake:FakeBackend",
}


class Backend(Protocol):
    traits: BackendTraits

    def prepare(self) -> None:
        """Do whatever is slow and reads nothing, so that the read can follow the last look at once."""
        return

    def read(self) -> Reading: ...

    def reach(self) -> Reach:
        """For `doctor`. It reads no vBAR, and shares nothing with a read on another thread."""

    def close(self) -> None:
        return


def make_backend(settings: Settings) -> Backend:
    backend: Backend = pkgutil.resolve_name(f"{__name__}.{BACKENDS[settings.backend]}")(settings)
    return backend
