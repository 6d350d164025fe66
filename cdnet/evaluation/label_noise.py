"""Rank labels by how little a classifier believes them that has not learnt from their photos."""

import collections
import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
import threadpoolctl
from jaxtyping import Bool, Float, Int

from cdnet.data.listing import NO_LABELS, Photo

FOLDS = 10
COMPONENTS = 256  # More principal components are slower, and find no more wrong labels.
L2_PENALTY = 0.05  # This suits features of about unit length.
# The second pass learns without the photos whose label lost to another by this much probability.
DISTRUSTED_MARGIN = 0.2

Groups = Sequence[Sequence[Photo]]
Features = Float[np.ndarray, "photo feature"]
Marks = Bool[np.ndarray, "photo class"]
Probabilities = Float[np.ndarray, "photo class"]


@dataclasses.dataclass(frozen=True)
class Suspect:
    """A photo that the classifier takes for something other than its label."""

    image: str
    label: str
    suggested: str
    score: float  # One minus the probability of the label, or of the least likely of several.


def lone_classes(groups: Groups) -> list[str]:
    """Returns the classes that only one group has. No other photos can tell what they look like."""
    spread = collections.Counter(
        c for group in groups for c in {c for p in group for c in p.classes}
    )
    return sorted(name for name, count in spread.items() if count == 1 and name != NO_LABELS)


def rank(photos: Sequence[Photo], features: Features, groups: Groups) -> list[Suspect]:
    """Returns the photos whose out-of-fold prediction differs from their label, worst first.

    `groups` has every photo once, and each group stays in one fold. Photos of the `lone_classes`
    are not judged.
    """
    classes = sorted({label for photo in photos for label in photo.classes} - {NO_LABELS})
    given = np.array([[name in photo.classes for name in classes] for photo in photos])
    several, folds = any(photo.labels for photo in photos), _deal(photos, groups)
    features = _reduced(features)

    first = _out_of_fold(features, given, folds, several, np.ones(len(photos), bool))
    margin = 2 * np.abs(first - given).max(1) - 1 if several else first.max(1) - first[given]
    # A rare class may lose on every photo, so each keeps the half that is believed most.
    labels, trusted = np.array([photo.label for photo in photos]), margin < DISTRUSTED_MARGIN
    for own in (labels == label for label in set(labels)):
        trusted[own] |= margin[own] <= np.median(margin[own])
    probabilities = _out_of_fold(features, given, folds, several, trusted)

    predicted = probabilities > 0.5 if several else np.zeros_like(given)
    if given.any(1).all():  # Every photo has a label, so the likeliest one is always suggested.
        predicted[np.arange(len(photos)), probabilities.argmax(1)] = True
    scores = np.abs(probabilities - given).max(1)
    is_lone = np.isin(classes, lone_classes(groups))
    doubted = np.flatnonzero((predicted != given).any(1) & ~(given & is_lone).any(1))
    return [
        Suspect(
            photos[index].name,
            photos[index].label,
            photos[index].with_labels(np.array(classes)[predicted[index]].tolist()).label,
            round(float(scores[index]), 6),
        )
        for index in doubted[np.argsort(-scores[doubted], kind="stable")]
    ]


def _reduced(features: Features) -> Features:
    """Returns the principal components of the standardised features, at about unit length."""
    from sklearn.decomposition import PCA  # scikit-learn is slow to import.

    features = (features - features.mean(0)) / (features.std(0) + 1e-6) / features.shape[1] ** 0.5
    return PCA(min(COMPONENTS, *features.shape), random_state=0).fit_transform(features)


def _deal(photos: Sequence[Photo], groups: Groups) -> Int[np.ndarray, " photo"]:
    """Returns each photo's fold. The groups are dealt in turn, by their rarest classes."""
    counts = collections.Counter(name for photo in photos for name in photo.classes)

    def order(group: Sequence[Photo]) -> tuple[object, ...]:
        return min((counts[name], name) for p in group for name in p.classes), group[0].name

    dealt = enumerate(sorted(groups, key=order))
    fold = {photo.name: number % FOLDS for number, group in dealt for photo in group}
    return np.array([fold[photo.name] for photo in photos])


def _out_of_fold(
    features: Features, given: Marks, folds: np.ndarray, several: bool, trusted: np.ndarray
) -> Probabilities:
    """Returns each photo's probabilities, learnt from the trusted photos of the other folds."""
    probabilities = np.zeros(given.shape)
    # NumPy and SciPy each have their own threads, which only hinder each other here.
    with threadpoolctl.threadpool_limits(1, "blas"):
        for held in (folds == fold for fold in np.unique(folds)):
            x, marks = features[~held & trusted], given[~held & trusted]
            if several:
                for column, present in enumerate(marks.T):
                    probabilities[held, column] = _predict(x, present, features[held], 2)[:, 1]
            else:
                probabilities[held] = _predict(x, marks.argmax(1), features[held], given.shape[1])
    return probabilities


def _predict(x: Features, targets: np.ndarray, held: Features, classes: int) -> Probabilities:
    """Fits a logistic regression, and returns its probabilities for the held-out features."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    probabilities, seen = np.zeros((len(held), classes)), np.unique(targets).astype(int)
    if len(seen) < 2:
        probabilities[:, seen] = 1
        return probabilities
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(alpha=L2_PENALTY, tol=3e-4).fit(x, targets)
    probabilities[:, seen] = fitted.predict_proba(held)
    return probabilities
