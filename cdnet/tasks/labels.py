"""What the tasks that put labels on whole photos have in common."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS, NO_LABELS, Photo
from cdnet.data.photos.decode import Decoded
from cdnet.evaluation import confidence, plots, ranking
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.report import class_charts, pages
from cdnet.report.sections import Figure, Section, Table, percent
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError
from cdnet.runtime.keys import FRACTION, Key, between
from cdnet.tasks.answers import Answer, Options
from cdnet.tasks.base import Measure, Metrics, PhotoScore, Row, Scores, Task

SOFTENING = 2  # A student and its teacher are compared with their logits divided by this.
MISTAKES_SHOWN = 24
EXPLAINED = 6


@dataclasses.dataclass(frozen=True)
class LabelTask(Task):
    """A task whose table of scores has a "label", a "prediction" and a "confidence".

    Its rows also hold each photo's "true" labels, and the model's "probabilities" by class.
    """

    temperature: float | None = None  # It divides the logits, and is None if uncalibrated.

    keys: ClassVar[dict[str, Key]] = {
        "data.multi_label": Key(
            None,
            "Whether a photo can have several labels; None lets the data tell",
        ),
        "model.teacher": Key("", "An earlier run, whose answers this model learns to imitate"),
        "augment.background": Key(
            0.0, "The share of augmented photos whose grey background is replaced", between(0, 1)
        ),
        "train.label_smoothing": Key(0.0, "The strength of label smoothing", FRACTION),
        "train.class_balance": Key(
            0.0, "The strength of class weights: 0 is none, and 1 evens out classes", between(0, 1)
        ),
    }
    training_metrics: ClassVar[tuple[str, ...]] = ("loss", "accuracy")
    measures: ClassVar[tuple[Measure, ...]] = (
        Measure("accuracy", "Accuracy", percent),
        Measure("precision", "Precision", percent),
        Measure("recall", "Recall", percent),
        Measure("f1", "F1", percent),
        Measure("macro_f1", "Macro F1", percent),
    )

    def has_known_label(self, photo: Photo) -> bool:
        """Returns whether the photo has a label that the model can give."""
        return photo.label in self.class_names

    def check_has_known_labels(self, photos: Sequence[Photo], what: str) -> None:
        """Refuses photos of which none has a label that the model can give."""
        if photos and not any(map(self.has_known_label, photos)):
            labels = sorted({label for photo in photos for label in photo.classes})
            raise UserError(
                f"The model knows none of the classes of {what}, "
                f"{some(labels)}. Give them the same names as "
                f"in training: {some(self.class_names)}."
            )

    def checked(self, data: Dataset) -> Self:
        """Returns the task, or refuses data whose val or test split has none of its labels."""
        for split in ("val", "test"):
            self.check_has_known_labels(data.split(split), f"the {split} photos")
        return self

    def teach(self, photo: Photo, result: Result) -> tuple[Photo, np.ndarray]:
        if photo.label == NO_CLASS:
            answer = self.answer(photo.name, result, None, Options())
            photo = dataclasses.replace(
                photo, label=answer.prediction or NO_LABELS, labels=tuple(answer.labels)
            )
        return photo, result.logits / np.float32(self.temperature or 1)

    @abc.abstractmethod
    def answer(self, image: str, result: Result, photo: Decoded | None, options: Options) -> Answer:
        """Returns what to tell the user about one photo. These tasks do not need its pixels."""

    def calibration_photos(self, data: Dataset) -> list[Photo]:
        """Returns the val photos that have no copy in train, or none if they are too few."""
        copied = data.seen_before("val")
        photos = [p for p in data.split("val") if self.has_known_label(p) and p.name not in copied]
        if (count := len(set(data.originals(photos)))) >= confidence.MIN_TO_CALIBRATE:
            return photos
        if data.split("val"):
            log.warning(
                "Confidence stays uncalibrated: that takes %d different val photos, and there "
                "are %d.",
                confidence.MIN_TO_CALIBRATE,
                count,
            )
        return []

    def with_areas(self, metrics: Metrics, rows: Sequence[Row]) -> Metrics:
        """Returns the metrics of these rows with their AUC and average precision."""
        return ranking.with_areas(metrics, _rankings(rows))

    def ranking_section(self, rows: Sequence[Row]) -> Section:
        """Returns the report's section with the ROC and precision–recall curves."""
        title = "ROC and precision–recall"
        if not (rankings := dict(sorted(_rankings(rows).items(), key=lambda item: item[1].auc))):
            return Section(title, "There are no curves, since all photos have the same label.")
        text = (
            "Each curve is one class against the rest, and the lowest AUC comes first. AUC is the "
            "area under the ROC curve, and average precision (AP) that under the other."
        )
        charts = class_charts.roc(rankings), class_charts.precision_recall(rankings)
        return Section(title, text, charts=charts, id="roc")

    def confidence_metrics(self, rows: Sequence[Row]) -> Metrics:
        """Returns how well the confidence and the status tell right answers from wrong ones."""
        confidences = np.array([row["confidence"] for row in rows])
        right = np.array([row["label"] == row["prediction"] for row in rows])
        accepted = right[[row["status"] == "ok" for row in rows]]
        return {
            "calibrated": self.is_calibrated,
            "calibration_error": confidence.calibration_error(confidences, right),
            "accuracy_by_coverage": confidence.accuracy_by_coverage(confidences, right),
            "accuracy_when_ok": accepted.mean() if len(accepted) else None,
        }

    def confidence_section(self, metrics: Metrics) -> Section:
        """Returns the report's section on `confidence_metrics`."""
        text = (
            "The confidence was calibrated on the validation photos."
            if self.is_calibrated
            else "The confidence is uncalibrated: training had too few validation photos, or none."
        )
        text += f" It differs from accuracy by {percent(metrics['calibration_error'])} on average."
        if (accuracy := metrics["accuracy_when_ok"]) is not None:
            text += f" Of the answers that are ok, {percent(accuracy)} are right."
        rows = [
            (percent(row["confidence"], 2), percent(row["coverage"]), percent(row["accuracy"]))
            for row in metrics["accuracy_by_coverage"]
        ]
        header = "Confidence of at least", "Share of the photos", "Their accuracy"
        return Section("Confidence", text, Table("confidence", header, rows, 0), id="coverage")

    def mistakes_section(self, rows: Sequence[Row], data: Dataset) -> Section:
        """Returns the report's section that shows the most confident wrong answers."""
        wrong = [row for row in rows if row["prediction"] != row["label"]]
        wrong.sort(key=lambda row: -row["confidence"])
        worst = wrong[:MISTAKES_SHOWN]
        figures = [
            _figure(pages.thumbnail(pixels), row)
            for row, pixels in zip(worst, data.cache.read([r["image"] for r in worst]), strict=True)
        ]
        text = "These are the mistakes as the model saw them, the most confident first. "
        text += "A wrong label often shows up here."
        if len(wrong) > len(worst):
            text += f" Only {len(worst)} are shown; tables/mistakes.csv lists all {len(wrong):,}."
        header = "Image", "Label", "Taken for", "Status", "Confidence"
        cells = [
            (r["image"], r["label"], r["prediction"], r["status"], percent(r["confidence"]))
            for r in wrong
        ]
        return Section(
            "Worst mistakes",
            text if wrong else "None.",
            figures=figures,
            saved_only=[Table("mistakes", header, cells, text_columns=4)],
            id="mistakes",
        )

    def report(self, scores: Scores, data: Dataset, run_model: Runner) -> list[Section]:
        explained = self.explained_section(scores.rows, data, run_model)
        return [*self.score_sections(scores, data), explained]

    def explained_section(self, rows: Sequence[Row], data: Dataset, run_model: Runner) -> Section:
        """Returns the report's section that shows the heat maps of a few test photos."""
        test, figures = data.split("test"), []
        indices = np.unique(np.linspace(0, len(test) - 1, EXPLAINED).astype(int))
        results = run_model([test[index] for index in indices], explain=True)
        for index, result in zip(indices, results, strict=True):
            made, row = self.pictures(result, data.preview(test[index]).pixels), rows[index]
            picture = pages.data_url(made.get("panels") or made["heat"])
            figures.append(_figure(picture, row))
        text = "Red speaks most for the prediction, or has the most attention."
        return Section("Where it looked", text, figures=figures, id="explained")

    def remarks(self, metrics: Metrics) -> list[str]:
        lines, count = [], metrics.get("effective_count") or metrics["count"]
        if count < 0.9 * metrics["count"]:
            lines.append(f"Many are copies of one another, so they count as {count:,.0f} photos")
        if unknown := metrics.get("classes_not_in_training"):
            lines.append(f"The model does not know {some(unknown)}, whose photos count as errors")
        return lines

    def photo_score(self, cells: dict[str, str]) -> PhotoScore | None:
        if cells["label"] == NO_CLASS:  # The photo has only a mask.
            return None
        return PhotoScore(cells["label"], float(cells["label"] == cells["prediction"]))

    def class_recalls(self, metrics: Metrics) -> dict[str, float]:
        return {
            name: each["recall"] for name, each in metrics["per_class"].items() if each["count"]
        }

    def combined_with(self, others: Sequence[Self]) -> Self:
        """It knows every fold's classes. Each fold has applied its own temperature already."""
        folds = [self, *others]
        return dataclasses.replace(
            self,
            class_names=sorted({name for fold in folds for name in fold.class_names}),
            temperature=1.0 if all(fold.is_calibrated for fold in folds) else None,
        )

    def combine(self, folds: Sequence[Scores], data: Dataset) -> Scores:
        """A class that a fold's model never learnt has a probability of 0 in that fold."""
        cells = [row for fold in folds for row in fold.rows]
        by_name = {photo.name: photo for photo in data.photos}
        photos, zeros = [by_name[row["image"]] for row in cells], dict.fromkeys(self.class_names, 0)
        rows = [
            row
            | {
                "confidence": float(row["confidence"]),
                "probabilities": zeros | row["probabilities"],
                "true": [label for label in photo.classes if label != NO_LABELS],
                "original": original,
            }
            for row, photo, original in zip(cells, photos, data.originals(photos), strict=True)
        ]
        unknown = {name for fold in folds for name in fold.metrics["classes_not_in_training"]}
        figures = self.pooled_metrics(rows) | {"classes_not_in_training": sorted(unknown)}
        columns = list(dict.fromkeys(column for fold in folds for column in fold.columns))
        return Scores(figures, columns, rows, self.class_names)

    @abc.abstractmethod
    def pooled_metrics(self, rows: list[Row]) -> Metrics:
        """Returns the metrics of the rows that `combine` has read."""

    def wording(self, answer: Answer) -> list[str]:
        if answer.confidence is None:
            return []
        finding = " and ".join(answer.labels) or answer.prediction or "none of the labels"
        grade = [f"grade: {answer.grade}"] if answer.grade else []
        return [finding, f"{percent(min(answer.confidence, 0.999))} confident", *grade]

    @property
    def page_legend(self) -> str:
        return (
            "On a heat map, red marks what speaks most for the answer, yellow less and blue least; "
            "the rest does not speak for it. The map is coarse, and does not outline lesions."
        )

    @property
    def is_calibrated(self) -> bool:
        return self.temperature is not None

    def cautions(self) -> list[str]:
        if self.is_calibrated:
            return []
        return ["Its confidence is uncalibrated: it was trained with too few val photos, or none."]

    def summarise(self, rows: Sequence[Row], options: Options) -> Row:
        """Each class's incidence is the percentage of the photos that have it."""
        found = [row["labels"] or [row["prediction"]] for row in rows]
        cells: Row = {}
        for name in self.class_names:
            cells |= plots.incidence(f"incidence_{name}", [name in each for each in found])
        return cells


def _rankings(rows: Sequence[Row]) -> dict[str, ranking.Ranking]:
    rows = [row for row in rows if row["label"] != NO_CLASS]
    return ranking.by_class([row["true"] for row in rows], [row["probabilities"] for row in rows])


def _figure(url: str, row: Row) -> Figure:
    label, prediction = (row[column] or "no label" for column in ("label", "prediction"))
    return Figure(
        url, label, f"taken for {prediction} ({percent(row['confidence'])})", row["image"]
    )
