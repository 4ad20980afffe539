"""A certificate that is reloaded when its files change."""

import contextlib
import ssl
from pathlib import Path

from tpuguard.process.errors import SetupError


class Certificate:
    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = (certificate, key)
        self._stamps: list[int] = []
        try:
            self._context = self._load()
        except OSError as error:
            raise SetupError(
                f"cannot use --tls-cert-file and --tls-key-file: {error}. Give a PEM certificate and its "
                "unencrypted key."
            ) from None

    def context(self) -> ssl.SSLContext:
        # Half-way through a renewal the files do not match, and the old pair serves on.
        with contextlib.suppress(OSError):
            if self._read_stamps() != self._stamps:
                self._context = self._load()
        return self._context

    def _read_stamps(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in self._files]

    def _load(self) -> ssl.SSLContext:
        self._stamps = self._read_stamps()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(*self._files, password="")
        return context
