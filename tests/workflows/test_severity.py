"""Grades from labels, masks from attention, and measured severity, on synthetic leaves."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics as sklearn

import cdnet
from cdnet.main import main
from tests.helpers import (
    LESIONS,
    assert_same_run,
    read_csv,
    read_metrics,
    train_words,
    weights,
    write_masked,
)


def lesions_in(file):
    return np.asarray(Image.open(file).convert("RGB"))[..., 0].ravel() == 255


def dice_of_files(data, pictures):
    names = sorted(file.relative_to(data / "images") for file in (data / "images").rglob("*.png"))
    drawn = np.concatenate([lesions_in(data / "masks" / name) for name in names])
    found = np.concatenate([lesions_in(pictures / f"{name}.mask.png") for name in names])
    return sklearn.f1_score(drawn, found)


def test_the_lesion_model_learns_and_predict_gives_what_was_scored(masked, measurer, tmp_path):
    test, table = read_metrics(measurer)["test"], tmp_path / "table.csv"
    assert test["count"] == 12 and test["dice"] > 0.8 and test["severity_ccc"] > 0.9
    words = [str(measurer), str(masked / "val"), f"--out={table}"]
    assert main(["predict", *words, f"--explain={tmp_path}"]) == 0
    assert dice_of_files(masked / "val", tmp_path) == pytest.approx(test["dice"], abs=1e-3)
    assert Image.open(tmp_path / "0.png.overlay.jpg").size == (96, 72)
    rows = read_csv(table)
    assert list(rows[0]) == ["image", "severity_percent", "grade", "status", "leaf_count"]
    errors = []
    for row in rows:
        mask = np.asarray(Image.open(row["image"].replace("images", "masks")))
        percent = float(row["severity_percent"])
        errors.append(abs(percent / 100 - (mask[..., 0] > 0).sum() / mask.any(-1).sum()))
        grade = sum(percent >= edge for edge in (0.5, 5, 15))
        assert row["grade"] == ("healthy", "mild", "medium", "severe")[grade]
    assert np.mean(errors) == pytest.approx(test["severity_mae"], abs=2e-4)

    assert main(["eval", str(measurer), str(masked), f"--out={tmp_path / 'eval'}"]) == 0
    assert read_metrics(tmp_path / "eval")["test"]["dice"] == pytest.approx(test["dice"], abs=1e-3)


def test_a_photo_with_no_leaf_has_no_severity(measurer):
    frames = [Image.new("RGB", (80, 50), colour) for colour in ("white", "black", (92, 80, 66))]
    answers = cdnet.load(measurer).predict(frames)
    assert {(a.status, a.severity_percent, a.grade) for a in answers} == {("no_leaf", None, None)}


def test_new_edges_need_no_training(masked, measurer, tmp_path):
    run = shutil.copytree(measurer, tmp_path / "run")
    edges = {"severity.mild": 90, "severity.medium": 95, "severity.severe": 99}
    assert main(train_words(masked, run, LESIONS | edges, "lesions")) == 0
    assert {row["grade"] for row in read_csv(run / "predictions.csv")} == {"healthy"}
    assert read_csv(run / "history.csv") == read_csv(measurer / "history.csv")


@pytest.mark.slow
def test_a_lesion_run_resumes_exactly(masked, tmp_path):
    short = LESIONS | {"train.schedule": "constant", "data.image_size": 32}
    for name, epochs in (("straight", 2), ("broken", 1), ("broken", 2)):
        settings = short | {"train.epochs": epochs}
        assert main(train_words(masked, tmp_path / name, settings, "lesions")) == 0
    assert_same_run(tmp_path / "broken", tmp_path / "straight")


@pytest.mark.slow
def test_masks_from_attention_and_a_guide_that_stays_frozen(tmp_path):
    data = write_masked(tmp_path / "data", {"train": 40, "test": 8}, by_class=True)
    settings = {
        "data.name": "",
        "data.include": "",
        "data.image_size": 32,
        "model.backbone": "small_cnn",
        "model.pretrained": False,
        "train.batch_size": 8,
        "train.epochs": 5,
        "train.weight_decay": 0.5,
    }
    run, pictures = tmp_path / "run", tmp_path / "pictures"
    assert main(train_words(data, run, settings, "plantvillage_small")) == 0
    assert main(["predict", str(run), str(data / "test/images"), f"--explain={pictures}"]) == 0
    scored = read_metrics(run)["test"]["attention_masks"]
    assert scored["dice"] == pytest.approx(dice_of_files(data / "test", pictures), abs=1e-3)
    stored = json.loads((run / "model/model.json").read_text())
    assert stored["attention_mask"]["fitted_dice"] == pytest.approx(
        read_metrics(run)["val"]["attention_masks"]["dice"], abs=0.01
    )
    stored["attention_mask"]["fitted_dice"] = 0.29
    (run / "model/model.json").write_text(json.dumps(stored))
    assert (
        "mask"
        not in cdnet.load(run).predict(data / "test/images/blight/0.png", explain=True)[0].pictures
    )
    assert Image.open(pictures / "blight/0.png.panels.jpg").width == 6 * 260 - 4
    first = cdnet.load(run).model.network.new_variables(0)["params"]["backbone"]["conv0"]["kernel"]
    np.testing.assert_array_equal(weights(run)["params/backbone/conv0/kernel"], first)
    assert not weights(run)["batch_stats/backbone/norm0/mean"].any()


def test_grades_are_learnt_from_a_severity_column(leaves, tmp_path):
    data, lines = shutil.copytree(leaves, tmp_path / "data"), ["image,label,severity"]
    for number, file in enumerate(sorted(data.glob("*/*"))):
        grade = ("low", "high", "medium")[number % 3]  # Drawn as the photo's brightness.
        factor = {"low": 0.25, "medium": 1, "high": 2.5}[grade]
        Image.open(file).point(lambda value, factor=factor: min(value * factor, 255)).save(file)
        lines.append(f"{file.relative_to(data)},{file.parent.name},{grade * bool(number % 10)}")
    (data / "labels.csv").write_text("\n".join(lines))
    assert (
        main(
            train_words(
                data / "labels.csv", tmp_path / "run", {"train.epochs": 12, "train.keep": "last"}
            )
        )
        == 0
    )
    figures = read_metrics(tmp_path / "run")["test"]["grades"]
    rows = [row for row in read_csv(tmp_path / "run" / "predictions.csv") if row["severity"]]
    given, found = ([row[column] for row in rows] for column in ("severity", "grade"))
    assert figures["accuracy"] == sklearn.accuracy_score(given, found) > 0.8
    assert figures["kappa"] == pytest.approx(
        sklearn.cohen_kappa_score(
            given, found, labels=["low", "medium", "high"], weights="quadratic"
        )
    )
    assert cdnet.load(tmp_path / "run").predict(data / rows[0]["image"])[0].grade == found[0]


@pytest.mark.slow
def test_a_decoder_on_cached_features_predicts_what_it_scored(masked, tmp_path):
    settings = {"model.backbone": "dinov2_small", "data.image_size": 64, "train.epochs": 30}
    settings["augment.window"] = 1.0  # At this size, half would be only two cells.
    run = cdnet.train(
        "lesions", masked, tmp_path, settings=settings | {"train.learning_rate": 0.01}
    )
    rows = read_csv(tmp_path / "predictions.csv")
    answers = run.model.predict(masked / row["image"] for row in rows)
    assert run.metrics["test"]["dice"] > 0.7
    assert [answer.status for answer in answers] == [row["status"] for row in rows]
    assert [answer.severity_percent for answer in answers] == pytest.approx(
        [float(row["severity_percent"]) for row in rows], abs=0.2
    )
