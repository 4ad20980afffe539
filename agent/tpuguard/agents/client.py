"""A running agent's /status, for the commands. Asking causes no read."""

import http.client
import json
import ssl
import urllib.request
from typing import Any

from tpuguard.process.errors import UnreachableError

Status = dict[str, Any]

TIMEOUT = 5.0
MAX_STATUS_BYTES = 4 * 2**20


class Client:
    def __init__(self, url: str, *, insecure: bool = False) -> None:
        self.url = url.rstrip("/").removesuffix("/status").removesuffix("/metrics")
        context = ssl.create_default_context()
        if insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        handlers = (urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
        self._opener = urllib.request.build_opener(*handlers)

    def status(self) -> Status:
        try:
            with self._opener.open(f"{self.url}/status", timeout=TIMEOUT) as response:
                status = json.loads(response.read(MAX_STATUS_BYTES))
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            advice = "Start `tpuguard run`, or name it with --agent-url."
            if isinstance(reason, ssl.SSLCertVerificationError):
                advice = "Put its CA in SSL_CERT_FILE, or pass --insecure."
            raise UnreachableError(f"no agent answers at {self.url}: {reason}. {advice}") from None
        except ValueError:
            status = None
        if not isinstance(status, dict) or status.get("version") != 1 or "gate" not in status:
            raise UnreachableError(f"{self.url} is not a tpuguard that we know. Check --agent-url.")
        return status


def chip_values(status: Status) -> dict[tuple[int, int | None], dict[str, float]]:
    """By chip and core, then by metric. Of a chip's links, the worst."""
    chips: dict[tuple[int, int | None], dict[str, float]] = {}
    for sample in status["samples"]:
        if sample["chip"] is not None:
            values, metric = chips.setdefault((sample["chip"], sample["core"]), {}), sample["metric"]
            values[metric] = max(sample["value"], values.get(metric, 0))
    return chips
