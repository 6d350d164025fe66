"""Save a report's charts in `figures/` and its tables in `tables/`, for use in a paper."""

from collections.abc import Iterable

from upath import UPath

from cdnet.report import latex
from cdnet.report.charts import Chart
from cdnet.report.sections import Cell, Exhibit, Table
from cdnet.runtime import outputs, tables


def write(folder: UPath, exhibits: Iterable[Exhibit]) -> None:
    """Writes each chart as SVG and PDF and each table as CSV and LaTeX, in place of older ones."""
    figure_files: dict[str, str | bytes] = {}
    table_files: dict[str, str | bytes] = {}
    for each in exhibits:
        if isinstance(each, Chart):
            figure_files |= {f"{each.name}.svg": each.svg, f"{each.name}.pdf": each.pdf}
        else:
            table_files |= {f"{each.name}.csv": _csv(each), f"{each.name}.tex": latex.tabular(each)}
    outputs.write_folder(folder / outputs.FIGURES, figure_files)
    outputs.write_folder(folder / outputs.TABLES, table_files)


def _csv(table: Table) -> str:
    rows = ([cell.value if isinstance(cell, Cell) else cell for cell in row] for row in table.rows)
    return tables.text([table.header, *rows])
