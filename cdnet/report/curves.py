"""Training curves, as SVG."""

import io
from collections.abc import Mapping, Sequence

from markupsafe import Markup

PANELS = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "learning_rate": "Learning rate",
    "photos_per_second": "Photos per second",
}


def draw(history: Sequence[Mapping[str, float]]) -> list[Markup]:
    import matplotlib  # Slow to import.
    from matplotlib.figure import Figure

    pictures = []
    for column, title in PANELS.items():
        figure = Figure(figsize=(3.6, 2.6), layout="constrained")
        axes = figure.subplots()
        for name, label, colour in (
            (column, "train", "#2f7d4f"),
            (f"val_{column}", "val", "#c2571a"),
        ):
            if points := [(row["epoch"], row[name]) for row in history if name in row]:
                marker = "." if len(points) < 40 else ""
                axes.plot(*zip(*points, strict=True), color=colour, label=label, marker=marker)
        axes.set(title=title, xlabel="Epoch")
        axes.set_ylim(0, 1.02 if column == "accuracy" else 1.1 * axes.get_ylim()[1])
        axes.spines[["top", "right"]].set_visible(False)
        if len(axes.lines) > 1:
            axes.legend(frameon=False)
        svg = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(
                svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        pictures.append(Markup(svg.getvalue()[svg.getvalue().index("<svg") :]))
    return pictures
