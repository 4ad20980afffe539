"""Writes the alerts that fail `helm test` into its script, which has to work with an older image too."""

import json
import re
import sys
from pathlib import Path

from tpuguard.model.alerts import ALERTS, Role, has_role

if __name__ == "__main__":
    script = Path(sys.argv[1])
    names = ", ".join(json.dumps(name) for name in ALERTS if has_role(name, Role.HOST_CONDITION))
    script.write_text(re.sub(r"(?m)^HOST_FAULTS = .*", f"HOST_FAULTS = {{{names}}}", script.read_text()))
