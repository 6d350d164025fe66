import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn import metrics as sk

import cdnet
from cdnet import config
from cdnet.inference import features
from cdnet.main import main
from cdnet.runtime import paths
from cdnet.sweeps import grid
from cdnet.workflows import train, training_run
from tests.helpers import (
    LESIONS,
    SMALL,
    assert_same_run,
    read_csv,
    read_metrics,
    train_words,
    write_masked,
    write_multi_label,
)
from tests.processes import steps, wait_for

FOLDS = {"data.folds": 2, "train.epochs": 1}


@pytest.fixture(scope="module")
def photos(leaves, tmp_path_factory):
    """`leaves` with a copy, a class of one photo and a test split of its own."""
    folder = tmp_path_factory.mktemp("photos")
    first, second, *_ = sorted(shutil.copytree(leaves, folder / "train").glob("*/*.png"))
    shutil.copy(first, first.with_name("copy.png"))
    (folder / "train/label").mkdir()
    second.rename(folder / "train/label/alone.png")
    (folder / "test" / first.parent.name).mkdir(parents=True)
    sorted(first.parent.iterdir())[3].rename(folder / "test" / first.parent.name / "own.png")
    return folder


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    assert main(train_words(photos, folder, FOLDS)) == 0
    return folder


def test_each_photo_is_predicted_once_by_a_model_that_never_saw_it(run):
    pooled, split = read_csv(run / "predictions.csv"), read_csv(run / "split.csv")
    assert sorted((r["image"], r["fold"]) for r in pooled) == [
        (row["image"], row["split"]) for row in sorted(split, key=lambda row: row["image"])
    ]
    assert len(pooled) == 83 and not any("own.png" in row["image"] for row in pooled)
    for name in ("fold-1", "fold-2"):
        rows = read_csv(run / name / "split.csv")
        tested = {row["digest"] for row in rows if row["split"] == "test"}
        assert tested == {row["digest"] for row in split if row["split"] == name}
        assert tested.isdisjoint(row["digest"] for row in rows if row["split"] != "test")
        assert {row["split"] for row in rows} == {"train", "val", "test"} and len(rows) == 83


def test_pooled_figures_are_scikit_learns(run):
    rows, metrics = read_csv(run / "predictions.csv"), read_metrics(run)
    true, predicted = ([row[key] for row in rows] for key in ("label", "prediction"))
    test, lines = metrics["test"], (run / "probabilities.csv").read_text().splitlines()
    assert test["accuracy"] == pytest.approx(sk.accuracy_score(true, predicted))
    assert test["macro_f1"] == pytest.approx(sk.f1_score(true, predicted, average="macro"))
    assert test["confusion_matrix"] == sk.confusion_matrix(true, predicted).tolist()
    probabilities = np.array([line.split(",")[3:] for line in lines[1:]], float)
    assert test["auc"] == pytest.approx(sk.roc_auc_score(true, probabilities, multi_class="ovr"))
    wilson = stats.binomtest(round(83 * test["accuracy"]), 83).proportion_ci(method="wilson")
    assert test["accuracy_interval"] == pytest.approx(tuple(wilson), abs=0.003)  # One is a copy.
    assert test["classes_not_in_training"] == ["label"] and test["effective_count"] < 83
    assert metrics["folds"] == [read_metrics(run / f"fold-{n}")["test"] for n in (1, 2)]
    table = {row["Fold"]: float(row["Accuracy"]) for row in read_csv(run / "tables/folds.csv")}
    each = [fold["accuracy"] for fold in metrics["folds"]]
    assert table["Standard deviation"] == pytest.approx(np.std(each, ddof=1))
    assert (run / "figures/roc.pdf").exists()


def test_the_folder_opens_as_a_run_whose_models_are_in_its_folds(run, photos, tmp_path, capsys):
    opened = cdnet.open_run(run)
    assert "That pools 2 folds" in str(opened) and "fold-2/report.html" in opened.report
    assert [fold.folder.name for fold in opened.folds] == ["fold-1", "fold-2"]
    assert opened.folds[0].model.classes
    with pytest.raises(cdnet.UserError, match="a model for each fold"):
        _ = opened.model
    for words in (["predict", str(run), str(photos)], ["export", str(run), f"--out={tmp_path}"]):
        assert main(words) == 2
        assert "a model for each fold" in capsys.readouterr().err
    assert cdnet.compare(run, run / "fold-1").rows[1]["difference"] == 0


@pytest.mark.parametrize(
    "changes, code, message",
    [
        ({}, 0, "nothing to do"),
        ({"data.folds": 3}, 2, "data.folds: 2 there, 3 here"),
        ({"data.folds": 1}, 2, "0, or at least 2"),
    ],
)
def test_the_same_folder_again(run, photos, capsys, changes, code, message):
    before = (run / "metrics.json").stat().st_mtime_ns
    assert main(train_words(photos, run, FOLDS | changes)) == code
    assert message in capsys.readouterr().err
    assert (run / "metrics.json").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"data.folds": 83}, "there are 82"),
        ({"data.include": "synthetic blight"}, "In fold-1: Training needs two classes"),
    ],
)
def test_mistakes_are_refused_before_any_fold_is_trained(
    photos, tmp_path, capsys, changes, message
):
    assert main(train_words(photos, tmp_path, FOLDS | changes)) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.glob("fold-*"))


