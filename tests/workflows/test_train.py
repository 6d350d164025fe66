import errno
import json
import os
import shutil
import signal
import struct

import filelock
import fsspec
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath
from sklearn.metrics import accuracy_score
from tensorboardX.proto.event_pb2 import Event

from cdnet import model_folder
from cdnet.data.photos.decode import decode
from cdnet.inference.runner import Runner
from cdnet.main import main
from cdnet.runtime import paths
from cdnet.runtime.errors import UserError
from cdnet.tasks.classification import Classification
from cdnet.training.loop import Loop
from cdnet.training.step import Step
from tests.helpers import (
    assert_same_run,
    encoded,
    history_without_times,
    leaf,
    read_csv,
    read_metrics,
    train_words,
    weights,
)


@pytest.fixture(scope="module")
def straight(leaves, tmp_path_factory):
    run = tmp_path_factory.mktemp("straight")
    assert main(train_words(leaves, run)) == 0
    return run


@pytest.fixture
def run(straight, tmp_path):
    """A finished run that a test may change."""
    return shutil.copytree(straight, tmp_path / "run")


@pytest.fixture
def unfinished(run):
    (run / "metrics.json").unlink()
    shutil.rmtree(run / "model")
    return run


def contents(folder):
    return {
        file: file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and file.name != ".lock"
    }


def events(run):
    (file,) = run.glob("events.out.tfevents.*")
    content = file.read_bytes()
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        yield Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]


def test_the_run_folder(straight):
    figures, rows = read_metrics(straight), read_csv(straight / "predictions.csv")
    assert list(rows[0]) == ["image", "label", "prediction", "confidence", "status"]
    assert len({row["image"] for row in rows}) == figures["test"]["count"] == 16
    assert figures["test"]["accuracy"] == accuracy_score(
        *([r[c] for r in rows] for c in ("label", "prediction"))
    )
    assert figures["resumed_from_step"] == 0
    history = read_csv(straight / "history.csv")
    assert [int(row["step"]) for row in history] == [3, 6, 7, 9, 12, 14]
    losses = [
        v.simple_value for event in events(straight) for v in event.summary.value if v.tag == "loss"
    ]
    assert losses == pytest.approx([float(row["loss"]) for row in history])
    described = json.loads((straight / "config.json").read_text())
    assert (described["config"]["train"]["epochs"], described["versions"]["jax"]) == (
        2,
        jax.__version__,
    )


@pytest.mark.parametrize("keep, step", [("best", 7), ("last", 14)])
def test_the_kept_weights_are_those_of_the_chosen_epoch(leaves, tmp_path, monkeypatch, keep, step):
    seen = {}

    def worse_each_time(task, data, run_model):
        seen[7 * (len(seen) + 1)] = np.array(run_model.variables["params"]["classifier"]["kernel"])
        return {"loss": 1.0, "accuracy": 1 / len(seen)}

    monkeypatch.setattr(Classification, "validate", worse_each_time)
    assert main(train_words(leaves, tmp_path, {"train.keep": keep})) == 0
    assert read_metrics(tmp_path)["test"]["step"] == step
    np.testing.assert_array_equal(weights(tmp_path)["params/classifier/kernel"], seen[step])


def test_a_finished_run_does_nothing_even_if_its_data_moved(leaves, run, tmp_path):
    before = contents(run)
    assert main(train_words(shutil.copytree(leaves, tmp_path / "moved"), run)) == 0
    assert contents(run) == before


def test_more_epochs_equal_a_straight_run(leaves, straight, tmp_path):
    assert (
        main(train_words(leaves, tmp_path, {"train.epochs": 1, "train.checkpoint_every": 5})) == 0
    )
    assert main(train_words(leaves, tmp_path)) == 0
    assert read_metrics(tmp_path)["resumed_from_step"] == 7
    assert_same_run(tmp_path, straight)
    assert [event.step for event in events(tmp_path) if event.step] == [3, 6, 7, 9, 12, 14]


