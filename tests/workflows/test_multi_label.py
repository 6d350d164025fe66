"""A multi-label run on synthetic leaves, through every command, against scikit-learn."""

import io
import json
import shutil
import threading

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import cdnet
from cdnet.main import main
from cdnet.runtime.errors import UserError
from tests.helpers import SMALL, as_format_1, read_csv, train_words, write_multi_label

LABELS = ["blight", "mildew", "rust"]
SETTINGS = SMALL | {"data.image_size": 64, "data.val_fraction": 0.25, "train.epochs": 12}
SETTINGS |= {"augment.crop": 1.0, "train.learning_rate": 0.01, "model.dropout": 0.0}
SETTINGS |= {"train.checkpoint_every": 200, "train.log_every": 50}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_multi_label(tmp_path_factory.mktemp("several"), 240)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return cdnet.train("quickstart", data, tmp_path_factory.mktemp("run"), settings=SETTINGS)


def marks(cells):
    return np.array([[label in cell.split(";") for label in LABELS] for cell in cells])


def probabilities(rows):
    return np.array([[float(row[f"probability_{label}"]) for label in LABELS] for row in rows])


def test_the_metrics_match_scikit_learn(run):
    rows, test = read_csv(run.folder / "predictions.csv"), run.metrics["test"]
    true, found = (marks(row[column] for row in rows) for column in ("label", "prediction"))
    assert (true.sum(1) > 1).any() and (true.sum(1) == 0).any() and (true != found).any()
    assert test["macro_f1"] == pytest.approx(metrics.f1_score(true, found, average="macro"))
    assert test["f1"] == pytest.approx(metrics.f1_score(true, found, average="micro"))
    sample_f1 = metrics.f1_score(true, found, average="samples", zero_division=1)
    assert test["sample_f1"] == pytest.approx(sample_f1)
    assert test["accuracy"] == pytest.approx(metrics.accuracy_score(true, found))
    aucs = metrics.roc_auc_score(true, probabilities(rows), average=None)
    assert test["auc"] == pytest.approx(aucs.mean()) and test["auc"] > 0.8
    wanted = zip(
        *metrics.precision_recall_fscore_support(true, found, average=None), aucs, strict=True
    )
    for label, figures in zip(LABELS, wanted, strict=True):
        keys = ("precision", "recall", "f1", "count", "auc")
        assert [test["per_class"][label][key] for key in keys] == pytest.approx(figures)


def test_each_threshold_has_the_best_f1_on_val(run, data):
    val = [row for row in read_csv(run.folder / "split.csv") if row["split"] == "val"]
    scores = probabilities(run.model.predict(data / row["image"] for row in val).rows())
    true = marks(row["label"] for row in val)
    for index, threshold in enumerate(run.task.thresholds):
        precision, recall, _ = metrics.precision_recall_curve(true[:, index], scores[:, index])
        best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
        assert metrics.f1_score(true[:, index], scores[:, index] >= threshold) == pytest.approx(
            best
        )
    assert run.model.calibrated and len(set(run.task.thresholds)) == 3


def test_predict_gives_the_runs_answers_and_a_map_for_each_label(run, data, tmp_path):
    scored = read_csv(run.folder / "predictions.csv")
    photos = [str(data / row["image"]) for row in scored]
    flags = [f"--out={tmp_path}/answers.csv", f"--explain={tmp_path}/maps"]
    assert main(["predict", str(run.folder), *photos, *flags]) == 0
    rows = read_csv(tmp_path / "answers.csv")
    assert [row["prediction"] for row in rows] == [row["prediction"] for row in scored]
    np.testing.assert_array_equal(
        marks(r["prediction"] for r in rows), probabilities(rows) >= run.task.thresholds
    )
    for row in scored:
        drawn = {f.name.split(".")[2] for f in tmp_path.glob(f"maps/{row['image']}.*.heat.jpg")}
        assert drawn == set(row["prediction"].split(";")) - {""}


def test_each_labels_map_points_to_its_own_lesions(run, data):
    """Where a photo has two diseases, the first is in its left half and the second in its right."""
    table = {row["image"]: row["label"].split(";") for row in read_csv(data / "labels.csv")}
    names, in_order = [name for name in table if len(table[name]) == 2], []
    for name, answer in zip(
        names, run.model.predict((data / n for n in names), explain=True), strict=True
    ):
        if set(answer.labels) == set(table[name]):
            photo = np.asarray(Image.open(data / name), float)
            heat = [
                np.abs(answer.pictures[f"{label}.heat"] - photo).sum((0, 2))
                for label in table[name]
            ]
            first, second = (np.average(range(len(each)), weights=each + 1e-9) for each in heat)
            in_order.append(first < second)
    assert len(in_order) > 20 and np.mean(in_order) > 0.9


