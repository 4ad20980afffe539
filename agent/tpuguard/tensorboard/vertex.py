"""Uploading a folder to Vertex AI TensorBoard. The package logs its failures and raises none."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import cloud_accelerator_diagnostics as diagnostics

from tpuguard.process.errors import UnreachableError

_DENIED = ("PermissionDenied", "Forbidden", "403")
_GRANT = "It takes the role roles/aiplatform.user, and the Vertex AI API (aiplatform.googleapis.com) enabled."
_LOG_IN = "Run `gcloud auth application-default login`."


class _Failures(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        self._first = self._first or (f"{type(error).__name__}: {error}" if error else record.getMessage())

    def check(self) -> None:
        if cause := self._first:
            advice = (
                _GRANT if any(word in cause for word in _DENIED) else _LOG_IN if "redentials" in cause else ""
            )
            raise UnreachableError(f"cannot upload to Vertex AI. {cause[:400].rstrip('.')}. {advice}".strip())


@contextlib.contextmanager
def uploading(
    logdir: Path, *, project: str, location: str, experiment: str, tensorboard: str
) -> Iterator[str]:
    """Yields the experiment's URL."""
    failures, logger = _Failures(), logging.getLogger(diagnostics.__name__)
    names = (project, location, experiment, tensorboard)
    with contextlib.ExitStack() as stack:
        logger.addHandler(failures)
        stack.callback(logger.removeHandler, failures)
        _, url = diagnostics.tensorboard.create_experiment(*names)
        failures.check()
        # Before the start, which may fail with its thread already running.
        stack.callback(diagnostics.uploader.stop_upload_to_tensorboard)
        diagnostics.uploader.start_upload_to_tensorboard(*names, str(logdir))
        failures.check()
        yield url
