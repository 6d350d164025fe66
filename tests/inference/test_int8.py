"""The export's folding and quantising, checked with ONNX Runtime on the files that it writes."""

import collections
import shutil

import numpy as np
import pytest

import cdnet
from cdnet.data.photos import decode
from cdnet.inference.familiarity import Familiarity
from cdnet.inference.forward import Result
from cdnet.inference.novelty import Novelty
from cdnet.main import main
from tests.helpers import SMALL, read_csv

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
onnx_int8 = pytest.importorskip("cdnet.workflows.onnx_int8", exc_type=ImportError)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(leaves, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    settings = SMALL | {"train.epochs": 20, "data.val_fraction": 0.5}
    return cdnet.train(
        "quickstart", shutil.copytree(leaves, folder / "data"), folder / "run", settings=settings
    )


def test_a_mobilenet_is_folded_into_plain_convolutions(leaves, tmp_path):
    settings = {"model.pretrained": False, "train.epochs": 1, "data.image_size": 32}
    run = cdnet.train("phone", leaves, tmp_path / "run", settings=settings)
    exported = cdnet.export(run, tmp_path / "float")
    kinds = collections.Counter(node.op_type for node in onnx.load(exported.path).graph.node)
    assert kinds["Conv"] == 45 and kinds["Transpose"] <= 2 and kinds["Mul"] < 15
    small = cdnet.export(run, tmp_path / "int8", precision="int8", max_loss=100)
    assert small.path.stat().st_size == small.size < 0.33 * exported.size


def test_the_printed_accuracies_are_the_runs_and_the_files(run, leaves, tmp_path):
    exported = cdnet.export(run, tmp_path, precision="int8", max_loss=100)
    val = [row for row in read_csv(run.folder / "split.csv") if row["split"] == "val"]
    pixels = [decode.decode((leaves / row["image"]).open("rb"), 32).pixels for row in val]
    session = onnxruntime.InferenceSession(exported.path)
    assert [output.name for output in session.get_outputs()] == ["distance", "probabilities"]
    distances, probabilities = session.run(None, {"pixels": np.stack(pixels)})
    found = [run.model.classes[index] for index in probabilities.argmax(-1)]
    assert exported.cost.after == np.mean(
        [a == row["label"] for a, row in zip(found, val, strict=True)]
    )
    assert exported.cost.before == run.metrics["val"]["accuracy"] > 0.5
    assert exported.cost.after >= exported.cost.before - 0.1
    assert f"Accuracy on {len(val)} val photos" in str(exported) and "ms a photo" in str(exported)
    familiarity = run.model.model.familiarity
    others = [np.full((32, 32, 3), colour, np.uint8) for colour in ((0, 0, 255), (255, 0, 255))]
    is_far = [*distances, *session.run(["distance"], {"pixels": np.stack(others)})[0]] > np.float32(
        familiarity.radius
    )
    statuses = [answer.status == "unfamiliar" for answer in run.model.predict(pixels + others)]
    assert (is_far == statuses).mean() > 0.85
    assert list(is_far[-2:]) == statuses[-2:] and any(statuses[-2:])


def test_a_large_loss_is_refused_unless_it_is_accepted(run, tmp_path, monkeypatch, capsys):
    quantise = onnx_int8.quantise

    def spoilt(*arguments):
        graph = quantise(*arguments)
        tensor = next(t for t in graph.graph.initializer if list(t.dims) == [4])
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32([99, 0, 0, 0]), tensor.name))
        return graph

    monkeypatch.setattr(onnx_int8, "quantise", spoilt)
    words = ["export", str(run.folder), "--precision=int8", f"--out={tmp_path}"]
    assert main(words) == 2 and not list(tmp_path.iterdir())
    assert "more than 2, so nothing was written" in capsys.readouterr().err
    assert main([*words, "--max-loss=100"]) == 0


def test_only_training_photos_calibrate_even_if_the_data_has_moved_and_changed(
    run, tmp_path, monkeypatch
):
    splits = {row["image"]: row["split"] for row in read_csv(run.folder / "split.csv")}
    moved = (home := run.folder.parent / "data").rename(tmp_path / "moved")
    try:
        with pytest.raises(cdnet.UserError, match="give it with --data"):
            cdnet.export(run, tmp_path / "out", precision="int8")
        changed = shutil.copytree(moved, tmp_path / "changed")
    finally:
        moved.rename(home)
    (changed / next(name for name in splits if splits[name] == "train")).unlink()
    used, reader = [], onnx_int8._Calibration
    monkeypatch.setattr(
        onnx_int8, "_Calibration", lambda d, photos: used.extend(photos) or reader(d, photos)
    )
    cdnet.export(run, tmp_path / "out", precision="int8", data=changed, max_loss=100)
    assert [splits[photo.name] for photo in used] == ["train"] * (
        list(splits.values()).count("train") - 1
    )


def test_options_that_would_not_be_used_and_a_model_without_its_run(run, tmp_path):
    for model, options, words in [
        (run, {"max_loss": 5}, "needs --precision=int8"),
        (run, {"runtime": tmp_path}, "needs --format=web"),
        (run, {"precision": "int4"}, "float32 or int8"),
        (run.model, {"precision": "int8"}, "Give the run's folder"),
    ]:
        with pytest.raises(cdnet.UserError, match=words):
            cdnet.export(model, tmp_path, **options)


@pytest.mark.parametrize("width, most", [(960, 480_000), (3456, 850_000)])
def test_the_compact_familiarity_fits_and_ranks_photos_alike(width, most):
    rng, labels = np.random.default_rng(0), np.arange(1200) % 12
    factors = (
        rng.normal(size=(1200, 60)) * rng.uniform(0.3, 1.5, (1200, 1)) + 3 * np.eye(60)[labels]
    )
    x = factors @ rng.normal(size=(60, width)) + rng.normal(size=(1200, width))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    whole = Familiarity(x[:1000], 0.5, Novelty.fit(x[:1000], labels[:1000], x[1000:]))
    compact, new = whole.compact(), Result(None, {}, x[1000:], {}, {}, features=x[1000:])
    arrays = compact.embeddings, compact.basis, compact.novelty.directions, compact.novelty.means
    assert sum(array.size for array in arrays) <= most
    for before, after in zip(whole.scores(new), compact.scores(new), strict=True):
        assert np.corrcoef(before, after)[0, 1] > 0.9
