"""A model of two kinds of lesion, whose masks outline no leaves, on synthetic leaves."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn import metrics as sklearn

import cdnet
from cdnet.main import main
from tests.helpers import LESIONS, read_metrics, train_words


def indices(data, number):
    return np.asarray(Image.open(data / f"val/SegmentationClass/{number}.png"))


def test_it_reports_a_count_and_a_share_of_the_photo(two_kinds, tmp_path):
    data, run = two_kinds
    test = read_metrics(run)["test"]
    assert not {"severity_ccc", "grade_accuracy", "leaf_iou"} & test.keys()
    assert test["share_ccc"] > 0.9 and min(test["dice_by_kind"].values()) > 0.7
    assert "severity" not in (run / "predictions.csv").read_text()

    files = [data / f"val/JPEGImages/{number}.png" for number in range(12)]
    rows = cdnet.predict(run, files, explain=tmp_path).rows()
    assert list(rows[0])[1:] == [
        *("lesion_count", "lesion_percent_of_photo", "status", "percent_blight", "percent_mildew")
    ]
    true = np.array([indices(data, number) for number in range(12)])
    found = np.array([Image.open(tmp_path / f"{file.name}.mask.png") for file in files])
    for row, mask in zip(rows, found, strict=True):
        assert row["percent_blight"] == pytest.approx(100 * (mask == 2).mean(), abs=0.3)
        assert row["lesion_percent_of_photo"] == pytest.approx(100 * (mask >= 2).mean(), abs=0.3)
    counts = [ndimage.label((mask > 0) & (mask < 255))[1] for mask in true]
    assert np.abs(np.subtract([row["lesion_count"] for row in rows], counts)).mean() < 0.7
    counted = true != 255
    assert not counted.all() and (found[~counted] >= 2).any()
    assert test["dice"] == pytest.approx(
        sklearn.f1_score(true[counted] > 0, found[counted] > 0), abs=1e-3
    )


def test_a_leaf_area_gives_true_severity(two_kinds, measurer, masked):
    model, file = cdnet.load(two_kinds[1]), masked / "val/images/0.png"
    mask = np.asarray(Image.open(masked / "val/masks/0.png"))
    (share,) = model.predict(file)
    assert share.severity_percent is None and share.lesion_percent_of_photo > 1
    true = share.lesion_percent_of_photo / mask.any(-1).mean()
    assert (
        model.predict(file, leaf_area="photo")[0].severity_percent == share.lesion_percent_of_photo
    )
    (answer,) = model.predict(file, leaf_area=measurer, per_leaf=True)
    assert answer.severity_percent == pytest.approx(true, rel=0.05) and len(answer.leaves) == 1
    pixels = np.asarray(Image.open(file))
    on_soil = np.where(mask.any(-1, keepdims=True), pixels, np.uint8([130, 100, 100]))
    clutter = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)
    answers = model.predict([on_soil, Image.fromarray(clutter).resize((96, 72))], leaf_area="plain")
    assert answers[0].severity_percent == pytest.approx(true, rel=0.15)
    assert answers[1].status == "no_leaf"


def test_options_that_cannot_work_are_refused(two_kinds, measurer, classifier, masked):
    run, file = two_kinds[1], masked / "val/images/0.png"
    for model, options, message in [
        (run, {"per_leaf": True}, "needs --leaf-area"),
        (run, {"leaf_area": run}, "outline no leaves"),
        (run, {"leaf_area": classifier}, "must be a lesion model"),
        (run, {"leaf_area": "plane"}, "photo, plain or"),
        (measurer, {"leaf_area": "plain"}, "finds the leaves itself"),
    ]:
        with pytest.raises(cdnet.UserError, match=message):
            cdnet.predict(model, file, **options)


def test_each_kind_of_model_is_scored_on_the_others_masks(two_kinds, measurer, masked):
    data, run = two_kinds
    assert cdnet.evaluate(run, masked).metrics["test"]["dice"] > 0.7
    figures = cdnet.evaluate(measurer, data).metrics["test"]
    assert figures["dice"] > 0.7 and figures["severity_ccc"] is None


def test_a_background_that_never_occurs_does_not_make_severity(masked, tmp_path, capfd):
    data = shutil.copytree(masked, tmp_path / "data")
    for file in data.glob("*/masks/*"):
        Image.open(file).getchannel("R").save(file)
    settings = LESIONS | {"data.mask_colours": ["blue", "black", "white"]}
    assert main(train_words(data, tmp_path / "run", settings, "lesions")) == 2
    assert "seem to mark lesions alone" in capfd.readouterr().err
