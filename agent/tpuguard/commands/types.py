"""The kinds of value that flags take."""

import ipaddress
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from tpuguard.model.settings import Endpoint

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d+(?:\.\d+)?|\.\d+) ?(ms|s|m|h|d|w)"
# sockaddr_un has room for 107 bytes and a terminator.
_LONGEST_SOCKET_PATH = 107


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A type made from a function that raises ValueError, and the way out to show when it does."""

    def __init__(self, name: str, parse: Callable[[str], Any], advice: str) -> None:
        self.name = name
        self._parse = parse
        self._advice = advice

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self._parse(value.strip())
        except ValueError:
            self.fail(f"{value!r} is not {self._advice}.", param, ctx)


def _duration(text: str, longest: float = _SECONDS["w"]) -> float:
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(text)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if not 0 < seconds <= longest:
        raise ValueError(text)
    return seconds


def _host(text: str) -> str:
    if ":" in text:
        return str(ipaddress.IPv6Address(text.removeprefix("[").removesuffix("]")))
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", text, re.ASCII):
        raise ValueError(text)
    return text


def _endpoint(text: str) -> Endpoint:
    match = re.fullmatch(r"(\[.+\]|[^:]*):(\d{1,5})", text, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise ValueError(text)
    return Endpoint(match[1] and _host(match[1]), int(match[2]))


def _address(text: str) -> str:
    if match := re.fullmatch(r"unix:(?://)?(/.+)", text):
        if len(match[1].encode()) > _LONGEST_SOCKET_PATH:
            raise ValueError(text)
        return f"unix://{match[1]}"
    endpoint = _endpoint(text)
    if not endpoint.host or not endpoint.port:
        raise ValueError(text)
    return str(endpoint)


def share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise ValueError(text)
    return float(text)


def matching(pattern: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(text)
        return text

    return parse


def _url(text: str) -> str:
    parts = urlsplit(matching(r"https?://[!-~]+")(text))
    _host(parts.hostname or "")
    if parts.port == 0:
        raise ValueError(text)
    return text


def _pci_ids(text: str) -> tuple[tuple[int, int], ...]:
    pattern = r"(?:0x)?([0-9a-f]{1,4}):(?:0x)?([0-9a-f]{1,4})"
    matches = [re.fullmatch(pattern, part) for part in text.lower().split(",") if part]
    if not matches or not all(matches):
        raise ValueError(text)
    return tuple((int(match[1], 16), int(match[2], 16)) for match in matches if match)


DURATION = Parsed("duration", _duration, "a duration above zero and up to a week, such as 0.2s, 30s or 2m")
PERIOD = Parsed(
    "duration", lambda text: _duration(text, 92 * _SECONDS["d"]), "a duration up to 92d, such as 6h or 7d"
)
HOST = Parsed("host", _host, "an IP address or a host name")
ENDPOINT = Parsed("host:port", _endpoint, "an address such as :10431, 127.0.0.1:10431 or [::1]:10431")
ADDRESS = Parsed("address", _address, "host:port, or unix:///path with a path of at most 107 bytes")
URL = Parsed("url", _url, "a URL that begins with http:// or https://")
PCI_IDS = Parsed("vendor:device", _pci_ids, "a PCI id in hex, such as 1ae0:006f")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

output_option = click.option("--output", "-o", type=click.Choice(["text", "json"]), default="text")
