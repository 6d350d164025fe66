"""Tell whether a photo shows a class that the model never learnt, such as another disease.

A photo's novelty is its Mahalanobis distance from the nearest class's mean, divided by that from
the mean of all photos (after Ren et al., arXiv 2106.09022). What is unusual about the photo but
says nothing of its class, such as its background, adds to both distances alike.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

DIRECTIONS = 256  # The covariance is kept along this many of its principal directions.
LEAST_DIRECTIONS = 160  # Far fewer would leave the classes' own variance in the distances.
SHRINKAGE = 3e-4  # This share of the covariance's trace is added to the variance in any direction.
KNOWN_SHARE = 0.95  # At least this share of the val photos has a novelty within the limit.
LEAST_LIMIT = 0.05  # Where a class's photos are all but the same, rounding must not decide.

Features = Float[np.ndarray, "photo feature"]  # Each row is a unit vector.


@dataclasses.dataclass(frozen=True)
class Novelty:
    """The classes' means and their shared covariance, and the largest novelty of a known class."""

    # The rows are the classes' means, and last the mean of all photos.
    means: Float[np.ndarray, "mean feature"]
    # With these as D, the inverse covariance is proportional to I - DᵀD.
    directions: Float[np.ndarray, "direction feature"]
    limit: float = 1.0

    @classmethod
    def fit(cls, training: Features, labels: Sequence[str], val: Features) -> Self:
        """Returns the statistics of the training photos, with the limit that val gives."""
        names, classes = np.unique(labels, return_inverse=True)
        means = np.stack([training[classes == index].mean(0) for index in range(len(names))])
        residuals = training - means[classes]
        # There are fewer photos than features, so their Gram matrix is the quicker to decompose.
        variances, mixtures = np.linalg.eigh(residuals @ residuals.T)
        floor = SHRINKAGE * variances.sum() + 1e-6
        scaled = mixtures[:, -DIRECTIONS:] / np.sqrt(variances[-DIRECTIONS:].clip(0) + floor)
        novelty = cls(np.vstack([means, training.mean(0)]), scaled.T @ residuals)
        limit = np.quantile(novelty(val), KNOWN_SHARE, method="higher")
        return dataclasses.replace(novelty, limit=max(float(limit), LEAST_LIMIT))

    def within(self, numbers: int) -> Self:
        """Returns it with only the largest directions, to fit into this many numbers if it can."""
        count = max(numbers // self.means.shape[1] - len(self.means), LEAST_DIRECTIONS)
        return dataclasses.replace(self, directions=self.directions[-count:])

    def __call__(self, features: Any) -> Any:
        """Returns the novelty of each row of a NumPy or JAX array."""
        x, (weights, biases) = features - self.means[-1], self._discriminants
        along = x @ self.directions.T
        from_all = (x * x).sum(-1) - (along * along).sum(-1)
        from_nearest = from_all + (x @ weights + biases).min(-1)
        return (from_nearest.clip(0) / (from_all.clip(0) + 1e-9)) ** 0.5

    @functools.cached_property
    def _discriminants(self) -> tuple[np.ndarray, np.ndarray]:
        """The linear function that gives each class's squared distance, less that of all photos."""
        means = self.means[:-1] - self.means[-1]
        whitened = means - means @ self.directions.T @ self.directions
        return -2 * whitened.T, (whitened * means).sum(-1)
