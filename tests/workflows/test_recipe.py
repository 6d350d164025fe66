import dataclasses
import json
import math
import types

import numpy as np
import pytest

import cdnet
from cdnet import config, recipes
from cdnet.inference import features
from cdnet.main import main
from cdnet.models import pretrained
from cdnet.models.heads.mfa import MODULE_KEYS
from cdnet.runtime import paths
from cdnet.sweeps import Sweep
from cdnet.workflows import prepare, run_folder, run_recipe, sweep
from tests.helpers import SMALL, as_format_1, read_csv, read_metrics, train_words, write_photos

MOBILENET = "timm/mobilenetv4_conv_small.e2400_r224_in1k"


def chosen(photos, overrides=None, earlier=None, base="custom"):
    settings = config.load(base, overrides or {})
    changes = recipes.choose(config.flatten(settings), photos, earlier or {})
    return run_recipe.apply(settings, changes) if changes else None


@pytest.mark.parametrize(
    "photos, backbone, head, epochs, reason",
    [
        (24, "dinov2_base", "attention", 100, "up to 4,000 photos"),
        (150, "dinov2_base", "attention", 21, "up to 4,000 photos"),
        (4000, "dinov2_base", "attention", 8, "up to 4,000 photos"),
        (4001, "dinov2_small", "attention", 8, "more than 4,000 and up to 12,000 photos"),
        (12001, MOBILENET, "linear", 4, "more than 12,000 photos"),
    ],
)
def test_the_number_of_photos_chooses(photos, backbone, head, epochs, reason):
    found = chosen(photos)
    assert (found.model.backbone, found.model.head, found.train.epochs) == (backbone, head, epochs)
    assert run_recipe.describe(found).endswith(f"chosen for {reason}")


@pytest.mark.parametrize(
    "overrides",
    [
        {"train.epochs": 20, "train.batch_size": 16},  # These are the values of `custom` itself.
        {"train.epochs": 1},
        {"train.warmup_epochs": 10.0},
        {"train.learning_rate": 0.5, "train.keep": "best"},
        {"model.backbone": "dinov2_base"},
        {"model.backbone": "dinov2_large"},
        {"model.backbone": MOBILENET},
        {"model.head": "attention"},
    ],
)
@pytest.mark.parametrize("photos", [100, 50_000])
def test_what_the_user_gives_stands(overrides, photos):
    found = chosen(photos, overrides)
    assert {name: found[name] for name in overrides} == overrides
    assert run_recipe.describe(found).endswith("with your own " + ", ".join(sorted(overrides)))


@pytest.mark.parametrize(
    "photos, backbone, head, blocks, epochs",
    [
        (160, "dinov2_large", "linear", 2, 10),
        (4000, "dinov2_large", "linear", 2, 3),
        (4001, "dinov2_base", "attention", 0, 8),
        (12001, "timm/efficientnet_b0.ra_in1k", "linear", 11, 8),
    ],
)
def test_the_larger_config_has_its_own_recipes(photos, backbone, head, blocks, epochs):
    found = chosen(photos, base="custom_large")
    assert (found.model.backbone, found.model.head) == (backbone, head)
    assert (found.train.tuned_blocks, found.train.epochs) == (blocks, epochs)
    assert run_recipe.describe(found).endswith(",000 photos")


def test_the_larger_configs_runs_resume_and_the_two_configs_do_not_mix(tmp_path):
    def check(stored, name):
        run = {"config": stored, "versions": {"cdnet": ""}, "precision": "float32"}
        (tmp_path / "config.json").write_text(json.dumps(run | {"devices": {"kind": "cpu"}}))
        return run_folder.check_settings(paths.as_path(tmp_path), config.load(name, {}))

    (tmp_path / "model").mkdir()
    released = config.load("custom", {}).to_dict()  # These are the values of version 0.1.0.
    released["model"]["backbone"] = "dinov2_large"
    released["train"] |= {"tuned_blocks": 2, "backbone_rate": 0.1, "epochs": 3}
    released["train"] |= {"warmup_epochs": 0.3, "weight_decay": 0.05}
    for key in ("choose_recipe", "recipes", "given"):
        del released["train"][key]
    assert check(released, "custom_large")
    for name, other in (("custom", "custom_large"), ("custom_large", "custom")):
        stored = chosen(50_000, base=name).to_dict()
        assert check(stored, name)
        with pytest.raises(cdnet.UserError, match="other settings"):
            check(stored, other)


def test_what_a_config_file_changes_stands():
    derived = config.load("custom", {})
    derived.train.epochs = 3
    assert chosen(100, base=derived).train.epochs == 3


