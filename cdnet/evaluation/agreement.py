"""How well masks, areas and grades agree with those that people gave."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

LEVELS = 256  # Of thresholds that are tried.

Overlap = Int[np.ndarray, "... 3"]  # Pixels in both masks, in the found one and in the drawn one.


def overlap(found: Bool[np.ndarray, "..."], drawn: Bool[np.ndarray, "..."]) -> Overlap:
    return np.array([np.count_nonzero(each) for each in (found & drawn, found, drawn)])


def overlap_by_threshold(
    levels: Float[np.ndarray, "..."], drawn: Bool[np.ndarray, "..."]
) -> Overlap:
    """A row for each threshold, i / LEVELS, on a map of values from 0 to 1."""
    bins = np.minimum(levels * LEVELS, LEVELS - 1).astype(np.uint8)
    both, found = (
        np.bincount(each, minlength=LEVELS)[::-1].cumsum()[::-1]
        for each in (bins[drawn], bins.ravel())
    )
    return np.stack([both, found, np.full(LEVELS, both[0])], -1)


def dice(counts: Overlap) -> Any:
    """Equation 16. Two empty masks agree."""
    both, found, drawn = np.moveaxis(counts, -1, 0)
    return np.where(found + drawn, 2 * both / np.maximum(found + drawn, 1), 1.0)[()]


def mask_figures(photos: Overlap) -> dict[str, Any]:
    pooled, diseased = float(dice(photos.sum(0))), photos[photos[:, 2] > 0]
    return {
        "count": len(photos),
        "dice": pooled,
        "iou": pooled / (2 - pooled),
        "count_with_lesions": len(diseased),
        "mean_dice": float(dice(diseased).mean()) if len(diseased) else None,
    }


def concordance(x: Float[np.ndarray, " photo"], y: Float[np.ndarray, " photo"]) -> float | None:
    """Lin's coefficient (doi 10.2307/2532051). None if nothing varies."""
    spread = x.var() + y.var() + (x.mean() - y.mean()) ** 2 if len(x) > 1 else 0
    return float(2 * ((x - x.mean()) * (y - y.mean())).mean() / spread) if spread else None


def grade_figures(
    labels: Sequence[str], given: Sequence[str], found: Sequence[str], order: Sequence[str]
) -> dict[str, Any]:
    """Kappa needs an order that holds every grade, and more than one grade in use."""
    from sklearn.metrics import cohen_kappa_score  # Slow to import.

    rank = {grade: place for place, grade in enumerate(order)}
    cells = collections.defaultdict(list)
    for label, one, other in zip(labels, given, found, strict=True):
        cells[label, rank.get(one, len(rank)), one].append(one == other)
    used = {*given, *found}
    has_kappa = len(used) > 1 and used <= rank.keys()
    return {
        "count": len(given),
        "accuracy": sum(map(sum, cells.values())) / len(given),
        "kappa": cohen_kappa_score(given, found, labels=order, weights="quadratic")
        if has_kappa
        else None,
        "per_disease": [
            {"label": label, "grade": grade, "count": len(right), "accuracy": np.mean(right)}
            for (label, _, grade), right in sorted(cells.items())
        ],
    }
