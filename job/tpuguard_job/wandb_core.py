"""Guards Weights & Biases: `wandb-core`, and no other process, gets the gateway's address.

`wandb-core` starts a helper that loads libtpu and reads vBAR: `wandb-xpu` from 0.26, `wandb-symon` from 0.31.
The job's own sessions use the same variable, so it cannot change in `os.environ` even for a moment: another
thread may be starting libtpu.

Instead, W&B's modules that start `wandb-core` get a `subprocess` of their own. The real one is untouched.
"""

import os
import subprocess
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from tpuguard_job.addresses import gateway_address

# The admission policy sets this to keep W&B from loading libtpu.
_POLICY_LIBTPU_PATH = "/proc/version"
# libtpu's calls have no deadline by default, and all of W&B's system metrics wait for them.
_DEADLINE = {"TPU_SDK_GRPC_TIMEOUT_SEC": "2"}
_GRPC_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


def after_import(module: ModuleType | None) -> None:
    if module is not None and getattr(module, "subprocess", None) is subprocess:
        vars(module)["subprocess"] = _Subprocess()


class _Subprocess:
    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def Popen(self, args: Any, *more: Any, **options: Any) -> Any:
        return subprocess.Popen(args, *more, **_options_for(args, options))

    def run(self, args: Any, *more: Any, **options: Any) -> Any:
        return subprocess.run(args, *more, **_options_for(args, options))


def _options_for(command: Any, options: dict[str, Any]) -> dict[str, Any]:
    program = command[0] if isinstance(command, list | tuple) and command else command
    if os.path.basename(str(program)) != "wandb-core":
        return options
    given = options.get("env")
    return options | {"env": _environment_of_core(os.environ if given is None else given)}


def _environment_of_core(inherited: Mapping[str, str]) -> dict[str, str]:
    address = gateway_address()
    environment = {**_DEADLINE, **inherited, "VBAR_CONTROL_SERVICE_URL": address, "TPUGUARD_JOB_GUARDED": "1"}
    if environment.get("WANDB_LIBTPU_PATH") == _POLICY_LIBTPU_PATH:
        del environment["WANDB_LIBTPU_PATH"]
    if not address.startswith("unix:") and any(name in environment for name in _GRPC_PROXY_VARIABLES):
        # W&B needs the proxy for its uploads. Only gRPC reads this variable, in place of no_proxy.
        exempt = environment.get("no_grpc_proxy", environment.get("no_proxy"))
        host = address.rpartition("/")[2].rpartition(":")[0].strip("[]")
        environment["no_grpc_proxy"] = ",".join(filter(None, (exempt, host)))
    return environment
