"""What the lesion tasks share: learning each pixel's class, and scoring the masks."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from cdnet.data.dataset import Dataset
from cdnet.data.listing import NO_CLASS, Listing, Photo
from cdnet.data.loader import Batch, Columns
from cdnet.data.masks import BACKGROUND, CLASSES, LEAF, LESION, VOID, Mask, Region
from cdnet.data.photos import decode
from cdnet.data.photos.packs import Column
from cdnet.data.sources.hints import Hints
from cdnet.evaluation import agreement
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.models.heads.base import Head
from cdnet.models.network import Outputs
from cdnet.report import pictures
from cdnet.report.sections import Section, decimal
from cdnet.runtime import threads
from cdnet.runtime.errors import UserError
from cdnet.tasks.answers import Options
from cdnet.tasks.base import Measure, Metrics, PhotoScore, Row, Scores, Shape, Task
from cdnet.tasks.lesions import leaves, metrics, report, training
from cdnet.training.step import Values

MASK_MEASURES = (
    Measure("mean_dice", "Mean Dice", decimal),
    Measure("dice", "Pooled Dice", decimal),
    Measure("iou", "IoU", decimal),
)


@dataclasses.dataclass(frozen=True)
class LesionTask(Task):
    """Classifies each pixel. The classes are background, perhaps leaf, and the kinds of lesion."""

    quantity: ClassVar[metrics.Quantity]  # What the model's figure for a photo is.
    training_metrics: ClassVar[tuple[str, ...]] = ("loss", "dice")
    validation_metric: ClassVar[str] = "dice"
    keeps_aspect: ClassVar[bool] = True

    @property
    def kinds(self) -> list[str]:
        """The names of the kinds of lesion."""
        return [name for name in self.class_names if name not in CLASSES[:LESION]]

    @property
    def numbers(self) -> list[int]:
        """The value that each of the network's classes has in a mask."""
        others = [BACKGROUND, LEAF][: len(self.class_names) - len(self.kinds)]
        return [*others, *range(LESION, LESION + len(self.kinds))]

    @classmethod
    def hints(cls, hints: Hints) -> Hints:
        return dataclasses.replace(hints, needs_classes=False)

    @classmethod
    def select(cls, listing: Listing, head: Head) -> Listing:
        if not (masked := [photo for photo in listing.photos if photo.mask]):
            raise UserError(
                "A lesion model needs masks or outlines, and these photos have none. Put images/ "
                "beside masks/, give the folder of an export in LabelMe's, COCO's, YOLO's or "
                "VOC's format, or give the CSV a mask column."
            )
        others = {"Photos with no mask": [photo.name for photo in listing.photos]}
        return (
            dataclasses.replace(listing, photos=masked)
            .skipping(others)
            .with_fields(label=NO_CLASS, labels=())
        )

    def targets(self, data: Dataset, photos: Sequence[Photo], config: ConfigDict) -> Columns:
        return {"mask": cached_masks(data, photos)}

    def augment(self, batch: Batch, key: Array, config: ConfigDict) -> Batch:
        return training.augment(batch, key, config)

    def augment_features(self, batch: Batch, key: Array, config: ConfigDict) -> Batch:
        return training.augment_features(batch, key, config)

    def loss(self, outputs: Outputs, batch: Batch, config: ConfigDict) -> Values:
        return training.loss(outputs.logits, batch["mask"][..., self.numbers], len(self.kinds))

    def validate(self, data: Dataset, run_model: Runner) -> dict[str, float]:
        """The masks are compared at the network's own scale, and the Dice is pooled over them."""
        photos, counts, entropies = data.split("val"), np.zeros(3, int), []
        for photo, result in zip(photos, run_model(photos), strict=True):
            (shares,) = cached_masks(data, [photo])[np.arange(1)]
            inside, size = shares.any(-1), shares.shape[:2]
            found = inside & (self.segment(result, size) >= LESION)
            counts += agreement.overlap(found, shares.argmax(-1) >= LESION)
            # Every 16th pixel is enough for the loss.
            sample = result.logits[::4, ::4].T, shares[::4, ::4, self.numbers].T / 255
            entropy = np.asarray(training.cross_entropy(*sample)[0]).sum()
            entropies.append(entropy / max(inside[::4, ::4].sum(), 1))
        dice = float(agreement.dice(counts))
        return {"loss": float(np.mean(entropies)) + 1 - dice, "dice": dice}

    def segment(self, result: Result, photo_shape: Shape, shape: Sequence[int] = ()) -> Mask:
        """Returns the model's mask of a photo: at the network's scale, or in this shape."""
        logits = unpadded(result, photo_shape)
        shape = tuple(shape[:2]) or logits.shape[:2]
        mask, best = np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
        for index, number in enumerate(self.numbers[1:], start=1):
            lead = np.subtract(logits[..., index], logits[..., BACKGROUND], dtype=np.float32)
            lead = pictures.resized(lead, shape)
            mask[lead > best] = number
            np.maximum(best, lead, out=best)
        if result.leaf is None:
            return mask
        leaf = leaves.with_attached(pictures.resized(result.leaf, shape) > 0.5, mask >= LESION)
        return np.maximum(mask, LEAF) * leaf

    def score(self, data: Dataset, split: str, run_model: Runner) -> Scores:
        photos = data.split(split)
        pairs = zip(photos, run_model(photos), strict=True)
        rows = list(
            threads.map_ahead(lambda pair: self._compare(data, *pair), pairs, threads.FULL_SIZE)
        )
        figures = metrics.of_photos(rows, self.quantity)
        figures |= self.without_copies(rows, data.seen_before(split), metrics.mask_metrics)
        own = ["mask_percent", "mask_grade"] if self.quantity.is_severity else ["mask_percent"]
        return Scores(figures, [*self.columns(Options()), *own, "dice"], rows)

    def _compare(self, data: Dataset, photo: Photo, result: Result) -> Row:
        """Compares the model's mask with the photo's own, at the resolution of the latter."""
        assert data.masks
        true, small = data.mask(photo), data.preview(photo)
        found, counted = self.segment(result, small.shape, true.shape), true != VOID
        row = self.row(self.answer(photo.name, result, small, Options()))
        found, true = found[counted], true[counted]
        overlaps = {"lesions": agreement.overlap(found >= LESION, true >= LESION)}
        if data.masks.legend.has_leaf and LEAF in self.numbers:
            overlaps["leaves"] = agreement.overlap(found != BACKGROUND, true != BACKGROUND)
        for number, kind in enumerate(data.masks.legend.kinds, start=LESION):
            if kind in self.kinds and len(self.kinds) > 1:
                own = LESION + self.kinds.index(kind)
                overlaps[metrics.KIND + kind] = agreement.overlap(found == own, true == number)
        row |= {
            "photo": photo,
            "pixels": overlaps,
            "dice": round(float(agreement.dice(overlaps["lesions"])), 4),
            "wrong_share": np.count_nonzero((found >= LESION) != (true >= LESION)) / counted.size,
        }
        _, found_area, true_area = overlaps["lesions"]
        found_whole, true_whole = self._wholes(overlaps, true.size)
        if true_whole:  # A 0 would tell `photo_score` that the photo has no lesions.
            percent = max(round(100 * float(true_area / true_whole), 2), 0.01 * bool(true_area))
            row |= {"mask_percent": percent, "mask_grade": self.grade(percent)}
        if found_whole and row[self.quantity.column] is not None and not counted.all():
            percent = round(100 * float(found_area / found_whole), 2)
            row |= {self.quantity.column: percent, "grade": self.grade(percent)}
        return row

    def _wholes(self, overlaps: dict[str, np.ndarray], pixels: int) -> Sequence[int]:
        """Returns the areas of which the model's figure and the mask's are shares."""
        if not self.quantity.is_severity:
            return pixels, pixels
        return overlaps["leaves"][1:].tolist() if "leaves" in overlaps else (0, 0)

    @abc.abstractmethod
    def grade(self, severity: float) -> str:
        """Returns the grade of a severity in percent."""

    def samples(self, data: Dataset) -> Section:
        return report.samples(data)

    def headline(self, metrics: Metrics) -> str:
        words = f"Dice {metrics['dice']:.3f}"
        if (concordance := metrics.get(f"{self.quantity.name}_ccc")) is not None:
            words += f", concordance {decimal(concordance)},"
        return words

    def remarks(self, metrics: Metrics) -> list[str]:
        kinds = [f"{kind} {dice:.3f}" for kind, dice in metrics.get("dice_by_kind", {}).items()]
        return [f"Dice by kind: {', '.join(kinds)}"] if kinds else []

    def score_sections(self, scores: Scores, data: Dataset) -> list[Section]:
        return report.score_sections(scores, self.quantity)

    def report(self, scores: Scores, data: Dataset, run_model: Runner) -> list[Section]:
        worst = report.worst_rows(scores)
        results = run_model([row["photo"] for row in worst])
        figures = []
        for row, result in zip(worst, results, strict=True):
            true, small = data.mask(row["photo"]), data.preview(row["photo"])
            found = self.segment(result, small.shape, small.pixels.shape)
            figures.append(report.mask_figure(row, small.pixels, true, found, self.quantity))
        return [*self.score_sections(scores, data), report.worst_section(figures)]

    def photo_score(self, cells: dict[str, str]) -> PhotoScore | None:
        """As in the mean Dice, only the photos that have lesions count."""
        has_lesions = float(cells["mask_percent"] or 0) > 0
        return PhotoScore(cells["mask_percent"], float(cells["dice"])) if has_lesions else None

    def effective_count(self, metrics: Metrics) -> float:
        return metrics["count_with_lesions"]

    def combine(self, folds: Sequence[Scores], data: Dataset) -> Scores:
        return metrics.combine(folds, self.quantity)

    def check_finds_leaves(self) -> None:
        pass

    def leaf_of(self, result: Result, photo_shape: Shape) -> Region:
        return self.segment(result, photo_shape) != BACKGROUND


def cached_masks(data: Dataset, photos: Sequence[Photo]) -> Column:
    """Returns each class's share of each pixel of these photos, as the network sees them."""
    assert data.masks
    return Column(data.masks.cache, [photo.name for photo in photos])


def unpadded(result: Result, photo_shape: Shape) -> np.ndarray:
    """Returns the logits without those of the padding."""
    height, width = decode.fit_within(photo_shape, max(result.logits.shape[:2]))
    return result.logits[:height, :width]
