"""Where the vBAR agent listens, and whether it is there."""

from pathlib import Path

from tpuguard.model.samples import ReadError
from tpuguard.model.settings import VBAR_PORT, VBAR_SOCKET, Endpoint, Settings
from tpuguard.model.state import Reach
from tpuguard.model.wording import setting
from tpuguard.wire import channel


def vbar_address(settings: Settings) -> str:
    """Ask again before each read: the socket may appear after we start."""
    if settings.vbar_address:
        return settings.vbar_address
    root = settings.host_root.absolute()
    for run in (root / "run", root / "var/run"):
        socket = run / VBAR_SOCKET
        # /var/run is usually an absolute link, which would lead out of the host root.
        if not run.is_symlink() and _is_socket(socket):
            return f"unix://{socket}"
    return str(Endpoint(settings.host_ip, VBAR_PORT))


def reach_vbar_agent(settings: Settings) -> Reach:
    address = vbar_address(settings)
    try:
        with channel.open_channel(address) as connection:
            channel.connect(connection, address, settings.policy.read_timeout)
    except ReadError as error:
        fix = (
            f"Check that the vBAR agent runs. Mount its socket's folder, or set {setting('--vbar-address')}."
        )
        return Reach(f"Cannot connect: {error}.", fix)
    return Reach(f"{address} accepts connections. No request was sent.")


def _is_socket(path: Path) -> bool:
    try:
        return path.is_socket()
    except OSError:
        return False
