"""gcloud's command that captures a profile."""

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from tpuguard.process.errors import SetupError, UnreachableError

CAPTURE = ("gcloud", "alpha", "mldiagnostics", "profiler-session", "capture")
_ADVICE = {
    r"PERMISSION_DENIED|[Pp]ermission.{0,500}denied|does not have permission|\b403\b": (
        "Check your role and --project. The API is alpha, so this can also mean that the project is not "
        "on its allowlist: ask your Google Cloud contact."
    ),
    r"Invalid choice|requires the installation": "Run `gcloud components install alpha`, and update gcloud.",
}


def flags(options: Mapping[str, str | bool | None]) -> list[str]:
    given = {f"--{key.replace('_', '-')}": value for key, value in options.items() if value}
    # Joined by =, so that no value can be taken for an option.
    return [flag if value is True else f"{flag}={value}" for flag, value in given.items()]


def check_installed() -> None:
    if not shutil.which("gcloud"):
        raise SetupError("gcloud is not on PATH. Install the Google Cloud CLI and its alpha component.")


def run(command: Sequence[str], timeout: float) -> str:
    """Returns what gcloud said on standard error. Its result goes straight to standard output."""
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise UnreachableError(
            f"gcloud did not end in {timeout:g}s. The capture may still be running."
        ) from None
    except OSError as error:
        raise SetupError(f"cannot run gcloud: {error}") from None
    if result.returncode:
        said = " ".join(result.stderr.split())
        advice = next((text for pattern, text in _ADVICE.items() if re.search(pattern, said)), "")
        raise UnreachableError(
            f"gcloud failed with status {result.returncode}: {said[-1000:]} {advice}".strip()
        )
    return result.stderr
