import functools

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

from cdnet import config
from cdnet.models import pretrained
from cdnet.models.backbones import BACKBONES
from cdnet.models.batch_norm import BatchNorm
from cdnet.models.numerics import Numerics
from cdnet.runtime.errors import UserError
from cdnet.training.optimizer import make_schedule
from tests.helpers import PLAIN, SMALL, labelled, make_network, make_step, relative_error
from tests.models import record_timm


def plain(name, numerics=None):
    return make_network(1000, numerics, backbone=name, **PLAIN)


def published(name):
    try:
        file = pretrained.find(name)
    except UserError:
        pytest.skip("the weights cannot be downloaded here")
    return file, traverse_util.unflatten_dict(pretrained.read(file, plain(name).shapes()))


@functools.cache
def imagenet_variables(name):
    file, variables = published(name)
    tensors, last = safetensors.numpy.load_file(file), "fc" if name == "resnet50" else "classifier"
    variables["params"]["classifier"] = {
        "kernel": tensors[f"{last}.weight"].T,
        "bias": tensors[f"{last}.bias"],
    }
    return variables


@pytest.mark.parametrize("mode, forms", [("eval", ""), ("eval", "cpu"), ("train", "cpu")])
@pytest.mark.parametrize("name", record_timm.TIMM_NAMES)
def test_logits_match_timm(name, mode, forms):
    network = plain(name, Numerics(forms=forms))
    apply = jax.jit(
        functools.partial(network.apply, train=mode == "train", mutable=["batch_stats"])
    )
    outputs, _ = apply(imagenet_variables(name), record_timm.images())
    assert relative_error(outputs.logits, np.load(record_timm.RECORD)[f"{name} {mode}"]) < 1e-4


@pytest.mark.slow
def test_fine_tuning_follows_timm_step_for_step():
    still = {"augment.crop": 1, "augment.zoom": 0, "augment.rotation": 0, "augment.flip": False}
    settings = config.resolve(
        SMALL
        | still
        | record_timm.FINE_TUNE
        | {"model.backbone": "densenet121", "model.dropout": 0}
    )
    network, step = make_step(settings, 1000, make_schedule(settings.train, 1))
    state, advance, losses = (
        step.first_state({}, imagenet_variables("densenet121")),
        jax.jit(step.__call__),
        [],
    )
    *training, (held_out, _) = record_timm.batches()
    for batch in training:
        state, loss = advance(state, labelled(*batch))
        losses.append(loss)
    logits = jax.jit(functools.partial(network.apply, train=False))(
        state.trainable, network.normalise(held_out)
    ).logits
    wanted = np.load(record_timm.RECORD)
    np.testing.assert_allclose(
        losses, wanted["tuned losses"], rtol=2e-3
    )  # Adam magnifies rounding.
    assert relative_error(logits, wanted["tuned logits"]) < 0.03


def published_maps(name):
    backbone = BACKBONES[name].module(Numerics(forms="cpu"))
    apply = jax.jit(functools.partial(backbone.apply, train=False, deepest=32))
    return apply({"params": published(name)[1]["params"]["backbone"]}, record_timm.images())


def test_vgg16_matches_timm_at_every_stride():
    maps = published_maps("vgg16")
    for stride in record_timm.VGG_POOLS:
        wanted = np.load(record_timm.RECORD)[f"vgg16 {stride}"]
        assert relative_error(record_timm.corner(maps[stride]), wanted) < 1e-4


@pytest.mark.parametrize(
    "name", ["dinov2_small", "dinov2_base", pytest.param("dinov2_large", marks=pytest.mark.slow)]
)
def test_tokens_match_transformers(name):
    maps = published_maps(name)
    patches, class_tokens = np.split(
        np.reshape(maps[14], (2, 90, -1))[:, record_timm.PATCHES], 2, -1
    )
    wanted = np.load(record_timm.RECORD)[name]
    assert relative_error(patches, wanted[:, 1:]) < 1e-4
    assert relative_error(class_tokens, wanted[:, :1]) < 1e-4


def test_running_statistics_move_a_tenth_of_the_way():
    x = np.random.default_rng(0).normal(3, 2, (4, 5, 5, 6)).astype(np.float32)
    variables = BatchNorm(Numerics(), False).init(jax.random.key(0), x)
    _, updated = BatchNorm(Numerics(), True).apply(variables, x, mutable=["batch_stats"])
    np.testing.assert_allclose(updated["batch_stats"]["mean"], 0.1 * x.mean((0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(
        updated["batch_stats"]["var"], 0.9 + 0.1 * x.var((0, 1, 2), ddof=1), rtol=1e-5
    )


def test_a_local_file_must_fit(tmp_path):
    file, shapes = tmp_path / "weights.safetensors", plain("small_cnn").shapes()
    with pytest.raises(UserError, match="not a file"):
        pretrained.find("resnet50", str(file))
    file.write_text("<html>")
    with pytest.raises(UserError, match="safetensors"):
        pretrained.read(file, shapes)
    safetensors.numpy.save_file({"other": np.zeros(3)}, file)
    with pytest.raises(UserError, match="does not fit"):
        pretrained.read(file, shapes)
