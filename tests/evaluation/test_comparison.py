import numpy as np
import pytest
from scipy import stats

from cdnet.evaluation import metrics
from cdnet.evaluation.comparison import difference, dispersion, mean_score


def test_one_seed_gives_the_paired_t_interval():
    ours, theirs = np.random.default_rng(0).random((2, 1, 101)) < 0.7
    wanted = stats.ttest_rel(ours[0] * 1.0, theirs[0] * 1.0).confidence_interval()
    assert difference(ours, theirs) == pytest.approx((ours.mean() - theirs.mean(), *wanted))


@pytest.mark.parametrize("right, seeds", [(26, 1), (26, 3), (30, 3), (0, 1)])
def test_one_seed_or_equal_seeds_give_a_runs_own_interval(right, seeds):
    wanted = stats.binomtest(right, 30).proportion_ci(method="wilson")
    assert mean_score([right / 30] * seeds, 30) == pytest.approx((right / 30, *wanted))


@pytest.mark.parametrize("count, seed_luck", [(30, 0.0), (236, 0.03), (3000, 0.02)])
def test_the_interval_holds_the_true_accuracy(count, seed_luck):
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        accuracies = (rng.random(count) < rng.normal(0.8, seed_luck, (3, 1))).mean(1)
        _, low, high = mean_score(accuracies, count)
        held.append(low <= 0.8 <= high)
    assert np.mean(held) >= 0.94


@pytest.mark.parametrize("count, shape", [(8, (8, 2)), (30, (1, 0.3)), (200, (40, 10))])
def test_the_interval_of_scores_such_as_dice_holds_their_mean_and_is_not_wilsons(count, shape):
    samples = np.random.default_rng(0).beta(*shape, (500, 1, count))
    _, low, high = np.transpose([mean_score([s.mean()], count / dispersion(s)) for s in samples])
    true = shape[0] / sum(shape)
    assert np.mean((low <= true) & (true <= high)) >= 0.94
    assert np.mean(high - low) < 0.8 * np.ptp(metrics.wilson_interval(true * count, count))


def test_copies_do_not_narrow_an_interval():
    ours, theirs = np.random.default_rng(0).random((2, 1, 30)) < 0.7
    right, originals = np.repeat(ours[0], 7), list(map(str, np.repeat(range(30), 7)))
    figures = metrics.summary(["a"] * 210, np.where(right, "a", "b").tolist(), originals)
    wanted = stats.binomtest(int(ours.sum()), 30).proportion_ci(method="wilson")
    assert figures["accuracy_interval"] == pytest.approx(tuple(wanted))
    copied = difference(ours.repeat(7, 1), theirs.repeat(7, 1), figures["effective_count"])
    assert copied == pytest.approx(difference(ours, theirs), abs=0.005)


def test_models_that_agree_on_every_photo_may_still_differ():
    unseen = stats.binomtest(0, 15).proportion_ci(method="wilson").high
    assert difference(*np.ones((2, 1, 15), bool)) == pytest.approx((0, -unseen, unseen))


@pytest.mark.parametrize("seed_luck", [0, 0.5])
def test_equal_models_rarely_differ_and_a_better_one_shows(seed_luck):
    rng = np.random.default_rng(0)

    def gain(advantage):
        ease = rng.normal(1, 2, 236)
        ours, theirs = ease + rng.normal(0, seed_luck, (2, 3, 1)) + rng.logistic(size=(2, 3, 236))
        return difference(ours + advantage > 0, theirs > 0)

    assert np.mean([low <= 0 <= high for _, low, high in (gain(0) for _ in range(600))]) >= 0.94
    assert np.mean([gain(3)[1] > 0 for _ in range(100)]) >= 0.9
