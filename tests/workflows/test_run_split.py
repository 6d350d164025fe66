"""A run keeps its own split, and an earlier model's training photos stay out of val and test."""

import errno
import hashlib
import json
import shutil

import pytest
from fsspec.implementations.local import LocalFileOpener
from PIL import Image

from cdnet import config
from cdnet.data.photos import decode
from cdnet.data.quality.copies import search
from cdnet.main import main
from cdnet.runtime import paths, retries
from cdnet.workflows import train
from tests.helpers import SMALL, as_format_1, encoded, leaf, read_csv, read_metrics, train_words

FIRST = {"train.epochs": 1}


@pytest.fixture
def data(leaves, tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0))
    return shutil.copytree(leaves, tmp_path / "data")


def sides(run, key="digest"):
    return {row[key]: row["split"] for row in read_csv(run / "split.csv")}


def skipped(run):
    return json.loads((run / "config.json").read_text())["data"]["skipped"]


def fail_reads(monkeypatch, file, times):
    """Makes the disk fail in this file, at its first reads."""
    left = [times]

    def read(opened, *arguments):
        if opened.path == str(file) and left[0]:
            left[0] -= 1
            raise OSError(errno.EIO, "Input/output error")
        return opened.f.read(*arguments)

    monkeypatch.setattr(LocalFileOpener, "read", read)
    return left


def test_the_stored_split(classifier, leaves):
    rows = read_csv(classifier / "split.csv")
    assert list(rows[0]) == ["image", "label", "split", "digest"] and len(rows) == 83
    for row in rows:
        assert (
            row["digest"] == hashlib.sha256((leaves / row["image"]).read_bytes()).hexdigest()[:32]
        )
    tested = [row["image"] for row in read_csv(classifier / "predictions.csv")]
    assert tested == [row["image"] for row in rows if row["split"] == "test"]


def test_read_errors_are_retried_and_are_never_damage(data, tmp_path, monkeypatch, capsys):
    left = fail_reads(monkeypatch, min(data.glob("*/*")), times=3 + 2)
    assert main(train_words(data, tmp_path / "run", FIRST)) == 2
    assert "could not be read in 3 tries: [Errno 5]" in capsys.readouterr().err
    assert main(train_words(data, tmp_path / "run", FIRST)) == 0
    assert (left, skipped(tmp_path / "run"), len(sides(tmp_path / "run"))) == ([0], {}, 83)


def test_running_out_of_memory_is_no_damage(data, tmp_path, monkeypatch, capsys):
    def no_memory(*_):
        raise MemoryError

    monkeypatch.setattr(decode, "_plain", no_memory)
    assert main(["audit", str(data), f"--out={tmp_path}/out"]) == 2
    assert "ran out of memory" in capsys.readouterr().err


def test_a_photo_that_was_skipped_stays_out_and_a_lost_one_is_named(data, tmp_path, capsys):
    run, (first, second, *_) = tmp_path / "run", sorted(data.glob("*/*"))
    content = first.read_bytes()
    first.write_bytes(content[:100])
    assert main(train_words(data, run, FIRST)) == 0
    before = sides(run)
    first.write_bytes(content)
    assert main(train_words(data, run)) == 0
    assert (sides(run), read_metrics(run)["resumed_from_step"]) == (before, 7)
    second.write_bytes(b"")
    assert main(train_words(data, run)) == 2
    assert f"{second.name}' can no longer be read" in capsys.readouterr().err


