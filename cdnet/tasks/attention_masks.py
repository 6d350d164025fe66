"""Lesion masks from a classifier that never learnt from masks.

The channel–spatial paper cuts them from its spatial attention. The other candidates are the class
activation map, and that map refined by colour.
"""

import collections
import dataclasses
from collections.abc import Callable, Sequence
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
from cdnet.models.layers import EVIDENCE
from cdnet.report.pictures import resized

MIN_DICE = 0.3  # With a lower Dice on val, no mask is written.
BY_COLOUR = "Class evidence by colour"
COLOUR_BINS = 32  # Along each axis of CIELAB.

IsHealthy = Callable[[Result], bool]


@dataclasses.dataclass(frozen=True)
class AttentionMask:
    """The rule that a pixel is lesion wherever one map reaches a threshold."""

    source: str
    threshold: float
    fitted_dice: float | None = None  # On the masks that chose it. Format 1 did not store it.

    @classmethod
    def fit(
        cls, data: Dataset, photos: Sequence[Photo], run_model: Runner, is_healthy: IsHealthy
    ) -> "AttentionMask | None":
        """Returns the rule with the best Dice on these photos' masks, or None if they have none."""
        photos = [photo for photo in photos if photo.mask]
        counts: dict[str, Any] = collections.defaultdict(int)
        for photo, result in zip(photos, run_model(photos, explain=True), strict=True):
            true, pixels = data.mask(photo), data.cache.unpadded(photo.name)
            counted = true != masks.VOID
            for name in (*result.attention, "Mean", EVIDENCE, BY_COLOUR):
                levels = resized(_levels(name, result, pixels, is_healthy), true.shape)
                counts[name] += agreement.overlap_by_threshold(
                    levels[counted], true[counted] >= masks.LESION
                )
        if not counts:
            return None
        source = max(counts, key=lambda name: agreement.dice(counts[name]).max())
        dice = agreement.dice(counts[source])
        return cls(source, int(dice.argmax()) / agreement.LEVELS, float(dice.max()))

    @property
    def is_useful(self) -> bool:
        return self.fitted_dice is None or self.fitted_dice >= MIN_DICE

    def lesions(
        self, result: Result, pixels: Pixels, shape: tuple[int, ...], is_healthy: IsHealthy
    ) -> masks.Region:
        """Returns which pixels are lesion, in a mask of this height and width."""
        return resized(_levels(self.source, result, pixels, is_healthy), shape) >= self.threshold


def _levels(source: str, result: Result, pixels: Pixels, is_healthy: IsHealthy) -> np.ndarray:
    """Returns the map of this name, with values from 0 to 1. `pixels` are the network's input."""
    if source in result.attention:
        return result.attention[source]
    if source == "Mean":
        maps = list(result.attention.values())
        return np.mean([resized(each, maps[0].shape) for each in maps], axis=0)
    if is_healthy(result):
        return np.zeros((1, 1))
    evidence = np.maximum(resized(result.evidence[EVIDENCE][0], pixels.shape), 0)
    evidence /= evidence.max() or 1
    return evidence if source == EVIDENCE else _by_colour(evidence, pixels)


def _by_colour(evidence: np.ndarray, pixels: Pixels) -> np.ndarray:
    """Gives each pixel the mean evidence of its colour, which spreads a coarse map to its edges."""
    from scipy.ndimage import gaussian_filter  # It is slow to import.

    shape = (COLOUR_BINS,) * 3
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab) // (256 // COLOUR_BINS)
    bins = np.ravel_multi_index(tuple(lab.reshape(-1, 3).T), shape)
    total, count = (
        gaussian_filter(np.bincount(bins, each, np.prod(shape)).reshape(shape), (2, 0.5, 0.5))
        for each in (evidence.ravel(), np.ones(bins.size))
    )
    levels = (total / (count + 1e-9)).ravel()[bins].reshape(evidence.shape)
    return levels / (levels.max() or 1)
