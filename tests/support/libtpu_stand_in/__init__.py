"""A stand-in for Google's `libtpu` package, for where that cannot be installed. It has none of its code.

It has the real wheel's layout: `__init__.py`, the extension `sdk.so`, and `libtpu.so`, which W&B loads.
Each of its four vBAR metrics makes one real GetHostMetrics call to VBAR_CONTROL_SERVICE_URL.
"""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent


def build(
    folder: Path, *, submodule: str = "tpumonitoring", two_phases: bool = True, slow: bool = False
) -> Path:
    """Make `folder/libtpu`, and return `folder`. Older releases have `monitoring`, and load in one phase.

    A `slow` one lets other threads run for a while once it has made its functions.
    """
    package = folder / "libtpu"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(
        f"def get_library_path():\n    return {str(package / 'libtpu.so')!r}\n"
    )
    shutil.copy(HERE / "reader.py", package)
    command = f"{sys.executable} -P {package / 'reader.py'}"
    options = {
        "sdk": [
            f"-I{sysconfig.get_path('include')}",
            f'-DSUBMODULE="{submodule}"',
            f"-DTWO_PHASES={two_phases:d}",
            f"-DSLOW={slow:d}",
        ],
        "libtpu": [f'-DREADER="{command}"'],
    }
    for name, flags in options.items():
        compiler = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", *flags]
        subprocess.run([*compiler, HERE / f"{name}.c", "-o", package / f"{name}.so"], check=True)
    return folder
