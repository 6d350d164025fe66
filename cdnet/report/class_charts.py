"""Draw the charts that have a part for each class: confusion, ROC, precision–recall and samples."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from cdnet.evaluation.ranking import Curve, Ranking
from cdnet.report.charts import GREY, Chart, label

MOST_NAMED = 100  # A larger confusion matrix has neither names nor counts.
MOST_COLOURED = 8  # Only this many curves get a colour and a name.
DASHES = ("-", "--", "-.", ":")  # They tell curves apart in a print without colour.
RIGHT, WRONG = (0.12, 0.42, 0.25), (0.70, 0.25, 0.10)
SAMPLE_INCHES = 1.1


def confusion(classes: Sequence[str], matrix: Sequence[Sequence[int]]) -> Chart:
    """Returns the confusion matrix. A cell is the darker, the larger its share of the row."""
    counts, size = np.array(matrix), len(classes)
    rows, columns = counts.nonzero()
    shares = counts[rows, columns] / counts.sum(1)[rows]
    points = float(np.clip(260 / size, 12, 32)) if size <= MOST_NAMED else 600 / size  # Of a cell.
    font = min(9, 0.6 * points)

    def paint(axes: Any) -> None:
        from matplotlib.collections import PolyCollection

        corners = np.c_[columns, rows][:, None] + [(0, 0), (1, 0), (1, 1), (0, 1)]
        full = np.where((rows == columns)[:, None], RIGHT, WRONG)
        colours = 1 - (1 - full) * (0.15 + 0.85 * shares)[:, None]
        axes.add_collection(PolyCollection(corners, facecolors=colours, linewidths=0))
        axes.set(xlim=(0, size), ylim=(size, 0), xlabel="Prediction", ylabel="Label")
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=GREY)
        if size > MOST_NAMED:
            return
        for lines in (axes.hlines, axes.vlines):
            lines(range(1, size), 0, size, color="#e3e8e4", linewidth=0.5)
        centres, names = np.arange(size) + 0.5, list(map(label, classes))
        slanted = {"rotation": 45, "ha": "right", "va": "center", "rotation_mode": "anchor"}
        axes.set_xticks(centres, names, size=font, **slanted)
        axes.set_yticks(centres, names, size=font)
        axes.tick_params(length=0, pad=5)
        for row, column, share in zip(rows, columns, shares, strict=True):
            count = str(counts[row, column])
            style = {"size": min(font, 1.4 * points / len(count)), "ha": "center", "va": "center"}
            colour = "white" if share > 0.6 else "black"
            axes.text(column + 0.5, row + 0.5, count, color=colour, in_layout=False, **style)

    return Chart("confusion_matrix", paint, (size * points / 72,) * 2)


def roc(rankings: Mapping[str, Ranking]) -> Chart:
    """Returns each class's ROC curve, against the rest."""

    def paint(axes: Any) -> None:
        axes.plot((0, 1), (0, 1), color="black", linewidth=0.5, linestyle=":")
        _curves(axes, {name: (r.roc, r.auc) for name, r in rankings.items()}, "AUC", "default")
        axes.set(xlabel="False positive rate", ylabel="True positive rate")

    return Chart("roc", paint, (2.9, 2.9))


def precision_recall(rankings: Mapping[str, Ranking]) -> Chart:
    """Returns each class's precision–recall curve, in the steps whose area is its AP."""

    def paint(axes: Any) -> None:
        curves = {name: (r.precision_recall, r.average_precision) for name, r in rankings.items()}
        _curves(axes, curves, "AP", "steps-pre")
        axes.set(xlabel="Recall", ylabel="Precision")

    return Chart("precision_recall", paint, (2.9, 2.9))


def _curves(axes: Any, curves: Mapping[str, tuple[Curve, float]], area: str, steps: str) -> None:
    """Draws the first curves in colour, with their areas in the legend, and the others in grey."""
    for place, (name, (curve, value)) in enumerate(curves.items()):
        style: dict[str, Any] = {"color": "#c5cdc7", "linewidth": 0.6, "zorder": 1}
        if place < MOST_COLOURED:
            style = {"linestyle": DASHES[place % len(DASHES)], "linewidth": 1.3}
            style["label"] = f"{value:.3f}  {label(name)}"
        elif place == MOST_COLOURED:
            style["label"] = f"The other classes ({len(curves) - MOST_COLOURED:,})"
        axes.plot(*curve, drawstyle=steps, **style)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    title = f"Mean {area} {np.mean([value for _, value in curves.values()]):.3f}"
    axes.legend(
        title=title, alignment="left", fontsize=8, loc="upper left", bbox_to_anchor=(-0.2, -0.16)
    )


def samples(pictures: Sequence[tuple[str, Image.Image]]) -> Chart:
    """Returns square pictures in a grid, each above its name."""
    names = [_lines(label(name)) for name, _ in pictures]
    columns = math.ceil(len(pictures) / math.ceil(len(pictures) / 6))
    across, down = 1.06, 1.12 + 0.11 * max(map(len, names))  # In the sides of a picture.
    width, height = columns * across, math.ceil(len(pictures) / columns) * down

    def paint(axes: Any) -> None:
        for place, (lines, (_, picture)) in enumerate(zip(names, pictures, strict=True)):
            left, top = place % columns * across, place // columns * down
            axes.imshow(picture, extent=(left, left + 1, top + 1, top), interpolation="none")
            axes.text(left + 0.5, top + 1.04, "\n".join(lines), size=7, ha="center", va="top")
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()

    return Chart("samples", paint, (width * SAMPLE_INCHES, height * SAMPLE_INCHES))


def _lines(name: str) -> list[str]:
    """Breaks a name into lines as wide as a sample, after spaces or underscores if it can."""
    return re.findall(r".{1,18}$|.{1,18}(?<=[ _])(?!_)|.{18}", name)
