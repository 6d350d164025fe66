"""Table 7's rivals, against the paper's sizes and what `record_rivals.py` recorded."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import unflatten_dict
from scipy import ndimage
from upath import UPath

from cdnet import config
from cdnet.models import pretrained
from cdnet.models.backbones import coatnet
from cdnet.models.numerics import Numerics
from cdnet.runtime.errors import UserError
from cdnet.sweeps import Sweep
from cdnet.workflows import sweep
from tests.helpers import make_network, relative_error
from tests.models import record_rivals
from tests.models.record_families import random_state

SLOW = pytest.mark.slow
RECORD = np.load(record_rivals.RECORD)


def weights_file(name, folder):
    if name in record_rivals.PUBLISHED:
        try:
            return pretrained.find(name)
        except UserError:
            pytest.skip("the weights cannot be downloaded here")
    file = folder / "random.safetensors"
    safetensors.numpy.save_file(random_state(json.loads(RECORD[f"{name} shapes"].item())), file)
    return file


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[SLOW] * (n != "resmlp_s12")) for n in record_rivals.SIZES]
)
def test_with_the_linear_head_each_is_the_published_classifier(name, tmp_path):
    network = make_network(1000, Numerics(forms="cpu"), backbone=name, head="linear")
    file, last = weights_file(name, tmp_path), record_rivals.CLASSIFIERS.get(name, "head")
    variables = unflatten_dict(pretrained.read(file, network.shapes()))
    with safetensors.safe_open(file, "numpy") as tensors:
        kernel, bias = (tensors.get_tensor(f"{last}.{leaf}") for leaf in ("weight", "bias"))
    variables["params"]["classifier"] = {"kernel": kernel.T, "bias": bias}
    images = network.normalise(record_rivals.pixels(name))
    for mode in ("eval", "train"):  # Without `jit`, blocks that are alike are compiled once.
        outputs, _ = network.apply(variables, images, train=mode == "train", mutable="batch_stats")
        assert relative_error(outputs.logits[:, ::10], RECORD[f"{name} {mode}"]) < 1e-4


@pytest.mark.parametrize(
    "name, table_7, ours_over_theirs",
    [
        ("inception_resnet_v2", [51.91, 51.83, 51.87], 2**20 / 1e6),  # The paper's unit, here.
        ("seresnet50", [26.16, 26.06, 26.09], 1),
        ("coatnet", [17.02, 16.99, 17.00], 0.861),  # No weights are published at the paper's size.
        ("van_b0", [3.86, 3.85, 3.85], 1),
        ("patchconvnet_s60", [24.80, 24.78, 24.78], 1),
        ("resmlp_s12", [14.96, 14.94, 14.95], 1),
    ],
)
def test_sizes_are_the_papers_for_its_three_data_sets(name, table_7, ours_over_theirs):
    params = make_network(1, backbone=name, head="linear").shapes()["params"]
    backbone, per_class = (
        sum(leaf.size for leaf in jax.tree.leaves(params[part]))
        for part in ("backbone", "classifier")
    )
    millions = (backbone + per_class * np.array([59, 12, 27])) / 1e6
    np.testing.assert_allclose(millions / table_7, ours_over_theirs, rtol=0.004)


@pytest.mark.parametrize("side", [3, 7, 12])
def test_coatnets_bias_table_is_resized_linearly_for_other_sizes(side):
    table, cells = np.random.default_rng(0).normal(size=13), np.arange(side)
    resized = ndimage.zoom(table, (2 * side - 1) / 13, order=1, mode="nearest", grid_mode=True)
    wanted = resized[cells[:, None] - cells + side - 1]
    np.testing.assert_allclose(coatnet.offsets(side, 7) @ table, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "name, settings, message",
    [
        ("resmlp_s12", {"data.image_size": 256}, "must be 224 for resmlp_s12"),
        ("inception_resnet_v2", {"data.image_size": 74}, "at least 75"),
        ("inception_resnet_v2", {"model.head": "lesions"}, "strides.*coatnet.*patchconvnet_s60"),
    ],
)
def test_what_a_rival_cannot_do_is_refused_with_the_config(name, settings, message):
    with pytest.raises(UserError, match=message):
        config.resolve({"model.backbone": name} | settings)


def test_a_rival_without_published_weights_never_starts_at_random_unasked():
    with pytest.raises(UserError, match=r"model\.weights, or set model\.pretrained=False"):
        pretrained.find("van_b0")


def test_the_sweep_starts_from_scratch_only_where_there_are_no_weights():
    rows = config.declared("ablations/rivals", "get_sweep", Sweep, "")
    trials = sweep.plan("ablations/rivals", {"data.name": "fgvc8"}, rows, 1, UPath("unused"))
    models = {trial.row: trial.config.model for trial in trials}
    assert [row for row in models if not models[row].pretrained] == ["VAN-B0", "PatchConvNet"]
    assert {trial.row: trial.published for trial in trials}["VAN-B0"] == (0.8853, 0.8856)
