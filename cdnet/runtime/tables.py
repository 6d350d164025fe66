"""Read and write CSV files, escaping text that a spreadsheet would run as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from upath import UPath

from cdnet.runtime import outputs, paths

# This matches text that a spreadsheet would run, or that looks like such text once escaped.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)'*[=+\-@\t\r]")


def escape(cell: Any) -> Any:
    """Returns the cell, with an apostrophe in front if it could be run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    """Undoes `escape`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def is_missing(cell: str) -> bool:
    """Returns whether a cell is how R, pandas, SQL or a spreadsheet says that it has no value."""
    pattern = r"|#?n/?a|n\.a\.|<na>|nan|null|\\n|-+|[–—?]|#.+[!?]"
    return cell != "Na" and bool(re.fullmatch(pattern, cell.casefold()))  # Na is sodium.


def read(path: UPath) -> list[dict[str, str]]:
    """Returns the rows of a table that `write` made."""
    rows = csv.DictReader(io.StringIO(path.read_bytes().decode(paths.ENCODING), newline=""))
    return [{column: unescape(cell) for column, cell in row.items()} for row in rows]


def cells(path: UPath) -> list[list[str]]:
    """Returns the lines of a table that `text` made, starting with its header."""
    lines = csv.reader(io.StringIO(path.read_bytes().decode(paths.ENCODING), newline=""))
    return [list(map(unescape, line)) for line in lines]


def write(path: UPath, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes these columns of the rows to a CSV file, as `outputs.write` does."""
    stream(file := io.StringIO(), columns, rows)
    outputs.write(path, file.getvalue())


def text(rows: Iterable[Iterable[Any]]) -> str:
    """Returns rows of cells as CSV. The header is escaped too, since it may hold class names."""
    csv.writer(file := io.StringIO()).writerows(map(escape, row) for row in rows)
    return file.getvalue()


def stream(file: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes a header and these columns of the rows to an open file, as CSV."""
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([escape(row.get(column)) for column in columns] for row in rows)