@pytest.mark.parametrize(
    "number, owner, method, call, saved",
    [
        (signal.SIGINT, Loop, "_add_row", 1, 3),
        (signal.SIGTERM, Runner, "__call__", 1, 7),  # The first validation.
        (signal.SIGTERM, Runner, "__call__", 4, 14),  # The final scoring.
    ],
)
def test_a_signal_saves_and_the_run_goes_on_exactly(
    leaves, straight, tmp_path, capsys, number, owner, method, call, saved
):
    real, calls = getattr(owner, method), []

    def signal_first(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            os.kill(os.getpid(), number)
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, signal_first)
        assert main(train_words(leaves, tmp_path)) == 128 + number
    assert "same command again" in capsys.readouterr().err
    assert main(train_words(leaves, tmp_path)) == 0
    assert read_metrics(tmp_path)["resumed_from_step"] == saved
    assert_same_run(tmp_path, straight)


def flip_bits(folder):
    file = max((f for f in folder.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x10
    file.write_bytes(content)


def empty_files(folder):
    for file in folder.rglob("*"):
        if file.is_file():
            file.write_bytes(b"")


@pytest.mark.parametrize(
    "damage", [flip_bits, empty_files, lambda folder: shutil.rmtree(folder / "arrays")]
)
def test_a_damaged_checkpoint_falls_back(leaves, straight, unfinished, capsys, damage):
    damage(unfinished / "checkpoints" / "14")
    assert main(train_words(leaves, unfinished)) == 0
    assert "step 14 is damaged" in capsys.readouterr().err
    assert read_metrics(unfinished)["resumed_from_step"] == 12
    assert_same_run(unfinished, straight)


def test_no_readable_checkpoint_is_no_silent_restart(leaves, unfinished, capsys):
    empty_files(unfinished / "checkpoints")
    assert main(train_words(leaves, unfinished)) == 2
    assert "No checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"seed": 1}, "seed: 0 there, 1 here"),
        ({"train.epochs": 1}, "2 epochs already"),
    ],
)
def test_other_settings_are_refused(leaves, run, capsys, settings, message):
    before = contents(run)
    assert main(train_words(leaves, run, settings)) == 2
    assert message in capsys.readouterr().err
    assert contents(run) == before


def test_other_data_is_refused(leaves, run, tmp_path, capsys):
    data = shutil.copytree(leaves, tmp_path / "data")
    next(data.glob("*rust/*")).write_bytes(encoded(leaf(5)))
    assert main(train_words(data, run)) == 2
    assert "photos were changed" in capsys.readouterr().err


def test_other_peoples_files_and_a_second_run_are_refused(leaves, tmp_path, capsys):
    (tmp_path / "config.json").write_text('{"mine": 1}')
    assert main(train_words(leaves, tmp_path)) == 2
    assert "'config.json', and no cdnet run" in capsys.readouterr().err
    with filelock.FileLock(tmp_path / "busy" / ".lock"):
        assert main(train_words(leaves, tmp_path / "busy")) == 2
    assert "Another run is writing" in capsys.readouterr().err


def test_a_decayed_run_is_refused_and_its_model_starts_a_new_one(leaves, tmp_path, capsys):
    first, second, cosine = tmp_path / "first", tmp_path / "second", {"train.schedule": "cosine"}
    assert main(train_words(leaves, first, cosine)) == 0
    assert main(train_words(leaves, first, cosine | {"train.epochs": 3})) == 2
    assert f"--config.model.start_from={first}" in capsys.readouterr().err

    frozen = {"model.start_from": first, "train.freeze_backbone": True, "train.weight_decay": 0.5}
    slight = {"train.learning_rate": 1e-5, "data.exclude": "synthetic blight"}
    assert main(train_words(leaves, second, frozen | slight)) == 0
    before, after = weights(first), weights(second)
    for name in before:
        if "backbone" in name:
            np.testing.assert_array_equal(after[name], before[name])
        elif (
            "classifier" in name
        ):  # Classes moved to their new places, by name, and learnt a little.
            assert 0 < np.abs(after[name] - before[name][..., 1:]).max() < 1e-3


