"""Which releases the tests run: the pinned ones, and those that `make test-collector-releases` names."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.job_python import PROJECT

PINNED = PROJECT / ".tools/collectors"
WANDB, ML_DIAGNOSTICS = "wandb", "google_cloud_mldiagnostics"


@dataclass(frozen=True)
class Release:
    package: str
    version: str
    # Where it is installed. This comes before the pinned packages on a job's path.
    folder: Path

    @property
    def number(self):
        return tuple(map(int, self.version.split(".")))


def each_release(package, *, since=(0,), older=True):
    """Runs a test once for each of the package's releases from `since` on, as its argument `release`."""
    pins = (PROJECT / "requirements/collectors.txt").read_text().replace("-", "_").split()
    folders = {pin.replace("==", "-"): PINNED for pin in pins}
    for name in os.environ.get("TPUGUARD_TEST_RELEASES", "").split() if older else ():
        folders[name] = PROJECT / ".tools/collectors-by-release" / name
    known = (Release(*name.split("-"), folder) for name, folder in folders.items())
    chosen = [each for each in known if each.package == package and each.number >= since]
    return pytest.mark.parametrize("release", chosen, ids=lambda each: each.version)


def pinned_release(package):
    """For a test of something that does not depend on the release."""
    return each_release(package, older=False)


POLLING_WANDB = each_release(WANDB, since=(0, 26))