def test_a_run_resumes_on_its_split_after_the_search_for_copies_changed(
    data, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    assert main(train_words(data, run, FIRST)) == 0
    before = sides(run, "image")
    pair = [next(name for name in before if before[name] == side) for side in ("train", "test")]
    monkeypatch.setattr(search, "find", lambda *_: [sorted(pair)])
    assert main(train_words(data, run)) == 0
    assert (sides(run, "image"), read_metrics(run)["resumed_from_step"]) == (before, 7)
    assert read_metrics(run)["test"]["without_training_copies"]["count"] == 15


def test_a_lost_split_is_named_if_it_cannot_be_made_again(data, tmp_path, monkeypatch, capsys):
    run, names = tmp_path / "run", sorted(str(f.relative_to(data)) for f in data.glob("*/*"))
    with monkeypatch.context() as patch:
        patch.setattr(search, "find", lambda *_: [names[:19]])
        assert main(train_words(data, run, FIRST)) == 0
    (run / "split.csv").unlink()
    assert main(train_words(data, run)) == 2
    assert "split.csv no longer holds the run's split" in capsys.readouterr().err


def test_a_manifest_named_like_the_stored_split_stays(data):
    rows = [f"{file.relative_to(data)},{file.parent.name}" for file in sorted(data.glob("*/*"))]
    (data / "labels.csv").write_text(content := "\n".join(["image,label", *rows]))
    assert main(train_words(data / "labels.csv", data, FIRST)) == 0
    (as_format_1(data) / "labels.csv").rename(data / "split.csv")
    assert main(train_words(data / "split.csv", data)) == 0
    assert (data / "split.csv").read_text() == content


def test_a_sweeps_later_run_skips_what_the_first_skipped(data, tmp_path):
    def train_seed(seed):
        settings = config.resolve(SMALL | FIRST | {"data.path": str(data), "seed": seed})
        train.train_in(runs[seed], settings, runs)

    runs, photo = [paths.as_path(tmp_path / name) for name in "ab"], min(data.glob("*/*"))
    content = photo.read_bytes()
    photo.write_bytes(content[:100])
    train_seed(0)
    photo.write_bytes(content)
    train_seed(1)
    assert sides(tmp_path / "a") == sides(tmp_path / "b")


def test_a_run_of_format_1_resumes_on_the_split_that_it_began_with(tmp_path, monkeypatch):
    for number in range(24):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        leaf(number, 160).save(folder / f"{number}.png")
        leaf(number, 160).rotate(90).save(folder / f"{number}x.png")
    run = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(search, "find", lambda _, *rest: search.find_as_in_format_1(*rest[:2]))
        assert main(train_words(tmp_path / "data", run, FIRST)) == 0
    before = sides(run)
    assert main(train_words(tmp_path / "data", as_format_1(run))) == 0
    assert sides(run) == before
    (run / "split.csv").unlink()  # As a kill between the writing of two files leaves it.
    assert main(train_words(tmp_path / "data", run)) == 0
    test = read_metrics(run)["test"]
    assert test["without_training_copies"]["count"] < test["count"]


@pytest.mark.slow
def test_an_mfa_run_of_format_1_goes_on_without_antialiasing(data, tmp_path):
    run = tmp_path / "run"
    assert main(train_words(data, run, FIRST | {"model.b_fsa": True})) == 0
    assert main(train_words(data, as_format_1(run), {"model.b_fsa": True})) == 0
    options = json.loads((run / "model" / "model.json").read_text())["architecture"]["options"]
    assert options["antialias"] is False


def test_new_groups_are_other_data(data, tmp_path, capsys):
    def write(groups):
        files = enumerate(sorted(data.glob("*/*")))
        rows = [f"{file},{file.parent.name},{number % groups}" for number, file in files]
        (tmp_path / "labels.csv").write_text("\n".join(["image,label,group", *rows]))
        return train_words(tmp_path / "labels.csv", tmp_path / "run", FIRST)

    assert (main(write(83)), main(write(10))) == (0, 2)
    assert "a run on other data" in capsys.readouterr().err


def test_the_advice_on_running_out_of_memory_can_be_followed(data, tmp_path):
    assert main(train_words(data, tmp_path / "run", FIRST)) == 0
    assert main(train_words(data, tmp_path / "run", {"train.accumulate": 2})) == 0
    assert read_metrics(tmp_path / "run")["resumed_from_step"] == 7


@pytest.mark.parametrize("format_1", [False, True])
def test_an_earlier_models_training_photos_are_never_held_out(data, tmp_path, format_1):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    assert main(train_words(data, first, FIRST)) == 0
    learnt = {digest for digest, side in sides(first).items() if side == "train"}
    model = shutil.copytree((as_format_1(first) if format_1 else first) / "model", tmp_path / "m")
    for number in range(20):
        leaf(1000 + number, 48).save(data / "synthetic rust" / f"new{number}.png")
    # The second run lacks a class, so the third can know its photos only through the second.
    settings = FIRST | {"model.start_from": model, "data.exclude": "synthetic blight"}
    assert main(train_words(data, second, settings | {"data.split_seed": 1})) == 0
    if not format_1:
        shutil.rmtree(model)
    assert (
        main(train_words(data, second, settings | {"data.split_seed": 1, "train.epochs": 2})) == 0
    )
    assert main(train_words(data, third, FIRST | {"model.start_from": second})) == 0
    for run in (second,) if format_1 else (second, third):
        assert set(sides(run).values()) >= {"train", "test"}
        assert {side for digest, side in sides(run).items() if digest in learnt} == {"train"}


@pytest.mark.parametrize("frozen", [False, True])
def test_so_are_the_same_pixels_in_other_files_and_their_copies(tmp_path, frozen):
    for number in range(40):
        (folder := tmp_path / "data" / "train" / "ab"[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        leaf(number, 160).save(folder / f"{number}.png")
    first, second = tmp_path / "first", tmp_path / "second"
    assert main(train_words(tmp_path / "data", first, FIRST)) == 0
    learnt = [name for name, side in sides(first, "image").items() if side == "train"]
    for name in learnt:
        Image.open(tmp_path / "data" / name).save(tmp_path / "data" / name, compress_level=1)
    (test := tmp_path / "data" / "test" / "a").mkdir(parents=True)
    Image.open(tmp_path / "data" / learnt[0]).rotate(90).save(test / "turned.png")
    leaf(99, 160).save(test / "new.png")
    settings = FIRST | {"model.start_from": first, "train.freeze_backbone": frozen}
    assert main(train_words(tmp_path / "data", second, settings)) == 0
    held_out = {name for name, side in sides(second, "image").items() if side != "train"}
    assert not held_out & {*learnt, "test/a/turned.png"} and "test/a/new.png" in held_out


def test_they_are_dropped_from_the_datas_own_test_split(classifier, leaves, tmp_path, capsys):
    for name, side in sides(classifier, "image").items():
        (
            target := tmp_path / "data" / ("test" if side == "train" else "train") / name
        ).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(leaves / name, target)
    head = dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), True)
    words = train_words(
        tmp_path / "data", tmp_path / "run", head | {"model.start_from": classifier}
    )
    assert main(words) == 2
    assert "learnt from every photo of the data's test split" in capsys.readouterr().err
    (tmp_path / "data/test/synthetic rust/new.png").write_bytes(encoded(leaf(99)))
    assert main(words) == 0
    assert "an earlier model learnt from, skipped: 59" in capsys.readouterr().err
    assert read_metrics(tmp_path / "run")["test"]["count"] == 1
