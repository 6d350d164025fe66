"""Intervals for a mean score, such as accuracy, and for differences in it, over several seeds."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Shaped

from cdnet.evaluation.metrics import wilson_interval

# Each run's score on each test photo, from 0 to 1. A right answer is 1, and a wrong one 0.
Outcomes = Shaped[np.ndarray, "seed photo"]
PRIOR_PHOTOS = 4  # A dispersion is estimated as if this many more photos had scores of 0 or 1.


def dispersion(outcomes: Outcomes) -> float:
    """Returns the scores' variance, as a share of that of right-or-wrong answers with their mean.

    It is 1 for such answers. For other scores, such as Dice, Wilson's interval holds with the
    number of photos divided by it, as in a quasi-binomial model.
    """
    mean, count = outcomes.mean(), outcomes.shape[1]
    missing = (outcomes * (1.0 - outcomes)).mean()  # The variance is mean * (1 - mean) less this.
    return (
        float(1 - missing / (mean * (1 - mean)) * count / (count + PRIOR_PHOTOS)) if missing else 1
    )


def mean_score(means: Sequence[float], count: float) -> tuple[float, float, float]:
    """Returns the mean score of some seeds on `count` photos, and its 95% interval.

    The interval is Wilson's, as in a single run. With several seeds, each half-width is added in
    quadrature to that of Student's t interval over the seeds.
    """
    mean, seeds, seed_margin = float(np.mean(means)), len(means), 0.0
    if seeds > 1:
        seed_margin = scipy.special.stdtrit(seeds - 1, 0.975) * np.std(means, ddof=1) / seeds**0.5
    below, above = (
        math.hypot(end - mean, seed_margin) for end in wilson_interval(mean * count, count)
    )
    return mean, max(mean - below, 0), min(mean + above, 1)


def one_runs_interval(mean: float, scores: Sequence[float], count: float) -> tuple[float, float]:
    """Returns the 95% interval of the mean of photos' scores, of which `count` are independent."""
    return mean_score([mean], count / dispersion(np.array([scores])))[1:]


def difference(
    outcomes: Outcomes, baseline: Outcomes, count: float | None = None
) -> tuple[float, float, float]:
    """Returns the gain in mean score over a baseline on the same photos, and its 95% interval.

    The variances over test photos and over each side's seeds are summed, with Welch's degrees of
    freedom. That counts some noise twice, so the interval errs on the wide side. Where some photos
    are copies, `count` is their effective number.
    """
    by_photo = outcomes.mean(0) - baseline.mean(0)
    count = count or len(by_photo)
    by_seed = [(side.mean(1), len(side)) for side in (outcomes, baseline)]
    samples = [(sample, size) for sample, size in [(by_photo, count), *by_seed] if size > 1]
    variances = np.array([sample.var(ddof=1) / size for sample, size in samples])
    mean, spread = float(by_photo.mean()), 0.0
    if variances.sum():
        freedom = variances.sum() ** 2 / (variances**2 / [size - 1 for _, size in samples]).sum()
        spread = float(scipy.special.stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
    # That spread shrinks to nothing when both sides agree on every photo; Wilson's does not.
    spread = max(spread, wilson_interval(0, count / dispersion(np.vstack([outcomes, baseline])))[1])
    return mean, max(mean - spread, -1), min(mean + spread, 1)
