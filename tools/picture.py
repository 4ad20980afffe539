"""Draws the README's picture from what `tpuguard status` prints for a simulated node.

Usage: python tools/picture.py docs/status.svg
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console  # type: ignore[attr-defined]
from rich.text import Text

from tpuguard.model.settings import Endpoint, Settings
from tpuguard.run import Agent
from tpuguard.sim.host import SimHost
from tpuguard.sim.node import SimNode, play


def status_of_a_simulated_node(root: Path) -> str:
    node = SimNode(SimHost(root), 4)
    play(node.host.open(node.host.new_job()))
    settings = Settings(
        host_root=root,
        listen=Endpoint("127.0.0.1", 0),
        settle=10,
        vbar_address=node.vbar_server.address,
        runtime_address=node.runtime_server.address,
    )
    agent = Agent(settings, emit=lambda _: None)
    with agent.running() as endpoint:
        while not (agent.exporter.snapshot().signals["runtime"] and agent.exporter.snapshot().reply):
            time.sleep(1)
        command = [sys.executable, "-m", "tpuguard", "status", "--agent-url", f"http://{endpoint}"]
        text = subprocess.check_output(
            command, text=True, env=os.environ | {"FORCE_COLOR": "1", "COLUMNS": "80"}
        )
    node.close()
    return text


def draw(text: str) -> str:
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(Text.from_ansi(f"$ tpuguard status\n{text.rstrip()}"))
    # Rich's template would fetch a font from the web.
    head, rest = CONSOLE_SVG_FORMAT.split("@font-face", 1)
    template = head + rest[rest.index(".{unique_id}-matrix") :]
    svg = console.export_svg(title="A simulated v6e node", code_format=template)
    return svg.replace("&#160;", " ").replace("<text ", '<text xml:space="preserve" ')


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(sys.argv[1]).write_text(draw(status_of_a_simulated_node(Path(folder))))