def test_eval_reads_any_table_as_label_sets(run, data, tmp_path):
    rows = [
        f"{data / r['image']},{r['label'].replace(';', ' ')}"
        for r in read_csv(run.folder / "split.csv")
        if r["split"] == "test"
    ]
    (tmp_path / "test.csv").write_text("\n".join(["image,label", *rows]))
    test = cdnet.evaluate(run.model, tmp_path / "test.csv").metrics["test"]
    for key in ("macro_f1", "sample_f1", "accuracy", "auc"):
        assert test[key] == pytest.approx(run.metrics["test"][key])


def test_the_export_and_the_server_give_predicts_probabilities(run, data, tmp_path):
    from cdnet.workflows.server import make_app

    (answer,) = run.model.predict(photo := data / "3.png")
    upload = {"photo": (io.BytesIO(photo.read_bytes()), "3.png")}
    reply = make_app(run.model, "run", None).test_client().post("/api/predict", data=upload).json
    assert reply["answers"][0]["labels"] == answer.labels
    assert reply["answers"][0]["probabilities"] == pytest.approx(answer.probabilities)

    pytest.importorskip("jax2onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(cdnet.export(run, tmp_path).path)
    pixels = np.array([Image.open(photo).resize((64, 64), Image.BILINEAR)])
    ((found,),) = session.run(["probabilities"], {"pixels": pixels})
    np.testing.assert_allclose(found, list(answer.probabilities.values()), atol=1e-4)
    assert (
        json.loads((tmp_path / "model.onnx.json").read_text())["thresholds"] == run.task.thresholds
    )


def test_settings_of_other_tasks_are_refused(data, tmp_path):
    with pytest.raises(UserError, match=r"data.grades would not be used: the task is multi_label"):
        cdnet.train("quickstart", data, tmp_path, settings=SMALL | {"data.grades": ["a"]})


@pytest.mark.slow
def test_a_run_of_format_1_keeps_its_combinations_as_classes(data, tmp_path):
    assert (
        main(train_words(data, tmp_path / "a", {"data.multi_label": False, "train.epochs": 1})) == 0
    )
    old = as_format_1(shutil.copytree(tmp_path / "a", tmp_path / "old"))
    for epochs in (2, 3):
        assert main(train_words(data, old, {"train.epochs": epochs})) == 0
    assert "blight;rust" in cdnet.load(old).classes


@pytest.mark.slow
def test_starting_from_such_a_run_keeps_all_its_photos_out_of_val_and_test(
    data, tmp_path, monkeypatch
):
    monkeypatch.setattr("cdnet.inference.familiarity.MAX_PHOTOS", 10)
    assert (
        main(train_words(data, tmp_path / "a", {"data.multi_label": False, "train.epochs": 1})) == 0
    )
    learnt = {row["image"] for row in read_csv(tmp_path / "a/split.csv") if row["split"] == "train"}
    settings = SMALL | {"model.start_from": as_format_1(tmp_path / "a"), "train.epochs": 1}
    run = cdnet.train("quickstart", data, tmp_path / "b", settings=settings)
    assert run.model.classes == LABELS
    assert {
        row["split"] for row in read_csv(run.folder / "split.csv") if row["image"] in learnt
    } == {"train"}


def test_the_page_names_both_diseases_and_shows_a_map_for_each(run, data, browser):
    from werkzeug.serving import make_server

    from cdnet.workflows.server import make_app

    both = next(
        row for row in read_csv(run.folder / "predictions.csv") if row["prediction"].count(";") == 1
    )
    server = make_server("127.0.0.1", 0, make_app(run.model, "run", None))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.port}/")
        page.set_input_files("#files", data / both["image"])
        page.wait_for_selector("article img", timeout=120_000)
        labels = both["prediction"].split(";")
        assert " and ".join(labels) in page.inner_text("article")
        page.click("article")
        assert sorted(page.locator("#details .row button").all_inner_texts()[2:]) == labels
        for label in labels[::-1]:
            page.get_by_label(label, exact=True).click()
            page.get_by_label(label, exact=True).and_(page.locator(":checked")).wait_for()
        page.locator("article").get_by_text(f"Your label: {both['prediction']}").wait_for()
    finally:
        server.shutdown()
