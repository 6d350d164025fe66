"""Classification: one class for each photo, and a severity grade if the data has grades."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict
from PIL import Image

from cdnet.data import grades
from cdnet.data.dataset import Dataset
from cdnet.data.grades import Grades
from cdnet.data.listing import NO_CLASS, Listing, Photo
from cdnet.data.loader import Batch, Columns
from cdnet.data.masks import LESION, VOID
from cdnet.data.photos.decode import Decoded, Pixels
from cdnet.data.sources.hints import Hints
from cdnet.evaluation import agreement, confidence, metrics
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.models.heads.base import Head
from cdnet.models.layers import EVIDENCE
from cdnet.models.network import Outputs
from cdnet.report import pictures
from cdnet.report.sections import Section, decimal
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError
from cdnet.runtime.keys import Key
from cdnet.tasks import classification_report, unseen_classes
from cdnet.tasks.answers import Answer, Options, softmax
from cdnet.tasks.attention_masks import MIN_DICE, AttentionMask
from cdnet.tasks.base import Metrics, Row, Scores
from cdnet.tasks.labels import SOFTENING, LabelTask
from cdnet.training.step import Values

GRADER = "grader"  # The name of the output layer for grades.


@dataclasses.dataclass(frozen=True)
class Classification(LabelTask):
    """Softmax classification. Grades that the classes do not imply get a second output layer."""

    grades: Grades = dataclasses.field(default_factory=Grades)
    attention_mask: AttentionMask | None = None

    name: ClassVar[str] = "classification"
    keys: ClassVar[dict[str, Key]] = LabelTask.keys | {
        "data.grades": Key((), "The severity labels, from the mildest to the most severe"),
    }
    validation_metric: ClassVar[str] = "accuracy"
    labels_a_photo = "one"

    @classmethod
    def applies(cls, config: ConfigDict, listing: Listing | None) -> bool:
        return True

    @classmethod
    def select(cls, listing: Listing, head: Head) -> Listing:
        return listing if head.has_attention_maps else listing.with_fields(mask="")

    @classmethod
    def create(cls, data: Dataset, config: ConfigDict) -> Self:
        if len(classes := data.classes) == 1:
            raise UserError(
                "These photos have masks and no classes. Use --config=lesions."
                if classes == [NO_CLASS]
                else f"Training needs two classes or more, and the data has only {some(classes)}."
            )
        return cls(classes, grades=grades.find(data.photos, config.data.grades)).checked(data)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        rule = stored["attention_mask"] and AttentionMask(**stored["attention_mask"])
        return cls(stored["class_names"], stored["temperature"], Grades(**stored["grades"]), rule)

    def __str__(self) -> str:
        count = len(self.grades.names)
        return super().__str__() + (f", {count} grades" if count else "")

    @property
    def outputs(self) -> dict[str, list[str]]:
        return super().outputs | ({GRADER: self.grades.names} if self.grades.outputs else {})

    def targets(self, data: Dataset, photos: Sequence[Photo], config: ConfigDict) -> Columns:
        labels = _indices(self.class_names, [photo.label for photo in photos])
        weights = np.bincount(labels)[labels] ** -config.train.class_balance
        columns = {"label": labels, "weight": (weights / weights.mean()).astype(np.float32)}
        if self.grades.outputs:
            columns["grade"] = _indices(self.grades.names, [photo.severity for photo in photos])
        return columns

    def loss(self, outputs: Outputs, batch: Batch, config: ConfigDict) -> Values:
        smoothing = config.train.label_smoothing
        loss = _cross_entropy(outputs.logits, batch["label"], smoothing) * batch["weight"]
        if self.grades.outputs:  # A photo without a grade has -1.
            grade_loss = _cross_entropy(outputs.extra_logits[GRADER], batch["grade"], smoothing)
            loss += grade_loss * (batch["grade"] >= 0)
        return {"loss": loss, "accuracy": outputs.logits.argmax(-1) == batch["label"]}

    def imitation_loss(self, logits: Array, teachers: Array) -> Float[Array, " batch"]:
        student, teacher = (jax.nn.log_softmax(each / SOFTENING) for each in (logits, teachers))
        return SOFTENING**2 * optax.losses.kl_divergence_with_log_targets(student, teacher)

    def validate(self, data: Dataset, run_model: Runner) -> dict[str, float]:
        logits, labels = self._logits_and_labels(data.split("val"), run_model)
        return {
            "loss": float(np.asarray(_cross_entropy(logits, labels, 0.0))[labels >= 0].mean()),
            "accuracy": float((logits.argmax(-1) == labels).mean()),
        }

    def calibrate(self, data: Dataset, run_model: Runner) -> Self:
        temperature = None
        if photos := self.calibration_photos(data):
            temperature = confidence.temperature(*self._logits_and_labels(photos, run_model))
        rule = AttentionMask.fit(data, data.split("val"), run_model)
        return dataclasses.replace(self, temperature=temperature, attention_mask=rule)

    def _logits_and_labels(self, photos: list[Photo], run_model: Runner) -> tuple[np.ndarray, ...]:
        logits = np.stack([result.logits for result in run_model(photos)])
        return logits, _indices(self.class_names, [photo.label for photo in photos])

    def evaluation_hints(self, hints: Hints) -> Hints:
        return dataclasses.replace(hints, multi_label=False)

    def evaluation_photos(self, photos: list[Photo]) -> list[Photo]:
        test = [photo for photo in photos if photo.split == "test"]
        if any(photo.label != NO_CLASS for photo in test):
            self.check_has_known_labels(test, "these photos")
        elif not (self.attention_mask or any(p.mask for p in photos if p.split == "train")):
            raise UserError(
                "These photos have masks and no classes. Score a lesion model on them; or a "
                "channel–spatial one, whose threshold is then chosen on a train folder."
            )
        return super().evaluation_photos(photos) if self.attention_mask else photos

    def calibrate_for_evaluation(self, data: Dataset, run_model: Runner) -> Self:
        rule = self.attention_mask or AttentionMask.fit(data, data.split("train"), run_model)
        return dataclasses.replace(self, attention_mask=rule)

    def score(self, data: Dataset, split: str, run_model: Runner) -> Scores:
        photos, rows, overlaps = data.split(split), [], []
        results = run_model(photos)
        for photo, original, result in zip(photos, data.originals(photos), results, strict=True):
            answer = self.answer(photo.name, result, None, Options())
            probabilities = self._probabilities(result).tolist()
            facts = {
                "original": original,
                "novelty": result.novelty,
                "true": photo.classes,
                "probabilities": dict(zip(self.class_names, probabilities, strict=True)),
            }
            rows.append(vars(answer) | vars(photo) | facts)
            if photo.mask and self.attention_mask:
                true, pixels = data.mask(photo), data.cache.unpadded(photo.name)
                found = self.attention_mask.lesions(result, pixels, true.shape)
                overlaps.append(
                    agreement.overlap(found[true != VOID], true[true != VOID] >= LESION)
                )

        figures: Metrics = {"count": len(rows)}
        if labelled := [row for row in rows if row["label"] != NO_CLASS]:
            figures |= self._class_metrics(labelled, data.seen_before(split))
            figures |= self._unseen_metrics(labelled)
        if graded := [row for row in rows if row["severity"] and self.grades.names]:
            figures |= self._grade_metrics(graded)
        if self.attention_mask and overlaps:
            rule = vars(self.attention_mask)
            figures["attention_masks"] = agreement.mask_metrics(np.array(overlaps)) | rule
        columns = ["image", "label", "prediction", "confidence"]
        columns += ["severity", "grade", "status"] if graded else ["status"]
        return Scores(figures, columns, rows, self.class_names)

    def _unseen_metrics(self, rows: list[Row]) -> Metrics:
        is_unseen = [row["label"] not in self.class_names for row in rows]
        if len(set(is_unseen)) < 2 or rows[0]["novelty"] is None:
            return {}
        is_ok, novelties = [row["status"] == "ok" for row in rows], [row["novelty"] for row in rows]
        return {"unseen_classes": unseen_classes.measure(is_unseen, is_ok, novelties)}

    def estimate_unseen(self, data: Dataset, run_model: Runner) -> Metrics:
        def is_ok(result: Result) -> bool:
            return self.answer("", result, None, Options()).status == "ok"

        figures = unseen_classes.estimate(self.class_names, data, run_model, is_ok)
        return {"unseen_classes_estimate": figures} if figures else {}

    def pooled_metrics(self, rows: list[Row]) -> Metrics:
        graded = [row for row in rows if row.get("severity")]
        return self._class_metrics(rows, set()) | (self._grade_metrics(graded) if graded else {})

    def _class_metrics(self, rows: list[Row], copied: set[str]) -> Metrics:
        def summary(rows: list[Row]) -> Metrics:
            columns = ("label", "prediction", "original")
            figures = metrics.summary(*([row[column] for row in rows] for column in columns))
            return self.with_areas(figures, rows)

        unknown = sorted({row["label"] for row in rows} - set(self.class_names))
        figures = summary(rows) | {"classes_not_in_training": unknown}
        return figures | self.confidence_metrics(rows) | self.without_copies(rows, copied, summary)

    def _grade_metrics(self, rows: list[Row]) -> Metrics:
        if not (given := {row["severity"] for row in rows}) & set(self.grades.names):
            return {"grades_not_in_training": sorted(given)}
        # A photo that is taken for a class with no grade is wrong, and ranks below the mildest.
        figures = agreement.grade_metrics(
            [row["label"].removesuffix(f", {row['severity']}") for row in rows],
            [row["severity"] for row in rows],
            [row["grade"] or "" for row in rows],
            ["", *self.grades.names] if self.grades.ordered else [],
        )
        return {"grades": figures}

    def headline(self, metrics: Metrics) -> str:
        if "accuracy" not in metrics:  # The photos had only masks.
            return ""
        low, high = metrics["accuracy_interval"]
        return f"accuracy {metrics['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})"

    def remarks(self, metrics: Metrics) -> list[str]:
        lines = super().remarks(metrics)
        if unknown := metrics.get("grades_not_in_training"):
            lines.append(f"Grades are not scored, since the model does not know {some(unknown)}")
        if grades := metrics.get("grades"):
            kappa = decimal(grades["kappa"])
            lines.append(f"Grades: {grades['accuracy']:.1%} right, weighted kappa {kappa}")
        if masks := metrics.get("attention_masks"):
            lines.append(
                f"Masks from attention: Dice {masks['dice']:.3f} on {masks['count']:,} photos"
            )
        if self.attention_mask and not self.attention_mask.is_useful:
            lines.append(f"--explain writes no masks, since their val Dice is below {MIN_DICE}")
        return lines

    def score_sections(self, scores: Scores, data: Dataset) -> list[Section]:
        figures, sections = scores.metrics, []
        if "accuracy" in figures:
            sections += classification_report.class_sections(figures)
            sections.append(self.ranking_section(scores.rows))
            sections += self.mistakes_section(scores.rows, data), self.confidence_section(figures)
            sections += unseen_classes.sections(figures)
        if "grades" in figures:
            sections.append(classification_report.grade_section(figures["grades"]))
        return sections

    def class_features(self, outputs: Outputs) -> Float[Array, "batch feature"]:
        return outputs.features

    @property
    def heat_map_count(self) -> int:
        return 1

    def heat_map_weights(self, logits: Array) -> Float[Array, "map batch class"]:
        """The map explains the lead of the predicted class over the mean of all classes."""
        return jax.nn.one_hot(logits.argmax(-1), logits.shape[-1])[None] - 1 / logits.shape[-1]

    def answer(self, image: str, result: Result, photo: Decoded | None, options: Options) -> Answer:
        probabilities = self._probabilities(result)
        order = np.argsort(-probabilities, kind="stable")[: options.top]
        top = [(self.class_names[index], round(float(probabilities[index]), 4)) for index in order]
        grade = self.grades.of_class.get(top[0][0])
        if grade is None and self.grades.outputs:
            grade = self.grades.names[result.extra_logits[GRADER].argmax()]
        return Answer(image, options.status(result, top[0][1]), *top[0], top, grade=grade or None)

    def _probabilities(self, result: Result) -> Float[np.ndarray, " class"]:
        return softmax(result.logits.astype(float) / (self.temperature or 1))

    @property
    def picture_kinds(self) -> list[str]:
        return ["heat", "panels", "mask"]

    def pictures(self, result: Result, pixels: Pixels) -> dict[str, Image.Image]:
        maps = {layer: evidence[0] for layer, evidence in result.evidence.items()}
        # The level of attention says nothing by itself, so a map shows where it is above its mean.
        maps |= {stage: level - level.mean() for stage, level in result.attention.items()}
        made = {"heat": pictures.heat(pixels, maps[EVIDENCE])}
        if len(maps) > 1:
            made["panels"] = pictures.panels(pixels, maps)
        return made

    def masks(self, result: Result, photo: Decoded) -> dict[str, Image.Image]:
        if not (self.attention_mask and self.attention_mask.is_useful):
            return {}
        lesions = self.attention_mask.lesions(result, *photo)
        return {"mask": pictures.mask(lesions * np.uint8(LESION))}

    def columns(self, options: Options) -> list[str]:
        ranks = range(2, min(options.top, len(self.class_names)) + 1)
        others = [f"{column}_{rank}" for rank in ranks for column in ("prediction", "confidence")]
        return super().columns(Options()) + (["grade"] if self.grades.names else []) + others

    def row(self, answer: Answer) -> Row:
        cells = dict(vars(answer))
        for rank, (name, probability) in enumerate(answer.top[1:], start=2):
            cells |= {f"prediction_{rank}": name, f"confidence_{rank}": probability}
        return cells

    def summarise(self, rows: Sequence[Row], options: Options) -> Row:
        given = [row["grade"] for row in rows]
        counts = {f"grade_{grade}": given.count(grade) for grade in self.grades.names}
        return super().summarise(rows, options) | counts

    @property
    def page_legend(self) -> str:
        if not self.grades.names:
            return super().page_legend
        return (
            f"{super().page_legend} The grades ({', '.join(self.grades.names)}) were learnt from "
            "the training photos' grades, and are not measured."
        )

    def export_outputs(self, result: Result) -> dict[str, Array]:
        named = {"probabilities": jax.nn.softmax(result.logits / (self.temperature or 1))}
        if self.grades.outputs:
            named["grade_probabilities"] = jax.nn.softmax(result.extra_logits[GRADER])
        return named


@jax.jit
def _cross_entropy(logits: Array, labels: Array, smoothing: float) -> Float[Array, " batch"]:
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
    return optax.softmax_cross_entropy(logits, targets)


def _indices(names: Sequence[str], values: Sequence[str]) -> Int[np.ndarray, " photo"]:
    """Returns each value's index among the names, or -1 if it is none of them."""
    index = {name: number for number, name in enumerate(names)}
    return np.array([index.get(value, -1) for value in values], np.int32)
