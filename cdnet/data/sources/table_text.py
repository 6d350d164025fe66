"""Parse a table as spreadsheets save it: find its header and delimiter, and check its rows."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from upath import UPath

from cdnet.runtime import tables
from cdnet.runtime.errors import UserError
from cdnet.runtime.retries import retry

DELIMITERS = ",;\t"
HEADER_WITHIN_LINES = 50
MAX_BYTES = 500 * 10**6


class NotAManifest(UserError):
    """The file is not a table of labels, for the reason in the message."""


class Table:
    """A CSV table. Its header is the first line that passes a test; earlier tests have priority."""

    def __init__(
        self,
        path: UPath,
        header_tests: Sequence[Callable[[list[str]], bool]],
        columns: str = "image and label",
    ):
        self.path, self.lines = path, _lines(path)
        first_lines = enumerate(self.lines[:HEADER_WITHIN_LINES], start=1)
        for test, (number, line), delimiter in itertools.product(
            header_tests, first_lines, DELIMITERS
        ):
            text = line[: csv.field_size_limit()]
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            if test(_trimmed(cells)):
                self.start, self.delimiter, self.header = number, delimiter, _trimmed(cells)
                return
        raise NotAManifest(
            f"{path} needs a header with the columns {columns}, separated by commas, "
            f"semicolons or tabs. It starts with {''.join(self.lines[:1]).strip()[:80]!r}."
        )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields each row's line number and cells, without blank rows and repeated headers."""
        reader = csv.reader(
            self.lines[self.start :], delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        line, header = self.start + 1, [name.lower() for name in self.header]
        try:
            for raw in reader:
                cells = _trimmed(raw)
                if len(cells) > len(header):
                    raise UserError(
                        f"{self.path}, line {line}: more cells than the header has. "
                        f"Put quotes around text that holds {self.delimiter!r}."
                    )
                if cells and [cell.lower() for cell in cells] != header:
                    yield line, cells + [""] * (len(header) - len(cells))
                line = self.start + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {line}: {error}. Check the quotes in this row."
            ) from error


def _trimmed(cells: list[str]) -> list[str]:
    cells = [tables.unescape(cell.strip()) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _lines(path: UPath) -> list[str]:
    if retry(path.stat, path).st_size > MAX_BYTES:
        raise NotAManifest(f"{path} is larger than a manifest may be ({MAX_BYTES // 10**6} MB).")
    content = retry(path.read_bytes, path)
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError as error:
        may_be_manifest = re.search(rb"label|mask", content.replace(b"\0", b"").lower())
        raise (UserError if may_be_manifest else NotAManifest)(
            f'{path} is not UTF-8 text. Save a table as "CSV UTF-8"; unpack an archive first.'
        ) from error
