"""Gather finished runs into a table: `results.csv`, `classes.csv` and `report.html`."""

import dataclasses
import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from upath import UPath

from cdnet.evaluation import comparison
from cdnet.report import curves, notebook, pages
from cdnet.runtime import outputs, paths, tables
from cdnet.runtime.console import log
from cdnet.runtime.errors import UserError
from cdnet.sweeps import Sweep
from cdnet.workflows.trials import Outcome, Trial

AVERAGED = ("precision", "recall", "f1", "macro_f1")
ACCURACY, DIFFERENCE, VAL_ACCURACY = (
    (name, f"{name}_low", f"{name}_high") for name in ("accuracy", "difference", "val_accuracy")
)
COLUMNS = (
    *("row", "runs", *ACCURACY, *DIFFERENCE, *AVERAGED),
    *("parameters", "training_seconds", "paper_accuracy", "paper_f1", "note", *VAL_ACCURACY),
)
CURVES = {
    "loss": "Training loss",
    "accuracy": "Training accuracy",
    "val_accuracy": "Validation accuracy",
}

Row = dict[str, Any]


Groups = dict[str, list[Outcome]]  # The outcomes of each row's seeds.


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(notebook.Reported):
    """The table of a sweep or a comparison."""

    rows: list[Row]  # The contents of `results.csv`.


def make(
    sweep: Sweep, trials: Sequence[Trial], failures: Mapping[str, str], folder: UPath | None
) -> Comparison:
    """Returns the table of the trials that have finished, and writes it if a folder is given."""
    groups: Groups = {name: [] for name in sweep.rows}
    for trial in trials:
        if str(trial) not in failures and (result := Outcome.read(trial)):
            groups[trial.row].append(result)
    baseline = next(iter(groups.values()))
    groups = {name: results for name, results in groups.items() if results}
    if not groups:
        return Comparison(["No run has finished."], "", None, [])
    unfinished = len(trials) - sum(map(len, groups.values()))
    rows = [_row(name, results) for name, results in groups.items()]
    has_val = all(row["val_accuracy"] is not None for row in rows)
    if sweep.chooses and not has_val:
        log.warning("These runs have no val photos, so no row is chosen. Do not choose on test.")
    if chooses := sweep.chooses and has_val:
        rows = _ranked(rows, groups, is_final=unfinished == len(failures))
    else:
        rows = [row | _test_figures(groups[row["row"]], baseline) for row in rows]

    recalls = _recalls(groups, split := "val" if chooses else "test")
    by_class = (
        {"class": c, "row": r, "recall": recalls[c][r]} for c in recalls for r in recalls[c]
    )
    facts = {"rows": rows, "recalls": recalls, "unfinished": unfinished, "failures": failures}
    page = _page(folder, groups, split, baseline=next(iter(sweep.rows)), **facts)
    if folder:
        with paths.write_lock(folder / ".table"):  # Each part of a sweep writes the table.
            tables.write(folder / "results.csv", COLUMNS, rows)
            tables.write(folder / "classes.csv", ("class", "row", "recall"), by_class)
            outputs.write(folder / "report.html", page)
    lines = _ranking_lines(rows) if chooses else list(map(_test_line, rows))
    note = [f"These figures are for {rows[0]['note']}."] if rows[0]["note"] else []
    test = next(iter(groups.values()))[0].metrics["test"]
    if clean := test.get("without_training_copies"):
        copied = f"{test['count'] - clean['count']:,} of the {test['count']:,} test photos"
        note.append(f"{copied} have a copy in train or val, so the test figures are too high.")
    return Comparison([*lines, *note], page, folder and folder / "report.html", rows)


def _row(name: str, results: list[Outcome]) -> Row:
    """Returns what is known of a row without looking at its test figures."""
    if len({result.fingerprint for result in results}) > 1:
        raise UserError(f"The runs of '{name}' saw different data. Choose another --workdir.")
    row: Row = dict.fromkeys(COLUMNS)
    if "val" in results[0].metrics:
        row |= zip(VAL_ACCURACY, _accuracy(results, "val"), strict=True)
    row["paper_accuracy"], row["paper_f1"] = results[0].trial.published
    return row | {
        "row": name,
        "runs": len(results),
        "parameters": results[0].parameters,
        "training_seconds": round(statistics.fmean(result.seconds for result in results), 1),
        "note": results[0].metrics["test"]["note"],
    }