def test_divergence_stops_and_keeps_only_finite_checkpoints(leaves, tmp_path, capsys):
    wild = {
        "train.optimizer": "sgd",
        "train.learning_rate": 1e9,
        "train.weight_decay": 1,
        "train.checkpoint_every": 1,
    }
    assert main(train_words(leaves, tmp_path, wild)) == 2
    assert "lower train.learning_rate" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()
    newest = max((tmp_path / "checkpoints").iterdir(), key=lambda folder: int(folder.name))
    arrays = ocp.PyTreeCheckpointHandler().restore(epath.Path(newest / "arrays"))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays))


def test_running_out_of_memory_names_the_setting(leaves, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "sysconf", lambda _: 64)
    assert main(train_words(leaves, tmp_path)) == 2
    assert "Raise train.accumulate" in capsys.readouterr().err

    monkeypatch.setattr(Step, "compile", lambda *_: jax.numpy.zeros(2**48, "int8"))
    assert main(train_words(leaves, tmp_path)) == 2
    assert "ran out of memory. Raise train.accumulate" in capsys.readouterr().err


def test_classes_match_by_name_across_splits(leaves, tmp_path, capsys):
    data = tmp_path / "data"
    for folder in leaves.iterdir():
        files = sorted(folder.iterdir())
        parts = {"blight": (files, []), "mildew": ([], files[:3])}
        for split, part in zip(
            ("train", "test"),
            parts.get(folder.name.split()[1], (files[5:], files[:5])),
            strict=True,
        ):
            (data / split / folder.name).mkdir(parents=True)
            for file in part:
                shutil.copy(file, data / split / folder.name)
    shutil.copy(min(data.glob("train/*rust/*")), data / "test" / "synthetic rust" / "copy.png")
    assert main(train_words(data, tmp_path / "run")) == 0
    assert "Classes with no train photo: 'synthetic mildew'" in capsys.readouterr().err
    test = read_metrics(tmp_path / "run")["test"]
    assert (test["count"], test["without_training_copies"]["count"]) == (14, 13)
    assert test["classes_not_in_training"] == ["synthetic mildew"]
    assert test["per_class"]["synthetic mildew"]["recall"] == 0
    model = model_folder.load(paths.as_path(tmp_path / "run"))
    assert model.task.class_names == [f"synthetic {name}" for name in ("blight", "healthy", "rust")]
    apply = jax.jit(
        lambda pixels: (
            model.network.apply(
                model.variables, model.network.normalise(pixels), train=False
            ).logits
        )
    )
    for row in read_csv(tmp_path / "run" / "predictions.csv"):
        with (data / row["image"]).open("rb") as file:
            scores = jax.nn.softmax(apply(decode(file, 32).pixels[None])[0])
        assert row["label"] == row["image"].split("/")[1]
        assert row["prediction"] == model.task.class_names[scores.argmax()]
        assert float(row["confidence"]) == pytest.approx(float(scores.max()), abs=1e-4)


def test_the_profiler_switch(leaves, straight, tmp_path):
    assert main(train_words(leaves, tmp_path, {"train.profile": True})) == 0
    (trace,) = (tmp_path / "profile").rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    assert any(
        "ThunkExecutor" in event.name
        for plane in planes
        for line in plane.lines
        for event in line.events
    )
    assert history_without_times(tmp_path) == history_without_times(straight)


def test_data_and_cache_on_an_object_store(leaves, straight, tmp_path, monkeypatch):
    fsspec.filesystem("memory").put(str(leaves), "/bucket/leaves", recursive=True)
    monkeypatch.setattr(
        "cdnet.runtime.process.configure_jax", lambda: None
    )  # JAX cannot cache in this store.
    monkeypatch.setenv("CDNET_CACHE", "memory://bucket/cache")
    assert main(train_words("memory://bucket/leaves", tmp_path)) == 0
    assert_same_run(tmp_path, straight)


