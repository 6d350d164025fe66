"""Both precisions on the device that JAX finds. `make test-gpu` runs this file on a GPU."""

import json
import os
import shutil
import subprocess
import sys
import types

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import cdnet
from cdnet import config
from cdnet.main import main
from cdnet.models import pretrained
from cdnet.models.numerics import Numerics
from cdnet.runtime import devices, precision
from cdnet.runtime.devices import Devices
from cdnet.workflows import fit
from tests.helpers import (
    LESIONS,
    SMALL,
    STORED,
    as_format_1,
    assert_same_run,
    labelled,
    leaf,
    make_step,
    read_csv,
    write_multi_label,
)

IS_CPU = jax.default_backend() == "cpu"
SLOW_ON_A_CPU = [pytest.mark.slow] * IS_CPU
NEEDS_A_GPU = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")
MFA = dict.fromkeys(("model.p_fsa", "model.b_fsa", "model.ssr"), True)
HEADS = {
    "linear": {},
    "attention": MFA | {"model.head": "attention"},
    "mfa": MFA,
    "channel_spatial": MFA | {"model.head": "channel_spatial"},
    "lesions": MFA | {"model.head": "lesions"},
}
BACKBONES = ("densenet121", "resnet50", "mobilenetv2", "vgg16", "dinov2_small")


def first_update(settings, numerics, device):
    """The loss and the parameters' change in one step of SGD, on 8 synthetic leaves."""
    settings = config.resolve(
        SMALL | {"data.image_size": 64, "model.dropout": 0, "train.optimizer": "sgd"} | settings
    )
    task = make_step(settings, 3, optax.constant_schedule(1.0))[1].objective.task
    network = fit.make_network(settings, task, numerics=numerics)
    step = fit.make_step(settings, network, task, optax.constant_schedule(1.0))
    pixels = np.stack([leaf(seed, 64) for seed in range(8)])
    batch = labelled(pixels, np.arange(8) % 3) | {
        "mask": 255 * np.eye(3, dtype=np.uint8)[pixels[..., 1] % 3]
    }
    # With a bias of 1, few ReLUs are near their kink. Else rounding flips enough of them to turn
    # the gradient of a deep, random network.
    variables = jax.tree.map_with_path(
        lambda path, x: x + 1 if path[-1].key == "bias" and "backbone" in str(path) else x,
        network.new_variables(0),
    )
    frozen, trainable = network.split(variables)
    options = Devices().compiler_options if device.platform == jax.default_backend() else None
    with jax.default_device(device):
        advance = jax.jit(step.__call__, compiler_options=options)
        state, loss = advance(step.first_state(frozen, trainable), batch)
        assert {x.dtype.name for x in jax.tree.leaves((state.trainable, loss))} == {"float32"}
        change = ravel_pytree(state.trainable["params"])[0] - ravel_pytree(trainable["params"])[0]
    return float(loss), np.asarray(change, np.float64)


@pytest.mark.parametrize(
    "settings",
    [
        *(
            pytest.param(each, id=name, marks=SLOW_ON_A_CPU * bool(each))
            for name, each in HEADS.items()
        ),
        *(pytest.param({"model.backbone": n}, id=n, marks=NEEDS_A_GPU) for n in BACKBONES),
    ],
)
def test_a_step_in_either_precision_follows_the_plain_one_on_a_cpu(settings):
    wanted_loss, wanted = first_update(settings, Numerics(), jax.devices("cpu")[0])

    def errors(name, platform=""):
        loss, change = first_update(settings, Numerics.create(name, 0, platform), jax.devices()[0])
        found = (
            abs(loss / wanted_loss - 1),
            np.linalg.norm(change - wanted) / np.linalg.norm(wanted),
        )
        print(settings, name, found)
        assert name == "float32" or found[1] > 1e-4
        return np.array(found)

    with jax.default_matmul_precision("highest"):
        assert (errors("float32") < (1e-4, 0.02)).all()
    # Rounding the weights alone moves the gradient of the channel–spatial network by 0.6.
    bound = 0.9 if settings == HEADS["channel_spatial"] else 0.3
    for platform in {jax.default_backend(), "gpu"}:  # A CPU can run a GPU's forms too.
        assert (errors("bfloat16", platform) < (0.02, bound)).all()


@pytest.mark.parametrize(
    "kind",
    [
        *(pytest.param(k, marks=SLOW_ON_A_CPU) for k in (*HEADS, "multi_label", "dinov2_small")),
        pytest.param("densenet121", marks=NEEDS_A_GPU),
    ],
)
def test_a_bfloat16_run_resumes_exactly_and_predicts_and_exports(kind, leaves, masked, tmp_path):
    base, data, settings = "quickstart", leaves, SMALL | HEADS.get(kind, {})
    if kind == "lesions":
        base, data = "lesions", masked
        settings = LESIONS | {"train.schedule": "constant", "train.warmup_epochs": 0}
    elif kind == "multi_label":
        (data := tmp_path / "data").mkdir()
        write_multi_label(data, 80)
    elif kind in BACKBONES:
        settings |= {"model.backbone": kind, "data.image_size": 42}
    for name, epochs in (("straight", 2), ("broken", 1), ("broken", 2)):
        settings |= {"train.epochs": epochs, "train.precision": "bfloat16"}
        run = cdnet.train(base, data, tmp_path / name, settings=settings)
    assert_same_run(tmp_path / "broken", tmp_path / "straight")
    photos = [leaf(seed) for seed in range(4)]
    low, full = (cdnet.load(run, precision=p).embed(photos) for p in ("bfloat16", "float32"))
    assert 0 < np.linalg.norm(low - full, axis=1).max() < 0.05
    assert all(answer.pictures for answer in run.model.predict(photos, explain=True))
    pytest.importorskip("jax2onnx")
    assert cdnet.export(run, tmp_path / "export").difference < 1e-4


