"""How a message names a setting: as its reader sets it."""

import os

# The chart sets this, since its users have Helm values and not flags.
HELM_VARIABLE = "TPUGUARD_UNDER_HELM"
HELM_VALUES = {
    "--allow-idle-reads": "allowIdleReads",
    "--backend": "backend",
    "--gateway-address": "gateway.enabled",
    "--host-root": "hostPaths",
    "--interval": "interval",
    "--observe-only": "observeOnly",
    "--settle": "settle",
}


def setting(flag: str) -> str:
    if not os.environ.get(HELM_VARIABLE):
        return flag
    return (
        f"the Helm value {HELM_VALUES[flag]}"
        if flag in HELM_VALUES
        else f"{flag} in the Helm value extraArgs"
    )
