"""A field trial's tables: a row for each leaf, a manifest's columns, and each plot's summary."""

import csv
import io

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import cdnet
from cdnet.main import main
from tests.helpers import read_csv, sheet, write_photos


def test_each_leaf_of_a_sheet_gets_the_figure_that_it_has_alone(measurer, masked, tmp_path):
    files = [masked / f"val/images/{number}.png" for number in range(6)]
    alone = [answer.severity_percent for answer in cdnet.load(measurer).predict(files)]
    sheet(files).save(photo := tmp_path / "sheet.png")
    words = ["predict", str(measurer), str(photo), f"--out={tmp_path / 'leaves.csv'}"]
    assert main([*words, "--per-leaf", f"--explain={tmp_path / 'numbered'}"]) == 0
    rows = read_csv(tmp_path / "leaves.csv")
    assert [row["leaf"] for row in rows] == list("123456")
    assert [float(row["severity_percent"]) for row in rows] == pytest.approx(alone, abs=1.5)
    for row, file in zip(rows, files, strict=True):
        true = np.asarray(Image.open(str(file).replace("images", "masks")))
        assert int(row["leaf_pixels"]) == pytest.approx(true.any(-1).sum(), rel=0.08)
    assert (rows[2]["grade"], rows[2]["lesion_count"]) == ("healthy", "0")

    assert main([*words, f"--explain={tmp_path / 'plain'}"]) == 0
    (pooled,) = read_csv(tmp_path / "leaves.csv")
    areas = [int(row["leaf_pixels"]) for row in rows]
    assert pooled["leaf_count"] == "6"
    assert float(pooled["severity_percent"]) == pytest.approx(
        np.average(alone, weights=areas), abs=1
    )
    numbered, plain = (
        Image.open(tmp_path / n / "sheet.png.overlay.jpg") for n in ("numbered", "plain")
    )
    assert numbered.size == plain.size == (288, 144) and numbered.tobytes() != plain.tobytes()


def test_only_small_leaves_are_enlarged_and_eval_does_the_same(measurer, masked, tmp_path):
    files, model = sorted((masked / "val/images").iterdir())[:6], cdnet.load(measurer)
    photos = [Image.open(files[0]).resize((960, 720)), sheet(files)]
    assert [answer.zoom for answer in model.predict(photos)] == [None, 3]
    assert [answer.zoom for answer in model.predict(photos, zoom=1)] == [None, None]
    for kind in ("images", "masks"):
        (tmp_path / kind).mkdir()
        sheet([masked / "val" / kind / file.name for file in files]).save(tmp_path / kind / "a.png")
    (row,) = cdnet.evaluate(model, tmp_path).predictions
    assert row["severity_percent"] == model.predict(photos[1])[0].severity_percent
    assert row["dice"] > 0.8


@pytest.fixture
def trial(masked, tmp_path):
    lines = ["Plot;file;grade;note"]
    lines += [f"{'AB'[n // 6]};{masked}/val/images/{n}.png;{n};=1+{n}" for n in range(12)]
    lines += ["B;lost.png;;", "C;blank.png;;", lines[1]]
    Image.new("RGB", (96, 72), "white").save(tmp_path / "blank.png")
    (tmp_path / "trial.csv").write_text("\n".join(lines))
    return tmp_path / "trial.csv"


def test_a_manifest_keeps_its_columns_and_each_plot_is_summarised(measurer, trial, tmp_path):
    words = [str(measurer), str(trial), f"--out={tmp_path / 'out.csv'}", "--min-confidence=0"]
    assert main(["predict", *words, "--by=plot"]) == 0
    rows, summary = read_csv(tmp_path / "out.csv"), read_csv(tmp_path / "out.summary.csv")
    assert list(rows[0])[:6] == ["Plot", "file", "given_grade", "note", "image", "severity_percent"]
    assert len(rows) == 15 and rows[0] == rows[-1] and rows[3]["note"] == "'=1+3"
    assert [(r["plot"], r["photos"], r["unreadable"], r["no_leaf"]) for r in summary] == [
        ("A", "6", "0", "0"),
        ("B", "7", "1", "0"),
        ("C", "1", "0", "1"),
    ]
    assert summary[2]["mean_severity_percent"] == summary[2]["incidence_percent"] == ""
    for plot in summary[:2]:
        own = [row for row in rows[:-1] if (row["Plot"], row["status"]) == (plot["plot"], "ok")]
        figures = [float(row["severity_percent"]) for row in own]
        mean = np.mean(figures), *stats.ttest_1samp(figures, 0).confidence_interval()
        test = stats.binomtest(sum(figure >= 0.5 for figure in figures), len(figures))
        incidence = 100 * np.array([test.statistic, *test.proportion_ci(method="wilson")])
        for name, wanted in (("mean_severity", np.clip(mean, 0, 100)), ("incidence", incidence)):
            found = [float(plot[f"{name}_percent{end}"]) for end in ("", "_low", "_high")]
            assert found == pytest.approx(wanted, abs=0.006)
        assert int(plot["ok"]) == len(own) > 2
        assert int(plot["grade_healthy"]) == sum(row["grade"] == "healthy" for row in own)


def test_answers_that_are_not_ok_are_never_averaged(measurer, trial):
    first, *_ = cdnet.predict(measurer, trial, by="plot", per_leaf=True, min_confidence=1).summary()
    assert (first["leaves"], first["ok"], first["unsure"] + first["unfamiliar"]) == (6, 0, 6)
    assert first["mean_severity_percent"] is None and first["grade_healthy"] == 0


def test_a_classifier_gives_each_diseases_incidence(classifier, leaves, tmp_path):
    lines = [f"{n % 2},x,{file}" for n, file in enumerate(sorted(leaves.glob("*/*"))[::4])]
    (tmp_path / "trial.csv").write_text("\n".join(["block,plot,image", *lines]))
    out = io.StringIO()
    answers = cdnet.predict(
        classifier, tmp_path / "trial.csv", out, by="block,plot", min_confidence=0
    )
    rows, summary = (
        list(csv.DictReader(each.splitlines())) for each in out.getvalue().split("\r\n\r\n")
    )
    assert len(rows) == len(answers) == len(lines) and len(summary) == 2
    for plot in summary:
        own = [r["prediction"] for r in rows if (r["block"], r["status"]) == (plot["block"], "ok")]
        for name in cdnet.load(classifier).classes:
            wanted = 100 * own.count(name) / len(own)
            assert float(plot[f"incidence_{name}"]) == pytest.approx(wanted, abs=0.006)


@pytest.mark.parametrize(
    "table, options, message",
    [
        ("image,plot\na.png,1\nb.png,", {"by": "plot"}, "line 3: 'plot' has no value"),
        ("image,plot\na.png,A1\nb.png,a1", {"by": "plot"}, "'a1' and 'A1' look like one plot"),
        ("image,plot\na.png,1\nb.png,1.0", {"by": "plot"}, "look like one plot"),
        ("image,plot\na.png,1", {"by": "block"}, "no values in a column 'block'"),
        ("image,x,x\na.png,1,2", {}, "two columns named 'x'"),
        ("image,plot\n,1", {}, "line 2: the image is empty"),
        ("image\na.png", {"per_leaf": True}, "--per-leaf would not be used"),
        ("image\na.png", {"zoom": 2}, "--zoom would not be used"),
    ],
)
def test_a_mistake_is_named(classifier, tmp_path, table, options, message):
    (write_photos(tmp_path, ["a.png", "b.png"]) / "trial.csv").write_text(table)
    with pytest.raises(cdnet.UserError, match=message):
        cdnet.predict(classifier, tmp_path / "trial.csv", **options)
