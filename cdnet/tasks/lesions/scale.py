"""Choose the scale at which a photo's leaves are as large as those that a model learnt from."""

import dataclasses
from collections.abc import Sequence

import numpy as np

MAX_SIDE = 6144  # No photo is measured with a longer side than this, in pixels.
SMALLER = 0.8  # Leaves below this fraction of the smallest training leaves are enlarged.
SAME_CAMERA = 1.4  # Within this factor, a photo is taken to have the training photos' scale.


@dataclasses.dataclass(frozen=True)
class Scale:
    """How the network saw the training photos. A leaf's size is the square root of its area."""

    small_leaf: float  # The fifth percentile of the leaves' sizes, in the network's pixels.
    usual_leaf: float  # Their median.
    reduction: float  # The median number of the network's pixels to one of a photo's, along a side.

    @classmethod
    def fit(cls, sizes: Sequence[float], reductions: Sequence[float]) -> "Scale | None":
        """Returns the scale of photos with leaves of these sizes, or None if many have no leaf."""
        if len(found := [size for size in sizes if size]) <= 0.75 * len(sizes):
            return None
        small, usual = np.percentile(found, (5, 50)).tolist()
        return cls(small, usual, float(np.median(reductions)))

    def zoom(self, leaf_size: float, reduction: float) -> float:
        """Returns how much to enlarge a photo whose leaves have this size at this reduction."""
        if not 0 < leaf_size < SMALLER * self.small_leaf:
            return 1
        zoom, as_in_training = self.usual_leaf / leaf_size, self.reduction / reduction
        if 1 / SAME_CAMERA < zoom / as_in_training < SAME_CAMERA:
            return as_in_training
        return min(zoom, max(self.reduction, 1) / reduction)  # Further zoom would add no detail.
