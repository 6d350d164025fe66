import numpy as np
import pytest
from scipy import stats

from cdnet.evaluation.comparison import interval


def test_one_seed_gives_the_paired_t_interval():
    ours, theirs = np.random.default_rng(0).random((2, 1, 101)) < 0.7
    wanted = stats.ttest_rel(ours[0] * 1.0, theirs[0] * 1.0).confidence_interval()
    assert interval(ours, theirs) == pytest.approx((ours.mean() - theirs.mean(), *wanted))


def test_a_perfect_score_is_still_uncertain():
    wanted = stats.binomtest(20, 20).proportion_ci(method="wilson")
    assert interval(np.ones((3, 20), bool)) == pytest.approx((1, *wanted))


def test_models_that_agree_on_every_photo_may_still_differ():
    unseen = stats.binomtest(0, 15).proportion_ci(method="wilson").high
    assert interval(*np.ones((2, 1, 15), bool)) == pytest.approx((0, -unseen, unseen))


@pytest.mark.parametrize("seed_luck", [0, 0.5])
def test_equal_models_rarely_differ_and_a_better_one_shows(seed_luck):
    rng = np.random.default_rng(0)

    def gain(advantage):
        ease = rng.normal(1, 2, 236)
        ours, theirs = ease + rng.normal(0, seed_luck, (2, 3, 1)) + rng.logistic(size=(2, 3, 236))
        return interval(ours + advantage > 0, theirs > 0)

    assert np.mean([low <= 0 <= high for _, low, high in (gain(0) for _ in range(600))]) >= 0.94
    assert np.mean([gain(3)[1] > 0 for _ in range(100)]) >= 0.9
