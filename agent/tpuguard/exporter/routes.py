"""What each HTTP path answers. None of them causes a read."""

import gzip
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder, gzip_accepted

from tpuguard.exporter.http import Response
from tpuguard.process.background import Faults

# It is given the request's query.
Document = Callable[[str], dict[str, Any]]


class BadQueryError(Exception):
    pass


def seconds_in(query: str, name: str) -> float | None:
    text = dict(parse_qsl(query)).get(name)
    if text is not None and not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text):
        raise BadQueryError(f"{name} must be a number of seconds, such as 3600")
    return None if text is None else float(text)


@dataclass(frozen=True)
class Routes:
    registry: CollectorRegistry
    # By path.
    documents: Mapping[str, Document]
    # Each says why its probe should fail, if it should.
    not_live: Callable[[], str | None]
    not_ready: Callable[[], str | None]
    faults: Faults

    def __call__(self, target: str, headers: Mapping[str, str]) -> Response:
        path, _, query = target.partition("?")
        with self.faults.catching(path):
            return self._answer(path, query, headers)
        return Response(500, f"{self.faults.current.get(path)}\n".encode(errors="replace"))

    def _answer(self, path: str, query: str, headers: Mapping[str, str]) -> Response:
        match path:
            case "/metrics":
                encode, content_type = choose_encoder(headers.get("accept", ""))
                page = encode(self.registry)
                if gzip_accepted(headers.get("accept-encoding", "")):
                    return Response(
                        200, gzip.compress(page, 1), content_type, (("content-encoding", "gzip"),)
                    )
                return Response(200, page, content_type)
            case _ if path in self.documents:
                try:
                    return Response(
                        200, f"{json.dumps(self.documents[path](query))}\n".encode(), "application/json"
                    )
                except BadQueryError as error:
                    return Response(400, f"{error}\n".encode())
            case "/healthz" | "/readyz":
                problem = self.not_live() if path == "/healthz" else self.not_ready()
                return Response(503, f"{problem}\n".encode()) if problem else Response(200, b"ok\n")
            case _:
                paths = " ".join(("/metrics", *self.documents, "/healthz", "/readyz"))
                return Response(200 if path == "/" else 404, f"tpuguard: {paths}\n".encode())

    def for_jobs(self, target: str, headers: Mapping[str, str]) -> Response:
        return (
            self("/sdk", headers)
            if target.partition("?")[0] == "/sdk"
            else Response(404, b"tpuguard: /sdk\n")
        )
