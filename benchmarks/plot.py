"""The README's plot."""

import io
import re
from collections.abc import Mapping

import matplotlib
from matplotlib.figure import Figure


def bars(title: str, parts: tuple[str, str], rows: Mapping[str, tuple[int, int]]) -> str:
    figure = Figure(figsize=(7.5, 2.6), layout="constrained")
    axes = figure.subplots()
    firsts, seconds = zip(*rows.values(), strict=True)
    axes.barh(list(rows), firsts, color="#c0392b", label=parts[0])
    ends = axes.barh(list(rows), seconds, left=firsts, color="#95a5a6", label=parts[1])
    axes.bar_label(ends, [f"{first} + {second}" for first, second in rows.values()], padding=4)
    axes.set(title=title, xlim=(0, 1.2 * max(map(sum, rows.values()))))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    file = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "fixed", "svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return re.sub(r"(?s)<metadata>.*</metadata>", "", file.getvalue())
