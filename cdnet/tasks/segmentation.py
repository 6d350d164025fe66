"""Segmentation into background, leaf and lesion, from which a leaf's severity is measured."""

import bisect
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from PIL import Image

from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS, Listing, Photo
from cdnet.data.loader import Batch, Columns
from cdnet.data.photos import decode
from cdnet.data.photos.decode import Decoded, Pixels
from cdnet.data.photos.masks import BACKGROUND, CLASSES, LEAF, LESION, Mask
from cdnet.data.photos.packs import Column
from cdnet.data.sources.hints import Hints
from cdnet.evaluation import agreement
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.models.heads import HEADS
from cdnet.models.heads.base import Head
from cdnet.models.network import Outputs
from cdnet.report import pictures
from cdnet.report.sections import Section, decimal, percent
from cdnet.runtime import threads
from cdnet.runtime.errors import UserError
from cdnet.runtime.keys import Key, between
from cdnet.tasks import segmentation_metrics, segmentation_report
from cdnet.tasks.answers import Answer, Options, softmax
from cdnet.tasks.base import Measure, Metrics, PhotoScore, Row, Scores, Shape, Task
from cdnet.training.step import Values

GRADES = ("healthy", "mild", "medium", "severe")
MIN_LEAF_SHARE = 0.01  # With a smaller share of leaf pixels, a photo has no leaf.
MIN_CONTRAST = 3  # With a smaller standard deviation, out of 255, a photo is one plain colour.
BLANK_SHARE = 1 / 32  # This share of the training windows is replaced by a plain colour.


