import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import cdnet
from cdnet.data.masks import LEAF, LESION
from tests.helpers import MASK_COLOURS, as_format_1, leaf, read_csv, read_metrics


def copy(run, folder, change=lambda name, rows: rows):
    """A run whose split and predictions are changed, as if it had other data."""
    shutil.copytree(run, folder)
    for name in ("split.csv", "predictions.csv"):
        rows = change(name, read_csv(folder / name))
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return folder


def test_runs_are_paired_on_the_photos_whose_bytes_and_labels_agree(classifier, tmp_path):
    tested = read_csv(classifier / "predictions.csv")
    other_files, relabelled = {row["image"] for row in tested[:3]}, tested[3]["image"]
    right = {row["image"] for row in tested[::2]}

    def change(name, rows):
        for number, row in enumerate(rows):
            row |= (
                {"digest": str(number)} if "digest" in row and row["image"] in other_files else {}
            )
            row |= {"label": "other"} if row["image"] == relabelled else {}
            if "prediction" in row:
                row["prediction"] = row["label"] if row["image"] in right else "x"
            row["image"] = row["image"][::-1]
        return rows[::-1]

    table = cdnet.compare(
        classifier, copy(classifier, tmp_path / "b", change), out=tmp_path / "out"
    )
    before = [float(row["label"] == row["prediction"]) for row in tested[4:]]
    after = [float(row["image"] in right) for row in tested[4:]]
    row, wanted = table.rows[1], stats.ttest_rel(after, before).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(tuple(wanted))
    assert (row["test_photos"], row["common_photos"]) == (len(tested), len(before))
    assert f"have {len(before)} in common" in str(table) and "mask of 1 test" in str(table)
    first, second = read_csv(tmp_path / "out/tables/results.csv")
    assert second["In common"] == str(len(before)) and first["Difference, low"] == ""
    assert float(second["Difference, low"]) == row["difference_low"]
    assert float(second["Accuracy, high"]) == row["accuracy_high"]
    assert "one run cannot show the luck of training" in table.report
    for name in ("report.html", "tables/results.tex", "tables/classes.csv", "tables/details.tex"):
        assert "(no pretraining)" in (tmp_path / "out" / name).read_text()
    assert str(table).count("(no pretraining)") == 2
    assert read_csv(tmp_path / "out/results.csv")[0]["pretrained"] == "False"


def test_runs_with_no_common_photo_have_no_difference(classifier, tmp_path):
    def change(name, rows):
        return [row | {"digest": row["digest"][::-1]} if "digest" in row else row for row in rows]

    table = cdnet.compare(classifier, copy(classifier, tmp_path / "b", change))
    assert table.rows[1]["difference"] is None and "no test photo in common" in str(table)


def test_a_run_of_format_1_is_paired_by_its_fingerprint_alone(classifier, tmp_path):
    same, other = (as_format_1(copy(classifier, tmp_path / name)) for name in "ab")
    described = json.loads((other / "config.json").read_text())
    described["data"]["fingerprint"] = "another"
    del described["config"]["data"]["folds"]
    (other / "config.json").write_text(json.dumps(described))
    table = cdnet.compare(classifier, same, other)
    assert [row["difference"] for row in table.rows] == [None, 0, None]
    assert "has no split.csv" in str(table)


def test_lesion_runs_are_paired_by_each_leafs_dice(measurer, classifier, tmp_path):
    def change(name, rows):
        return [row | {"dice": float(row["dice"]) / 2} if "dice" in row else row for row in rows]

    first, second = cdnet.compare(measurer, copy(measurer, tmp_path / "b", change)).rows
    test = read_metrics(measurer)["test"]
    assert first["mean_dice_low"] < first["mean_dice"] == test["mean_dice"]
    assert first["severity_ccc"] == test["severity_ccc"]
    assert second["common_photos"] == test["count_with_lesions"] < test["count"]
    assert second["difference"] == pytest.approx(-test["mean_dice"] / 2, abs=1e-4)
    with pytest.raises(cdnet.UserError, match="cannot share a table"):
        cdnet.compare(measurer, classifier)


def test_a_lesion_too_small_for_two_decimals_is_paired_as_it_counts_in_the_mean(measurer, tmp_path):
    mask = np.full((300, 400, 3), MASK_COLOURS[LEAF])
    mask[0, 0] = MASK_COLOURS[LESION]
    for kind, picture in (("images", leaf(0)), ("masks", Image.fromarray(mask))):
        (tmp_path / kind).mkdir()
        picture.resize((400, 300)).save(tmp_path / kind / "leaf.png")
    scored = cdnet.evaluate(measurer, tmp_path)
    assert scored.metrics["test"]["count_with_lesions"] == 1
    assert cdnet.open_run(measurer).task.photo_score(scored.predictions[0])