@pytest.mark.parametrize("wanted, tolerance", [("float32", 0.005), ("bfloat16", 0.03)])
@pytest.mark.parametrize("run", ["classifier", "attention"])
def test_a_stored_model_gives_its_answers_in_either_precision(run, wanted, tolerance, tmp_path):
    rows, out = read_csv(STORED / run / "predictions.csv"), tmp_path / "answers.csv"
    photos = [str(STORED / "synthetic" / row["image"]) for row in rows]
    assert (
        main(["predict", str(STORED / run), *photos, f"--out={out}", f"--precision={wanted}"]) == 0
    )
    for found, row in zip(read_csv(out), rows, strict=True):
        assert found["prediction"] == row["prediction"]
        assert float(found["confidence"]) == pytest.approx(float(row["confidence"]), abs=tolerance)


@pytest.mark.slow
def test_training_photos_are_recognised_in_another_precision(leaves, tmp_path):
    try:
        pretrained.find("mobilenetv2")
    except cdnet.UserError:
        pytest.skip("the weights cannot be downloaded here")
    settings = {
        "model.backbone": "mobilenetv2",
        "data.image_size": 64,
        "train.precision": "float32",
    }
    run = cdnet.train("custom", leaves, tmp_path, settings=settings | {"train.batch_size": 8})
    as_format_1(tmp_path)  # It has no digests of its training photos.
    found = cdnet.evaluate(run.folder, leaves, precision="bfloat16").metrics["test"]
    assert found["training_photos_recognised"] == 59


def test_a_run_resumes_in_the_precision_and_the_groups_that_it_began_with(
    leaves, tmp_path, monkeypatch
):
    def train(name, epochs, wanted="auto"):
        settings = SMALL | {"train.epochs": epochs, "train.precision": wanted}
        cdnet.train("quickstart", leaves, tmp_path / name, settings=settings)
        described = json.loads((tmp_path / name / "config.json").read_text())
        return described["precision"], described["norm_group"]

    began = train("straight", 2)
    assert train("broken", 1) == began == (precision.choose("auto", False), 32)
    as_format_1(shutil.copytree(tmp_path / "broken", tmp_path / "old"))
    other = "float32" if began[0] == "bfloat16" else "bfloat16"
    monkeypatch.setattr(precision, "choose", lambda given, _: other if given == "auto" else given)
    assert train("broken", 2) == began
    assert_same_run(tmp_path / "broken", tmp_path / "straight")
    assert train("old", 2) == ("float32" if IS_CPU else "bfloat16", 0)
    assert train("new", 1) == (other, 32)
    assert train("straight", 3, began[0]) == began
    with pytest.raises(cdnet.UserError, match=f"train.precision: '{began[0]}' there"):
        train("straight", 4, other)


@pytest.mark.parametrize(
    "capability, wanted",
    [("7.0", "float32"), ("7.5", "float32"), ("8.0", "bfloat16"), ("12.0", "bfloat16")],
)
def test_only_gpus_from_ampere_on_get_bfloat16(capability, wanted):
    gpu = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    assert precision.choose("auto", False, gpu) == wanted
    assert precision.choose("bfloat16", False, gpu) == "bfloat16"


@NEEDS_A_GPU
def test_predicting_leaves_the_gpus_memory_to_others():
    script = (
        "import cdnet, jax, numpy, sys\n"
        "cdnet.load(sys.argv[1]).predict(numpy.zeros((32, 32, 3), 'uint8'))\n"
        "print(jax.devices()[0].memory_stats()['pool_bytes'])"
    )
    environment = {name: text for name, text in os.environ.items() if "PREALLOCATE" not in name}
    command = [sys.executable, "-c", script, STORED / "classifier"]
    assert 0 < int(subprocess.check_output(command, env=environment)) < 2e9


@pytest.mark.slow
def test_a_packed_state_trains_and_resumes_as_a_plain_one_does(leaves, tmp_path, monkeypatch):
    def train(name, epochs, packs_state):
        monkeypatch.setattr(devices, "PACKING_PLATFORMS", [jax.default_backend()] * packs_state)
        settings = {"train.epochs": epochs, "train.checkpoint_every": 3, "train.keep": "best"}
        cdnet.train("quickstart", leaves, tmp_path / name, settings=SMALL | settings)
        return [float(row["loss"]) for row in read_csv(tmp_path / name / "history.csv")]

    train("broken", 1, True)
    assert train("broken", 2, True) == train("straight", 2, True)
    assert_same_run(tmp_path / "broken", tmp_path / "straight")
    assert train("broken", 2, True) == pytest.approx(train("plain", 2, False), rel=0.02)
