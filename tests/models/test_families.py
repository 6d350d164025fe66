"""The `timm/NAME` backbones, against what `record_families.py` recorded of timm."""

import json
import lzma

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from cdnet import config
from cdnet.models import backbones, pretrained
from cdnet.models.backbones import FAMILIES, TIMM
from cdnet.models.numerics import Numerics
from cdnet.runtime.errors import UserError
from tests.helpers import make_network, relative_error
from tests.models import record_families

TABLES = json.loads(lzma.decompress(record_families.TABLES.read_bytes()))
MODELS = [name for table in FAMILIES.values() for name in table]
# timm's classifiers, which cdnet leaves out. MobileNetV4's has two layers.
CLASSIFIERS = ("fc.", "classifier.", "head.fc.", "head.weight", "head.bias", "pre_logits.")
QUICK = ("mobilenetv4_conv_small.e2400_r224_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


def network(name, numerics=None):
    return make_network(2, numerics, 32, backbone=f"timm/{name}", head="linear")


def test_each_tag_has_timms_normalisation_and_licence():
    ours = {n: [list(s.mean), list(s.std), s.weights.licence.lower()] for n, s in TIMM.items()}
    assert ours == TABLES["weights"]
    assert {name: backbones.full_name(f"timm/{name}") for name in MODELS} == TABLES["defaults"]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_each_model_has_timms_names_and_shapes(name):
    ours = {}
    for (_, part, *modules, leaf), array in flatten_dict(network(name).shapes()).items():
        shape = [*array.shape[:-3:-1], *array.shape[:-2]] if leaf == "kernel" else [*array.shape]
        if part == "backbone":
            ours[".".join([*modules, pretrained.TORCH_LEAVES.get(leaf, leaf)])] = shape
    left_out = CLASSIFIERS + ("conv_head.", "norm_head.") * name.startswith("mobilenetv4")
    assert ours == {
        key: shape
        for key, shape in TABLES["shapes"][name].items()
        if not (key.startswith(left_out) or key.endswith("num_batches_tracked"))
    }


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK))
        for n in record_families.COMPARED
    ],
)
def test_the_last_map_matches_timm_in_both_modes(name, tmp_path):
    net, file = network(name, Numerics(forms="cpu")), tmp_path / "random.safetensors"
    if "." in name:
        try:
            file = pretrained.find(f"timm/{name}")
        except UserError:
            pytest.skip("the weights cannot be downloaded here")
    else:
        safetensors.numpy.save_file(record_families.random_state(TABLES["shapes"][name]), file)
    variables = unflatten_dict(pretrained.read(file, net.shapes()))
    variables["params"]["classifier"] = net.shapes()["params"]["classifier"]
    variables = jax.tree.map(
        lambda x: x if isinstance(x, np.ndarray) else np.zeros(x.shape, x.dtype), variables
    )

    def last_map(variables, pixels, train):
        outputs, _ = net.apply(variables, net.normalise(pixels), train=train, mutable="batch_stats")
        return outputs.maps[0]

    for mode in ("eval", "train"):
        maps = jax.jit(last_map, static_argnums=2)(
            variables, record_families.pixels(name), mode == "train"
        )
        maps = maps.mean((1, 2), keepdims=True) if "convnext" in name else maps
        wanted = np.load(record_families.OUTPUTS)[f"{name} {mode}"]
        assert relative_error(record_families.summary(maps), wanted) < 1e-4


def test_a_name_without_a_tag_is_stored_with_one():
    settings = config.resolve({"model.backbone": "timm/resnet18"})
    assert settings.model.backbone == "timm/resnet18.a1_in1k"


def test_the_users_own_weights_need_a_tag_if_tags_differ_in_normalisation():
    own = {"model.weights": "own.safetensors"}
    for name in ("timm/resnet18", "timm/efficientnet_b0.ra4_e3600_r224_in1k"):
        config.resolve(own | {"model.backbone": name})
    with pytest.raises(UserError, match=r"must have the tag.*b0\.ra_in1k, .*b0\.ra4_e3600"):
        config.resolve(own | {"model.backbone": "timm/efficientnet_b0"})


@pytest.mark.parametrize(
    "name, message",
    [
        ("timm/swin_tiny_patch4_window7_224", "no backbone.*families ResNet.*ConvNeXt.*ViT"),
        ("timm/efficientnet-b0", "nearest: timm/efficientnet_b0,"),
        ("ResNet18", "nearest: timm/resnet18,"),
        ("dinov2_smal", "nearest: dinov2_small"),
        ("timm/resnet18.a9", r"no weights 'a9'.*timm/resnet18\.a1_in1k"),
        ("", "no backbone ''. Choose from: densenet121"),
    ],
)
def test_an_unknown_name_gets_the_choices(name, message):
    with pytest.raises(UserError, match=message):
        config.resolve({"model.backbone": name})


def test_the_lesion_decoder_names_the_families_that_have_its_strides():
    with pytest.raises(UserError, match=r"strides.*MobileNetV4") as refusal:
        config.resolve({"model.backbone": "timm/convnext_atto", "model.head": "lesions"})
    assert "ConvNeXt" not in str(refusal.value)
