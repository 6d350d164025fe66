"""`figures/`, `tables/` and `probabilities.csv`."""

import collections
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import cdnet
from cdnet.evaluation import ranking
from cdnet.report import class_charts, curves, exhibits, latex
from cdnet.report.sections import Table, percent
from cdnet.runtime import outputs, paths
from tests.helpers import read_csv, read_metrics, write_photos

NAMES = ["$x^2$ & 50% #1", r"{a}_b ~\end", '[a] <b>|"q"--`é', "*=1+1"]


def names_in(folder):
    return {file.name for file in folder.iterdir() if file.is_file()}


def texts_in(svg):
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def painted(chart):
    chart.paint(axes := Figure().subplots())
    return axes


@pytest.mark.parametrize(
    "fixture, figures, tables",
    [
        (
            "classifier",
            "accuracy confusion_matrix roc precision_recall",
            "classes confusion_matrix confidence mistakes",
        ),
        ("measurer", "dice severity", ""),
    ],
)
def test_a_run_saves_its_charts_and_tables(request, classifier, measurer, fixture, figures, tables):
    run = request.getfixturevalue(fixture)
    figures = f"loss learning_rate photos_per_second samples {figures}".split()
    assert names_in(run / "figures") == {f"{n}.{kind}" for n in figures for kind in ("svg", "pdf")}
    for name in figures:
        assert texts_in((run / f"figures/{name}.svg").read_text())
        pdf = (run / f"figures/{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    tables = f"metrics statuses data {tables}".split()
    assert names_in(run / "tables") >= {f"{n}.{kind}" for n in tables for kind in ("csv", "tex")}
    assert (run / "probabilities.csv").exists() == (fixture == "classifier")


def test_a_runs_tables_agree_with_its_other_files(classifier):
    metrics, photos = read_metrics(classifier), read_csv(classifier / "split.csv")
    rows, classes = read_csv(classifier / "probabilities.csv"), metrics["test"]["classes"]
    assert list(rows[0]) == ["image", "split", "label", *classes]
    assert len(rows) == sum(photo["split"] != "train" for photo in photos)
    for split in ("val", "test"):
        labels = [row["label"] for row in rows if row["split"] == split]
        scores = [[float(row[name]) for name in classes] for row in rows if row["split"] == split]
        wanted = roc_auc_score(labels, scores, multi_class="ovr")
        assert metrics[split]["auc"] == pytest.approx(wanted)
    answers = read_csv(classifier / "predictions.csv")
    assert [classes[index] for index in np.argmax(scores, 1)] == [a["prediction"] for a in answers]
    assert np.max(scores, 1) == pytest.approx([float(a["confidence"]) for a in answers], abs=1e-4)

    mistakes = {row["Image"] for row in read_csv(classifier / "tables/mistakes.csv")}
    assert mistakes == {a["image"] for a in answers if a["label"] != a["prediction"]}
    matrix = read_csv(classifier / "tables/confusion_matrix.csv")
    assert [[int(row[n]) for n in classes] for row in matrix] == metrics["test"]["confusion_matrix"]
    *counts, total = read_csv(classifier / "tables/data.csv")
    assert total["Total"] == str(len(photos))
    assert collections.Counter((photo["label"], photo["split"]) for photo in photos) == {
        (row["Class"], split): int(row[split.capitalize()])
        for row in counts
        for split in ("train", "val", "test")
    }


def test_the_chosen_epoch_is_marked():
    history = [{"step": 7 * epoch, "epoch": epoch, "loss": 1 / epoch} for epoch in (1, 2, 3)]
    (chart,) = curves.of_run(history, kept_step=14)
    assert list(painted(chart).lines[-1].get_xdata()) == [2, 2]


def test_many_classes_keep_their_curves_and_few_are_named():
    names = [str(number) for number in range(120)]
    axes = painted(class_charts.roc(ranking.by_class([[n] for n in names], [{}] * 120)))
    assert len(axes.lines) == 1 + 120
    assert axes.get_legend().texts[-1].get_text() == "The other classes (112)"
    assert not painted(class_charts.confusion(names, np.eye(120, dtype=int))).texts


@pytest.mark.real_charts
def test_names_stay_text_in_charts_and_spreadsheets(tmp_path):
    names = [*NAMES, "=锈病", "a\x07\nb\udcff", "\U0010fffd"]  # No font has the last.
    table = Table("table", names[:5], [[*names[:4], percent(1 / 3)]])
    chart = class_charts.confusion(names, np.eye(len(names), dtype=int))
    exhibits.write(paths.as_path(tmp_path), [chart, table])
    texts = texts_in((tmp_path / "figures/confusion_matrix.svg").read_text())
    assert {*names[:5], r"a  b\udcff"} <= set(texts)
    assert "\U0010fffd" in chart.drawing.missing and "é" not in chart.drawing.missing
    (row,) = read_csv(tmp_path / "tables/table.csv")
    assert row == {name: name for name in NAMES} | {"'=锈病": str(1 / 3)}


@pytest.mark.real_charts
def test_the_names_of_rows_stay_text_in_a_sweeps_charts():
    names, history = ["$x^$", "_first", "<b>"], [{"epoch": 1, "loss": 1.0}]
    boxes = curves.boxes("boxes", dict.fromkeys(names, (0.5, 0.6)), "Accuracy")
    (lines,) = curves.of_runs({name: [history] for name in names}, ["loss"])
    for chart in (boxes, lines):
        assert set(names) <= {text.strip() for text in texts_in(chart.drawing.svg)}


def test_latex_is_escaped():
    assert latex.escape("50% & $a_b$\n#{}") == r"50\% \& \$a\_b\$ \#\{\}"
    assert latex.escape(r"[\x") == r"{[}\textbackslash{}x"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles(tmp_path):
    table = latex.tabular(Table("table", NAMES, [[name] * 4 for name in NAMES]))
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}"
    (tmp_path / "paper.tex").write_text(document + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


def test_only_cdnets_own_stale_files_are_deleted(tmp_path):
    folder = paths.as_path(tmp_path)
    outputs.write_folder(folder, dict.fromkeys(("stale", "edited stale", "edited", "same"), "old"))
    outputs.write(folder / "of another command", "answers")
    for name in ("edited stale", "edited", "mine"):
        (folder / name).write_text("mine")
    outputs.write_folder(folder, dict.fromkeys(("edited", "same"), "new"))
    assert {name: (folder / name).read_text() for name in names_in(folder)} == {
        **dict.fromkeys(("edited stale", "kept-1-edited", "mine"), "mine"),
        **dict.fromkeys(("edited", "same"), "new"),
        "of another command": "answers",
    }


def test_an_evaluation_drops_what_no_longer_applies(classifier, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    write_photos(data, ["synthetic rust/1.png", "synthetic blight/2.png"])
    cdnet.evaluate(classifier, data, out)
    assert {"roc.pdf", "samples.svg"} <= names_in(out / "figures")
    assert len(read_csv(out / "probabilities.csv")) == 2
    (data / "rust.csv").write_text("image,label\nsynthetic rust/1.png,synthetic rust\n")
    assert cdnet.evaluate(classifier, data / "rust.csv", out).metrics["test"]["auc"] is None
    assert "roc.pdf" not in names_in(out / "figures")
    (out / "probabilities.csv").write_text("mine")
    with pytest.raises(cdnet.UserError, match=r"probabilities\.csv"):
        cdnet.evaluate(classifier, data, out)