def test_a_model_folder_works_alone_and_says_when_it_cannot(straight, tmp_path):
    folder = paths.as_path(shutil.copytree(straight / "model", tmp_path / "away"))
    assert model_folder.load(folder).task.class_names[0] == "synthetic blight"
    description = paths.read_json(folder / "model.json")
    for change, message in [
        ({"format_version": 3}, "Upgrade cdnet"),
        ({"class_names": ["a"]}, "not from one model"),
    ]:
        (folder / "model.json").write_text(json.dumps(description | change))
        with pytest.raises(UserError, match=message):
            model_folder.load(folder)
    (folder / "model.json").write_text(json.dumps(description))
    whole = (folder / "model.safetensors").read_bytes()
    for content in (b"cut", whole[: len(whole) // 2].ljust(len(whole), b"\0")):
        (folder / "model.safetensors").write_bytes(content)
        with pytest.raises(UserError, match="damaged"):
            model_folder.load(folder)


def test_a_failing_disk_does_not_make_a_checkpoint_damaged(leaves, unfinished, monkeypatch, capsys):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(ocp.JsonCheckpointHandler, "restore", fail)
    assert main(train_words(leaves, unfinished)) == 2
    assert "step 14 could not be read" in capsys.readouterr().err
    assert (unfinished / "checkpoints" / "14").exists()


def test_a_failed_save_ends_the_run_before_the_next_one(leaves, tmp_path, monkeypatch, capsys):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ocp.Checkpointer, "save", fail)
    assert (
        main(train_words(leaves, tmp_path, {"train.epochs": 15, "train.checkpoint_every": 50})) == 2
    )
    said = capsys.readouterr().err
    assert "No space left" in said and "Epoch 14/" not in said


def test_results_outlast_a_failed_attempt_at_more_epochs(leaves, straight, run):
    empty_files(run / "checkpoints")
    assert main(train_words(leaves, run, {"train.epochs": 3})) == 2
    assert main(train_words(leaves, run)) == 0
    assert read_metrics(run) == read_metrics(straight)


def test_deleted_results_are_made_again_but_never_replaced(leaves, straight, run):
    shutil.rmtree(run / "model")
    assert main(train_words(leaves, run)) == 0
    assert_same_run(run, straight)
    for name in ("model", "checkpoints"):
        shutil.rmtree(run / name)
    assert main(train_words(leaves, run, {"seed": 5})) == 2


def test_early_stopping_holds_across_a_restart(leaves, tmp_path, monkeypatch):
    accuracies = iter([0.5, 0.4, 0.6, 0.6, 0.3, 0.9])
    monkeypatch.setattr(
        Classification, "validate", lambda *_: {"loss": 1.0, "accuracy": next(accuracies)}
    )
    for epochs in (4, 9, 12):
        assert (
            main(train_words(leaves, tmp_path, {"train.epochs": epochs, "train.patience": 2})) == 0
        )
    assert read_csv(tmp_path / "history.csv")[-1]["epoch"] == "5.0"
    assert read_metrics(tmp_path)["test"]["step"] == 3 * 7


def test_fewer_photos_than_a_batch_train_too(leaves, tmp_path, capsys):
    for folder in leaves.iterdir():
        (tmp_path / "few" / folder.name).mkdir(parents=True)
        for file in sorted(folder.glob("*.png"))[:2]:
            shutil.copy(file, tmp_path / "few" / folder.name)
    assert main(train_words(tmp_path / "few", tmp_path / "run")) == 0
    assert "one batch of 8, in which the 4 photos recur" in capsys.readouterr().err
    test = read_metrics(tmp_path / "run")["test"]
    assert (test["count"], test["step"]) == (4, 2)
