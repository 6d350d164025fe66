import numpy as np
import pytest

from cdnet.data.listing import NO_LABELS, Photo
from cdnet.evaluation.label_noise import lone_classes, rank


def clusters(marks, seed=0):
    rng = np.random.default_rng(seed)
    return marks @ rng.normal(size=(marks.shape[1], 40)) + rng.normal(0, 0.7, (len(marks), 40))


def alone(photos):
    return [[photo] for photo in photos]


def test_swapped_labels_come_first_with_their_true_ones():
    true = np.arange(200) % 4
    given = np.where(np.arange(200) % 11 == 0, (true + 1) % 4, true)
    photos = [Photo(str(n), "abcd"[label]) for n, label in enumerate(given)]
    found = rank(photos, clusters(np.eye(4)[true]), alone(photos))
    assert {(each.image, each.label, each.suggested) for each in found} == {
        (str(n), "abcd"[given[n]], "abcd"[true[n]]) for n in range(0, 200, 11)
    }
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)


def test_copies_cannot_vouch_for_each_others_wrong_label():
    true = np.arange(60) % 3
    features = clusters(np.eye(3)[true])
    features = np.vstack([features, np.repeat(features[:1], 39, axis=0)])
    labels = ["b", *("abc"[label] for label in true[1:]), *"b" * 39]
    photos = [Photo(str(n), label) for n, label in enumerate(labels)]
    copies = ["0", *map(str, range(60, 99))]
    assert not {each.image for each in rank(photos, features, alone(photos))} & set(copies)
    grouped = rank(photos, features, [[photos[int(n)] for n in copies], *alone(photos[1:60])])
    assert {each.image for each in grouped if each.suggested == "a"} >= set(copies)


def test_a_missing_and_a_surplus_label_among_several():
    marks = np.random.default_rng(0).random((300, 3)) < 0.4
    marks[:3] = (True, True, False), (False, False, True), (False, False, False)
    sets = [np.array(list("abc"))[row].tolist() for row in marks]
    sets[:3] = ["a"], ["a", "c"], ["b"]
    photos = [Photo(str(n), "").with_labels(each) for n, each in enumerate(sets)]
    found = rank(photos, clusters(marks.astype(float)), alone(photos))
    assert {each.image: each.suggested for each in found[:3]} == {
        "0": "a;b",
        "1": "c",
        "2": NO_LABELS,
    }


@pytest.mark.parametrize("labels", ["ab", "aab", "aaaabbbbc"])
def test_a_class_that_no_other_fold_has_is_not_judged(labels):
    photos = [Photo(str(n), label) for n, label in enumerate(labels)]
    features = clusters(np.eye(3)[["abc".index(label) for label in labels]])
    assert rank(photos, features, alone(photos)) == []
    assert lone_classes(alone(photos)) == [name for name in labels if labels.count(name) == 1]
