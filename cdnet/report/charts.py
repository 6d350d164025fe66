"""A chart, which is drawn once and then shown on a page or saved as SVG and PDF.

Matplotlib is imported only to draw, since it is slow to import.
"""

import contextlib
import dataclasses
import functools
import io
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from cdnet.runtime import paths

GREEN, ORANGE, GREY = "#2f7d4f", "#c2571a", "#9aa59d"
FONT = "DejaVu Sans"  # It comes with Matplotlib, and has Latin, Greek, Cyrillic and Arabic letters.
LONGEST_LABEL = 56
STYLE = {
    "font.family": [FONT, "sans-serif"],
    "font.sans-serif": [FONT],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a class name starts no formula.
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "cdnet",  # The same chart gives the same bytes.
    "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
}
_STYLE_LOCK = threading.Lock()  # Matplotlib's style belongs to the whole process.


class Drawing(NamedTuple):
    """The contents of a chart's files."""

    svg: str
    pdf: bytes
    missing: str = ""  # The characters that the PDF lacks, since no installed font has them.


@dataclasses.dataclass(frozen=True)
class Chart:
    """A chart that a template shows with `{{ chart }}`."""

    name: str  # Its files are `figures/<name>.svg` and `.pdf`.
    paint: Callable[[Any], None]  # It draws on Matplotlib's axes, with users' text in `label`.
    inches: tuple[float, float]  # The size of the axes. Labels and legends add to it.

    def __html__(self) -> str:
        return self.drawing.svg[self.drawing.svg.index("<svg") :]

    @functools.cached_property
    def drawing(self) -> Drawing:
        from matplotlib import style
        from matplotlib.figure import Figure

        with _STYLE_LOCK, style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Glyph \d+ .*missing")  # `missing` reports them.
            figure = Figure(figsize=self.inches)
            self.paint(figure.add_axes((0, 0, 1, 1)))
            return render(figure)


def label(text: str) -> str:
    """Returns a user's text as one line that SVG can hold. A long one loses its middle."""
    text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]", " ", paths.encoded(text).decode())
    half = LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def render(figure: Any) -> Drawing:
    """Returns a Matplotlib figure in both formats, cropped to what it shows."""
    from matplotlib import patheffects
    from matplotlib.text import Text

    missing, borrowing = set[str](), []
    for text in figure.findobj(Text):
        if fonts := {c: _font_with(c) for c in text.get_text() if not c.isascii()}:
            missing.update(character for character, font in fonts.items() if not font)
            if others := sorted({font for font in fonts.values() if font and font != FONT}):
                text.set_fontfamily([FONT, *others, "sans-serif"])
                borrowing.append(text)
    box = figure.get_tightbbox().padded(0.05)

    def saved(kind: str, *omitted: str) -> bytes:
        file = io.BytesIO()
        figure.savefig(file, format=kind, bbox_inches=box, metadata=dict.fromkeys(omitted))
        return file.getvalue()

    svg = saved("svg", "Creator", "Date", "Format", "Type").decode()
    for text in borrowing:  # Matplotlib embeds OpenType fonts wrongly, so these become outlines.
        text.set_path_effects([patheffects.Stroke(linewidth=0)])
    return Drawing(svg, saved("pdf", "CreationDate"), "".join(sorted(missing)))


@functools.cache
def _font_with(character: str) -> str | None:
    """Returns the name of the first font that has this character."""
    from matplotlib import font_manager

    def has_it(name: str) -> bool:
        file = font_manager.findfont(font_manager.FontProperties(family=[name]))
        return bool(font_manager.get_font(file).get_char_index(ord(character)))

    return FONT if has_it(FONT) else next(filter(has_it, _installed_fonts()), None)


@functools.cache
def _installed_fonts() -> list[str]:
    """Returns the names of the system's regular fonts, those without serifs first."""
    from matplotlib import font_manager

    manager, files = font_manager.fontManager, set(font_manager.findSystemFonts())
    # Matplotlib keeps its list for good, so it lacks any font that was installed later.
    for file in sorted(files - {font.fname for font in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError):  # It cannot read every kind of font.
            manager.addfont(file)
    regular = (font for font in manager.ttflist if (font.weight, font.style) == (400, "normal"))
    names = {
        font.name for font in regular if font.fname in files and "LastResort" not in font.fname
    }
    return sorted(names, key=lambda name: ("Sans" not in name, name))
