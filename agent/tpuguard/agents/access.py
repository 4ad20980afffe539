"""The API server, through the operator's kubeconfig. Each error names what is missing."""

import logging.handlers
import os
import random
import threading
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from kubernetes.config.kube_config import load_kube_config
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_before_delay

from tpuguard.agents.fan_out import MOST_AT_ONCE
from tpuguard.kube import Json
from tpuguard.kube.api import Api, ApiError, Fault
from tpuguard.process.errors import SetupError, UnreachableError

PAGE_SIZE = 250
# For how many seconds one call keeps coming back when the server answers with Retry-After.
PATIENCE = 20.0


class ClusterError(UnreachableError):
    """`status` is the HTTP status, or 0 when no answer came. `cause` is the server's or network's text."""

    def __init__(self, message: str, status: int = 0, cause: str = "", fault: Fault | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause
        self.fault = fault


def _asked_to_wait(error: BaseException | None) -> float:
    return error.retry_after if isinstance(error, ApiError) else 0.0


def _wait(state: RetryCallState) -> float:
    # Calls that were refused together must not all return together.
    return _asked_to_wait(state.outcome.exception() if state.outcome else None) + random.random()


class Access(Api):
    """One context of a kubeconfig, safe to share. An `action` is in RBAC's terms, as in "list pods"."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._files = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        self._context = context
        self._signing_in = threading.Lock()
        super().__init__(kubeconfig)
        self.server: str = self._client.configuration.host

    def _load_credentials(self, configuration: Any) -> None:
        # When a credential plugin fails, the client only logs it, and goes on with no credentials.
        complaints = logging.handlers.BufferingHandler(capacity=100)
        complaints.setLevel(logging.ERROR)
        with self._signing_in:
            logging.root.addHandler(complaints)
            try:
                load_kube_config(self._files, self._context, configuration, persist_config=False)
            except Exception as error:
                raise SetupError(
                    f"cannot use the kubeconfig {self._files}: {' '.join(str(error).split()).rstrip('.')}. "
                    "Check it with `kubectl config get-contexts`, or pass --kubeconfig or --context."
                ) from None
            finally:
                logging.root.removeHandler(complaints)
            # In a token's last five minutes the client would run the plugin for every request.
            # A refusal renews the token instead.
            configuration.refresh_api_key_hook = None
        configuration.connection_pool_maxsize = MOST_AT_ONCE
        if complaints.buffer:
            raise SetupError(
                f"the credential plugin of {self._files} failed: {complaints.buffer[0].getMessage()[:500]}. "
                "Install it, or sign in again. GKE's is gke-gcloud-auth-plugin."
            )

    def call(self, action: str, method: str, path: str, **details: Any) -> Json:
        """`details` are those of `request`."""
        patiently = Retrying(
            retry=retry_if_exception(lambda error: _asked_to_wait(error) > 0),
            wait=_wait,
            stop=stop_before_delay(PATIENCE),
            reraise=True,
        )
        try:
            try:
                return patiently(self.request, action, method, path, **details)
            except ApiError as error:
                if error.status != HTTPStatus.UNAUTHORIZED:
                    raise
            # That refusal has loaded the credentials again.
            return patiently(self.request, action, method, path, **details)
        except ApiError as error:
            raise self._explain(error) from None

    def items(
        self, resource: str, selectors: Mapping[str, str], namespace: str = "", api: str = "/api/v1"
    ) -> Iterator[Json]:
        """A page at a time."""
        path = f"{api}/namespaces/{namespace}/{resource}" if namespace else f"{api}/{resource}"
        action = f"list {resource} in " + (f"the namespace {namespace}" if namespace else "the whole cluster")
        query = {"limit": str(PAGE_SIZE), **selectors}
        while True:
            page = self.call(action, "GET", path, query=query)
            if not isinstance(page, dict) or not isinstance(page.get("items"), list):
                raise ClusterError(
                    f"cannot {action}: the answer of {self.server} is not a list. Check --context."
                )
            yield from page["items"]
            if not (more := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = more

    def _explain(self, error: ApiError) -> ClusterError:
        cause = (error.explanation or str(error)).rstrip(".")
        if error.status == HTTPStatus.UNAUTHORIZED:
            message = f"{self.server} does not accept your credentials. Sign in again."
        # Quotas and admission policies refuse with this status too. Only an authorizer says "cannot".
        elif error.status == HTTPStatus.FORBIDDEN and (" cannot " in cause or not error.explanation):
            message = f"you lack the permission to {error.action}. The API server says: {cause}."
        elif error.retry_after:
            message = f"cannot {error.action}: {cause}. Try again in {error.retry_after:.0f} s."
        elif error.status:
            message = f"cannot {error.action}: {cause}."
        else:
            message = (
                f"no answer from the API server at {self.server}: {cause}. Check --context and the network."
            )
        return ClusterError(message, error.status, cause, error.fault)
