"""Frozen backbones, whose features are cached."""

import shutil

import jax
import numpy as np
import pytest
from scipy.spatial import distance

import cdnet
from cdnet import model_folder
from cdnet.data import augment, dataset, sources
from cdnet.data.photos.packs import Packs
from cdnet.inference import features
from cdnet.main import main
from cdnet.models.network import Network
from cdnet.models.numerics import Numerics
from cdnet.runtime import paths
from tests.helpers import (
    PLAIN,
    assert_same_run,
    make_network,
    read_csv,
    train_words,
    weights,
)

HEAD = {"model.p_fsa": True, "model.b_fsa": True, "model.ssr": True}
TRAIN, HELD_OUT = 59, 8 + 16


@pytest.fixture(scope="module")
def earlier(leaves, tmp_path_factory):
    """A model whose backbone the tests freeze."""
    run = tmp_path_factory.mktemp("earlier")
    assert main(train_words(leaves, run, HEAD)) == 0
    return run


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """The records of the features stored so far, in an empty cache."""
    monkeypatch.setenv("CDNET_CACHE", str(tmp_path / "cache"))
    records, add = [], Packs.add

    def spy(packs, arrays, new):
        records.extend(new if packs.dtype == np.float32 else [])
        add(packs, arrays, new)

    monkeypatch.setattr(Packs, "add", spy)
    return records


def frozen(earlier, **train):
    return (
        HEAD
        | {"model.start_from": earlier, "train.freeze_backbone": True}
        | {f"train.{k}": v for k, v in train.items()}
    )


def test_views_are_the_photo_and_fixed_draws(leaves, earlier, computed):
    model, data = (
        model_folder.load(paths.as_path(earlier)),
        dataset.survey(sources.read(str(leaves)), 32),
    )
    network = model.network.clone(cut=len(model.architecture.backbone.stages))
    variables, _ = network.split(model.variables)

    def read(names, number):
        views = [(name, number) if number else name for name in names]
        rows = features.build(
            network, variables, data.cache, views, augment.Augmentation(0.7, 0.1, 20, True)
        )
        return rows.read(views)

    names = [photo.name for photo in data.photos[:19]]
    wanted = network.features(variables, network.normalise(data.cache.read(names)))
    np.testing.assert_allclose(read(names, 0), wanted, atol=1e-4)
    first, second = read(names, 1), read(names, 2)
    for one, other in ((first, wanted), (first, second)):
        assert (np.abs(one - other).max((1, 2, 3)) > 1e-2).all()
    shutil.rmtree(paths.cache_folder() / "features")
    np.testing.assert_allclose(read(names[::-1], 1)[::-1], first, atol=1e-5)


def test_a_linear_head_pools_the_maps_that_another_head_cached(leaves, computed, monkeypatch):
    data = dataset.survey(sources.read(str(leaves)), 64)
    names = [photo.name for photo in data.photos[:5]]

    def read(head):
        network = make_network(2, size=64, backbone="small_cnn", head=head).clone(cut=5)
        variables, _ = network.split(network.new_variables(0))
        unchanged = augment.Augmentation(1, 0, 0, False)
        return features.build(network, variables, data.cache, names, unchanged).read(names)

    maps = read("mfa")
    monkeypatch.setattr(Network, "for_inference", lambda *_: pytest.fail("The backbone ran."))
    assert maps.shape[1] > 1
    np.testing.assert_allclose(read("linear"), maps.mean((1, 2), keepdims=True), atol=1e-5)


def test_features_are_computed_once_and_agree_with_the_saved_model(
    leaves, earlier, tmp_path, computed
):
    assert main(train_words(leaves, tmp_path / "a", frozen(earlier, keep="last"))) == 0
    assert len(computed) == TRAIN + HELD_OUT
    assert main(train_words(leaves, tmp_path / "b", frozen(earlier, views=2) | {"seed": 1})) == 0
    assert len(computed) == len(set(computed)) == 2 * TRAIN + HELD_OUT
    # Training saw val only as cached features. The saved model reads the files.
    val = [row for row in read_csv(tmp_path / "a" / "split.csv") if row["split"] == "val"]
    answers = cdnet.load(tmp_path / "a").predict((leaves / row["image"] for row in val), top=4)
    chances = [dict(answer.top)[row["label"]] for answer, row in zip(answers, val, strict=True)]
    from_features = float(read_csv(tmp_path / "a" / "history.csv")[-1]["val_loss"])
    assert -np.log(chances).mean() == pytest.approx(from_features, abs=1e-3)
    assert "The backbone was frozen" in (tmp_path / "a" / "report.html").read_text()
    # Test was scored from cached features too.
    test = [r for r in read_csv(tmp_path / "a" / "probabilities.csv") if r["split"] == "test"]
    answers = cdnet.load(tmp_path / "a").predict((leaves / row["image"] for row in test), top=4)
    assert len(test) == 16
    for answer, row in zip(answers, test, strict=True):
        for label, chance in answer.top:
            assert float(row[label]) == pytest.approx(chance, abs=1e-3)
    for name, before in weights(earlier).items():
        if name == "training/digests":
            continue
        learnt = name.startswith(("params/head", "params/classifier"))
        assert np.allclose(weights(tmp_path / "a")[name], before, 0, 1e-6) != learnt, name


def test_the_last_stages_of_a_convolutional_backbone_learn_on_cached_features(
    leaves, earlier, tmp_path, computed
):
    assert main(train_words(leaves, tmp_path, frozen(earlier, tuned_blocks=2))) == 0
    assert len(computed) == TRAIN + HELD_OUT
    for name, before in weights(earlier).items():
        if "/backbone/" in name:  # Batch statistics count too.
            learns = name.split("/")[2][-1] in "34"
            assert np.array_equal(weights(tmp_path)[name], before) != learns, name


def test_bfloat16_factors_change_features_by_far_less_than_photos_differ(leaves, computed):
    network = make_network(3, backbone="dinov2_small", **PLAIN).clone(cut=13)
    variables = network.split(network.new_variables(0))[0]
    variables = jax.tree.map(lambda leaf: leaf + (leaf.ndim == 1) * np.float32(0.1), variables)
    data = dataset.survey(sources.read(str(leaves)), 42)
    views = [photo.name for photo in data.photos[::11]]

    def read(short):
        each = network.clone(numerics=Numerics(forms="cpu", bfloat16_matmul=short))
        rows = features.build(
            each, variables, data.cache, views, augment.Augmentation(1, 0, 0, False)
        )
        return rows.read(views)[:, 0, 0]

    exact, short = read(False), read(True)
    rounding = np.linalg.norm(exact - short, axis=-1)
    assert 0 < rounding.min() <= rounding.max() < distance.pdist(exact).min() / 10


def test_a_frozen_run_resumes_exactly_and_only_on_the_same_backbone(
    leaves, earlier, tmp_path, capsys
):
    source = shutil.copytree(earlier, tmp_path / "source")
    for name, epochs in (("straight", 2), ("broken", 1), ("broken", 2)):
        assert (
            main(train_words(leaves, tmp_path / name, frozen(source, views=2, epochs=epochs))) == 0
        )
    assert_same_run(tmp_path / "broken", tmp_path / "straight")
    changed = model_folder.load(paths.as_path(source))
    changed.variables["params"]["backbone"]["norm0"]["bias"] = np.ones(16, np.float32)
    model_folder.save(changed, paths.as_path(source / "model"))
    assert main(train_words(leaves, tmp_path / "broken", frozen(source, views=2, epochs=3))) == 2
    assert "weights are not those" in capsys.readouterr().err
