"""A student of `model.teacher`: its loss, its split, and its unlabelled photos."""

import re
import shutil

import numpy as np
import pytest
import scipy
from PIL import Image

import cdnet
from cdnet import config
from cdnet.data import dataset
from cdnet.tasks.classification import Classification
from cdnet.tasks.multi_label import MultiLabel
from cdnet.workflows import prepare
from tests.helpers import (
    SMALL,
    assert_same_run,
    encoded,
    leaf,
    read_csv,
    write_multi_label,
    write_tree,
)


def splits(run):
    return {row["digest"]: row["split"] for row in read_csv(run / "split.csv")}


def test_the_losses_are_divergences_at_a_temperature_of_two():
    student, teacher = np.random.default_rng(0).normal(0, 3, (2, 5, 3)).astype(np.float32)
    p, q = (scipy.special.softmax(each / 2, -1) for each in (teacher, student))
    found = Classification(list("abc")).imitation_loss(student, teacher)
    np.testing.assert_allclose(found, 4 * scipy.stats.entropy(p, q, axis=-1), rtol=1e-4)
    p, q = (scipy.special.expit(np.stack([each, -each]) / 2) for each in (teacher, student))
    found = MultiLabel(list("abc")).imitation_loss(student, teacher)
    np.testing.assert_allclose(found, 4 * scipy.stats.entropy(p, q).sum(-1), rtol=1e-4)


def test_no_unlabelled_photo_leaks_from_val_or_test(tmp_path):
    rows = ["0.png,a,train,p1", "1.png,b,train,p2", "2.png,a,test,p3", "3.png,b,val,p4"]
    rows += ["free.png,,,", "fellow.png,,,p1", "plot.png,,,p3", "held.png,,test,", "copy.png,,,"]
    files = dict.fromkeys(row.split(",")[0] for row in rows) | {"test_photos/x.png": None}
    files |= {"unlisted.png": None, "copy.png": encoded(leaf(3, 40).resize((60, 60)))}
    write_tree(tmp_path, files | {"t.csv": "\n".join(["image,label,split,group", *rows])})
    settings = config.resolve({"data.path": str(tmp_path), "model.teacher": "run"})
    data = dataset.split(prepare.load_data(settings)[1], settings.data)
    learnt = {photo.name for photo in data.training_photos()}
    assert learnt == {"0.png", "1.png", "free.png", "fellow.png", "unlisted.png"}
    assert data.training_digests() == set(map(data.cache.digest, learnt))
    settings.data.folds = 2  # The test photo is then in no fold, and its plot is still not learnt.
    data = dataset.fold(dataset.into_folds(prepare.load_data(settings)[1], 2, 0), "fold-1")
    learnt = {photo.name for photo in data.training_photos()}
    assert "free.png" in learnt and not learnt & {"plot.png", "2.png"}


@pytest.mark.slow
def test_a_student_learns_from_unlabelled_photos_on_the_teachers_split(leaves, tmp_path, capsys):
    settings = SMALL | {"train.epochs": 25, "data.image_size": 48, "data.split_seed": 5}
    teacher = cdnet.train("quickstart", leaves, tmp_path / "teacher", settings=settings)
    data, kept = shutil.copytree(leaves, tmp_path / "data"), set()
    (data / "unlabelled").mkdir()
    for row in read_csv(
        teacher.folder / "split.csv"
    ):  # One training photo a class keeps its label.
        if row["split"] == "train" and row["label"] in kept:
            (data / row["image"]).rename(data / "unlabelled" / f"{row['digest']}.png")
        kept |= {row["label"]} if row["split"] == "train" else set()
    Image.new("RGB", (48, 48), "blue").save(data / "unlabelled" / "logo.png")
    settings = SMALL | {"train.epochs": 20, "train.keep": "last", "model.teacher": teacher}
    student = cdnet.train("quickstart", data, tmp_path / "student", settings=settings)
    assert re.search(r"unfamiliar, skipped: .*logo\.png", capsys.readouterr().err)
    assert splits(student.folder).items() < splits(teacher.folder).items()
    assert student.metrics["test"]["count"] == teacher.metrics["test"]["count"]
    alone = settings | {"model.teacher": "", "data.split_from": teacher, "train.epochs": 140}
    alone = cdnet.train(
        "quickstart",
        data,
        tmp_path / "alone",
        settings=alone | {"train.log_every": 50, "train.checkpoint_every": 200},
    )
    assert student.metrics["test"]["accuracy"] > alone.metrics["test"]["accuracy"] + 0.1

    for epochs in (9, 20):
        cdnet.train(
            "quickstart", data, tmp_path / "resumed", settings=settings | {"train.epochs": epochs}
        )
    assert_same_run(tmp_path / "resumed", student.folder)


@pytest.mark.slow
def test_a_teacher_without_its_run_still_keeps_its_photos_out_of_the_test(
    classifier, leaves, tmp_path
):
    model = shutil.copytree(classifier / "model", tmp_path / "teacher")
    settings = SMALL | {"model.teacher": model, "data.split_seed": 9}
    student = splits(cdnet.train("quickstart", leaves, tmp_path / "run", settings=settings).folder)
    assert all(
        student[digest] == "train"
        for digest, split in splits(classifier).items()
        if split == "train"
    )
    with pytest.raises(cdnet.UserError, match="and this data has 'synthetic rust'"):
        cdnet.train(
            "quickstart",
            leaves,
            tmp_path / "other",
            settings=settings | {"data.exclude": "synthetic rust"},
        )
    with pytest.raises(cdnet.UserError, match="teacher would not be used"):
        config.load("lesions", {"model.teacher": model})


@pytest.mark.slow
def test_a_multi_label_student(classifier, tmp_path):
    (data := tmp_path / "data").mkdir()
    teacher = cdnet.train(
        "quickstart", write_multi_label(data, 60), tmp_path / "teacher", settings=SMALL
    )
    (data / "extra.png").write_bytes(encoded(leaf(0)))
    student = cdnet.train(
        "quickstart", data, tmp_path / "run", settings=SMALL | {"model.teacher": teacher}
    )
    assert (
        len(student.model.model.training_digests) == len(teacher.model.model.training_digests) + 1
    )
    with pytest.raises(cdnet.UserError, match="teacher is classification"):
        cdnet.train(
            "quickstart", data, tmp_path / "other", settings=SMALL | {"model.teacher": classifier}
        )
