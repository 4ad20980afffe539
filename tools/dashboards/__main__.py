"""Writes every dashboard to the folder named."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import fleet, node


def main(folder: Path) -> None:
    for dashboard in (fleet.build(), node.build()):
        text = json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        (folder / f"{dashboard.uid}.json").write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
