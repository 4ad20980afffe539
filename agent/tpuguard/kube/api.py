"""Plain JSON over the official client. Its generated models would cost 15 MiB more."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any

import urllib3
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config.incluster_config import load_incluster_config
from kubernetes.config.kube_config import load_kube_config

from tpuguard import __version__
from tpuguard.kube import Json
from tpuguard.process.errors import SetupError

CONNECT_TIMEOUT = 5.0
ANSWER_TIMEOUT = 20.0
# One mistaken answer must not leave an agent without news of its pods for hours.
LONGEST_RETRY_AFTER = 300.0
_UNAUTHORIZED = 401
_MOST_REFUSAL_BYTES = 16 * 1024
_PIECE_BYTES = 64 * 1024


class Fault(Enum):
    """Ways in which a request that was sent got no usable answer."""

    TIMED_OUT = auto()
    GARBLED = auto()


_FAULTS = {
    urllib3.exceptions.ReadTimeoutError: Fault.TIMED_OUT,
    json.JSONDecodeError: Fault.GARBLED,
    UnicodeDecodeError: Fault.GARBLED,
    RecursionError: Fault.GARBLED,
    TimeoutError: Fault.TIMED_OUT,
}


class ApiError(Exception):
    """`action` is in RBAC's terms, as in "watch pods". `status` is 0 when no answer came.

    `explanation` is the server's own, if it gave one. `retry_after` is how many seconds it asked us to
    wait, or 0. Whoever tries again does the waiting.
    """

    def __init__(
        self,
        action: str,
        status: int,
        detail: str,
        explanation: str = "",
        retry_after: float = 0.0,
        fault: Fault | None = None,
    ) -> None:
        super().__init__(detail[:300])
        self.action = action
        self.status = status
        self.fault = fault
        self.explanation = explanation[:500]
        self.retry_after = min(max(retry_after, 0.0), LONGEST_RETRY_AFTER)


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        configuration: Any = Configuration(retries=False)
        self._kubeconfig = kubeconfig
        try:
            self._load_credentials(configuration)
        except SetupError:
            raise
        except Exception as error:
            source = f"--kubeconfig {kubeconfig}" if kubeconfig else "the pod's service account"
            raise SetupError(f"cannot use {source}: {error} Mend it, or pass --no-kubernetes.") from None
        configuration.keep_alive = True
        self._client: Any = ApiClient(configuration)
        self._client.user_agent = f"tpuguard/{__version__}"

    def _load_credentials(self, configuration: Any) -> None:
        if self._kubeconfig:
            load_kube_config(str(self._kubeconfig), client_configuration=configuration, persist_config=False)
        else:
            load_incluster_config(configuration)

    def request(
        self,
        action: str,
        method: str,
        path: str,
        query: Mapping[str, str] = {},
        body: Json | None = None,
        *,
        timeout: float = ANSWER_TIMEOUT,
        most_bytes: int = 2**30,
    ) -> Json:
        deadline = time.monotonic() + timeout
        with self._open(action, method, path, query, body, timeout) as response:
            answer: Json = json.loads(_body(response, most_bytes, deadline))
            return answer

    @contextlib.contextmanager
    def stream(
        self, action: str, path: str, query: Mapping[str, str], silence: float
    ) -> Iterator[Iterator[Json]]:
        with self._open(action, "GET", path, query, None, silence) as response:
            yield (json.loads(line) for line in response if line.strip())

    @contextlib.contextmanager
    def _open(
        self, action: str, method: str, path: str, query: Mapping[str, str], body: Json | None, timeout: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        content = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        deadline = time.monotonic() + timeout
        try:
            request = self._client.param_serialize(
                method,
                path,
                query_params=list(query.items()),
                header_params={"Accept": "application/json", "Content-Type": content},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = self._client.call_api(*request, _request_timeout=(CONNECT_TIMEOUT, timeout)).response
            with contextlib.closing(response):
                if response.status == _UNAUTHORIZED:
                    # The client rereads a pod's token every minute, but never a kubeconfig's.
                    with contextlib.suppress(Exception):
                        self._load_credentials(self._client.configuration)
                if response.status >= 400:
                    detail = f"HTTP {response.status} {response.reason}"
                    raise ApiError(
                        action,
                        response.status,
                        detail,
                        _explanation(response, deadline),
                        _retry_after(response),
                    )
                yield response
        except (urllib3.exceptions.HTTPError, ApiException, OSError, ValueError, RecursionError) as error:
            fault = next((fault for kind, fault in _FAULTS.items() if isinstance(error, kind)), None)
            raise ApiError(action, 0, f"{type(error).__name__}: {error}", fault=fault) from None


def _body(response: urllib3.BaseHTTPResponse, most_bytes: int, deadline: float) -> bytearray:
    """A socket's time-out is for each piece, so an answer that trickles would never meet it."""
    body = bytearray()
    while len(body) < most_bytes and (piece := response.read1(_PIECE_BYTES)):
        if body and time.monotonic() > deadline:
            raise TimeoutError("the answer came too slowly")
        body += piece
    return body


def _explanation(refusal: urllib3.BaseHTTPResponse, deadline: float) -> str:
    try:
        return str(json.loads(_body(refusal, _MOST_REFUSAL_BYTES, deadline))["message"])
    except (urllib3.exceptions.HTTPError, ValueError, LookupError, TypeError, RecursionError):
        return ""


def _retry_after(refusal: urllib3.BaseHTTPResponse) -> float:
    try:
        return urllib3.Retry().get_retry_after(refusal) or 0.0
    except (urllib3.exceptions.InvalidHeader, ValueError):
        return 0.0
