"""Gather finished runs into a table, and write `results.csv` and the other files of a sweep."""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence

from upath import UPath

from cdnet.evaluation import comparison
from cdnet.report import exhibits, notebook
from cdnet.runtime import outputs, paths, tables
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError
from cdnet.sweeps import Sweep
from cdnet.tasks.base import Measure
from cdnet.workflows import trials as outcomes
from cdnet.workflows.comparison_report import Groups, Report, Row, with_interval
from cdnet.workflows.trials import Outcome, Trial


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
    baseline = next(iter(groups))
    groups = {name: results for name, results in groups.items() if results}
    if not groups:
        return Comparison(["No run has finished."], "", None, [])
    measures = shared_measures({name: runs[0].task.measures for name, runs in groups.items()})
    unfinished = len(trials) - sum(map(len, groups.values()))
    has_folds = all(runs[0].trial.config.data.folds for runs in groups.values())
    # A grid of cross-validated runs validates on their out-of-fold predictions.
    val = "test" if sweep.chooses and has_folds else "val"
    rows = [_row(name, runs, measures, val) for name, runs in groups.items()]
    has_val = all(row[f"val_{measures[0].key}"] is not None for row in rows)
    if sweep.chooses and not has_val:
        log.warning("These runs have no val photos, so no row is chosen. Do not choose on test.")
    notes, is_final = list(_notes(groups)), unfinished == len(failures)
    if chooses := sweep.chooses and has_val:
        rows = _ranked(rows, groups, measures[0])
        if is_final and not has_folds:
            rows[0] |= _test_figures(groups[rows[0]["row"]], measures)
    else:
        for row in rows:
            row |= _test_figures(groups[row["row"]], measures)
            if row["row"] != baseline and baseline in groups:
                difference, remarks = _difference(groups[row["row"]], groups[baseline])
                row |= difference
                notes += remarks

    split = val if chooses else "test"
    report = Report(rows, groups, measures, split, chooses, is_final, baseline, notes)
    page = report.page(folder, unfinished, failures)
    if folder:
        with paths.write_lock(folder / ".table"):  # Each part of a sweep writes the table.
            tables.write(folder / "results.csv", list(rows[0]), rows)
            columns = ("class", "row", "recall", "pretrained")
            tables.write(folder / "classes.csv", columns, report.by_class())
            exhibits.write(folder, [e for section in report.sections for e in section.exhibits])
            outputs.write(folder / "report.html", page)
    return Comparison(report.lines(), page, folder and folder / "report.html", rows)


def shared_measures(by_row: Mapping[str, tuple[Measure, ...]]) -> tuple[Measure, ...]:
    """Returns the measures of the rows' tasks, or refuses tasks whose measures differ."""
    (first, measures), *others = by_row.items()
    for name, theirs in others:
        if theirs != measures:
            raise UserError(
                f"'{first}' is scored by {measures[0].key} and '{name}' by {theirs[0].key}, so "
                "they cannot share a table. Compare the runs of each task apart."
            )
    return measures


def _row(name: str, runs: list[Outcome], measures: Sequence[Measure], val: str) -> Row:
    """Returns every column of a row, with what is known without looking at its test figures."""
    if len({run.fingerprint for run in runs}) > 1:
        raise UserError(f"The runs of '{name}' saw different data. Choose another --workdir.")
    first, (main, *others) = runs[0], [measure.key for measure in measures]
    on_val = outcomes.mean_score(runs, val) if val in first.metrics else None
    return {
        "row": name,
        "runs": len(runs),
        **dict.fromkeys([*with_interval(main), *with_interval("difference"), *others]),
        "parameters": first.parameters,
        "training_seconds": round(statistics.fmean(run.seconds for run in runs), 1),
        "paper_accuracy": first.trial.published[0],
        "paper_f1": first.trial.published[1],
        "note": first.metrics["test"]["note"],
        **dict(zip(with_interval(f"val_{main}"), on_val or [None] * 3, strict=True)),
        "pretrained": first.trial.is_pretrained,
        "test_photos": len(first.scores),
        "common_photos": None,
    }


def _ranked(rows: list[Row], groups: Groups, main: Measure) -> list[Row]:
    """Orders the rows by their main measure on val, and then by val loss."""

    def rank(row: Row) -> tuple[float, float]:
        loss = statistics.fmean(run.val_loss for run in groups[row["row"]])
        return -round(row[f"val_{main.key}"], 9), loss

    return sorted(rows, key=rank)


def _test_figures(runs: list[Outcome], measures: Sequence[Measure]) -> Row:
    main, *others = measures
    row: Row = {}
    if estimate := outcomes.mean_score(runs, "test"):
        row |= zip(with_interval(main.key), estimate, strict=True)
    for measure in others:
        values = [run.metrics["test"][measure.key] for run in runs]
        row[measure.key] = None if None in values else statistics.fmean(values)
    return row


def _difference(runs: list[Outcome], baseline: list[Outcome]) -> tuple[Row, list[str]]:
    """Returns a row's paired difference from the baseline, and what its reader must know."""
    ours, theirs = runs[0], baseline[0]
    both = f"'{ours.trial.row}' and '{theirs.trial.row}'"
    if not (pairing := outcomes.pair(runs, baseline)):
        reason = "differ in data or split, and one has no split.csv to match their photos by"
        return {}, [f"{both} {reason}, so they have no difference."]
    count, notes = pairing.ours.shape[1], []
    row: Row = {"common_photos": count}
    if pairing.relabelled:
        notes.append(
            f"{both} differ on the label or mask of {pairing.relabelled:,} test photos, which are "
            "not paired."
        )
    if not count:
        return row, [*notes, f"{both} have no test photo in common, so they have no difference."]
    if not count == len(ours.scores) == len(theirs.scores):
        notes.append(
            f"{both} were tested on {len(ours.scores):,} and {len(theirs.scores):,} photos, and "
            f"have {count:,} in common. Their difference is on those alone."
        )
    if unshared := sorted(set(ours.task.class_names) ^ set(theirs.task.class_names)):
        notes.append(
            f"Only one of {both} knows {some(unshared)}. A model with fewer classes has fewer "
            "ways to be wrong."
        )
    estimate = comparison.difference(pairing.ours, pairing.theirs, pairing.effective_count)
    return row | dict(zip(with_interval("difference"), estimate, strict=True)), notes


def _notes(groups: Groups) -> Iterator[str]:
    """Yields what a reader must know of the rows' data, and names the rows unless it is all."""
    rows_by_note: dict[str, list[str]] = {}
    for name, runs in groups.items():
        test, folds, notes = runs[0].metrics["test"], runs[0].trial.config.data.folds, []
        if test["note"]:
            notes.append(f"These figures are for {test['note']}.")
        if folds:
            notes.append(f"The figures pool the out-of-fold predictions of {folds} folds.")
        if clean := test.get("without_training_copies"):
            copied = f"{test['count'] - clean['count']:,} of the {test['count']:,} test photos"
            notes.append(f"{copied} have a copy in train or val, so the test figures are too high.")
        for note in notes:
            rows_by_note.setdefault(note, []).append(name)
    for note, names in rows_by_note.items():
        yield note if len(names) == len(groups) else f"{', '.join(names)}: {note}"
