"""Draws the page's plot from stored figures: `plot FIGURES SVG`. It needs matplotlib."""

import sys
from pathlib import Path

from benchmarks import figures
from benchmarks.contestants import PEERS

PANELS = {
    "http": (100, "A turn over HTTP\n(100 turns)"),
    "deltas": (5000, "A streamed delta\n(5,000 deltas)"),
    "in_process": (100, "A turn in-process\n(100 turns)"),
}
ROWS = {"lite_agent": "lite-agent", "httpx_floor": "Bare httpx loop", **PEERS}

# The background is the page's, so each colour must stand out against both white and black.
INK, OURS, OTHERS = "#767c85", "#2f81f7", "#8b949e"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lite-agent",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 10,
    "text.color": INK,
    "ytick.labelcolor": INK,
}


def draw(source: Path, target: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(STYLE)
    measured = figures.load(source)
    panels = [(measured[name], *panel) for name, panel in PANELS.items() if name in measured]
    figure = Figure(figsize=(8.5, 2.9), layout="constrained")
    figure.supxlabel(
        "µs of CPU, the median. Shorter is better; each panel has its own scale.", size=9
    )
    row_of_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (results, case, title) in zip(row_of_axes, panels, strict=True):
        for place, name in enumerate(ROWS):
            if (name, case) in results.samples:
                value, is_ours = results.figure((name, case)), name == "lite_agent"
                bar = axes.barh(place, value, 0.65, color=OURS if is_ours else OTHERS)
                label = f"{value:,.{1 if value < 100 else 0}f}"
                axes.bar_label(bar, [label], padding=3, color=OURS if is_ours else INK)
        axes.set_title(title, loc="left", size=10, weight="bold")
        axes.set_yticks(range(len(ROWS)), ROWS.values())
        axes.set(xticks=[], ylim=(len(ROWS) - 0.5, -0.5), frame_on=False)
        axes.tick_params(length=0)
        axes.margins(x=0.3)
    figure.savefig(target, transparent=True, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