def test_a_sweeps_row_with_more_folds_does_not_take_those_of_another(
    run, photos, tmp_path, monkeypatch
):
    tested = []
    monkeypatch.setattr(
        train._Job, "train", lambda _, place, single, data, __: tested.extend(data.split("test"))
    )
    monkeypatch.setattr(train.pooling, "write", lambda *_: None)
    monkeypatch.setattr(train, "open_run", lambda _: None)
    settings = config.load("quickstart", SMALL | FOLDS | {"data.path": photos, "data.folds": 3})
    train.train_in(paths.as_path(tmp_path), settings, siblings=[paths.as_path(run)])
    assert len(tested) == len({photo.name for photo in tested}) == 83


def test_more_epochs_that_are_cut_short_leave_no_stale_figures(run, photos, tmp_path, monkeypatch):
    folder = shutil.copytree(run, tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training_run.Training, "run", lambda self: 1 / 0)
        main(train_words(photos, folder, FOLDS | {"train.epochs": 2}))
    with pytest.raises(cdnet.UserError, match="no finished run"):
        cdnet.open_run(folder)
    assert main(train_words(photos, folder, FOLDS)) == 0
    assert read_metrics(folder) == read_metrics(run)


@pytest.mark.slow
def test_a_run_that_is_killed_within_a_fold_ends_as_an_unbroken_one(runs, tmp_path):
    settings = {"data.folds": 2, "train.epochs": 6}
    runs.finish(straight := tmp_path / "straight", settings)
    (process,) = runs.start(killed := tmp_path / "killed", settings)
    wait_for(lambda: steps(killed / "fold-2"), process)
    process.kill()
    process.wait()
    (output,) = runs.finish(killed, settings)
    assert output.count("nothing to do") == output.count("Resuming from step") == 1
    assert_same_run(killed / "fold-2", straight / "fold-2")
    assert read_metrics(killed) == read_metrics(straight)


@pytest.mark.slow
def test_two_hosts_train_each_fold_together(runs, tmp_path):
    runs.finish(tmp_path, FOLDS, hosts=2)
    assert read_metrics(tmp_path)["test"]["count"] == 83


@pytest.mark.slow
def test_folds_share_features_and_never_test_on_inherited_photos(
    classifier, leaves, tmp_path, monkeypatch
):
    computed, compute = [], features._Computing.compute
    monkeypatch.setenv("CDNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        features._Computing, "compute", lambda s, items: computed.extend(items) or compute(s, items)
    )
    settings = SMALL | FOLDS | dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), True)
    settings |= {"model.start_from": classifier, "train.freeze_backbone": True}
    cdnet.train("quickstart", leaves, tmp_path / "run", settings=settings)
    assert len(computed) == len(set(computed)) == 83
    unseen = [r["image"] for r in read_csv(classifier / "split.csv") if r["split"] != "train"]
    assert sorted(r["image"] for r in read_csv(tmp_path / "run/predictions.csv")) == sorted(unseen)


@pytest.mark.slow
def test_a_grid_of_multi_label_folds_is_ranked_by_their_pooled_figures(tmp_path):
    (tmp_path / "data").mkdir()
    data, rows = write_multi_label(tmp_path / "data", 48), grid({"train.epochs": [1, 8]})
    settings = {key: SMALL[key] for key in SMALL if key != "train.epochs"} | {"data.folds": 2}
    table = cdnet.sweep("quickstart", data, tmp_path / "out", settings=settings, rows=rows, seeds=1)
    pooled = []
    for run in tmp_path.glob("out/*/seed-0"):
        test, rows = read_metrics(run)["test"], read_csv(run / "predictions.csv")
        true, predicted = (
            [[name in row[key].split(";") for name in test["classes"]] for row in rows]
            for key in ("label", "prediction")
        )
        assert test["macro_f1"] == pytest.approx(sk.f1_score(true, predicted, average="macro"))
        pooled.append(sk.accuracy_score(true, predicted))
    assert [row["val_accuracy"] for row in table.rows] == pytest.approx(sorted(pooled)[::-1])
    assert [row["accuracy"] for row in table.rows] == [None, None]
    assert len({file.read_text() for file in tmp_path.glob("out/*/seed-0/split.csv")}) == 1


@pytest.mark.slow
def test_pooled_lesion_figures_are_those_of_the_folds_masks(tmp_path):
    data = write_masked(tmp_path / "data", {"train": 24})
    settings = LESIONS | {"data.folds": 2, "train.epochs": 15}
    run, true, found = cdnet.train("lesions", data, tmp_path / "run", settings=settings), [], []
    for fold in run.folds:
        files = [data / row["image"] for row in read_csv(fold.folder / "predictions.csv")]
        cdnet.predict(fold, files, explain=(out := tmp_path / fold.folder.name))
        for file in files:
            true.append(np.asarray(Image.open(file.parents[1] / "masks" / file.name))[..., 0] > 0)
            (mask,) = out.rglob(f"{file.stem}.*mask*")
            found.append(np.asarray(Image.open(mask).convert("RGB"))[..., 0] > 127)
    test = run.metrics["test"]
    assert 0 < test["dice"] == pytest.approx(sk.f1_score(np.ravel(true), np.ravel(found)), abs=1e-3)
    each = [sk.f1_score(t.ravel(), f.ravel()) for t, f in zip(true, found, strict=True) if t.any()]
    low, high = test["mean_dice_interval"]
    assert low < test["mean_dice"] == pytest.approx(np.mean(each), abs=1e-3) and high > np.mean(
        each
    )
