"""Curves, box plots and scatter plots, as SVG."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

PANELS = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "dice": "Dice",
    "learning_rate": "Learning rate",
    "photos_per_second": "Photos per second",
}
STYLE = {"svg.fonttype": "none", "text.parse_math": False, "legend.frameon": False}

History = Sequence[Mapping[str, float]]


def of_run(history: History) -> list[Markup]:
    def panel(column: str, title: str) -> Markup:
        def paint(axes: Any) -> None:
            _line(axes, history, column, color="#2f7d4f", label="train")
            _line(axes, history, f"val_{column}", color="#c2571a", label="val")
            axes.set(title=title, xlabel="Epoch")
            axes.set_ylim(0, 1.02 if column in ("accuracy", "dice") else 1.1 * axes.get_ylim()[1])
            if len(axes.lines) > 1:
                axes.legend()

        return _svg(paint, (3.6, 2.6))

    return [
        panel(column, title) for column, title in PANELS.items() if history and column in history[0]
    ]


def overlaid(histories: Mapping[str, Sequence[History]], column: str, title: str) -> Markup:
    """A colour for each name, and a line for each of its histories."""

    def paint(axes: Any) -> None:
        for number, (name, group) in enumerate(histories.items()):
            for index, history in enumerate(group):
                label = None if index else f" {name}"  # A leading underscore would hide it.
                _line(
                    axes, history, column, color=f"C{number}", linewidth=1, label=label, marker=""
                )
        axes.set(title=title, xlabel="Epoch")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    return _svg(paint, (9, 3.4))


def boxes(values: Mapping[str, Sequence[float]], title: str) -> Markup:
    def paint(axes: Any) -> None:
        axes.boxplot(list(values.values()), tick_labels=list(values), orientation="horizontal")
        for place, group in enumerate(values.values(), start=1):
            axes.plot(group, np.full(len(group), place), ".", color="#2f7d4f")
        axes.set(xlabel=title)
        axes.invert_yaxis()

    return _svg(paint, (9, 0.9 + 0.35 * len(values)))


def scatter(points: Sequence[tuple[float, float]], across: str, up: str) -> Markup:
    """With the line on which the two would agree."""

    def paint(axes: Any) -> None:
        axes.axline((0, 0), slope=1, color="#9aa59d", linewidth=1)
        axes.plot(*np.reshape(points, (-1, 2)).T, ".", color="#2f7d4f")
        axes.set(xlabel=across, ylabel=up, aspect="equal")

    return _svg(paint, (4.2, 4.2))


def _line(axes: Any, history: History, column: str, **style: Any) -> None:
    if points := [(row["epoch"], row[column]) for row in history if column in row]:
        axes.plot(*zip(*points, strict=True), **{"marker": "." * (len(points) < 40)} | style)


def _svg(paint: Callable[[Any], None], inches: tuple[float, float]) -> Markup:
    import matplotlib  # Slow to import.
    from matplotlib.figure import Figure

    svg = io.StringIO()
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=inches, layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        paint(axes)
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])
