"""The README's plot."""

import io
import re
from collections.abc import Mapping

import matplotlib
from matplotlib.figure import Figure

from benchmarks.tables import percent


def bars(title: str, panels: Mapping[str, Mapping[str, float]]) -> str:
    """Chances, with every panel on the same scale."""
    figure = Figure(figsize=(7.5, 1.2 * len(panels) + 0.4), layout="constrained")
    figure.suptitle(title)
    for number, (name, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, number)
        drawn = axes.barh(list(rows), list(rows.values()), color="#c0392b")
        axes.bar_label(drawn, list(map(percent, rows.values())), padding=4)
        axes.set_title(name, loc="left", fontsize="medium", fontweight="bold")
        axes.set(xlim=(0, 1.1), xticks=[])
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    file = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "fixed", "svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return re.sub(r"(?s)<metadata>.*</metadata>", "", file.getvalue())
