"""Gather a sweep's finished runs into `results.csv`, `classes.csv` and `report.html`."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from upath import UPath

from cdnet import paths, tables
from cdnet.errors import UserError
from cdnet.evaluation import comparison
from cdnet.report import curves, pages
from cdnet.sweeps import Sweep
from cdnet.workflows import run_folder
from cdnet.workflows.sweep import Run

AVERAGED = ("precision", "recall", "f1", "macro_f1")
COLUMNS = (
    *("row", "runs", "accuracy", "accuracy_low", "accuracy_high"),
    *("difference", "difference_low", "difference_high", *AVERAGED),
    *("parameters", "training_seconds", "paper_accuracy", "paper_f1", "note"),
)
CURVES = {
    "loss": "Training loss",
    "accuracy": "Training accuracy",
    "val_accuracy": "Validation accuracy",
}


@dataclasses.dataclass(frozen=True)
class Result:
    run: Run
    test: dict[str, Any]
    right: list[bool]
    history: list[dict[str, float]]
    fingerprint: str
    parameters: int

    @classmethod
    def read(cls, run: Run) -> "Result | None":
        """None unless the folder holds the finished run of exactly this config."""
        try:
            stored = run_folder.check_settings(run.folder, run.config)
        except UserError:
            return None
        if not (stored and run_folder.is_finished(run.folder, run.config)):
            return None
        rows = tables.read(run.folder / "history.csv")
        return cls(
            run,
            paths.read_json(run.folder / "metrics.json")["test"],
            [
                row["label"] == row["prediction"]
                for row in tables.read(run.folder / "predictions.csv")
            ],
            [{name: float(cell) for name, cell in row.items() if cell} for row in rows],
            stored["data"]["fingerprint"],
            paths.read_json(run.folder / "model" / "model.json")["parameters"],
        )

    @property
    def seconds(self) -> float:
        photos = (
            np.diff([0, *(row["step"] for row in self.history)]) * self.run.config.train.batch_size
        )
        return float((photos / [row["photos_per_second"] for row in self.history]).sum())


def write(
    folder: UPath, sweep: Sweep, runs: Sequence[Run], failures: Mapping[str, str]
) -> list[str]:
    """Returns the table as lines for a terminal."""
    groups: dict[str, list[Result]] = {name: [] for name in sweep.rows}
    for run in runs:
        if str(run) not in failures and (result := Result.read(run)):
            groups[run.row].append(result)
    baseline = next(iter(groups.values()))
    groups = {name: results for name, results in groups.items() if results}
    if not groups:
        return []
    published = dict(
        zip(sweep.rows, sweep.published.get(runs[0].config.data.name, ()), strict=False)
    )
    rows = [_row(name, results, baseline) for name, results in groups.items()]
    for row in rows:
        row["paper_accuracy"], row["paper_f1"] = published.get(row["row"], (None, None))
    recalls = _recalls(groups)
    tables.write(folder / "results.csv", COLUMNS, rows)
    tables.write(
        folder / "classes.csv",
        ("class", "row", "recall"),
        (
            {"class": c, "row": r, "recall": v}
            for c, each in recalls.items()
            for r, v in each.items()
        ),
    )
    histories = {name: [result.history for result in results] for name, results in groups.items()}
    columns = {column for results in groups.values() for column in results[0].history[-1]}
    page = pages.render(
        "sweep.html",
        title=folder.name,
        rows=rows,
        links={
            name: [f"{r.run.folder.parent.name}/{r.run.folder.name}" for r in results]
            for name, results in groups.items()
        },
        baseline=next(iter(sweep.rows)),
        unfinished=len(runs) - sum(map(len, groups.values())),
        failures=failures,
        recalls=recalls,
        boxes=curves.boxes(
            {n: [r.test["accuracy"] for r in results] for n, results in groups.items()},
            "Test accuracy",
        ),
        curves=[
            curves.overlaid(histories, column, title)
            for column, title in CURVES.items()
            if column in columns
        ],
    )
    paths.write_whole(folder / "report.html", page)
    note = [f"These figures are for {rows[0]['note']}."] * bool(rows[0]["note"])
    return [*map(_line, rows), *note, f"Report: {folder / 'report.html'}"]


def _row(name: str, results: list[Result], baseline: list[Result]) -> dict[str, Any]:
    if len({result.fingerprint for result in results}) > 1:
        raise UserError(f"The runs of '{name}' saw different data. Choose another --workdir.")
    outcomes = np.array([result.right for result in results])
    row: dict[str, Any] = dict.fromkeys(COLUMNS)
    row["accuracy"], row["accuracy_low"], row["accuracy_high"] = comparison.interval(outcomes)
    if results is not baseline and {result.fingerprint for result in baseline} == {
        results[0].fingerprint
    }:
        gain = comparison.interval(outcomes, np.array([result.right for result in baseline]))
        row["difference"], row["difference_low"], row["difference_high"] = gain
    return row | {
        "row": name,
        "runs": len(results),
        **{key: statistics.fmean(result.test[key] for result in results) for key in AVERAGED},
        "parameters": results[0].parameters,
        "training_seconds": round(statistics.fmean(result.seconds for result in results), 1),
        "note": results[0].test["note"],
    }


def _recalls(groups: dict[str, list[Result]]) -> dict[str, dict[str, float]]:
    """By class, then by row: the share of the class's test photos that are right."""
    recalls: dict[str, dict[str, float]] = {}
    for name, results in groups.items():
        for label, figures in results[0].test["per_class"].items():
            if figures["count"]:
                each = [result.test["per_class"][label]["recall"] for result in results]
                recalls.setdefault(label, {})[name] = statistics.fmean(each)
    return recalls


def _line(row: dict[str, Any]) -> str:
    line = "{row}: {accuracy:.1%} ({accuracy_low:.1%} to {accuracy_high:.1%})".format(**row)
    if row["difference"] is None:
        return line
    gain, low, high = (100 * row[f"difference{end}"] for end in ("", "_low", "_high"))
    return f"{line}, {gain:+.1f} points ({low:+.1f} to {high:+.1f})"
