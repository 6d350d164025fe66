"""Measure what becomes of photos of a class that the model never learnt."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cdnet.data.dataset import Dataset
from cdnet.evaluation import ranking
from cdnet.inference import familiarity
from cdnet.inference.forward import Result
from cdnet.inference.novelty import Novelty
from cdnet.inference.runner import Runner
from cdnet.report.sections import Section, decimal, percent
from cdnet.tasks.base import Metrics

# The estimate uses at most this many classes, and this many val and test photos each.
MAX_CLASSES = 10
MAX_HELD_OUT = 500


def measure(
    is_unseen: Sequence[bool], is_ok: Sequence[bool], novelties: Sequence[float]
) -> Metrics:
    """Returns the share of unseen and of known photos that are ok, and the novelty's AUC."""
    unseen, ok = np.array(is_unseen), np.array(is_ok)
    return {
        "ok": ok[unseen].mean(),
        "known_ok": ok[~unseen].mean(),
        "auc": ranking.Ranking.of(unseen, np.array(novelties)).auc,
    }


def estimate(
    class_names: Sequence[str], data: Dataset, run_model: Runner, is_ok: Callable[[Result], bool]
) -> Metrics | None:
    """Hides each class in turn from the trained model, and returns the mean of the figures.

    The class loses its output, and its photos leave the novelty's statistics and the remembered
    ones. Nothing is trained again, so the features must owe little to the classes.
    """
    known = run_model.familiarity
    splits = (
        familiarity.remembered(data),
        familiarity.take_in_turn(data, familiarity.independent(data, "val"), MAX_HELD_OUT),
        familiarity.take_in_turn(data, familiarity.independent(data, "test"), MAX_HELD_OUT),
    )
    training, val, test = (np.array([photo.label for photo in each]) for each in splits)
    if not (known and known.novelty) or len(set(val) & set(test)) < 3:
        return None
    *fitted, results = (list(run_model(each)) for each in splits)
    training_features, val_features = (
        np.stack([result.features for result in each]) for each in fitted
    )
    names, figures = sorted(set(test)), []
    for name in names[:: math.ceil(len(names) / MAX_CLASSES)]:
        others = training != name
        novelty = Novelty.fit(
            training_features[others], training[others], val_features[val != name]
        )
        without = familiarity.Familiarity(known.embeddings[others], known.radius, novelty)
        hidden = np.where(np.array(class_names) == name, -np.inf, 0)
        marked = [without.mark(each._replace(logits=each.logits + hidden)) for each in results]
        novelties = [result.novelty for result in marked]
        figures.append(measure(test == name, list(map(is_ok, marked)), novelties))
    means = {key: np.mean([each[key] for each in figures]) for key in figures[0]}
    return means | {"classes": len(figures)}


def sections(metrics: Metrics) -> list[Section]:
    """Returns the report's section on the measured figures, or else on the estimated ones."""
    if figures := metrics.get("unseen_classes"):
        text = "Some test photos are of classes that the model never learnt. "
    elif figures := metrics.get("unseen_classes_estimate"):
        text = (
            f"This is an estimate: each of {figures['classes']} classes was hidden in turn from "
            "the trained model, without training it again. "
        )
    else:
        return []
    text += (
        f"Of such photos, {percent(figures['ok'], 0)} are marked ok, although their answer is "
        f"wrong. Of the known classes' photos, {percent(figures['known_ok'], 0)} are. The novelty "
        f"tells the two apart with an AUC of {decimal(figures['auc'])}."
    )
    return [Section("A class that it never saw", text, id="unseen")]
