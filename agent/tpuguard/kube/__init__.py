"""The Kubernetes API's client, and its objects as we use them. Only `api` loads the client's library."""

from typing import Any

Json = dict[str, Any]
