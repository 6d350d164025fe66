import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from cdnet.data.listing import Photo
from cdnet.data.splits import assign, assign_folds
from cdnet.runtime.errors import UserError


def sides(photos):
    return {photo.name: photo.split for photo in photos}


@given(
    st.lists(st.integers(3, 60), min_size=2, max_size=6), st.floats(0.05, 0.5), st.integers(0, 9)
)
def test_each_class_gives_its_share(sizes, fraction, seed):
    photos = [Photo(f"{c}/{n}", str(c)) for c, size in enumerate(sizes) for n in range(size)]
    counts = collections.Counter(
        (p.label, p.split) for p in assign(photos, str, [], fraction, 0, seed)
    )
    for label, size in enumerate(sizes):
        assert abs(counts[str(label), "test"] - max(fraction * size, 1)) <= 0.5 + 1e-9


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["", *"pqrstu"])), max_size=40),
    st.lists(st.lists(st.integers(0, 39), min_size=2, max_size=3), max_size=5),
    st.randoms(),
)
def test_groups_and_copies_stay_together_in_any_order(rows, links, random):
    photos = [Photo(str(n), label, group=group) for n, (label, group) in enumerate(rows)]
    copies = [[str(n) for n in link] for link in links if max(link) < len(photos)]
    photos += [Photo(f"alone {n}", "abc"[n % 3]) for n in range(9)]
    split = sides(assign(photos, str, copies, 0.2, 0.1, 0))
    assert len(split) == len(photos)
    assert set(split.values()) == {"train", "val", "test"}
    assert {p.label for p in photos if split[p.name] == "train"} == set("abc")
    folds = sides(assign_folds(photos, str, copies, 9, 0))
    assert len(set(folds.values())) == 9
    for names in [*copies, *([p.name for p in photos if p.group == g] for g in "pqrstu")]:
        assert len({(split[name], folds[name]) for name in names}) <= 1
    assert sides(assign_folds(random.sample(photos, len(photos)), str, copies, 9, 0)) == folds
    assert sides(assign(random.sample(photos, len(photos)), str, copies, 0.2, 0.1, 0)) == split


