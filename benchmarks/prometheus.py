"""A real Prometheus on loopback, filled by remote write, which takes hours of history in seconds."""

import contextlib
import functools
import itertools
import json
import socket
import struct
import urllib.request
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from benchmarks.cluster_programs import running, wait_until

STEP = 30
_STALE = struct.pack("<Q", 0x7FF0000000000002)
_BATCH = 2000
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Series(NamedTuple):
    """One value every STEP from `start`. None marks the series as gone, as a scraper would."""

    labels: Mapping[str, str]
    start: int
    values: tuple[float | None, ...]


@functools.cache
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


@functools.cache
def _label(name: str, value: str) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, value.encode()))


@functools.lru_cache(4096)
def _samples(start: int, values: tuple[float | None, ...]) -> bytes:
    doubles = (_STALE if value is None else struct.pack("<d", value) for value in values)
    times = map(_varint, itertools.count(1000 * start, 1000 * STEP))
    return b"".join(_field(2, b"\x09" + v + b"\x10" + t) for v, t in zip(doubles, times, strict=False))


def _encode(series: Series) -> bytes:
    labels = b"".join(itertools.starmap(_label, sorted(series.labels.items())))
    return _field(1, labels + _samples(series.start, series.values))


def _snappy(data: bytes) -> bytes:
    # One literal is a valid block, and loopback needs no compression.
    return _varint(len(data)) + b"\xfc" + struct.pack("<I", len(data) - 1) + data


class Prometheus:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"http://{address}"
        self._config = folder / "prometheus.yml"
        self._config.write_text("{}")
        flags = [f"--web.listen-address={address}", "--web.enable-lifecycle"]
        # It refuses samples that are older than its newest by half a block.
        flags += ["--web.enable-remote-write-receiver", "--storage.tsdb.min-block-duration=12h"]
        stack.enter_context(running("prometheus", folder, *flags))
        wait_until("Prometheus", self._ready, 30)

    def _ready(self) -> bool:
        with contextlib.suppress(OSError):
            return bool(self.fetch("/-/ready"))
        return False

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        with _DIRECT.open(self.url + path, body, timeout=120) as response:
            return bytes(response.read())

    def api(self, path: str, **query: object) -> Any:
        return json.loads(self.fetch(f"/api/v1/{path}?{urlencode(query)}"))["data"]

    def write(self, series: Iterable[Series]) -> None:
        encoded = map(_encode, series)
        while batch := b"".join(itertools.islice(encoded, _BATCH)):
            self.fetch("/api/v1/write", _snappy(batch))

    def load_rules(self, path: Path) -> None:
        self._config.write_text(json.dumps({"rule_files": [str(path)]}))
        self.fetch("/-/reload", b"")
