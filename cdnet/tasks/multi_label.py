"""Multi-label classification: each photo has any number of labels, such as two diseases."""

import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict
from PIL import Image

from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_LABELS, SEPARATOR, Listing, Photo
from cdnet.data.loader import Batch, Columns
from cdnet.data.photos.decode import Decoded, Pixels
from cdnet.data.sources.hints import Hints
from cdnet.evaluation import confidence, metrics
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.models.layers import EVIDENCE
from cdnet.models.network import Outputs
from cdnet.report import pictures
from cdnet.report.sections import Section, decimal, percent
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError
from cdnet.tasks import classification_report
from cdnet.tasks.answers import Answer, Options
from cdnet.tasks.base import Metrics, Row, Scores
from cdnet.tasks.labels import SOFTENING, LabelTask
from cdnet.training.step import Values

DEFAULT_THRESHOLD = 0.5
MIN_VAL_PHOTOS = 5  # A threshold takes this many val photos with the label, and as many without.
MAX_HEAT_MAPS = 8  # Heat maps are computed for this many of a photo's likeliest labels.

MultiHot = Bool[np.ndarray, "photo label"]
Probabilities = Float[np.ndarray, "photo label"]


@dataclasses.dataclass(frozen=True)
class MultiLabel(LabelTask):
    """Gives each label a probability of its own, and predicts those that reach their threshold."""

    thresholds: list[float] = dataclasses.field(default_factory=list)
    may_have_no_label: bool = False  # Whether some training photos had none of the labels.

    name: ClassVar[str] = "multi_label"
    validation_metric: ClassVar[str] = "macro_f1"
    labels_a_photo = "several"

    @classmethod
    def applies(cls, config: ConfigDict, listing: Listing | None) -> bool:
        return bool(config.data.multi_label or (listing and listing.is_multi_label))

    @classmethod
    def create(cls, data: Dataset, config: ConfigDict) -> Self:
        if len(data.classes) < 2:
            raise UserError(
                f"Training needs two labels or more, and has only {some(data.classes)}."
            )
        if all(len(photo.labels) == 1 for photo in data.photos):
            log.warning(
                "No photo has several labels. If some should, put ';' between their labels."
            )
        elif len({photo.labels for photo in data.photos}) == 1:
            raise UserError(f"Every photo has the same labels, {some(data.classes)}.")
        if any(photo.severity for photo in data.photos):
            log.warning("The severity is not learnt, since photos have several labels.")
        names = [name for name in data.classes if name != NO_LABELS]
        return cls(
            names, None, [DEFAULT_THRESHOLD] * len(names), NO_LABELS in data.classes
        ).checked(data)

    def __str__(self) -> str:
        return f"{len(self.class_names)} labels"

    def has_known_label(self, photo: Photo) -> bool:
        return not {*self.class_names, NO_LABELS}.isdisjoint(photo.classes)

    def targets(self, data: Dataset, photos: Sequence[Photo], config: ConfigDict) -> Columns:
        """With `train.class_balance`, the photos that have a rare label weigh more for it."""
        present = _multi_hot([photo.classes for photo in photos], self.class_names)
        rarity = np.maximum((~present).sum(0), 1) / present.sum(0)
        weights = np.where(present, rarity**config.train.class_balance, 1)
        return {"labels": present, "weights": (weights / weights.mean()).astype(np.float32)}

    def loss(self, outputs: Outputs, batch: Batch, config: ConfigDict) -> Values:
        losses = _cross_entropy(outputs.logits, batch["labels"], config.train.label_smoothing)
        all_right = ((outputs.logits >= 0) == batch["labels"]).all(-1)
        return {"loss": (losses * batch["weights"]).sum(-1), "accuracy": all_right}

    def imitation_loss(self, logits: Array, teachers: Array) -> Float[Array, " batch"]:
        targets = jax.nn.sigmoid(teachers / SOFTENING)
        student, least = (
            optax.sigmoid_binary_cross_entropy(x / SOFTENING, targets) for x in (logits, teachers)
        )
        return SOFTENING**2 * (student - least).sum(-1)

    def validate(self, data: Dataset, run_model: Runner) -> dict[str, float]:
        """Each epoch is judged at its own best thresholds, as the kept one will be used."""
        logits, true = self._logits_and_labels(data.split("val"), run_model)
        probabilities = scipy.special.expit(logits.astype(float))
        predicted = probabilities >= _best_thresholds(probabilities, true)
        return {
            "loss": float(np.asarray(_cross_entropy(logits, true, 0.0)).sum(-1).mean()),
            "accuracy": float((predicted == true).all(-1).mean()),
            "macro_f1": _macro_f1(true, predicted),
        }

    def calibrate(self, data: Dataset, run_model: Runner) -> Self:
        if not data.split("val"):
            log.warning("There are no val photos to choose on, so every threshold is 0.5.")
            return self
        task, (logits, true) = self, self._logits_and_labels(data.split("val"), run_model)
        if names := {photo.name for photo in self.calibration_photos(data)}:
            rows = [photo.name in names for photo in data.split("val")]
            # Each label of each photo is a choice between two classes, whose logits are 0 and z.
            pairs = np.stack([np.zeros(logits[rows].size), logits[rows].ravel()], -1)
            temperature = confidence.temperature(pairs, true[rows].ravel().astype(int))
            task = dataclasses.replace(self, temperature=temperature)
        if rare := [n for n, ok in zip(self.class_names, _can_choose(true), strict=True) if not ok]:
            log.warning(
                "Val has too few photos to choose a threshold for %s, so it is 0.5.", some(rare)
            )
        thresholds = _best_thresholds(task._probabilities(logits), true)
        return dataclasses.replace(task, thresholds=thresholds.tolist())

    def _logits_and_labels(
        self, photos: list[Photo], run_model: Runner
    ) -> tuple[np.ndarray, MultiHot]:
        logits = np.stack([result.logits for result in run_model(photos)])
        return logits, _multi_hot([photo.classes for photo in photos], self.class_names)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits.astype(float) / (self.temperature or 1)).round(6)

    def evaluation_hints(self, hints: Hints) -> Hints:
        return dataclasses.replace(hints, multi_label=True, known_labels=tuple(self.class_names))

    def evaluation_photos(self, photos: list[Photo]) -> list[Photo]:
        self.check_has_known_labels(
            [photo for photo in photos if photo.split == "test"], "these photos"
        )
        return photos

    def score(self, data: Dataset, split: str, run_model: Runner) -> Scores:
        photos, rows = data.split(split), []
        results = run_model(photos)
        for photo, original, result in zip(photos, data.originals(photos), results, strict=True):
            true = [label for label in photo.classes if label != NO_LABELS]
            facts = {"label": SEPARATOR.join(true), "true": true, "original": original}
            rows.append(self.row(self.answer(photo.name, result, None, Options())) | facts)
        figures = self._summary(rows) | self.confidence_metrics(rows)
        figures |= self.without_copies(rows, data.seen_before(split), self._summary)
        columns = ["image", "label", "prediction", "confidence", *self._probability_columns]
        return Scores(figures, [*columns, "status"], rows, self.class_names)

    def combined_with(self, others: Sequence[Self]) -> Self:
        """Each fold has applied thresholds of its own."""
        return dataclasses.replace(super().combined_with(others), thresholds=[])

    def pooled_metrics(self, rows: list[Row]) -> Metrics:
        labelled = [row | {"labels": row["prediction"].split(SEPARATOR)} for row in rows]
        return self._summary(labelled) | self.confidence_metrics(rows)

    def _summary(self, rows: Sequence[Row]) -> Metrics:
        """Returns the metrics over the model's labels and any others that the photos have."""
        unknown = sorted({label for row in rows for label in row["true"]} - set(self.class_names))
        names = self.class_names + unknown
        true, predicted = (
            _multi_hot([row[key] for row in rows], names) for key in ("true", "labels")
        )
        thresholds = dict(zip(self.class_names, self.thresholds, strict=False))
        per_class = {
            name: {
                "count": int(true[:, index].sum()),
                **_precision_recall_f1(true[:, index], predicted[:, index]),
                "threshold": thresholds.get(name),
            }
            for index, name in enumerate(names)
        }
        sizes = true.sum(1) + predicted.sum(1)
        accuracy = float((true == predicted).all(1).mean())
        effective = metrics.effective_count([row["original"] for row in rows])
        figures = {
            "count": len(rows),
            "effective_count": effective,
            "accuracy": accuracy,
            "accuracy_interval": metrics.wilson_interval(accuracy * effective, effective),
            **_precision_recall_f1(true, predicted),
            "macro_f1": _macro_f1(true, predicted),
            "sample_f1": np.where(
                sizes, 2 * (true & predicted).sum(1) / np.maximum(sizes, 1), 1
            ).mean(),
            "per_class": per_class,
            "classes": names,
            "classes_not_in_training": unknown,
        }
        return self.with_areas(figures, rows)

    def headline(self, metrics: Metrics) -> str:
        low, high = metrics["accuracy_interval"]
        return (
            f"macro F1 {metrics['macro_f1']:.3f}, with all labels right for "
            f"{metrics['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}),"
        )

    def score_sections(self, scores: Scores, data: Dataset) -> list[Section]:
        test = scores.metrics
        low, high = map(percent, test["accuracy_interval"])
        tiles = [
            ("Macro F1", percent(test["macro_f1"]), "mean over labels"),
            ("Sample F1", percent(test["sample_f1"]), "mean over photos"),
            ("All labels right", percent(test["accuracy"]), f"95% interval {low} to {high}"),
            ("AUC", decimal(test["auc"]), "mean over labels"),
        ]
        text = "A photo counts for each label that it has. The lowest F1 comes first."
        table = classification_report.class_table(
            test, "Label", ["threshold"] * bool(self.thresholds)
        )
        return [
            Section(tiles=tiles),
            Section("Each label", text, table, id="classes"),
            self.ranking_section(scores.rows),
            self.mistakes_section(scores.rows, data),
            self.confidence_section(test),
        ]

    @property
    def heat_map_count(self) -> int:
        return min(len(self.class_names), MAX_HEAT_MAPS)

    def heat_map_weights(self, logits: Array) -> Float[Array, "map batch class"]:
        """Each map explains the logit of one label."""
        _, likeliest = jax.lax.top_k(logits, self.heat_map_count)
        return jax.nn.one_hot(likeliest.T, logits.shape[-1])

    def answer(self, image: str, result: Result, photo: Decoded | None, options: Options) -> Answer:
        """The confidence is the probability that all decisions are right, taken as independent."""
        probabilities = self._probabilities(result.logits)
        predicted = probabilities >= self.thresholds
        labels = [name for name, has in zip(self.class_names, predicted, strict=True) if has]
        all_right = round(float(np.where(predicted, probabilities, 1 - probabilities).prod()), 4)
        # An empty answer is unsure if every training photo had a label.
        is_possible = bool(labels) or self.may_have_no_label
        by_label = dict(zip(self.class_names, probabilities.tolist(), strict=True))
        return Answer(
            image,
            options.status(result, all_right if is_possible else -math.inf),
            SEPARATOR.join(labels),
            all_right,
            sorted(by_label.items(), key=lambda item: -item[1])[: options.top],
            labels=labels,
            probabilities=by_label,
        )

    @property
    def picture_kinds(self) -> list[str]:
        return ["heat", "panels", *(f"{name}.heat" for name in self.class_names)]

    def pictures(self, result: Result, pixels: Pixels) -> dict[str, Image.Image]:
        """Each predicted label gets a heat map, and "heat" shows them together."""
        predicted = self._probabilities(result.logits) >= self.thresholds
        explained = zip(result.explained, result.evidence[EVIDENCE], strict=True)
        maps = {self.class_names[index]: each for index, each in explained if predicted[index]}
        scaled = [each / max(each.max(), 1e-12) for each in maps.values()]
        made = {f"{name}.heat": pictures.heat(pixels, each) for name, each in maps.items()}
        made["heat"] = pictures.heat(pixels, np.max(scaled or [np.zeros((1, 1))], axis=0))
        return made | ({"panels": pictures.panels(pixels, maps)} if len(maps) > 1 else {})

    @property
    def _probability_columns(self) -> list[str]:
        return [f"probability_{name}" for name in self.class_names]

    def columns(self, options: Options) -> list[str]:
        return super().columns(options) + self._probability_columns

    def row(self, answer: Answer) -> Row:
        return vars(answer) | {f"probability_{n}": p for n, p in answer.probabilities.items()}

    def export_outputs(self, result: Result) -> dict[str, Array]:
        return {"probabilities": jax.nn.sigmoid(result.logits / (self.temperature or 1))}