def test_local_weights_fix_the_backbone_and_patience_keeps_the_best_epoch():
    found = chosen(50_000, {"model.weights": "base.safetensors", "train.patience": 2})
    assert (found.model.backbone, found.train.keep) == ("dinov2_base", "best")


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.backbone": "densenet121"},
        {"model.head": "mfa"},
        {"model.head": "linear"},
        {"train.tuned_blocks": 12},
        {"model.ssr": True},
        {"train.tuned_blocks": 2},
        {"train.freeze_backbone": False},
    ],
)
@pytest.mark.parametrize("photos", [100, 50_000])
def test_another_network_gets_no_recipe(overrides, photos):
    assert chosen(photos, overrides) is None


def test_a_run_that_starts_from_a_model_takes_its_network():
    def after(backbone, head):
        return chosen(
            30, {"model.start_from": "run"}, {"model.backbone": backbone, "model.head": head}
        )

    assert after(MOBILENET, "linear").train.optimizer == "muon"
    assert after("dinov2_small", "attention").model.backbone == "dinov2_small"
    assert after("dinov2_base", "linear") is None


def test_a_run_resumes_with_its_own_recipe_but_not_with_what_was_given_to_it():
    def resumed(stored):
        return run_recipe.resume(config.load("custom", {}), {"config": stored.to_dict()})

    assert resumed(began := chosen(50_000)) == began
    same = config.load("custom", {"model.backbone": MOBILENET})
    assert run_recipe.resume(same, {"config": began.to_dict()}) == began
    assert resumed(chosen(100, {"train.learning_rate": 0.5})).train.learning_rate == 1e-3


def test_rows_with_different_networks_share_all_other_settings(tmp_path):
    def choose_recipe(*rows):
        trials = sweep.plan("custom", {}, Sweep(dict(zip("ab", rows, strict=True))), 1, tmp_path)
        return {trial.config.train.choose_recipe for trial in trials}

    assert choose_recipe({}, {"model.backbone": "densenet121"}) == {False}
    assert choose_recipe({}, {"data": {"exclude": ["rust"]}}) == {False}
    assert choose_recipe({}, {"train.class_balance": 0.5}) == {True}


def needs(backbone):
    try:
        pretrained.find(backbone)
    except cdnet.UserError:
        pytest.skip("the weights cannot be downloaded here")


def heads_in(folder):
    files = folder.rglob("config.json")
    return [json.loads(file.read_text())["config"]["model"]["head"] for file in files]


def only(monkeypatch, backbone):
    """Makes this backbone the choice for any number of photos."""
    limit(monkeypatch, {backbone: math.inf})


def limit(monkeypatch, most_photos):
    family = dataclasses.replace(recipes.USUAL, most_photos=most_photos)
    monkeypatch.setitem(recipes.FAMILIES, "usual", family)


@pytest.mark.slow
@pytest.mark.parametrize("backbone, size", [("dinov2_small", 70), (MOBILENET, 64)])
def test_a_run_states_its_recipe_and_keeps_it(
    backbone, size, leaves, tmp_path, monkeypatch, capsys
):
    needs(backbone)
    run = tmp_path / "run"
    words = train_words(leaves, run, {"data.image_size": size, "train.epochs": 20}, "custom")
    with monkeypatch.context() as patch:
        only(patch, backbone)
        assert main(words) == 0
    assert f"({backbone}) for" in capsys.readouterr().err
    assert f"({backbone}) for" in (run / "report.html").read_text()
    rows, before = read_csv(run / "predictions.csv"), (run / "model/model.safetensors").read_bytes()
    assert np.mean([row["label"] == row["prediction"] for row in rows]) > 0.7
    # The saved model, on pixels, agrees with the scores from the cached features.
    answers = cdnet.load(run).predict([leaves / row["image"] for row in rows])
    assert [answer.confidence for answer in answers] == pytest.approx(
        [float(row["confidence"]) for row in rows], abs=0.02
    )
    (run / "metrics.json").unlink()
    assert main(words) == 0  # A new run would now get another backbone.
    assert (run / "model/model.safetensors").read_bytes() == before
    assert main([*words, "--config.model.backbone=dinov2_base"]) == 2
    assert "model.backbone" in capsys.readouterr().err


