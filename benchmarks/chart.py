"""The chart of docs/benchmarks.md."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure


def draw_speedups(speedups: dict[str, dict[int, float]], path: Path) -> None:
    """A bar for each model and number of threads."""
    figure = Figure(figsize=(7.5, 0.5 * len(speedups) + 1), layout="constrained")
    axes = figure.subplots()
    thread_counts = list(next(iter(speedups.values())))
    rows, thickness = np.arange(len(speedups)), 0.8 / len(thread_counts)
    for index, threads in enumerate(thread_counts):
        lengths = [by_threads[threads] for by_threads in speedups.values()]
        label = f"{threads} thread{'s' * (threads > 1)}"
        bars = axes.barh(rows + index * thickness, lengths, thickness, align="edge", label=label)
        axes.bar_label(bars, fmt="%.2fx", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(rows + 0.4, list(speedups))
    axes.invert_yaxis()
    axes.set_xlabel("Upslope's speed over the faster of ONNX Runtime and OpenVINO, fp32")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    axes.margins(x=0.1)
    draft = path.with_suffix(".tmp")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "upslope"}):
        figure.savefig(draft, format="svg", metadata={"Date": None, "Creator": None})
    draft.replace(path)
