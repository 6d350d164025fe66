"""The figures for one plot of a trial, with their 95% intervals, as cells of a table."""

import math
from collections.abc import Sequence

import numpy as np

from cdnet.evaluation.metrics import wilson_interval

Cells = dict[str, float | None]


def incidence(name: str, is_affected: Sequence[bool]) -> Cells:
    """Returns the percentage that is affected, and Wilson's interval."""
    if not (count := len(is_affected)):
        return _cells(name, [])
    affected = sum(is_affected)
    return _cells(name, [100 * x for x in (affected / count, *wilson_interval(affected, count))])


def mean(name: str, percentages: Sequence[float]) -> Cells:
    """Returns the mean, and Student's interval within 0 to 100. One value has no interval."""
    from scipy.special import stdtrit  # It is slow to import.

    if (count := len(percentages)) < 2:
        return _cells(name, percentages)
    centre = np.mean(percentages)
    half = stdtrit(count - 1, 0.975) * np.std(percentages, ddof=1) / math.sqrt(count)
    return _cells(name, np.clip([centre, centre - half, centre + half], 0, 100).tolist())


def _cells(name: str, values: Sequence[float]) -> Cells:
    columns = name, f"{name}_low", f"{name}_high"
    return dict.fromkeys(columns) | {c: round(x, 2) for c, x in zip(columns, values, strict=False)}
