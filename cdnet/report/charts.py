"""A chart, which is drawn once and then shown on a page or saved as SVG and PDF."""

import dataclasses
import functools
import io
import threading
from collections.abc import Callable
from typing import Any

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cdnet",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,
    "legend.frameon": False,
}
_STYLE_LOCK = threading.Lock()  # Matplotlib's style belongs to the whole process.


@dataclasses.dataclass(frozen=True)
class Chart:
    """A chart that a template shows with `{{ chart }}`."""

    name: str  # Its files are `figures/<name>.svg` and `.pdf`.
    paint: Callable[[Any], None]  # It draws on Matplotlib's axes.
    inches: tuple[float, float]

    def __html__(self) -> str:
        return self.svg[self.svg.index("<svg") :]

    @functools.cached_property
    def svg(self) -> str:
        return self._saved("svg", ("Creator", "Date", "Format", "Type")).decode()

    @functools.cached_property
    def pdf(self) -> bytes:
        return self._saved("pdf", ("CreationDate",))

    def _saved(self, kind: str, omitted: tuple[str, ...]) -> bytes:
        import matplotlib  # Slow to import.
        from matplotlib.figure import Figure

        with _STYLE_LOCK, matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
            figure = Figure(figsize=self.inches, layout="constrained")
            axes = figure.subplots()
            axes.spines[["top", "right"]].set_visible(False)
            self.paint(axes)
            figure.savefig(file := io.BytesIO(), format=kind, metadata=dict.fromkeys(omitted))
        return file.getvalue()
