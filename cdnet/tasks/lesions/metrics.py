"""The figures of a lesion model, from a row for each photo or from the scores of its folds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cdnet.evaluation import agreement
from cdnet.tasks.base import Metrics, Row, Scores

KIND = "kind: "  # Among the counts of pixels, this comes before the name of a kind of lesion.


class Quantity(NamedTuple):
    """The figure that a model gives for a photo: the lesions' share of some whole, in percent."""

    name: str  # The start of its metrics' names.
    column: str
    title: str
    whole: str

    @property
    def is_severity(self) -> bool:
        return self.whole == "leaf"

    def pairs(self, rows: Sequence[Row]) -> list[tuple[float, float]]:
        """Returns each figure by the mask and by the model. Where there is no leaf, it is 0."""
        return [(row.get("mask_percent", 0), row.get(self.column) or 0) for row in rows]


SEVERITY = Quantity("severity", "severity_percent", "Severity", "leaf")
SHARE_OF_PHOTO = Quantity("share", "lesion_percent_of_photo", "Share of the photo", "photo")


def of_photos(rows: Sequence[Row], quantity: Quantity) -> Metrics:
    """Returns how well the masks and the figures of these photos agree with the true ones."""
    return mask_metrics(rows) | _region_metrics(rows) | _figure_metrics(rows, quantity)


def combine(folds: Sequence[Scores], quantity: Quantity) -> Scores:
    """Pools the folds' scores. Their rows hold the text of `predictions.csv`."""
    rows = [
        {name: cell for name, cell in row.items() if cell}
        | {name: float(row[name]) for name in (quantity.column, "mask_percent") if row[name]}
        for fold in folds
        for row in fold.rows
    ]
    each = [fold.metrics for fold in folds]
    counts = [fold["count_with_lesions"] for fold in each]
    means = [fold["mean_dice"] or 0 for fold in each]
    figures = mask_metrics(each) | _region_metrics(each) | _figure_metrics(rows, quantity)
    figures |= {
        "count": len(rows),
        "count_with_lesions": sum(counts),
        "mean_dice": np.average(means, weights=counts) if any(counts) else None,
    }
    return Scores(figures, folds[0].columns, rows)


def mask_metrics(rows: Sequence[Row], region: str = "lesions") -> Metrics:
    """Returns the Dice and IoU of one region, from each row's counts of pixels."""
    return agreement.mask_metrics(np.array([row["pixels"][region] for row in rows]))


def _region_metrics(rows: Sequence[Row]) -> Metrics:
    """Returns the figures of the leaves and the kinds, and the sums from which folds are pooled."""
    sums = {key: np.sum([r["pixels"][key] for r in rows], 0).tolist() for key in rows[0]["pixels"]}
    kinds = {
        key.removeprefix(KIND): mask_metrics(rows, key)["dice"]
        for key, (_, found, true) in sums.items()
        if key.startswith(KIND) and found + true
    }
    figures: Metrics = {"dice_by_kind": kinds} if kinds else {}
    figures |= {"leaf_iou": mask_metrics(rows, "leaves")["iou"]} if "leaves" in sums else {}
    return figures | {"pixels": sums}


def _figure_metrics(rows: Sequence[Row], quantity: Quantity) -> Metrics:
    measured = [row for row in rows if "mask_percent" in row]
    true, found = np.reshape(quantity.pairs(measured), (-1, 2)).T / 100
    figures: Metrics = {
        f"{quantity.name}_ccc": agreement.concordance(true, found),
        f"{quantity.name}_mae": np.abs(true - found).mean() if measured else None,
    }
    if quantity.is_severity:
        same_grade = [row.get("grade") == row["mask_grade"] for row in measured]
        figures["grade_accuracy"] = np.mean(same_grade) if measured else None
    return figures
