"""Starting, asking and killing the SDK's process."""

import contextlib
import json
import math
import os
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import msgspec

from tpuguard.model.samples import Outcome, ReadError
from tpuguard.model.signatures import around_checksum_error, is_checksum_error
from tpuguard.model.validation import MAX_CHIPS, MAX_LINKS_PER_CHIP

CHILD = Path(__file__).with_name("libtpu_child.py")
MARK = b"\ntpuguard-reply "
MAX_OUTPUT_BYTES = 1 << 20
MAX_ANSWER_BYTES = 32 * 1024
MAX_ROWS = MAX_CHIPS * MAX_LINKS_PER_CHIP
_ROWS = msgspec.json.Decoder(Annotated[list[str], msgspec.Meta(max_length=MAX_ROWS)])
# Nothing can listen below a file that is not a folder.
NOWHERE = "unix:///dev/null/nowhere.sock"


class SdkProcess:
    def __init__(self, call_timeout: float) -> None:
        environment = os.environ | {
            "VBAR_CONTROL_SERVICE_URL": NOWHERE,
            # If tpuguard-job is installed here too, it would answer from our own last reading.
            "TPUGUARD_JOB": "off",
            "TPU_SKIP_MDS_QUERY": "1",
            "TPU_SDK_GRPC_TIMEOUT_SEC": str(math.ceil(call_timeout)),
            "TPU_MIN_LOG_LEVEL": "1",
            "TPU_STDERR_LOG_LEVEL": "1",
            "TPU_LOG_DIR": "disabled",
        }
        for proxy in ("grpc_proxy", "https_proxy", "http_proxy"):
            environment.pop(proxy, None)
        # -P keeps this folder's libtpu.py from hiding the real package.
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(CHILD)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            bufsize=0,
        )

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def ask(self, address: str, metric: str, timeout: float) -> tuple[list[str], str]:
        """The SDK's answer and what it logged."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin is not None
        assert stdout is not None
        deadline = time.monotonic() + timeout
        try:
            stdin.write(json.dumps([address, metric]).encode() + b"\n")
        except BrokenPipeError:
            raise _died(b"") from None
        output = b""
        while b"\n" not in (answer := output.partition(MARK)[2]):
            if not select.select([stdout], [], [], max(0.0, deadline - time.monotonic()))[0]:
                raise _failed(output, Outcome.TIMEOUT, f"the libtpu SDK gave no answer in {timeout:g}s")
            if not (chunk := stdout.read(65536)):
                raise _died(output)
            output += chunk
            if len(output) > MAX_OUTPUT_BYTES:
                raise _failed(output, Outcome.INVALID, f"the libtpu SDK wrote over {MAX_OUTPUT_BYTES} bytes")
        if len(line := answer.partition(b"\n")[0]) <= MAX_ANSWER_BYTES:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                return _ROWS.decode(line), output.partition(MARK)[0].decode(errors="replace")
        why = f"the libtpu SDK's answer is not a list of up to {MAX_ROWS} rows in {MAX_ANSWER_BYTES} bytes"
        raise _failed(output, Outcome.INVALID, why)


def _died(output: bytes) -> ReadError:
    last_words = output.strip()[-300:].decode(errors="replace") or "no output"
    return _failed(output, Outcome.ERROR, f"the libtpu SDK's process ended: {last_words}")


def _failed(output: bytes, outcome: Outcome, why: str) -> ReadError:
    """A checksum error in the SDK's log outranks whatever went wrong after it."""
    text = output.decode(errors="replace")
    if is_checksum_error(text):
        return ReadError(Outcome.CHECKSUM, around_checksum_error(text))
    return ReadError(outcome, why)