@given(st.integers(0, 99), st.integers(0, 30))
def test_earlier_splits_and_folds_stand_whatever_is_relabelled_or_added(seed, added):
    rng = np.random.default_rng(seed)
    old = [Photo(str(n), "abc"[n % 3], group=str(n // 2) * (n < 20)) for n in range(60)]
    new = [Photo(p.name, rng.choice([*"abc", *p.label * 9]), group=p.group) for p in old[5:]]
    new += [Photo(f"new {n}", "abd"[n % 3]) for n in range(added)]
    new += [Photo(f"mate {n}", "a", group=str(n)) for n in range(3, 10)]
    for deal in (
        lambda photos, seed, **kept: assign(photos, str, [], 0.2, 0.1, seed, **kept),
        lambda photos, seed, **kept: assign_folds(photos, str, [], 3, seed, **kept),
    ):
        before = sides(deal(old, seed))
        after = sides(deal(new, seed + 1, earlier=before))
        assert all(after[photo.name] == before[photo.name] for photo in old[5:])
        assert all(after[f"mate {n}"] == before[str(2 * n)] for n in range(3, 10))


def test_new_photos_fill_each_class_up_to_its_share():
    old = [Photo(f"{c}{n}", c) for c in "ab" for n in range(50)]
    new = [Photo(f"new {c}{n}", c) for c, k in (("a", 2), ("b", 25), ("c", 10)) for n in range(k)]
    after = assign(old + new, str, [], 0.2, 0, 0, earlier=sides(assign(old, str, [], 0.2, 0, 0)))
    tested = collections.Counter(p.label for p in after if p.split == "test")
    assert tested == {"a": 10, "b": 15, "c": 2}


def test_earlier_splits_give_way_to_a_new_group_and_to_the_datas_own_split():
    photos = [Photo(str(n), "x", group="plot" * (n < 2)) for n in range(10)]
    earlier = {str(n): "test" if n in (1, 2) else "train" for n in range(10)}
    after = sides(assign(photos, str, [], 0.2, 0, 0, earlier=earlier))
    assert (after["0"], after["2"]) == (after["1"], "test")
    own = [Photo(str(n), "x", "test" if n == 9 else "train") for n in range(10)]
    assert assign(own, str, [], 0.2, 0, 0, earlier=earlier) == own


def test_the_split_is_fixed_by_the_seed_for_good():
    photos = [Photo(str(n), "x") for n in range(20)]
    held = [
        [p.name for p in assign(photos, str, [], 0.2, 0, seed) if p.split == "test"]
        for seed in (0, 1)
    ]
    assert held == [["8", "9", "12", "17"], ["6", "8", "11", "16"]]


@pytest.mark.parametrize(
    "given_splits, wanted",
    [(["val"], ["test"]), (["test"], ["test"]), (["val", "test"], ["val", "test"])],
)
def test_the_datas_own_splits_stay(given_splits, wanted):
    photos = [Photo(str(n), "x", "train") for n in range(10)] + [
        Photo(s, "x", s) for s in given_splits
    ]
    split = sides(assign(photos, str, [["0", given_splits[0]]], 0.5, 0.2, 0))
    assert [split[name] for name in given_splits] == wanted
    carved = collections.Counter(split[str(n)] for n in range(10))
    assert carved == ({"train": 10} if "val" in wanted else {"train": 8, "val": 2})


def test_two_fields_give_one_each():
    photos = [Photo(str(n), "ab"[n % 2], group=str(n // 10)) for n in range(20)]
    assert collections.Counter(sides(assign(photos, str, [], 0.2, 0, 0)).values()) == {
        "train": 10,
        "test": 10,
    }
    assert assign(photos, str, [], 0.2, 0.1, 0) == assign(photos, str, [], 0.2, 0, 0)  # No val.


def fold_counts(labels, folds):
    """Each class's count in each fold."""
    tally = collections.Counter(zip(labels, folds, strict=True))
    return np.array([[tally[c, fold] for fold in sorted(set(folds))] for c in sorted(set(labels))])


def sklearn_counts(splitter, labels, groups=None):
    folds = np.zeros(len(labels), int)
    for number, (_, test) in enumerate(splitter.split(labels, labels, groups)):
        folds[test] = number
    return fold_counts(labels, folds)


@pytest.mark.filterwarnings("ignore:The least populated class")
@given(st.lists(st.integers(1, 30), max_size=6), st.integers(2, 7), st.integers(0, 9))
def test_folds_are_as_even_as_scikit_learns(sizes, count, seed):
    photos = [Photo(f"{c}/{n}", str(c)) for c, size in enumerate([7, *sizes]) for n in range(size)]
    labels = [photo.label for photo in photos]
    ours = fold_counts(labels, [p.split for p in assign_folds(photos, str, [], count, seed)])
    theirs = sklearn_counts(StratifiedKFold(count), labels)
    assert np.sort(ours).tolist() == np.sort(theirs).tolist()
    assert sorted(ours.sum(0)) == sorted(theirs.sum(0))


def test_folds_of_groups_are_about_as_even_as_scikit_learns():
    rng, unevenness = np.random.default_rng(0), []
    for _ in range(10):
        groups = rng.integers(40, size=300)
        labels = np.where(rng.random(300) < 0.7, groups % 4, rng.integers(4, size=300)).astype(str)
        photos = [Photo(str(n), labels[n], group=str(groups[n])) for n in range(300)]
        ours = fold_counts(labels, [p.split for p in assign_folds(photos, str, [], 5, 0)])
        theirs = sklearn_counts(StratifiedGroupKFold(5), labels, groups)
        unevenness.append([counts.std(1).mean() for counts in (ours, theirs)])
    ours, theirs = np.mean(unevenness, 0)
    assert ours <= 1.1 * theirs


def test_each_of_several_labels_is_spread_over_the_folds():
    has = np.random.default_rng(0).random((200, 4)) < [0.5, 0.3, 0.1, 0.03]
    photos = [Photo(str(n), "").with_labels(np.array([*"abcd"])[has[n]]) for n in range(200)]
    pairs = [(c, p.split) for p in assign_folds(photos, str, [], 5, 0) for c in p.classes]
    assert np.ptp(fold_counts(*zip(*pairs, strict=True)), axis=1).max() <= 2


def test_inherited_photos_are_in_no_fold_and_too_few_others_are_refused():
    photos = [Photo(str(n), "x") for n in range(5)]
    split = sides(assign_folds(photos, str, [["0", "1"]], 3, 0, {"0"}))
    assert split["0"] == split["1"] == "inherited" and len(set(split.values())) == 4
    assert split != sides(assign_folds(photos, str, [["0", "1"]], 3, 1, {"0"}))
    with pytest.raises(UserError, match="there are 3"):
        assign_folds(photos, str, [["0", "1"]], 4, 0, {"0"})


@given(st.integers(0, 99), st.sampled_from(["", "train", "val", "test"]))
def test_a_group_that_spans_sets_stays_on_one_side(seed, given_split):
    own = [Photo(f"a/{s}", "x", s, source="a") for s in ("train", "val", "test") if given_split]
    shared = [
        Photo(f"{source}/{n}", "x", given_split * (source == "a"), str(n), source=source)
        for source in "bac"
        for n in range(12)
    ]
    more = [Photo(f"b/more-{n}", "x", source="b") for n in range(12)]
    split = sides(assign(own + shared + more, str, [], 0.2, 0.2, seed))
    assert all(split[f"a/{n}"] == split[f"b/{n}"] == split[f"c/{n}"] for n in range(12))


def test_a_set_of_two_plots_tests_on_one_beside_another_set():
    lab = [Photo(f"lab/{n}", "ab"[n % 2], source="lab") for n in range(20)]
    field = [
        Photo(f"field/{n}", "ab"[n % 2], group=str(n // 10), source="field") for n in range(20)
    ]
    tested = [p.source for p in assign(lab + field, str, [], 0.2, 0, 0) if p.split == "test"]
    assert collections.Counter(tested) == {"lab": 4, "field": 10}
