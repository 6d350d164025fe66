"""What training and evaluation share: running a saved model, and writing and wording its scores."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict
from upath import UPath

from cdnet.data import splits
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.data.photos import decode
from cdnet.data.sources import several
from cdnet.inference import forward, tiles
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.models.network import Architecture
from cdnet.report import curves, data_sections, exhibits, pages
from cdnet.report.sections import Exhibit, Section, Table, number
from cdnet.runtime import outputs, tables
from cdnet.runtime.devices import Devices
from cdnet.tasks.answers import MEANINGS, Options
from cdnet.tasks.base import Metrics, Scores, Task
from cdnet.workflows import initial_weights, run_recipe, set_scores


class Report(NamedTuple):
    """The contents of `report.html`, and the charts and tables that are saved beside it."""

    page: str
    exhibits: list[Exhibit]


def runner(model: Model, data: Dataset, devices: Devices, largest_batch: int = 0) -> Runner:
    """Returns a function that runs the whole model on the pixels of the data's photos."""
    program = forward.batched(model.network, model.task, devices, largest_batch)
    variables = devices.replicate(model.network.for_inference(model.variables))

    def in_tiles(photo: Photo, result: Result) -> Result:
        if not (side := model.task.enlarged_side(result, data.cache.shapes[photo.name], Options())):
            return result
        with data.files.open(photo.name) as file:
            pixels, _ = decode.decode(file, side, keep_aspect=True)
        return tiles.run(program, variables, pixels, model.architecture.image_size)

    return Runner(program, variables, data.cache, model.familiarity, in_tiles=in_tiles)


def metrics_of(task: Task, scores: Scores, data: Dataset) -> Metrics:
    """Returns a split's metrics, the figures of each of several sets, and each status's count."""
    statuses = collections.Counter(row["status"] for row in scores.rows)
    return {
        "count": len(scores.rows),
        **scores.metrics,
        **set_scores.metrics(task, scores, data),
        "statuses": dict(sorted(statuses.items())),
    }


def report(
    title: str,
    subject: Mapping[str, str],
    task: Task,
    test: Scores,
    metrics: Mapping[str, Any],
    data: Dataset,
    run_model: Runner,
    settings: Mapping[str, Any],
    history: curves.History = (),
) -> Report:
    """Returns the report on the test split. It runs the model, so every host must call it.

    `subject` heads the page. It holds the words for "Model" and for "Data".
    """
    sections = task.report(test, data, run_model)
    return report_with(sections, title, subject, task, metrics, data, settings, history)


def report_with(
    first_sections: Sequence[Section],
    title: str,
    subject: Mapping[str, str],
    task: Task,
    metrics: Mapping[str, Any],
    data: Dataset,
    settings: Mapping[str, Any],
    history: curves.History = (),
) -> Report:
    """Returns a report that has these sections, and then those on the statuses and the data."""
    val = metrics.get("val")
    first, *others = first_sections or [Section()]
    sections = [first, *set_scores.sections(task, metrics["test"]), *others]
    sections.append(_status_section(metrics["test"]))
    sections += data_sections.counts(data), task.samples(data)
    charts = curves.of_run(history, metrics["test"].get("step"))
    page = pages.render(
        "run.html",
        title=title,
        subject=subject,
        test=metrics["test"],
        val=val and f"{task.headline(val)} on {val['count']:,} validation photos",
        sections=sections,
        remarks=_remarks(task, metrics["test"]),
        history=history,
        folds=splits.fold_names(len(metrics.get("folds", ()))),
        curves=charts,
        findings=data.findings,
        settings=settings,
    )
    return Report(page, [*charts, *(each for section in sections for each in section.exhibits)])


def network_words(architecture: Architecture) -> str:
    """Returns the backbone, the head and its options, and the size of the input."""
    words = f"the {architecture.head_name} head"
    if options := [f"{name}={value}" for name, value in architecture.head_options.items()]:
        words += f" ({', '.join(sorted(options))})"
    words += f" on {architecture.backbone_name}" if architecture.strides else " with no backbone"
    return f"{words}, at {architecture.image_size} px"


def run_subject(config: ConfigDict, task: Task) -> dict[str, str]:
    """Returns the words for a run's model, with where its first weights came from, and its data."""
    model, architecture = config.model, Architecture.from_config(config)
    if model.start_from:
        origin = f"It started from the weights of {model.start_from}"
    elif initial_weights.is_pretrained(config):
        origin = "It started from pretrained weights" + (model.weights and f" ({model.weights})")
    else:
        origin = "It was not pretrained: all weights started at random"
    if model.teacher:
        origin += f". Its teacher was {model.teacher}"
    if config.train.freeze_backbone:
        blocks = config.train.tuned_blocks
        origin += ". The backbone was frozen" + f", but for its last blocks ({blocks})" * bool(
            blocks
        )
    place = " and ".join(several.as_places(config.data.path or config.data.name))
    subject = {"Model": f"{network_words(architecture)}. {origin}", "Data": f"{place}, with {task}"}
    return (
        subject | {"Recipe": run_recipe.describe(config)} if config.train.choose_recipe else subject
    )


def _status_section(test: Metrics) -> Section:
    statuses = test["statuses"]
    rows = [(name, MEANINGS[name], number(statuses[name])) for name in MEANINGS if name in statuses]
    text = "predictions.csv gives each photo's status. The figures count photos of every status."
    table = Table("statuses", ("Status", "Meaning", "Photos"), rows, text_columns=2)
    return Section("Statuses", text, table, id="statuses")


def write(
    folder: UPath, scores: Mapping[str, Scores], report: Report, metrics: Mapping[str, Any]
) -> None:
    """Writes the results, given each split's scores.

    `metrics.json` comes last, since it marks a run as finished.
    """
    test = scores["test"]
    tables.write(folder / "predictions.csv", test.columns, test.rows)
    if test.classes:
        outputs.write(folder / outputs.PROBABILITIES, _probabilities(scores, test.classes))
    else:
        outputs.discard(folder / outputs.PROBABILITIES)
    exhibits.write(folder, report.exhibits)
    outputs.write(folder / "report.html", report.page)
    outputs.write_json(folder / "metrics.json", metrics)


def _probabilities(scores: Mapping[str, Scores], classes: Sequence[str]) -> str:
    """Returns `probabilities.csv`. It is unrounded, since rounding makes ties that change AUC."""
    rows = (
        (row["image"], split, row["label"], *(row["probabilities"][name] for name in classes))
        for split, each in scores.items()
        for row in each.rows
    )
    return tables.text([("image", "split", "label", *classes), *rows])


def summary(task: Task, test: Metrics) -> Sequence[str]:
    """Returns the main metrics as lines for a terminal."""
    if not (headline := task.headline(test)):
        return _remarks(task, test)
    line = f"Test {headline} on {test['count']:,} photos"
    if not test.get("held_out", True):
        line = f"{headline[0].upper()}{headline[1:]} on {test['count']:,} photos"
        line += " that are not all held out"
    line = f"{line}: {test['note']}" if test["note"] else line
    return [line, *set_scores.lines(task, test), *_remarks(task, test)]


def _remarks(task: Task, test: Metrics) -> list[str]:
    if not (clean := test.get("without_training_copies")):
        return task.remarks(test)
    copies = f"Test photos with a copy in train or val: {test['count'] - clean['count']:,}. "
    if clean["count"]:
        copies += f"Without them: {task.headline(clean)} on {clean['count']:,}"
    else:
        copies += "That is all of them, so these figures say nothing about new photos"
    return [copies, *task.remarks(test)]
