"""Cloud Logging by REST. Google's own client for it would call the metadata server by itself."""

import collections
import time
from collections.abc import Iterator
from typing import Any

import google.auth
import requests
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, RefreshError
from google.auth.transport.requests import AuthorizedSession
from tenacity import RetryCallState, retry, retry_if_exception, stop_after_attempt, wait_exponential

# The quota is 60, and others in the project share it.
CALLS_PER_MINUTE = 50
PAGE_SIZE = 1000
MAX_PAGES = 50
TIMEOUT = 60.0

_SCOPE = "https://www.googleapis.com/auth/logging.read"
_LOG_IN = "Run `gcloud auth application-default login`"
_ADVICE = {
    401: f"the credentials were refused. {_LOG_IN}",
    403: "permission was denied. It takes roles/logging.viewer, and the Cloud Logging API enabled",
    404: "there is no such project. Check --project",
    429: "the read quota of 60 calls a minute is used up. Try again in a minute",
}


class QueryError(Exception):
    def __init__(self, problem: str, *, passing: bool = False, retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.passing = passing
        self.retry_after = retry_after


def _wait(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = error.retry_after if isinstance(error, QueryError) else None
    # Over the minute that a quota lasts, in all.
    return wait_exponential(multiplier=5)(state) if asked is None else min(asked, 60)


class CloudLogging:
    def __init__(self, project: str, endpoint: str) -> None:
        self._project = project
        self._url = f"{endpoint.rstrip('/')}/v2/entries:list"
        self._session: requests.Session | None = None
        self._calls: collections.deque[float] = collections.deque(maxlen=CALLS_PER_MINUTE)
        # What would fail every later query too, and as slowly.
        self._fatal: QueryError | None = None

    def pages(self, query: str) -> Iterator[list[Any]]:
        body = {"resourceNames": [f"projects/{self._project}"], "filter": query, "pageSize": PAGE_SIZE}
        for _ in range(MAX_PAGES):
            if self._fatal:
                raise self._fatal
            try:
                answer = self._call(body)
            except QueryError as error:
                self._fatal = error if error.passing or not self._session else None
                raise
            # An empty page with a token means that the search goes on.
            if entries := answer.get("entries"):
                yield entries
            if not (token := answer.get("nextPageToken")):
                return
            body["pageToken"] = token
        raise QueryError(f"the search did not end in {MAX_PAGES} pages. Narrow the window")

    @retry(
        retry=retry_if_exception(lambda error: isinstance(error, QueryError) and error.passing),
        stop=stop_after_attempt(5),
        wait=_wait,
        reraise=True,
    )
    def _call(self, body: dict[str, Any]) -> dict[str, Any]:
        if len(self._calls) == CALLS_PER_MINUTE:
            time.sleep(max(0.0, self._calls[0] + 60 - time.monotonic()))
        self._calls.append(time.monotonic())
        try:
            # The session renews a token that has expired, and sends the request again.
            self._session = self._session or AuthorizedSession(google.auth.default([_SCOPE])[0])  # type: ignore[no-untyped-call]
            response = self._session.post(self._url, json=body, timeout=TIMEOUT)
            if response.ok:
                return dict(response.json())
        except DefaultCredentialsError:
            raise QueryError(f"there are no usable credentials. {_LOG_IN}") from None
        except RefreshError:
            raise QueryError(f"the credentials have expired or were revoked. {_LOG_IN}") from None
        except (GoogleAuthError, requests.RequestException, ValueError, TypeError) as error:
            raise QueryError(f"no usable answer came: {error}"[:300], passing=True, retry_after=1) from None
        status, after = response.status_code, response.headers.get("Retry-After", "")
        raise QueryError(
            f"{_ADVICE.get(status, ' '.join(response.text[:300].split()))} (HTTP {status})",
            passing=status == 429 or status >= 500,
            retry_after=float(after) if after.isdecimal() else None,
        )
