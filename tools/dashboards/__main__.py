"""Writes every dashboard to each folder named."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import fleet, node


def main(folders: list[str]) -> None:
    for dashboard in (fleet.build(), node.build()):
        text = json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for folder in map(Path, folders):
            folder.mkdir(exist_ok=True)
            (folder / f"{dashboard.uid}.json").write_text(text)


if __name__ == "__main__":
    main(sys.argv[1:])
