"""Lay answers out as a table, beside a manifest's columns, and summarise them for each plot."""

import collections
import typing
from collections.abc import Iterable, Sequence

from cdnet.data.sources.photo_list import Group, PhotoList
from cdnet.report import notebook
from cdnet.report.sections import Table
from cdnet.tasks.answers import Answer, Options, Status
from cdnet.tasks.base import Row, Task

GIVEN = "given_"  # It goes before the name of a manifest's column that the answers have too.


class Answers(list[Answer]):
    """A list of answers, which shows as a table in a notebook.

    With a manifest, there is an answer for each of its rows.
    """

    def __init__(
        self,
        answers: Iterable[Answer],
        task: Task,
        options: Options,
        manifest: PhotoList | None = None,
    ):
        super().__init__(answers)
        self._task, self._options, self._manifest = task, options, manifest
        own = task.columns(options)
        self._given = _free_names(manifest.header, set(own) - {"image"}) if manifest else []
        self.columns = self._given + [name for name in own if name not in self._given]

    def rows(self) -> list[Row]:
        """Returns the table of `cdnet predict` as dicts, which `pandas.DataFrame` accepts."""
        return [row for index in range(len(self)) for row in self.rows_of(index)]

    def rows_of(self, index: int) -> list[Row]:
        """Returns the rows of one answer in that table."""
        cells = self._manifest.rows[index] if self._manifest else ()
        given = dict(zip(self._given, cells, strict=True))
        rows = self._task.rows(self[index])
        return [{name: row.get(name) for name in self.columns} | given for row in rows]

    def summary(self) -> list[Row]:
        """Returns a row for each value of the columns in `by`. Only `ok` answers are averaged."""
        if not (self._manifest and self._manifest.by):
            return []
        groups: dict[Group, dict[str, Answer]] = collections.defaultdict(dict)
        for group, answer in zip(self._manifest.groups, self, strict=True):
            groups[group][answer.image] = answer  # A photo that is listed twice counts once.
        figures = {group: self._summarise(each.values()) for group, each in groups.items()}
        names = _free_names(self._manifest.by, set().union(*figures.values()))
        return [dict(zip(names, group, strict=True)) | row for group, row in figures.items()]

    def _summarise(self, answers: Iterable[Answer]) -> Row:
        rows = [row for answer in answers for row in self._task.rows(answer)]
        counts = {"photos": len({row["image"] for row in rows})}
        if self._options.per_leaf:
            counts["leaves"] = sum("leaf" in row for row in rows)
        statuses = [row["status"] for row in rows]
        possible = [s for s in typing.get_args(Status) if s != "no_leaf" or self._task.may_zoom]
        counts |= {status: statuses.count(status) for status in possible}
        usable = [row for row in rows if row["status"] == "ok"]
        return counts | self._task.summarise(usable, self._options)

    def _repr_html_(self) -> str:
        tables = [("summary", self.summary()), ("answers", self.rows())]
        return "".join(notebook.table(_table(name, rows)) for name, rows in tables if rows)


def _table(name: str, rows: Sequence[Row]) -> Table:
    cells = [["" if cell is None else cell for cell in row.values()] for row in rows]
    return Table(name, list(rows[0]), cells)


def _free_names(names: Sequence[str], taken: set[str]) -> list[str]:
    """Returns the names, with GIVEN before any that is taken, as often as need be."""
    free: list[str] = []
    for index, name in enumerate(names):
        while name in taken or name in free or (name != names[index] and name in names):
            name = GIVEN + name
        free.append(name)
    return free
