"""Present the rows of a sweep or a comparison: as lines, tables, charts and a page."""

import dataclasses
import functools
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from upath import UPath

from cdnet.report import curves, pages
from cdnet.report.charts import Chart
from cdnet.report.sections import Cell, Section, Table, number, percent
from cdnet.tasks.base import Measure
from cdnet.workflows.trials import Outcome

NOT_PRETRAINED = "no pretraining"
INTERVAL = "95% interval"

Row = dict[str, Any]  # A row of `results.csv`.
Groups = dict[str, list[Outcome]]  # The outcomes of each row's seeds.
Show = Callable[[float], Cell]


def with_interval(column: str) -> tuple[str, str, str]:
    """Returns the names of an estimate's column and of those of its interval."""
    return column, f"{column}_low", f"{column}_high"


@dataclasses.dataclass(frozen=True)
class Report:
    """The rows of a table, with the runs that they come from."""

    rows: list[Row]
    groups: Groups
    measures: Sequence[Measure]
    split: str  # The split that the box plots and the classes' figures are for.
    is_ranked: bool  # Whether the rows are ranked, so that one is chosen.
    is_final: bool  # Whether every run has finished or failed.
    baseline: str
    notes: list[str]

    def lines(self) -> list[str]:
        """Returns a line for each row, and then the notes, for a terminal."""
        main, best = self.measures[0], self.rows[0]
        if not self.is_ranked:
            return [*map(self._test_line, self.rows), *self.notes]
        lines = [
            f"{_name(row)}: {self._photos} {_estimate(row, f'val_{main.key}', main.show)}"
            for row in self.rows
        ]
        if not self.is_final:
            verdict = "A row is chosen once all runs have finished."
        elif self.split == "test":  # The folds' own test photos have ranked the rows.
            verdict = (
                f"Chosen: {_name(best)}. Being the best of several, its figure is optimistic. Test "
                "it on photos that were in no fold."
            )
        else:
            figure = _estimate(best, main.key, main.show)
            verdict = f"Chosen on val: {_name(best)}. Its test {_lower(main.title)} is {figure}"
        return [*lines, verdict, *self.notes]

    def by_class(self) -> Iterator[Row]:
        """Yields each class's mean recall in each row."""
        for label, recalls in self._recalls.items():
            for row in self.rows:
                if row["row"] in recalls:
                    yield row | {"class": label, "recall": recalls[row["row"]]}

    def page(self, folder: UPath | None, unfinished: int, failures: Mapping[str, str]) -> str:
        """Returns `report.html`."""
        links = {
            _name(row): {
                run.trial.config.seed: os.path.relpath(
                    run.trial.folder.path, folder.path if folder else "."
                )
                for run in self.groups[row["row"]]
            }
            for row in self.rows
        }
        return pages.render(
            "sweep.html",
            title=folder.name if folder else "Comparison",
            notes=self.notes,
            unfinished=unfinished,
            failures=failures,
            sections=self.sections,
            links=links,
        )

    @functools.cached_property
    def sections(self) -> list[Section]:
        """The parts of the page, whose tables and charts are also saved as files."""
        sections = [
            Section(text=self._explanation, table=self._results(), id="results"),
            Section("Other figures", table=self._details(), id="details"),
            Section("Spread", "Each dot is a run, or a fold of one.", charts=[self._boxes()]),
            Section("Training", charts=self._curves()),
        ]
        if self._recalls:
            text = f"Each figure is the share of a class's {self._photos} photos that are right."
            sections.append(Section("Each class", text, self._classes(), id="classes"))
        return sections

    @property
    def _photos(self) -> str:
        """What the photos of `split` are called."""
        has_folds = all("folds" in runs[0].metrics for runs in self.groups.values())
        return "out-of-fold" if has_folds else self.split

    @property
    def _explanation(self) -> str:
        text = f"The figures are for the {self._photos} photos. "
        if any(row["runs"] > 1 for row in self.rows):
            text += "They are means over seeds, and intervals allow for both photos and seeds. "
        if any(row["runs"] == 1 for row in self.rows):
            text += "The interval of a row with one run cannot show the luck of training. "
        if self.is_ranked:
            return text + "The best row comes first. Nothing is chosen on test photos."
        return text + (
            f"Each difference from “{self.baseline}” is in points, and paired by photo. Where its "
            "interval holds zero, it may be noise."
        )

    def _test_line(self, row: Row) -> str:
        main = self.measures[0]
        line = f"{_name(row)}: {_estimate(row, main.key, main.show)}"
        if row["difference"] is None:
            return line
        return f"{line}, {_points(row['difference'])} points ({_span(row, 'difference', _points)})"

    def _results(self) -> Table:
        """Returns the main measure, and the paper's figures each beside our own."""
        main, as_published = self.measures[0], functools.partial(percent, decimals=2)
        title, interval, columns = main.title, INTERVAL, []
        if self.is_ranked:
            heading = f"{self._photos.capitalize()} {_lower(title)}"
            columns += self._estimates(heading, f"val_{main.key}", main.show)
            title, interval = f"Test {_lower(title)}", f"Its {INTERVAL}"
        columns += self._estimates(title, main.key, main.show, interval)
        columns.append(self._column("Paper", "paper_accuracy", as_published))
        columns += self._estimates("Difference", "difference", _signed, f"Its {INTERVAL}")
        counts = {row[key] for row in self.rows for key in ("test_photos", "common_photos")}
        if len(counts - {None}) > 1:
            columns.append(self._column("Photos", "test_photos", number))
            columns.append(self._column("In common", "common_photos", number))
        if any(row["paper_f1"] for row in self.rows):
            columns.append(self._column("F1", "f1", percent))
            columns.append(self._column("Paper's F1", "paper_f1", as_published))
        return self._table("results", columns)

    def _details(self) -> Table:
        main, *others = self.measures
        columns = [self._column(each.title, each.key, each.show) for each in others]
        if not self.is_ranked:
            columns.append(self._column(f"Val {_lower(main.title)}", f"val_{main.key}", main.show))
        counts = {"Parameters": "parameters", "Training, s": "training_seconds", "Runs": "runs"}
        return self._table("details", columns + [self._column(*c, number) for c in counts.items()])

    def _column(self, title: str, key: str, show: Show) -> list[str]:
        return [title, *("" if row.get(key) is None else show(row[key]) for row in self.rows)]

    def _estimates(
        self, title: str, key: str, show: Show, interval: str = INTERVAL
    ) -> list[list[str]]:
        _, low, high = with_interval(key)
        spans = (
            Cell("" if row[key] is None else _span(row, key, show), row[low], row[high])
            for row in self.rows
        )
        heading = Cell(interval, f"{title}, low", f"{title}, high")
        return [self._column(title, key, show), [heading, *spans]]

    def _table(self, name: str, columns: list[list[str]]) -> Table:
        """Returns a table of the columns that are not empty. Each starts with its title."""
        names = ["Model", *map(_name, self.rows)]
        header, *rows = zip(names, *(column for column in columns if any(column[1:])), strict=True)
        return Table(name, header, rows)

    @functools.cached_property
    def _recalls(self) -> dict[str, dict[str, float]]:
        """Each class's mean recall, by class and then by row."""
        recalls: dict[str, dict[str, float]] = {}
        for name, runs in self.groups.items():
            by_run = [run.task.class_recalls(run.metrics[self.split]) for run in runs]
            for label in by_run[0]:
                recalls.setdefault(label, {})[name] = statistics.fmean(r[label] for r in by_run)
        return recalls

    def _classes(self) -> Table:
        rows = [
            [label, *(percent(recalls[r["row"]]) if r["row"] in recalls else "" for r in self.rows)]
            for label, recalls in self._recalls.items()
        ]
        return Table("classes", ["Class", *map(_name, self.rows)], rows)

    def _boxes(self) -> Chart:
        main = self.measures[0]
        values = {
            _name(row): [
                figures[main.key]
                for run in self.groups[row["row"]]
                for figures in run.metrics.get("folds", [run.metrics.get(self.split)])
                if figures[main.key] is not None
            ]
            for row in self.rows
        }
        return curves.boxes("box_plot", values, f"{self._photos.capitalize()} {_lower(main.title)}")

    def _curves(self) -> list[Chart]:
        histories = {
            _name(row): [history for run in self.groups[row["row"]] for history in run.histories]
            for row in self.rows
        }
        task = self.groups[self.rows[0]["row"]][0].task
        return curves.of_runs(histories, task.training_metrics)


def _name(row: Row) -> str:
    return row["row"] if row["pretrained"] else f"{row['row']} ({NOT_PRETRAINED})"


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]


def _points(difference: float) -> Cell:
    return Cell(f"{100 * difference:+.1f}", difference)


def _signed(difference: float) -> Cell:
    """Returns points with a true minus sign, which a terminal may lack."""
    return Cell(_points(difference).replace("-", "\N{MINUS SIGN}"), difference)


def _span(row: Row, column: str, show: Show) -> str:
    _, low, high = with_interval(column)
    return f"{show(row[low])} to {show(row[high])}"


def _estimate(row: Row, column: str, show: Show) -> str:
    return (
        "undefined" if row[column] is None else f"{show(row[column])} ({_span(row, column, show)})"
    )
