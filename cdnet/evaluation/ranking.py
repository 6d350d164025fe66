"""How well a class's probability ranks its own photos above the others: ROC and AUC."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

Curve = tuple[Float[np.ndarray, " point"], Float[np.ndarray, " point"]]  # Its x and its y.


@dataclasses.dataclass(frozen=True)
class Ranking:
    """One class against the rest, at each threshold from the highest probability down."""

    true_positives: Int[np.ndarray, " threshold"]
    false_positives: Int[np.ndarray, " threshold"]

    @classmethod
    def of(cls, has_it: Bool[np.ndarray, " photo"], scores: Float[np.ndarray, " photo"]) -> Self:
        """Returns the ranking that these scores give to the photos that have the class."""
        order = np.argsort(-scores)
        # No threshold separates photos that tie.
        ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(scores) - 1]
        true = has_it[order].cumsum()[ends]
        return cls(true, ends + 1 - true)

    @property
    def roc(self) -> Curve:
        """The false and the true positive rates, from the origin on."""
        false, true = self.false_positives, self.true_positives
        return np.r_[0, false / false[-1]], np.r_[0, true / true[-1]]

    @property
    def precision_recall(self) -> Curve:
        """The recall and the precision, from no recall on."""
        true = self.true_positives
        return np.r_[0, true / true[-1]], np.r_[1, true / (true + self.false_positives)]

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        false_rate, true_rate = self.roc
        return float(np.trapezoid(true_rate, false_rate))

    @property
    def average_precision(self) -> float:
        """The area under the precision–recall curve, taken in steps."""
        recall, precision = self.precision_recall
        return float(np.diff(recall) @ precision[1:])


def by_class(
    labels: Sequence[Collection[str]], probabilities: Sequence[Mapping[str, float]]
) -> dict[str, Ranking]:
    """Returns the ranking of each class that some photos have and others lack.

    Each photo has its true labels, and the model's probability of each class that it knows. Any
    other class has a probability of 0, and so an AUC of 0.5.
    """
    rankings = {}
    for name in sorted({name for each in labels for name in each}):
        if not (has_it := np.array([name in each for each in labels])).all():
            scores = np.array([each.get(name, 0.0) for each in probabilities])
            rankings[name] = Ranking.of(has_it, scores)
    return rankings


def with_areas(figures: Mapping[str, Any], rankings: Mapping[str, Ranking]) -> dict[str, Any]:
    """Returns the metrics with `auc` and `average_precision`, of each class and as their mean."""
    per_class = {name: dict(each) for name, each in figures["per_class"].items()}
    means = {}
    for key in ("auc", "average_precision"):
        areas = {name: getattr(ranking, key) for name, ranking in rankings.items()}
        means[key] = float(np.mean(list(areas.values()))) if areas else None
        for name, each in per_class.items():
            each[key] = areas.get(name)
    return {**figures, **means, "per_class": per_class}
