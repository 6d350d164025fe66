"""cdnet replaces only files that it wrote and that are unchanged."""

import itertools
import shutil
import signal

import pytest

from cdnet.data import sources
from cdnet.main import main
from cdnet.runtime import outputs, paths
from cdnet.runtime.errors import UserError
from cdnet.tasks.classification import Classification
from tests.helpers import read_csv, train_words, write_photos


def visible(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}


def test_a_changed_file_is_refused_before_the_work_and_kept_after_it(tmp_path):
    file = paths.as_path(tmp_path / "a.csv")
    for content in ("first", "second"):
        outputs.check(file.parent, [file.name], "--out")
        outputs.write(file, content)
    assert len(list((tmp_path / outputs.RECEIPTS).iterdir())) == 1
    file.write_text("mine")
    with pytest.raises(UserError, match="Choose another --out"):
        outputs.check(file.parent, [file.name], "--out")
    outputs.write(file, "third")
    file.write_text("mine too")
    outputs.remove(file)
    assert visible(tmp_path) == {"kept-1-a.csv": "mine", "kept-2-a.csv": "mine too"}


def test_a_copy_that_the_user_keeps_under_another_name_is_theirs(tmp_path):
    outputs.write(paths.as_path(tmp_path / "a.csv"), "answers")
    shutil.copy(tmp_path / "a.csv", tmp_path / "b.csv")
    with pytest.raises(UserError, match=r"'b\.csv'"):
        outputs.check(paths.as_path(tmp_path), ["b.csv"], "--out")


@pytest.mark.parametrize(
    "words, file",
    [
        ("predict MODEL DATA --out=out/answers.csv", "answers.csv"),
        ("predict MODEL DATA --explain=out", "synthetic rust/1.png.heat.jpg"),
        ("eval MODEL DATA --out=out", "predictions.csv"),
        ("audit DATA --out=out", "audit.html"),
        ("export MODEL --out=out", "model.onnx"),
    ],
)
def test_each_command_replaces_its_own_output_and_no_other(
    classifier, tmp_path, monkeypatch, capsys, words, file
):
    if words.startswith("export"):
        pytest.importorskip("jax2onnx")
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "DATA", ["synthetic rust/1.png", "synthetic blight/2.png"])
    words = [str(classifier) if word == "MODEL" else word for word in words.split()]
    assert main(words) == main(words) == 0
    edited = (tmp_path / "out" / file).read_bytes() + b",my notes"
    (tmp_path / "out" / file).write_bytes(edited)
    assert main(words) == 2
    assert "will not replace" in capsys.readouterr().err
    assert (tmp_path / "out" / file).read_bytes() == edited
    assert not list(tmp_path.rglob("kept-*"))


@pytest.mark.parametrize(
    "words",
    [
        "predict run DATA --out=run/predictions.csv",
        "predict run DATA --out=run/split.csv",
        "predict run DATA --out=run/probabilities.csv",
        "predict run DATA --out=run/tables/classes.csv",
        "predict run DATA --out=scored/predictions.csv",
        "eval run DATA --out=run",
        "sweep --config=ablations/modules --config.data.path=DATA --workdir=run",
        "sweep --config=ablations/modules --config.data.path=DATA --workdir=scored",
    ],
)
def test_no_command_replaces_the_results_of_another(
    classifier, tmp_path, monkeypatch, capsys, words
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(classifier, "run")
    write_photos(tmp_path / "DATA", ["synthetic rust/1.png", "synthetic blight/2.png"])
    for name in outputs.SCORE_FILES:
        outputs.write(paths.as_path(f"scored/{name}"), "figures")
    assert main(words.split()) == 2
    assert "whose results would be lost" in capsys.readouterr().err


def test_predict_keeps_its_rows_at_sigterm(classifier, leaves, tmp_path, monkeypatch):
    numbers, original = itertools.count(), Classification.row

    def row(task, answer):
        if next(numbers) == 5:
            signal.raise_signal(signal.SIGTERM)
        return original(task, answer)

    monkeypatch.setattr(Classification, "row", row)
    with pytest.raises(SystemExit, match="143"):
        main(["predict", str(classifier), str(leaves), f"--out={tmp_path}/answers.csv"])
    assert len(read_csv(tmp_path / "answers.csv")) == 5


def test_more_epochs_keep_what_the_user_changed_or_added_in_a_run(leaves, tmp_path):
    assert main(train_words(leaves, tmp_path, {"train.epochs": 1})) == 0
    mine = {"predictions.csv": "notes", "history.csv": "chart", "events.out.tfevents.1.x": "log"}
    for name, content in mine.items():
        (tmp_path / name).write_text(content)
    assert main(train_words(leaves, tmp_path)) == 0
    kept = [*sorted(tmp_path.rglob("kept-*")), tmp_path / "events.out.tfevents.1.x"]
    assert [file.read_text() for file in kept] == ["chart", "notes", "log"]


@pytest.mark.parametrize("place", ["", "runs/first", "synthetic rust"])
def test_a_run_among_its_photos_is_no_data_and_deleting_is_never_advised(
    leaves, tmp_path, capsys, place
):
    data = shutil.copytree(leaves, tmp_path / "photos")
    run, before = data / place, sources.read(str(data)).photos
    assert main(train_words(data, run)) == 0
    assert (
        main(["predict", str(run), str(data), f"--explain={data}/why", f"--out={data}/a.csv"]) == 0
    )
    assert main(["eval", str(run), str(data), f"--out={data}/eval"]) == 0
    if place == "runs/first":
        write_photos(run, ["screenshot.png"])
    assert sources.read(str(data)).photos == before
    assert main(train_words(data, run)) == 0
    assert main(train_words(data, run, {"seed": 1})) == 2
    said = capsys.readouterr().err
    assert "nothing to do" in said and "other settings" in said and "delete" not in said.lower()
