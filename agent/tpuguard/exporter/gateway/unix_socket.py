"""The gateway's unix socket. gRPC replaces any socket in its way, so a live one must be refused first."""

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path

from tpuguard.process.errors import SetupError


@contextlib.contextmanager
def claimed(address: str) -> Iterator[None]:
    """Bind the address inside this."""
    if not address.startswith("unix://"):
        yield
        return
    path = Path(address.removeprefix("unix://"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not _abandoned(path):
            raise SetupError(f"--gateway-address {address} is in use, or is not a socket. Name another path.")
        yield
        # Collectors need not be root, and learn nothing here that /metrics does not tell.
        path.chmod(0o666)
    except OSError as error:
        raise SetupError(f"cannot listen on --gateway-address {address}: {error}") from None


def _abandoned(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return path.is_socket()
    return False
