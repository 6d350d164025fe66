"""ROC and precision–recall curves, and their areas, against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics as sk

from cdnet.evaluation import ranking


def areas(labels, probabilities, classes):
    rankings = ranking.by_class(labels, probabilities)
    return ranking.with_areas({"per_class": {name: {} for name in classes}}, rankings)


@pytest.mark.parametrize("decimals", [0, 1, 12])  # The fewer, the more ties.
def test_curves_and_areas_of_several_labels(decimals):
    rng = np.random.default_rng(decimals)
    true = rng.random((60, 3)) < (0.05, 0.5, 0.9)
    true[:2] = [[True], [False]]
    scores = (0.3 * true + 0.7 * rng.random(true.shape)).round(decimals)
    rankings = ranking.by_class(
        [np.flatnonzero(row) for row in true], [dict(enumerate(row)) for row in scores]
    )
    assert list(rankings) == [0, 1, 2]
    for index, ours in rankings.items():
        pair = true[:, index], scores[:, index]
        np.testing.assert_allclose(ours.roc, sk.roc_curve(*pair, drop_intermediate=False)[:2])
        precision, recall, _ = sk.precision_recall_curve(*pair)
        np.testing.assert_allclose(ours.precision_recall, (recall[::-1], precision[::-1]))
        assert ours.auc == pytest.approx(sk.roc_auc_score(*pair))
        assert ours.average_precision == pytest.approx(sk.average_precision_score(*pair))


def test_the_mean_over_many_classes():
    rng = np.random.default_rng(0)
    labels, scores = np.arange(400) % 120, rng.dirichlet(np.ones(120), 400)
    ours = areas(labels[:, None], [dict(enumerate(row)) for row in scores], range(120))
    assert ours["auc"] == pytest.approx(sk.roc_auc_score(labels, scores, multi_class="ovr"))
    wanted = sk.average_precision_score(np.eye(120)[labels], scores)
    assert ours["average_precision"] == pytest.approx(wanted)


def test_a_class_without_photos_is_left_out_and_an_unknown_one_is_at_chance():
    scores = [{"rust": p, "absent": 1 - p} for p in (0.9, 0.8, 0.3)]
    ours = areas([["rust"], ["rust"], ["new"]], scores, ["rust", "absent", "new"])
    assert [each["auc"] for each in ours["per_class"].values()] == [1, None, 0.5]
    assert ours["auc"] == 0.75
    assert areas([["rust"]] * 3, scores, ["rust"])["auc"] is None
