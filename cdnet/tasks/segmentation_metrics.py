"""The figures of a lesion model, from a row for each photo or from the scores of its folds."""

from collections.abc import Sequence

import numpy as np

from cdnet.evaluation import agreement
from cdnet.tasks.base import Metrics, Row, Scores


def of_photos(rows: Sequence[Row]) -> Metrics:
    """Returns how well the masks and the severities of these photos agree with the true ones."""
    return mask_metrics(rows) | _leaf_metrics(rows) | _severity_metrics(rows)


def combine(folds: Sequence[Scores]) -> Scores:
    """Pools the folds' scores. Their rows hold the text of `predictions.csv`."""
    rows = [
        {name: cell for name, cell in row.items() if cell}
        | {name: float(row[name]) for name in ("severity_percent", "mask_percent") if row[name]}
        for fold in folds
        for row in fold.rows
    ]
    rows = [{"severity_percent": None, "grade": None} | row for row in rows]
    pixels = [fold.metrics["pixels"] for fold in folds]
    counts = [fold.metrics["count_with_lesions"] for fold in folds]
    means = [fold.metrics["mean_dice"] or 0 for fold in folds]
    figures = mask_metrics(pixels) | _leaf_metrics(pixels) | _severity_metrics(rows)
    figures |= {
        "count": len(rows),
        "count_with_lesions": sum(counts),
        "mean_dice": np.average(means, weights=counts) if any(counts) else None,
    }
    return Scores(figures, folds[0].columns, rows)


def mask_metrics(rows: Sequence[Row], region: str = "lesions") -> Metrics:
    """Returns the Dice and IoU of the "lesions" or the "leaves", from each row's pixel counts."""
    return agreement.mask_metrics(np.array([row[region] for row in rows]))


def _leaf_metrics(rows: Sequence[Row]) -> Metrics:
    """Returns the IoU of the leaves, and the sums of pixels from which folds are pooled."""
    sums = {key: np.sum([row[key] for row in rows], 0).tolist() for key in ("lesions", "leaves")}
    return {"leaf_iou": mask_metrics(rows, "leaves")["iou"], "pixels": sums}


def _severity_metrics(rows: Sequence[Row]) -> Metrics:
    measured = [row for row in rows if "mask_percent" in row]
    true, found = np.reshape(severities(measured), (-1, 2)).T / 100
    same_grade = [row["grade"] == row["mask_grade"] for row in measured]
    return {
        "severity_ccc": agreement.concordance(true, found),
        "severity_mae": np.abs(true - found).mean() if measured else None,
        "grade_accuracy": np.mean(same_grade) if measured else None,
    }


def severities(rows: Sequence[Row]) -> list[tuple[float, float]]:
    """Returns each severity by the mask and by the model. Where there is no leaf, it is 0."""
    return [(row.get("mask_percent", 0), row["severity_percent"] or 0) for row in rows]
