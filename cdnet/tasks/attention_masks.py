"""Lesion masks from a classifier's spatial attention, as the channel–spatial paper makes them.

They are then refined by colour, if that makes them better.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from cdnet.data import masks
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.data.photos.decode import Pixels
from cdnet.evaluation import agreement
from cdnet.inference.forward import Result
from cdnet.inference.runner import Runner
from cdnet.report.pictures import resized

MIN_DICE = 0.3  # With a lower Dice on val, no mask is written.
COLOUR_BINS = 32  # Along each axis of CIELAB.
COLOUR_BLUR = (2, 0.5, 0.5)  # In bins. Lightness says least about a lesion.


@dataclasses.dataclass(frozen=True)
class AttentionMask:
    """The rule that a pixel is lesion wherever one attention map reaches a threshold.

    With a `colour_share`, a pixel is instead lesion if that share of its colour's pixels reach it.
    """

    source: str
    threshold: float
    colour_share: float | None = None
    fitted_dice: float | None = None  # On the masks that chose it. Format 1 did not store it.

    @classmethod
    def fit(
        cls, data: Dataset, photos: Sequence[Photo], run_model: Runner
    ) -> "AttentionMask | None":
        """Returns the rule with the best Dice on these photos' masks, or None if they have none."""
        if not (photos := [photo for photo in photos if photo.mask]):
            return None
        counts: dict[str, Any] = collections.defaultdict(int)
        for photo, result in zip(photos, run_model(photos), strict=True):
            true = data.mask(photo)
            for name, levels in _candidates(result).items():
                counts[name] += _overlaps(levels, true)
        source = max(counts, key=lambda name: agreement.dice(counts[name]).max())
        threshold, dice = _best(counts[source])
        rule, by_colour = cls(source, threshold, fitted_dice=dice), np.zeros_like(counts[source])
        for photo, result in zip(photos, run_model(photos), strict=True):
            shares = rule._colour_shares(result, data.cache.unpadded(photo.name))
            by_colour += _overlaps(shares, data.mask(photo))
        share, refined_dice = _best(by_colour)
        return cls(source, threshold, share, refined_dice) if refined_dice > dice else rule

    @property
    def is_useful(self) -> bool:
        return self.fitted_dice is None or self.fitted_dice >= MIN_DICE

    def lesions(self, result: Result, pixels: Pixels, shape: tuple[int, ...]) -> masks.Region:
        """Returns which pixels are lesion, at this shape. `pixels` are the model's input."""
        if self.colour_share is None:
            return resized(_candidates(result)[self.source], shape) >= self.threshold
        return resized(self._colour_shares(result, pixels), shape) >= self.colour_share

    def _colour_shares(self, result: Result, pixels: Pixels) -> np.ndarray:
        """Gives each pixel the share of its colour's pixels that reach the threshold."""
        from scipy.ndimage import gaussian_filter  # It is slow to import.

        marked = resized(_candidates(result)[self.source], pixels.shape) >= self.threshold
        lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab) // (256 // COLOUR_BINS)
        bins = np.ravel_multi_index(tuple(lab.reshape(-1, 3).T), shape := (COLOUR_BINS,) * 3)
        found, count = (
            gaussian_filter(np.bincount(bins, each, np.prod(shape)).reshape(shape), COLOUR_BLUR)
            for each in (marked.ravel(), np.ones(marked.size))
        )
        return (found / (count + 1e-9)).ravel()[bins].reshape(marked.shape)


def _candidates(result: Result) -> dict[str, np.ndarray]:
    """Returns the maps that a rule can use: each stage's attention, and the mean of those."""
    maps = list(result.attention.values())
    return result.attention | {"Mean": np.mean([resized(m, maps[0].shape) for m in maps], axis=0)}


def _overlaps(levels: np.ndarray, true: masks.Mask) -> agreement.Overlap:
    counted = true != masks.VOID
    levels = resized(levels, true.shape)
    return agreement.overlap_by_threshold(levels[counted], true[counted] >= masks.LESION)


def _best(overlaps: agreement.Overlap) -> tuple[float, float]:
    """Returns the threshold with the best Dice, and that Dice."""
    dice = agreement.dice(overlaps)
    return int(dice.argmax()) / agreement.LEVELS, float(dice.max())
