"""The parts from which a report is built. All of their text is escaped."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

from cdnet.report.charts import Chart


class Cell(str):
    """Text for a page or LaTeX, such as a rounded number or an interval.

    A CSV file gets the `values` instead, each in a column of its own.
    """

    values: tuple[float | str | None, ...]

    def __new__(cls, text: str, *values: float | str | None) -> Self:
        cell = super().__new__(cls, text)
        cell.values = values
        return cell


class Table(NamedTuple):
    """A table for a page. Its files are `tables/<name>.csv` and `.tex`."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1  # This many come first. The others hold numbers, and align right.


Exhibit = Chart | Table  # What a report also saves as files.


class Figure(NamedTuple):
    """A picture with a caption."""

    url: str  # A data URL, from `pages.thumbnail` or `pages.data_url`.
    title: str
    caption: str
    file: str = ""


@dataclasses.dataclass(frozen=True)
class Section:
    """A heading and what follows it. Any part may be left out."""

    title: str = ""
    text: str = ""
    table: Table | None = None
    tiles: Sequence[tuple[str, str, str]] = ()  # Each has a name, a large value and a small note.
    charts: Sequence[Chart] = ()
    figures: Sequence[Figure] = ()
    saved_only: Sequence[Exhibit] = ()  # The page shows these in another form, or only in part.
    id: str = ""  # The anchor by which a link can point to the section.

    @property
    def exhibits(self) -> list[Exhibit]:
        """What the section adds to `figures/` and `tables/`. Its tiles are the table "metrics"."""
        tiles = [(name, note, value) for name, value, note in self.tiles]
        metrics = Table("metrics", ("Metric", "Note", "Value"), tiles, text_columns=2)
        filled = [table for table in (metrics, self.table) if table and table.rows]
        return [*self.charts, *filled, *self.saved_only]


def percent(fraction: float | None, decimals: int = 1) -> Cell:
    return Cell("undefined" if fraction is None else f"{fraction:.{decimals}%}", fraction)


def decimal(value: float | None) -> Cell:
    return Cell("undefined" if value is None else f"{value:.3f}", value)


def number(value: float) -> Cell:
    return Cell(f"{value:,}", value)
