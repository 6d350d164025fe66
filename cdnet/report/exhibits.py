"""Save a report's charts in `figures/` and its tables in `tables/`, for use in a paper."""

from collections.abc import Iterable

from upath import UPath

from cdnet.report import latex
from cdnet.report.charts import Chart
from cdnet.report.sections import Cell, Exhibit, Table
from cdnet.runtime import outputs, tables
from cdnet.runtime.console import log, some


def write(folder: UPath, exhibits: Iterable[Exhibit]) -> None:
    """Writes each chart as SVG and PDF and each table as CSV and LaTeX, in place of older ones."""
    figure_files: dict[str, str | bytes] = {}
    table_files: dict[str, str | bytes] = {}
    missing = set[str]()
    for each in exhibits:
        if isinstance(each, Chart):
            svg, pdf, characters = each.drawing
            figure_files |= {f"{each.name}.svg": svg, f"{each.name}.pdf": pdf}
            missing.update(characters)
        else:
            table_files |= {f"{each.name}.csv": _csv(each), f"{each.name}.tex": latex.tabular(each)}
    outputs.write_folder(folder / outputs.FIGURES, figure_files)
    outputs.write_folder(folder / outputs.TABLES, table_files)
    if missing:
        log.warning(
            "No installed font has %s, so the PDF figures show boxes instead; the SVG ones keep "
            "the text. A font such as Noto Sans mends later figures.",
            some(sorted(missing)),
        )


def _csv(table: Table) -> str:
    return tables.text(
        [value for cell in row for value in (cell.values if isinstance(cell, Cell) else [cell])]
        for row in (table.header, *table.rows)
    )
