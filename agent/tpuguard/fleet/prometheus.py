"""A client of Prometheus's HTTP API. Each error names its cause and the way out."""

import http.client
import json
import re
import ssl
import threading
import urllib.error
import urllib.request
from concurrent.futures import Future
from http import HTTPStatus
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from msgspec import Struct

from tpuguard.process.errors import SetupError, UnreachableError

# Prometheus itself gives up on a query after two minutes.
TIMEOUT = 130.0
# The names of labels are asked for first, and come from an index. The rest of the report is waiting.
FIRST_TIMEOUT = 30.0
MOST_BYTES = 64 * 2**20
_MOST_TOKEN_BYTES = 64 * 2**10

Data = TypeVar("Data")


class Series(Struct, gc=False):
    metric: dict[str, str]
    # An instant query gives the first, and a query over a range the second. Each is a time and a number.
    value: tuple[float, float] = (0.0, 0.0)
    values: tuple[tuple[float, float], ...] = ()


class _Result(Struct):
    result: list[Series]


class _Reply(Struct, Generic[Data]):
    data: Data
    warnings: tuple[str, ...] = ()


class _Refusal(Struct):
    error: str | dict[str, object]


class Prometheus:
    """Threads may share it. `warnings` has the server's, such as that an answer is partial."""

    def __init__(self, url: str, token_file: Path | None, ca_file: Path | None) -> None:
        if "@" in urlsplit(url).netloc:
            raise SetupError("--prometheus may not hold a password. Use --prometheus-token-file.")
        # People paste the address of its web page, or of its API.
        self.url = re.sub(r"(/api/v1(/query)?|/graph|/query)?/*([?#].*)?$", "", url, count=1)
        self.warnings: set[str] = set()
        self._token = _token_in(token_file) if token_file else ""
        try:
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise SetupError(f"{ca_file} is not a file of certificates in PEM form: {error}") from None
        self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))

    def query(self, expression: str, time: float) -> list[Series]:
        return self._get("query", _Reply[_Result], TIMEOUT, query=expression, time=time).result

    def query_range(self, expression: str, start: float, end: float, step: float) -> list[Series]:
        return self._get(
            "query_range", _Reply[_Result], TIMEOUT, query=expression, start=start, end=end, step=step
        ).result

    def label_names(self, metric: str, start: float, end: float) -> list[str]:
        match = {"match[]": metric}
        return (
            self._get("labels", _Reply[list[str] | None], FIRST_TIMEOUT, start=start, end=end, **match) or []
        )

    def _get(self, path: str, form: type[_Reply[Data]], timeout: float, **query: object) -> Data:
        # A socket's time-out begins again with each byte, so only a second thread can keep to a deadline.
        answer, url = Future[bytes](), f"{self.url}/api/v1/{path}?{urlencode(query)}"

        def fetch() -> None:
            try:
                answer.set_result(self._fetch(url))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
        try:
            body = answer.result(timeout)
        except TimeoutError:
            raise UnreachableError(
                f"Prometheus at {self.url} did not answer within {timeout:g}s. "
                f"Check that it is up. {_ASK_FOR_LESS}"
            ) from None
        if len(body) == MOST_BYTES:
            raise UnreachableError(f"Prometheus's answer is over {MOST_BYTES >> 20} MiB. {_ASK_FOR_LESS}")
        try:
            reply = msgspec.json.decode(body, type=form, strict=False)
        except (ValueError, RecursionError):
            raise UnreachableError(
                f"{self.url} does not answer as Prometheus does. Check --prometheus."
            ) from None
        self.warnings.update(reply.warnings)
        return reply.data

    def _fetch(self, url: str) -> bytes:
        request = urllib.request.Request(url)
        if self._token:
            # A redirect may lead to another host, which must not get it.
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with self._opener.open(request, timeout=TIMEOUT) as response:
                return bytes(response.read(MOST_BYTES))
        except urllib.error.HTTPError as error:
            raise UnreachableError(self._explain(error)) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            is_unverified = isinstance(reason, ssl.SSLCertVerificationError)
            advice = "Give its CA with --prometheus-ca-file." if is_unverified else "Check --prometheus."
            raise UnreachableError(f"no answer from Prometheus at {self.url}: {reason}. {advice}") from None

    def _explain(self, error: urllib.error.HTTPError) -> str:
        try:
            said = f" It says: {str(msgspec.json.decode(error.read(2**16), type=_Refusal).error)[:300]}."
        except (ValueError, RecursionError, OSError, http.client.HTTPException):
            said = ""
        advice = "Check --prometheus."
        if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = "The token may have expired." if self._token else "Give --prometheus-token-file."
        elif error.code in (HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.SERVICE_UNAVAILABLE):
            advice = _ASK_FOR_LESS
        return f"Prometheus at {self.url} refuses with {error.code} {error.reason}.{said} {advice}"


_ASK_FOR_LESS = "Try a shorter --since, a --namespace or a --pool."


def _token_in(path: Path) -> str:
    try:
        with path.open("rb") as file:
            saved = file.read(_MOST_TOKEN_BYTES)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}.") from None
    text = saved.decode(json.detect_encoding(saved), errors="replace")
    if len(saved) == _MOST_TOKEN_BYTES or not (token := re.fullmatch(r"\s*(?:Bearer +)?([!-~]+)\s*", text)):
        raise SetupError(f"{path} must hold one bearer token, and nothing else.")
    return token[1]