@pytest.mark.slow
def test_folds_and_sweeps_of_a_chosen_recipe_resume(leaves, tmp_path, monkeypatch):
    needs("dinov2_small")
    only(monkeypatch, "dinov2_small")
    settings, rows = {"data.image_size": 42, "data.folds": 2}, {"plain": {"train.epochs": 2}}
    for _ in range(2):
        table = cdnet.sweep("custom", leaves, tmp_path, settings=settings, rows=rows, seeds=1)
        assert "%" in str(table)
        for file in sorted(tmp_path.rglob("metrics.json"))[1:]:  # All but the first fold's.
            file.unlink()
    assert heads_in(tmp_path) == ["attention"] * 3


@pytest.mark.slow
def test_a_sweep_of_linear_probes_from_format_1_stays_one(leaves, tmp_path):
    needs("dinov2_small")
    settings = {"model.backbone": "dinov2_small", "data.image_size": 42, "train.epochs": 2}
    rows = {"plain": {"model.dropout": 0.0}}
    before = settings | {"train.choose_recipe": False}
    cdnet.sweep("custom", leaves, tmp_path, settings=before, rows=rows, seeds=1)
    (as_format_1(tmp_path / "1-plain" / "seed-0") / "metrics.json").unlink()
    cdnet.sweep("custom", leaves, tmp_path, settings=settings, rows=rows, seeds=2)
    assert heads_in(tmp_path) == ["linear"] * 2
    assert read_metrics(tmp_path / "1-plain" / "seed-0")["resumed_from_step"] == 8


def test_the_datas_own_test_photos_do_not_count(tmp_path, monkeypatch):
    names = [
        f"{s}/{c}/{n}.png" for s, k in (("train", 3), ("test", 9)) for c in "ab" for n in range(k)
    ]
    limit(monkeypatch, {"dinov2_small": 6, MOBILENET: math.inf})
    for folds in (0, 2):
        settings = {"data.path": write_photos(tmp_path, names), "data.folds": folds}
        _, data = prepare.load_data(settings := config.load("custom", settings))
        assert run_recipe.choose(settings, data).model.backbone == "dinov2_small"


def test_features_that_would_fill_the_disk_are_refused(classifier, leaves, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "NOTABLE_BYTES", 0)
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=10))
    monkeypatch.setenv("CDNET_CACHE", str(tmp_path / "cache"))
    settings = SMALL | dict.fromkeys(MODULE_KEYS, True) | {"train.freeze_backbone": True}
    with pytest.raises(cdnet.UserError, match="set CDNET_CACHE to a folder on a larger disk"):
        cdnet.train(
            "quickstart",
            leaves,
            tmp_path / "run",
            settings=settings | {"model.start_from": classifier},
        )


@pytest.mark.parametrize(
    "photos, overrides, backbone, window",
    [
        (100, {}, "dinov2_small", 0.5),
        (201, {}, "mobilenetv2", 0.375),
        (100, {"data.image_size": 1024}, "mobilenetv2", 0.375),
        (100, {"model.pretrained": False}, "mobilenetv2", 0.375),
        (900, {"model.backbone": "dinov2_base", "train.freeze_backbone": True}, "dinov2_base", 0.5),
    ],
)
def test_the_lesion_recipes(photos, overrides, backbone, window):
    found = chosen(photos, overrides, base="lesions")
    assert (found.model.backbone, found.augment.window) == (backbone, window)
    assert found.train.freeze_backbone == backbone.startswith("dinov2")


def test_a_frozen_decoder_refuses_augmentation_that_it_would_ignore():
    with pytest.raises(cdnet.UserError, match=r"augment\.zoom would not be used"):
        chosen(100, {"model.backbone": "dinov2_small", "augment.zoom": 0.5}, base="lesions")


@pytest.mark.parametrize(
    "name, backbone", [("coffee_masks/val", "mobilenetv2"), ("field_lesions", "dinov2_small")]
)
def test_backgrounds_choose_the_lesion_recipe(real_data, name, backbone):
    settings = config.load("lesions", {"data.path": real_data / name})
    assert run_recipe.choose(settings, prepare.load_data(settings)[1]).model.backbone == backbone


def test_a_lesion_run_of_version_0_1_0_keeps_its_settings():
    """That version's config had these values, and chose no recipe."""
    then = {
        "train.epochs": 32,
        "train.keep": "best",
        "augment.window": 0.5,
        "train.backbone_rate": 0.3,
    }
    stored = {"config": config.load("lesions", {"train.choose_recipe": False}).to_dict()}
    del stored["config"]["train"]["choose_recipe"], stored["config"]["train"]["recipes"]
    resumed = run_recipe.resume(config.load("lesions", {}), stored)
    assert {name: resumed[name] for name in then} == then and not resumed.train.choose_recipe