def _ranked(rows: list[Row], groups: Groups, is_final: bool) -> list[Row]:
    """Orders the rows by val accuracy, then val loss. Only the final winner gets test figures."""

    def rank(row: Row) -> tuple[float, float]:
        loss = statistics.fmean(result.val_loss for result in groups[row["row"]])
        return -round(row["val_accuracy"], 9), loss

    best, *others = sorted(rows, key=rank)
    return [best | _test_figures(groups[best["row"]], []) if is_final else best, *others]


def _test_figures(results: list[Outcome], baseline: list[Outcome]) -> Row:
    row: Row = dict(zip(ACCURACY, _accuracy(results, "test"), strict=True))
    if results is not baseline and {r.fingerprint for r in baseline} == {results[0].fingerprint}:
        ours, theirs = (
            np.array([list(result.right.values()) for result in side])
            for side in (results, baseline)
        )
        count = _effective_count(results[0].metrics["test"])
        row |= zip(DIFFERENCE, comparison.difference(ours, theirs, count), strict=True)
    return row | {k: statistics.fmean(r.metrics["test"][k] for r in results) for k in AVERAGED}


def _accuracy(results: list[Outcome], split: str) -> tuple[float, float, float]:
    accuracies = [result.metrics[split]["accuracy"] for result in results]
    return comparison.mean_accuracy(accuracies, _effective_count(results[0].metrics[split]))


def _effective_count(figures: Mapping[str, Any]) -> float:
    return figures.get("effective_count", figures["count"])  # Runs of format 1 lack the first.


def _recalls(groups: Groups, split: str) -> dict[str, dict[str, float]]:
    """Returns each class's mean recall in this split, by class and then by row."""
    recalls: dict[str, dict[str, float]] = {}
    for name, results in groups.items():
        for label, figures in results[0].metrics[split]["per_class"].items():
            if figures["count"]:
                each = [result.metrics[split]["per_class"][label]["recall"] for result in results]
                recalls.setdefault(label, {})[name] = statistics.fmean(each)
    return recalls


def _page(folder: UPath | None, groups: Groups, split: str, **facts: Any) -> str:
    histories = {name: [result.history for result in results] for name, results in groups.items()}
    columns = {column for results in groups.values() for column in results[0].history[-1]}
    return pages.render(
        "sweep.html",
        title=folder.name if folder else "Comparison",
        split=split,
        links={
            name: {
                r.trial.config.seed: os.path.relpath(
                    r.trial.folder.path, folder.path if folder else "."
                )
                for r in results
            }
            for name, results in groups.items()
        },
        boxes=curves.boxes(
            "box_plot",
            {n: [r.metrics[split]["accuracy"] for r in results] for n, results in groups.items()},
            f"{split.capitalize()} accuracy",
        ),
        curves=[
            curves.overlaid(histories, column, heading)
            for column, heading in CURVES.items()
            if column in columns
        ],
        **facts,
    )


def _shown(row: Row, columns: Sequence[str]) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(*(row[column] for column in columns))


def _test_line(row: Row) -> str:
    line = f"{row['row']}: {_shown(row, ACCURACY)}"
    if row["difference"] is None:
        return line
    gain, low, high = (100 * row[column] for column in DIFFERENCE)
    return f"{line}, {gain:+.1f} points ({low:+.1f} to {high:+.1f})"


def _ranking_lines(rows: list[Row]) -> list[str]:
    lines = [f"{row['row']}: val {_shown(row, VAL_ACCURACY)}" for row in rows]
    if (best := rows[0])["accuracy"] is None:
        return [*lines, "A row is chosen, and its test figure shown, once all runs have finished."]
    return [*lines, f"Chosen on val: {best['row']}. Its test accuracy is {_shown(best, ACCURACY)}"]