@jax.jit
def _cross_entropy(logits: Array, present: Array, smoothing: float) -> Float[Array, "batch label"]:
    targets = jnp.where(present, 1 - smoothing / 2, smoothing / 2)
    return optax.sigmoid_binary_cross_entropy(logits, targets)


def _multi_hot(label_sets: Sequence[Sequence[str]], names: Sequence[str]) -> MultiHot:
    return np.array([[name in labels for name in names] for labels in label_sets], bool)


def _can_choose(true: MultiHot) -> Bool[np.ndarray, " label"]:
    return np.minimum(true.sum(0), (~true).sum(0)) >= MIN_VAL_PHOTOS


def _best_thresholds(probabilities: Probabilities, true: MultiHot) -> Float[np.ndarray, " label"]:
    """Returns each label's threshold with the best F1, halfway between two photos."""
    order = np.argsort(-probabilities, axis=0, kind="stable")
    ranked, right = (np.take_along_axis(each, order, 0) for each in (probabilities, true))
    below = np.vstack([ranked[1:], np.zeros(true.shape[1])])
    f1 = 2 * right.cumsum(0) / (true.sum(0) + np.arange(1, len(true) + 1)[:, None])
    best = np.where(ranked > below, f1, -1).argmax(0)  # No threshold separates photos that tie.
    halfway = np.take_along_axis((ranked + below) / 2, best[None], 0)[0]
    return np.where(_can_choose(true), halfway, DEFAULT_THRESHOLD)


def _precision_recall_f1(true: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Returns these metrics, pooled over all labels and photos. An undefined one is 0."""
    right, given, claimed = (int(each.sum()) for each in (true & predicted, true, predicted))
    return {
        "precision": right / max(claimed, 1),
        "recall": right / max(given, 1),
        "f1": 2 * right / max(given + claimed, 1),
    }


def _macro_f1(true: MultiHot, predicted: MultiHot) -> float:
    """Returns the mean F1 of the labels that some photo has or is predicted to have."""
    columns = [pair for pair in zip(true.T, predicted.T, strict=True) if np.any(pair)]
    return float(np.mean([_precision_recall_f1(*pair)["f1"] for pair in columns] or [1]))
