"""The servers that tools/cluster.sh installs, run apart from its cluster."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent


def program(name: str) -> Path:
    path = Path(subprocess.check_output([ROOT / "tools/cluster.sh", "bin"], text=True).strip(), name)
    if not (found := shutil.which(path) or shutil.which(name)):
        sys.exit(f"There is no {path}. Run tools/cluster.sh install.")
    return Path(found)


@contextlib.contextmanager
def running(name: str, folder: Path, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    """Runs it in `folder`, and shows the end of its log if the caller fails."""
    log = folder / f"{name}.log"
    with (
        log.open("ab") as output,
        subprocess.Popen([program(name), *flags], cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        except Exception:
            print(f"{name}: ...{log.read_text()[-1000:]}", file=sys.stderr)
            raise
        finally:
            process.kill()


def wait_until(what: str, done: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.2)
