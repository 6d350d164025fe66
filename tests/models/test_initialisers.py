import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict
from scipy import stats

from cdnet.models.backbones import BACKBONES
from cdnet.models.backbones.base import BackboneSpec, Stage
from cdnet.models.layers import Conv
from cdnet.models.numerics import Numerics
from tests.helpers import make_network


class Unusual(nn.Module):
    @nn.compact
    def __call__(self, x):
        initialisers = {
            "gamma": (nn.initializers.ones, (3,)),
            "scale": (nn.initializers.constant(0.25), (3,)),
            "zero_matrix": (nn.initializers.zeros, (4, 4)),
            "orthogonal": (nn.initializers.orthogonal(), (5, 5)),
            "uniform": (nn.initializers.uniform(2.0), (5000,)),
            "normal": (nn.initializers.normal(0.02), (5000,)),
            "truncated": (nn.initializers.he_normal(), (50, 100)),
        }
        for name, (initialiser, shape) in initialisers.items():
            self.param(name, initialiser, shape)
        return x


def test_new_variables_are_what_the_modules_declare(monkeypatch):
    stage = Stage(("unusual",), 1, lambda layers, x: Unusual(name="unusual")(x))
    monkeypatch.setitem(BACKBONES, "unusual", BackboneSpec((stage,)))
    network = make_network(2, size=32, backbone="unusual", head="linear")
    by_flax = network.init(jax.random.key(3), np.zeros((1, 32, 32, 3)), train=False)
    wanted, found = (
        each["params"]["backbone"]["unusual"] for each in (by_flax, network.new_variables(3))
    )
    for name in ("gamma", "scale", "zero_matrix"):
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-6, err_msg=name)
    np.testing.assert_allclose(found["orthogonal"] @ found["orthogonal"].T, np.eye(5), atol=1e-5)
    for name in (
        "normal",
        "truncated",
        "uniform",
    ):  # NumPy draws these, from the same distribution.
        assert not np.allclose(found[name], wanted[name])
        assert stats.ks_2samp(found[name].ravel(), np.ravel(wanted[name])).pvalue > 0.01
    assert np.abs(found["truncated"]).max() == pytest.approx(
        np.abs(wanted["truncated"]).max(), 0.01
    )


def test_the_seed_decides_the_draws_and_no_two_layers_share_one():
    network = make_network(2, size=32, backbone="small_cnn")
    first, again, other = (flatten_dict(network.new_variables(seed), sep="/") for seed in (0, 0, 1))
    phi, theta = (f"params/head/attention/{name}/kernel" for name in ("phi", "theta"))
    np.testing.assert_array_equal(first[phi], again[phi])
    assert not np.allclose(first[phi], other[phi]) and not np.allclose(first[phi], first[theta])


@pytest.mark.slow
def test_plain_init_gives_a_network_in_which_every_kernel_learns():
    network = make_network(2, size=32, backbone="small_cnn", head="linear")
    images = np.random.default_rng(0).normal(size=(2, 32, 32, 3)).astype(np.float32)
    variables = network.init(
        jax.random.key(0), images, train=False, mutable=["params", "batch_stats"]
    )

    def loss(params):
        logits = network.apply(variables | {"params": params}, images, train=False).logits
        return optax.softmax_cross_entropy_with_integer_labels(logits, np.arange(2)).mean()

    for path, gradient in flatten_dict(jax.jit(jax.grad(loss))(variables["params"])).items():
        assert np.abs(gradient).max() > 0, path


@pytest.mark.parametrize("forms", ["", "cpu", "gpu"])
@pytest.mark.parametrize(
    "window, padding, stride, groups",
    [((1, 7), None, 1, 1), (3, "VALID", 2, 1), (4, "SAME", 4, 1), (3, None, 1, 2), (5, None, 1, 4)],
)
def test_any_convolution_equals_flaxs(window, padding, stride, groups, forms):
    x = np.random.default_rng(0).normal(size=(2, 9, 12, 4)).astype(np.float32)
    ours = Conv(8, window, Numerics(forms=forms), stride, groups, padding=padding)
    sides = (window,) * 2 if isinstance(window, int) else window
    theirs = nn.Conv(
        8, sides, stride, padding or "SAME", feature_group_count=groups, use_bias=False
    )
    variables = jax.tree.map(
        lambda leaf: np.random.default_rng(1).normal(size=leaf.shape).astype(np.float32),
        jax.eval_shape(theirs.init, jax.random.key(0), x),
    )
    np.testing.assert_allclose(ours.apply(variables, x), theirs.apply(variables, x), atol=1e-4)
