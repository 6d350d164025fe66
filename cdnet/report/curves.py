"""Draw curves, box plots and scatter plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cdnet.report.charts import GREEN, GREY, ORANGE, Chart, label

History = Sequence[Mapping[str, float]]


def of_run(history: History, kept_step: int | None = None) -> list[Chart]:
    """Returns a chart of each quantity in a run's history, with the kept weights' epoch marked."""
    kept = [row["epoch"] for row in history if row["step"] == kept_step]

    def panel(column: str) -> Chart:
        def paint(axes: Any) -> None:
            _line(axes, history, column, color=GREEN, label="train")
            _line(axes, history, f"val_{column}", color=ORANGE, label="val", linestyle="--")
            for epoch in kept:
                style = {"color": "black", "linewidth": 0.8, "linestyle": ":"}
                axes.axvline(epoch, label=f"chosen: {epoch:g}", **style)
            quantity = column.replace("_", " ").capitalize().replace("f1", "F1")
            axes.set(xlabel="Epoch", ylabel=quantity)
            axes.set_ylim(min(0, axes.dataLim.ymin), 1.05 * axes.get_ylim()[1])
            axes.legend(
                loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, columnspacing=1
            )

        return Chart(column, paint, (2.8, 1.8))

    columns = {column.removeprefix("val_") for row in history for column in row} - {"step", "epoch"}
    places = {"loss": -1, "learning_rate": 1, "photos_per_second": 2}  # Metrics go in between.
    return [panel(column) for column in sorted(columns, key=lambda c: (places.get(c, 0), c))]


def overlaid(histories: Mapping[str, Sequence[History]], column: str, title: str) -> Chart:
    """Returns one chart with a line for each history, and a colour for each name."""

    def paint(axes: Any) -> None:
        for number, (name, group) in enumerate(histories.items()):
            for index, history in enumerate(group):
                text = None if index else f" {label(name)}"  # A leading underscore would hide it.
                dot = "." * (sum(column in row for row in history) == 1)  # A line needs two points.
                _line(
                    axes, history, column, color=f"C{number}", linewidth=1, label=text, marker=dot
                )
        axes.set(xlabel="Epoch", ylabel=title)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    return Chart(column, paint, (5, 2.8))


def of_runs(histories: Mapping[str, Sequence[History]], metrics: Sequence[str]) -> list[Chart]:
    """Returns overlaid curves of each of these metrics, in training and in validation."""
    recorded = {column for group in histories.values() for column in group[0][-1]}
    titles = {name: f"Training {name}" for name in metrics}
    titles |= {f"val_{name}": f"Validation {name}" for name in metrics}
    return [overlaid(histories, name, titles[name]) for name in titles if name in recorded]


def boxes(name: str, values: Mapping[str, Sequence[float]], title: str) -> Chart:
    """Returns a box plot of each group's values, with the values themselves as dots."""

    def paint(axes: Any) -> None:
        names = list(map(label, values))
        axes.boxplot(list(values.values()), tick_labels=names, orientation="horizontal")
        for place, group in enumerate(values.values(), start=1):
            axes.plot(group, np.full(len(group), place), ".", color=GREEN)
        axes.set(xlabel=title)
        axes.invert_yaxis()

    return Chart(name, paint, (5, 0.2 + 0.3 * len(values)))


def scatter(name: str, points: Sequence[tuple[float, float]], x_label: str, y_label: str) -> Chart:
    """Returns a scatter plot, with the diagonal on which both values would agree."""

    def paint(axes: Any) -> None:
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
        axes.plot(*np.reshape(points, (-1, 2)).T, ".", color=GREEN)
        axes.set(xlabel=x_label, ylabel=y_label, aspect="equal")

    return Chart(name, paint, (3, 3))


def _line(axes: Any, history: History, column: str, **style: Any) -> None:
    axes.locator_params("x", integer=True)
    if points := [(row["epoch"], row[column]) for row in history if column in row]:
        axes.plot(*zip(*points, strict=True), **{"marker": "." * (len(points) < 40)} | style)
