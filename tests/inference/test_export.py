import dataclasses
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import cdnet
from cdnet import model_folder
from cdnet.data.grades import Grades
from cdnet.data.photos import decode
from cdnet.main import main
from cdnet.model_folder import Model
from cdnet.models.heads.channel_spatial import VARIANTS
from cdnet.runtime import paths
from cdnet.tasks.classification import Classification
from tests.helpers import PLAIN, leaf, make_network

export = pytest.importorskip("cdnet.workflows.onnx_graph", exc_type=ImportError)
onnxruntime = pytest.importorskip("onnxruntime")

QUICK = [
    {"backbone": "small_cnn", **PLAIN},
    {"backbone": "small_cnn", "head": "channel_spatial"},
]
SLOW = [
    {"backbone": "densenet121"},
    *({"backbone": name, "head": "attention"} for name in ("dinov2_small", "small_cnn")),
    *({"backbone": "small_cnn", "head": "channel_spatial", "variant": name} for name in VARIANTS),
    *({"backbone": name, "head": "lesions"} for name in ("mobilenetv2", "dinov2_small")),
]


@pytest.mark.parametrize(
    "settings",
    [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW if each not in QUICK)],
    ids=lambda settings: " ".join(map(str, settings.values())),
)
def test_every_architecture(settings):
    network, rng = make_network(3, size=64, **settings), np.random.default_rng(0)
    outputs = network.architecture.outputs.copy({"grader": 2})
    network = network.clone(architecture=dataclasses.replace(network.architecture, outputs=outputs))
    variables = jax.tree.map(
        lambda leaf: leaf + rng.uniform(0, 0.1, leaf.shape).astype(np.float32) * (leaf.ndim == 1),
        network.new_variables(0),
    )
    photos = [leaf(seed).crop((0, 20, 96, 80)) for seed in range(5)]
    pixels = np.stack([decode.decode(photo, 64).pixels for photo in photos])
    logits = jax.jit(lambda v: network.apply(v, network.normalise(pixels), train=False))(
        variables
    ).logits
    # Random weights give logits of any size. A saturated softmax would hide every difference.
    temperature = float(np.abs(logits).max()) / 2
    task = Classification(list("abc"), temperature, Grades(["1", "2"], outputs=2))
    model = Model(network.architecture, task, variables)
    session = export.session(export.convert(export.Exported(model)))
    (found,) = session.run(["probabilities"], {"pixels": pixels})
    np.testing.assert_allclose(found, jax.nn.softmax(logits / temperature), atol=1e-4)


def test_the_manuals_script_gives_predicts_answer(classifier, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", str(classifier), "--out=export"]) == 0
    photo = leaf(1, 640).crop((0, 80, 640, 560))
    (exif := photo.getexif())[0x0112] = 6
    photo.save("leaf.jpg", exif=exif)
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len(script.splitlines()) <= 12 and "import cdnet" not in script
    capsys.readouterr()
    exec(script, {})
    name, confidence, unfamiliar = capsys.readouterr().out.rsplit(maxsplit=2)
    (answer,) = cdnet.load(classifier).predict("leaf.jpg")
    assert (name, unfamiliar) == (answer.prediction, str(answer.status == "unfamiliar"))
    assert float(confidence) == pytest.approx(answer.confidence, abs=1e-4)
    names = [each.name for each in onnxruntime.InferenceSession("export/model.onnx").get_outputs()]
    assert names == ["distance", "probabilities"]  # This is their order in version 0.1.0.
    described = json.loads(Path("export/model.onnx.json").read_text())
    assert described["class_names"] == cdnet.load(classifier).classes


def test_a_lesion_model_on_a_padded_photo(measurer, masked, tmp_path):
    assert main(["export", str(measurer), f"--out={tmp_path}"]) == 0
    with (file := masked / "val" / "images" / "0.png").open("rb") as content:
        pixels = decode.pad_to_square(decode.decode(content, 64, keep_aspect=True).pixels)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(["probabilities"], {"pixels": pixels[None]})[0][0, :48].argmax(-1)
    (answer,) = cdnet.load(measurer).predict(file)
    assert 100 * (found == 2).sum() / (found > 0).sum() == pytest.approx(
        answer.severity_percent, abs=0.01
    )


def test_a_graph_that_differs_is_not_written(classifier, tmp_path, monkeypatch, capsys):
    model = model_folder.load(paths.as_path(classifier))
    model.variables["params"]["classifier"]["bias"] = np.float32([0.1, 0, 0, -0.1])
    wrong = export.convert(export.Exported(model))
    monkeypatch.setattr(export, "convert", lambda _: wrong)
    assert main(["export", str(classifier), f"--out={tmp_path}"]) == 2
    assert "differs" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
