"""Pool the out-of-fold predictions of a cross-validation's finished folds."""

import statistics
from collections.abc import Sequence

from ml_collections import ConfigDict
from upath import UPath

from cdnet import config as configs
from cdnet.data.dataset import Dataset
from cdnet.evaluation import comparison
from cdnet.report import curves
from cdnet.report.sections import Section, Table, number
from cdnet.runtime import outputs, paths, tables
from cdnet.tasks.base import Metrics, Row, Scores, Task
from cdnet.workflows import run_folder, scoring


def write(folder: UPath, config: ConfigDict, data: Dataset) -> None:
    """Writes the pooled results into the cross-validation's folder, from its folds' files."""
    places, task = outputs.fold_folders(folder), run_folder.load_task(folder)
    folds = [_read(place) for place in places]
    pooled = task.combine(folds, data)
    test = scoring.metrics_of(task, pooled, data) | {
        "epochs": config.train.epochs,
        "note": data.note,
    }
    if (name := f"{task.measures[0].key}_interval") not in test:
        test[name] = _interval(task, test, folds)
    metrics: Metrics = {"test": test, "folds": [fold.metrics for fold in folds]}
    first, *others = task.score_sections(pooled, data)
    histories = {place.name: [run_folder.read_history(place)] for place in places}
    training = Section("Training", charts=curves.of_runs(histories, task.training_metrics))
    sections = [first, _folds_section(task, places, metrics["folds"], test), training, *others]
    subject, settings = scoring.run_subject(config, task), configs.flatten(config)
    report = scoring.report_with(sections, folder.name, subject, task, metrics, data, settings)
    scoring.write(folder, {"test": pooled}, report, metrics)


def summary(task: Task, metrics: Metrics) -> str:
    """Returns a line for a terminal, about the main measure in each fold."""
    main, folds = task.measures[0], metrics["folds"]
    values = [fold[main.key] for fold in folds]
    mean, deviation = map(main.show, _mean_and_deviation(values))
    return (
        f"That pools {len(folds)} folds. {main.title} in each: {', '.join(map(main.show, values))} "
        f"(mean {mean}, standard deviation {deviation})"
    )


def _read(fold: UPath) -> Scores:
    """Returns a fold's scores on its test photos."""
    rows: list[Row] = [row | {"fold": fold.name} for row in tables.read(fold / "predictions.csv")]
    columns = list(rows[0])
    if paths.exists(fold / outputs.PROBABILITIES):
        # Its cells are read by their places, since a class may be called "label".
        (_, _, _, *classes), *lines = tables.cells(fold / outputs.PROBABILITIES)
        by_image = {image: cells for image, _, _, *cells in lines}
        for row in rows:
            row["probabilities"] = dict(
                zip(classes, map(float, by_image[row["image"]]), strict=True)
            )
    return Scores(paths.read_json(fold / "metrics.json")["test"], columns, rows)


def _interval(task: Task, test: Metrics, folds: Sequence[Scores]) -> Sequence[float] | None:
    scores = [each.score for fold in folds for each in map(task.photo_score, fold.rows) if each]
    if not scores:
        return None
    mean = test[task.measures[0].key]
    return comparison.one_runs_interval(mean, scores, task.effective_count(test))


def _mean_and_deviation(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """Returns the mean and the sample standard deviation of the values that are defined."""
    known = [value for value in values if value is not None]
    return (
        statistics.fmean(known) if known else None,
        statistics.stdev(known) if len(known) > 1 else None,
    )


def _folds_section(
    task: Task, places: Sequence[UPath], folds: Sequence[Metrics], test: Metrics
) -> Section:
    def row(name: str, figures: Metrics) -> list[str]:
        return [name, number(figures["count"]), *(m.show(figures[m.key]) for m in task.measures)]

    spread = [map(m.show, _mean_and_deviation([f[m.key] for f in folds])) for m in task.measures]
    means, deviations = zip(*spread, strict=True)
    rows = [row(place.name, figures) for place, figures in zip(places, folds, strict=True)]
    rows += [["Mean", "", *means], ["Standard deviation", "", *deviations], row("Pooled", test)]
    header = "Fold", "Photos", *(measure.title for measure in task.measures)
    main, text = task.measures[0], ""
    if interval := test[f"{main.key}_interval"]:
        low, high = map(main.show, interval)
        text = f"{main.title}, pooled, has a 95% interval of {low} to {high}."
    return Section("Each fold", text, Table("folds", header, rows), id="folds")
