"""Swap a tenth of the labels at random, and print how many of them `audit --labels` ranks first.

Its peers get the same features and groups: a plain logistic regression and, if it is installed,
cleanlab with that regression's probabilities.
"""

import argparse
import collections
import dataclasses
import importlib.util
import time

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

from cdnet.data import dataset, sources, splits
from cdnet.data.quality.copies.signatures import IMAGE_SIZE
from cdnet.evaluation import label_noise
from cdnet.runtime import process
from cdnet.workflows import suspect_labels

SMALL_CLASSES, SMALL_CLASS_SIZE = 5, 30


def rankings(photos, features, copies):
    """Yields each method's name and its list of doubted photos, the worst first."""
    names = np.array([photo.name for photo in photos])
    known = set(names)
    copies = [[name for name in group if name in known] for group in copies]
    groups = splits.inseparable(photos, copies)
    started = time.time()
    yield "cdnet", [each.image for each in label_noise.rank(photos, features, groups)]
    print(f"  Ranking {len(photos):,} photos took {time.time() - started:.1f} s")

    labels = np.unique([photo.label for photo in photos], return_inverse=True)[1]
    number = {photo.name: index for index, group in enumerate(groups) for photo in group}
    chances = cross_val_predict(
        LogisticRegression(max_iter=300),
        (features - features.mean(0)) / features.std(0),
        labels,
        groups=[number[name] for name in names],
        cv=StratifiedGroupKFold(shuffle=True, random_state=0),
        method="predict_proba",
    )
    yield "logistic regression", names[np.argsort(chances[np.arange(len(labels)), labels])]
    if importlib.util.find_spec("cleanlab"):
        from cleanlab.filter import find_label_issues

        order = {"return_indices_ranked_by": "self_confidence", "n_jobs": 1}
        yield "cleanlab", names[find_label_issues(labels, chances, **order)]


def small_sample(photos, rng):
    """Returns the indices of 30 photos from each of five classes."""
    labels = np.array([photo.label for photo in photos])
    large = [name for name in np.unique(labels) if (labels == name).sum() >= SMALL_CLASS_SIZE]
    members = (np.flatnonzero(labels == name) for name in rng.permutation(large)[:SMALL_CLASSES])
    return np.concatenate([rng.permutation(each)[:SMALL_CLASS_SIZE] for each in members])


@process.tuned()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="photos with one label each")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="draw 150 photos for each seed")
    arguments = parser.parse_args()
    data = dataset.survey(sources.read(arguments.data), IMAGE_SIZE)
    features, found = suspect_labels.pooled_features(data), collections.defaultdict(list)
    for rng in map(np.random.default_rng, range(100, 100 + arguments.seeds)):
        used = small_sample(data.photos, rng) if arguments.small else np.arange(len(features))
        photos = [data.photos[index] for index in used]
        classes, swapped = {photo.label for photo in photos}, set()
        for index in rng.permutation(len(photos))[: len(photos) // 10]:
            other = str(rng.choice(sorted(classes - {photos[index].label})))
            photos[index] = dataclasses.replace(photos[index], label=other)
            swapped.add(photos[index].name)
        count = len(swapped)
        for method, names in rankings(photos, features[used], data.findings.duplicates):
            found[method].append([len(swapped & set(names[: k * count])) / count for k in (1, 2)])
    for method, shares in found.items():
        first, second = np.mean(shares, axis=0)
        print(f"{method:20} {first:.1%} in the first n, {second:.1%} in the first 2n")


if __name__ == "__main__":
    main()