@dataclasses.dataclass(frozen=True)
class Segmentation(Task):
    """Classifies each pixel. Severity is the lesions' share of the leaf's area, in percent."""

    severity_edges: list[float]  # The severities at which the grades after the first begin.

    name: ClassVar[str] = "segmentation"
    keys: ClassVar[dict[str, Key]] = {
        "augment.window": Key(
            0.5, "The side of the training windows, as a fraction of the image's", between(0.1, 1)
        ),
    } | {
        f"severity.{grade}": Key(
            edge, f"Percent of leaf area at which the grade becomes {grade}", between(0, 100), True
        )
        for grade, edge in zip(GRADES[1:], (0.5, 5.0, 15.0), strict=True)
    }
    training_metrics: ClassVar[tuple[str, ...]] = ("loss", "dice")
    validation_metric: ClassVar[str] = "dice"
    measures: ClassVar[tuple[Measure, ...]] = (
        Measure("mean_dice", "Mean Dice", decimal),
        Measure("dice", "Pooled Dice", decimal),
        Measure("iou", "IoU", decimal),
        Measure("severity_ccc", "Concordance", decimal),
        Measure("severity_mae", "Mean error", functools.partial(percent, decimals=2)),
        Measure("grade_accuracy", "Grades right", percent),
    )
    keeps_aspect: ClassVar[bool] = True
    picture_side: ClassVar[int | None] = None
    page_constants: ClassVar[dict[str, Any]] = {
        "grades": GRADES,
        "min_leaf_share": MIN_LEAF_SHARE,
        "min_contrast": MIN_CONTRAST,
    }
    page_title: ClassVar[str] = "Measure lesions"

    @classmethod
    def applies(cls, config: ConfigDict, listing: Listing | None) -> bool:
        return config.model.head == "lesions"

    @classmethod
    def check_config(cls, config: ConfigDict) -> None:
        if not config.severity.mild < config.severity.medium < config.severity.severe:
            raise UserError("severity.mild, severity.medium and severity.severe must rise in turn.")

    @classmethod
    def hints(cls, hints: Hints) -> Hints:
        return dataclasses.replace(hints, needs_classes=False)

    @classmethod
    def select(cls, listing: Listing, head: Head) -> Listing:
        if not (masked := [photo for photo in listing.photos if photo.mask]):
            raise UserError(
                "A lesion model needs masks, and these photos have none. Put images/ beside "
                "masks/, or give the CSV a mask column."
            )
        others = {"Photos with no mask": [photo.name for photo in listing.photos]}
        return (
            dataclasses.replace(listing, photos=masked)
            .skipping(others)
            .with_fields(label=NO_CLASS, labels=())
        )

    @classmethod
    def create(cls, data: Dataset, config: ConfigDict) -> Self:
        assert data.masks
        data.masks.check_has_all_classes()
        return cls(list(CLASSES), []).with_settings(config)

    def with_settings(self, config: ConfigDict) -> Self:
        return dataclasses.replace(self, severity_edges=[config.severity[g] for g in GRADES[1:]])

    def __str__(self) -> str:
        return "masks"

    def targets(self, data: Dataset, photos: Sequence[Photo], config: ConfigDict) -> Columns:
        return {"mask": _cached_masks(data, photos)}

    def augment(self, batch: Batch, key: Array, config: ConfigDict) -> Batch:
        """Cuts a random window from each photo. "mask" becomes each class's share of a pixel."""
        warp_key, choice_key, colour_key = jax.random.split(key, 3)
        unit = HEADS[config.model.head].size_multiple
        side = unit * max(2, round(config.augment.window * config.data.image_size / unit))
        augmentation = Augmentation.from_config(config.augment)
        pixels, shares = augmentation.windows(batch["inputs"], batch["mask"], side, warp_key)
        # A few windows become blank, so that the model takes no plain colour for a leaf.
        blank = jax.random.bernoulli(choice_key, BLANK_SHARE, (len(pixels), 1, 1, 1))
        # The range overshoots, so that pure black and pure white occur.
        colours = jax.random.uniform(colour_key, (len(pixels), 1, 1, 3), minval=-32, maxval=287)
        return batch | {
            "inputs": jnp.where(blank, colours.clip(0, 255), pixels),
            "mask": jnp.where(blank, jax.nn.one_hot(BACKGROUND, len(CLASSES)), shares),
        }

    def loss(self, outputs: Outputs, batch: Batch, config: ConfigDict) -> Values:
        """The loss is cross-entropy plus the soft Dice loss of the batch's few lesion pixels."""
        # The class axis goes first, since sums over a last axis of three are slow.
        logits, shares = jnp.moveaxis(outputs.logits, -1, 0), jnp.moveaxis(batch["mask"], -1, 0)

        def dice(found: Array) -> Array:
            found, true = found * shares.sum(0), shares[LESION]  # All shares are 0 in the padding.
            return (2 * (found * true).sum() + 1) / (found.sum() + true.sum() + 1)

        entropy, probabilities = _cross_entropy(logits, shares)
        loss = entropy.mean((1, 2)) + 1 - dice(probabilities)
        return {"loss": loss, "dice": jnp.full_like(loss, dice(logits[LESION] == logits.max(0)))}

    def validate(self, data: Dataset, run_model: Runner) -> dict[str, float]:
        """The masks are compared at the network's own scale, and the Dice is pooled over them."""
        photos, counts, entropies = data.split("val"), np.zeros(3, int), []
        for photo, result in zip(photos, run_model(photos), strict=True):
            (shares,) = _cached_masks(data, [photo])[np.arange(1)]
            inside = shares.any(-1)
            found = inside & (result.logits.argmax(-1) == LESION)
            counts += agreement.overlap(found, shares.argmax(-1) == LESION)
            # Every 16th pixel is enough for the loss.
            sample, _ = _cross_entropy(result.logits[::4, ::4].T, shares[::4, ::4].T / 255)
            entropies.append(np.asarray(sample).sum() / inside[::4, ::4].sum())
        dice = float(agreement.dice(counts))
        return {"loss": float(np.mean(entropies)) + 1 - dice, "dice": dice}

    def score(self, data: Dataset, split: str, run_model: Runner) -> Scores:
        photos = data.split(split)
        pairs = zip(photos, run_model(photos), strict=True)
        rows = list(
            threads.map_ahead(lambda pair: self._compare(data, *pair), pairs, threads.FULL_SIZE)
        )
        figures = segmentation_metrics.of_photos(rows)
        figures |= self.without_copies(
            rows, data.seen_before(split), segmentation_metrics.mask_metrics
        )
        columns = [*self.columns(Options()), "mask_percent", "mask_grade", "dice"]
        return Scores(figures, columns, rows)

    def _compare(self, data: Dataset, photo: Photo, result: Result) -> Row:
        """Compares the model's mask with the photo's own, at the resolution of the latter."""
        true, small = data.mask(photo), data.preview(photo)
        found = _segment(result, true.shape, small.shape)
        lesions = agreement.overlap(found == LESION, true == LESION)
        leaves = agreement.overlap(found != BACKGROUND, true != BACKGROUND)
        row = vars(self.answer(photo.name, result, small, Options())) | {
            "photo": photo,
            "lesions": lesions,
            "leaves": leaves,
            "dice": round(float(agreement.dice(lesions)), 4),
            "wrong_share": np.mean((found == LESION) != (true == LESION)),
        }
        (_, _, lesion_area), (_, _, leaf_area) = lesions, leaves
        if leaf_area:
            severity = round(100 * float(lesion_area / leaf_area), 2)
            if lesion_area:  # A 0 would tell `photo_score` that the leaf has no lesions.
                severity = max(severity, 0.01)
            row |= {"mask_percent": severity, "mask_grade": self._grade(severity)}
        return row

    def samples(self, data: Dataset) -> Section:
        return segmentation_report.samples(data)

    def headline(self, metrics: Metrics) -> str:
        words = f"Dice {metrics['dice']:.3f}"
        if "severity_ccc" in metrics:
            words += f", concordance {decimal(metrics['severity_ccc'])},"
        return words

    def score_sections(self, scores: Scores, data: Dataset) -> list[Section]:
        return segmentation_report.score_sections(scores)

    def report(self, scores: Scores, data: Dataset, run_model: Runner) -> list[Section]:
        worst = segmentation_report.worst_rows(scores)
        results = run_model([row["photo"] for row in worst])
        figures = []
        for row, result in zip(worst, results, strict=True):
            true, small = data.mask(row["photo"]), data.preview(row["photo"])
            found = _segment(result, small.pixels.shape, small.shape)
            figures.append(segmentation_report.mask_figure(row, small.pixels, true, found))
        return [*self.score_sections(scores, data), segmentation_report.worst_section(figures)]

    def photo_score(self, cells: dict[str, str]) -> PhotoScore | None:
        """As in the mean Dice, only the leaves that have lesions count."""
        has_lesions = float(cells["mask_percent"] or 0) > 0
        return PhotoScore(cells["mask_percent"], float(cells["dice"])) if has_lesions else None

    def effective_count(self, metrics: Metrics) -> float:
        return metrics["count_with_lesions"]

    def combine(self, folds: Sequence[Scores], data: Dataset) -> Scores:
        return segmentation_metrics.combine(folds)

    def pool(self, outputs: Outputs, inputs: Array) -> Float[Array, "batch feature"]:
        """The last feature map is pooled over the leaf alone."""
        stride = outputs.logits.shape[1] // outputs.maps[-1].shape[1]
        centres = np.s_[:, stride // 2 :: stride, stride // 2 :: stride]
        leaf = 1 - jax.nn.softmax(outputs.logits[centres])[..., BACKGROUND]
        leaf *= jnp.minimum(inputs[centres].astype(jnp.float32).sum(-1), 1.0)  # Padding is black.
        return (outputs.maps[-1] * leaf[..., None]).sum((1, 2))

    def answer(self, image: str, result: Result, photo: Decoded, options: Options) -> Answer:
        """Areas are counted at the network's own scale."""
        logits = _unpadded(result.logits, photo.shape)
        found = logits.argmax(-1)
        is_blank = photo.pixels[::2, ::2].std((0, 1)).max() < MIN_CONTRAST
        if (leaf := found != BACKGROUND).mean() < MIN_LEAF_SHARE or is_blank:
            return Answer(image, "no_leaf")
        severity = round(100 * float((found == LESION).sum() / leaf.sum()), 2)
        confidences = softmax(logits[::4, ::4][leaf[::4, ::4]]).max(-1)
        status = options.status(result, confidences.mean() if len(confidences) else 1)
        return Answer(image, status, severity_percent=severity, grade=self._grade(severity))

    def _grade(self, severity: float) -> str:
        return GRADES[bisect.bisect_right(self.severity_edges, severity)]

    @property
    def picture_kinds(self) -> list[str]:
        return ["overlay", "mask"]

    def pictures(
        self, result: Result, pixels: Pixels, mask_shape: Shape | None = None
    ) -> dict[str, Image.Image]:
        shape = mask_shape or pixels.shape[:2]
        found = _segment(result, shape, shape)
        made = {"overlay": pictures.overlay(pixels, found)}
        return made | {"mask": pictures.mask(found)} if mask_shape else made

    def columns(self, options: Options) -> list[str]:
        return ["image", "severity_percent", "grade", "status"]

    def wording(self, answer: Answer) -> list[str]:
        if answer.severity_percent is None:
            return []
        return [f"{answer.severity_percent:.1f}% of the leaf", f"grade: {answer.grade}"]

    @property
    def page_legend(self) -> str:
        edges = zip(GRADES[1:], self.severity_edges, strict=True)
        limits = ", ".join(f"{grade} from {edge:g}%" for grade, edge in edges)
        return (
            "Lesions show in magenta, and the background is dimmed. Severity is the share of the "
            f"leaf's area that lesions cover. A leaf is {GRADES[0]} below "
            f"{self.severity_edges[0]:g}%, {limits}."
        )

    def export_outputs(self, result: Result) -> dict[str, Array]:
        return {"probabilities": jax.nn.softmax(result.logits)}


@jax.jit
def _cross_entropy(logits: Float[Array, "class ..."], shares: Array) -> tuple[Array, Array]:
    """Returns each pixel's cross-entropy, and its probability of being lesion."""
    log_probabilities = jax.nn.log_softmax(logits, axis=0)
    return -(shares * log_probabilities).sum(0), jnp.exp(log_probabilities[LESION])


def _cached_masks(data: Dataset, photos: Sequence[Photo]) -> Column:
    assert data.masks
    return Column(data.masks.cache, [photo.mask for photo in photos])


def _unpadded(logits: np.ndarray, photo_shape: Shape) -> np.ndarray:
    height, width = decode.fit_within(photo_shape, len(logits))
    return logits[:height, :width]


def _segment(result: Result, shape: tuple[int, ...], photo_shape: Shape) -> Mask:
    """Returns the model's mask of a photo, at the height and width in `shape`."""
    logits = _unpadded(result.logits, photo_shape)
    leaf, lesion = (
        pictures.resized(logits[..., k] - logits[..., BACKGROUND], shape) for k in (LEAF, LESION)
    )
    return np.where((lesion > 0) & (lesion > leaf), np.uint8(LESION), leaf > 0)
