"""Training again after the data has changed."""

import shlex
import shutil

import pytest

import cdnet
from cdnet.main import main
from tests.helpers import SMALL, as_format_1, encoded, leaf, read_csv, train_words, write_photos

pytestmark = pytest.mark.slow


@pytest.fixture
def data(leaves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(leaves, tmp_path / "data")


def train(data, workdir=None, **settings):
    settings = SMALL | {f"data.{key}": value for key, value in settings.items()}
    return cdnet.train("quickstart", data, workdir, settings=settings)


def splits(run):
    return {row["digest"]: row["split"] for row in read_csv(run.folder / "split.csv")}


def change(data, run, split="test"):
    """Moves one photo of this split to another class's folder, and adds twelve."""
    row = next(row for row in read_csv(run.folder / "split.csv") if row["split"] == split)
    other = next(folder for folder in sorted(data.iterdir()) if folder.name != row["label"])
    (data / row["image"]).rename(other / "moved.png")
    for seed in range(12):
        (data / "synthetic rust" / f"new {seed}.png").write_bytes(encoded(leaf(900 + seed, 48)))


def test_changed_data_gets_a_new_run_on_the_same_split(data, leaves):
    first = train(data)
    files = {file: file.read_bytes() for file in first.folder.rglob("*") if file.is_file()}
    change(data, first)
    second = train(data)
    assert second.folder.name == "quickstart-2"
    assert splits(second).items() > splits(first).items()
    assert all(file.read_bytes() == content for file, content in files.items())

    before, after = (
        {
            r["image"]: r["label"] == r["prediction"]
            for r in read_csv(run.folder / "predictions.csv")
        }
        for run in (first, second)
    )
    common = before.keys() & after.keys()
    gain = 100 * sum(after[name] - before[name] for name in common) / len(common)
    assert f"on the same {len(before) - 1} test photos: {gain:+.1f} points" in str(second)
    assert "Test photos whose label or mask was changed: 1." in str(second)

    assert str(train(data)) == str(second)
    (second.folder / "metrics.json").unlink()  # The run was stopped.
    assert str(train(data)) == str(second)
    assert train(leaves).folder == first.folder
    (data / "synthetic rust" / "new 0.png").unlink()
    third = train(data)
    assert (third.folder.name, len(splits(third))) == ("quickstart-3", len(splits(second)) - 1)
    assert f"against {second.folder}," in str(third) and "was changed" not in str(third)


def test_an_explicit_folder_is_refused_with_the_flags_that_go_on(data, tmp_path, capsys):
    first = train(data, "my run")
    change(data, first, "train")
    words = train_words(data, "my run")
    assert main(words) == 2
    assert main([*words, *shlex.split(capsys.readouterr().err.splitlines()[-1])]) == 0
    assert "points (95% interval" in capsys.readouterr().out
    assert splits(cdnet.open_run("my run-2")).items() > splits(first).items()


def test_other_folders_and_unrelated_photos_are_left_alone(data, tmp_path, caplog):
    first = train(data)
    train(data, "runs/quickstart-2", split_seed=1)
    (tmp_path / "runs/quickstart-3").write_text("notes")
    assert train(data).folder == first.folder
    other = write_photos(tmp_path / "other", [f"{c}/{n}.png" for c in "ab" for n in range(8)])
    run = train(other)
    assert run.folder.name == "quickstart-4" and "against" not in str(run)
    for settings, words in [
        ({"split_from": first}, "had none of these photos"),
        ({"split_from": data}, "needs a run folder"),
        ({"split_from": first, "folds": 2}, "has data.folds=0"),
    ]:
        with pytest.raises(cdnet.UserError, match=words):
            train(other, "refused", **settings)


def test_an_unfinished_run_is_not_passed_over(data):
    first = train(data)
    change(data, first)
    (first.folder / "metrics.json").unlink()
    with pytest.raises(cdnet.UserError, match="holds a run on other data"):
        train(data)


def test_a_stopped_second_run_resumes_without_the_photo_that_it_skipped(data):
    train(data)
    (late := data / "synthetic rust" / "late.png").write_bytes(b"")
    min(data.glob("*/*")).unlink()
    second = train(data)
    (second.folder / "metrics.json").unlink()
    late.write_bytes(encoded(leaf(900, 48)))
    assert train(data).folder == second.folder


def test_folds_are_kept(data):
    first = train(data, folds=2)
    change(data, first, "fold-1")
    second = train(data, folds=2)
    assert splits(second).items() > splits(first).items()
    assert "on the same 82 test photos" in str(second)


def test_a_run_of_format_1_is_recognised_but_cannot_give_its_split(data):
    first = train(data, multi_label=False)
    row = read_csv(first.folder / "split.csv")[0]
    as_format_1(first.folder)
    assert train(data).folder == first.folder
    (data / row["image"]).unlink()
    assert train(data).folder == train(data).folder == first.folder.with_name("quickstart-2")
