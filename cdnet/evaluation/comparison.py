"""Intervals for accuracy, and for differences in it, over several seeds."""

import numpy as np
from jaxtyping import Bool
from scipy import special

from cdnet.evaluation.metrics import wilson_interval

Outcomes = Bool[np.ndarray, "seed photo"]  # Whether each run got each test photo right.


def interval(outcomes: Outcomes, baseline: Outcomes | None = None) -> tuple[float, float, float]:
    """Mean accuracy, or its gain over a baseline on the same photos, and its 95% interval.

    The luck of the test photos and that of each side's seeds add up, with Welch's degrees of
    freedom. That counts some noise twice, so the interval errs on the wide side.
    """
    sides = [outcomes] if baseline is None else [outcomes, baseline]
    by_photo = outcomes.mean(0) - (0 if baseline is None else baseline.mean(0))
    samples = [each for each in (by_photo, *(side.mean(1) for side in sides)) if len(each) > 1]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    mean, spread = float(by_photo.mean()), 0.0
    if variances.sum():
        freedom = variances.sum() ** 2 / (variances**2 / [len(s) - 1 for s in samples]).sum()
        spread = float(special.stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
    # That spread shrinks to nothing near 100%, or when both sides agree; Wilson's does not.
    if baseline is None:
        low, high = wilson_interval(mean * len(by_photo), len(by_photo))
        return mean, max(min(mean - spread, low), 0), min(max(mean + spread, high), 1)
    spread = max(spread, wilson_interval(0, len(by_photo))[1])
    return mean, max(mean - spread, -1), min(mean + spread, 1)
