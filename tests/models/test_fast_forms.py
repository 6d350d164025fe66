"""Each fast form against the plain one, in values and gradients."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cdnet.models.backbones.densenet import DenseBlock
from cdnet.models.batch_norm import BatchNorm, identity
from cdnet.models.cpu import fast_forms, winograd
from cdnet.models.gpu import convolution as gpu_forms
from cdnet.models.heads.decoder import double
from cdnet.models.layers import halve_by_max, max_pool
from cdnet.models.numerics import Numerics
from tests.helpers import relative_error


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_same_function(fast, plain, *arguments, tolerance=5e-5):
    def value_and_gradients(function):
        def run(*arguments):
            value, pull_back = jax.vjp(function, *arguments)
            return value, pull_back(normal(*value.shape))

        return jax.tree.leaves(jax.jit(run)(*arguments))

    for actual, wanted in zip(value_and_gradients(fast), value_and_gradients(plain), strict=True):
        assert actual.shape == wanted.shape
        assert relative_error(actual, wanted) < tolerance


@pytest.mark.parametrize("grid", [(8, 8), (7, 10), (1, 1)])
@pytest.mark.parametrize(
    "channels, kernel, stride",
    [
        (6, (1, 1, 6, 4), 1),
        (6, (1, 1, 6, 4), 2),
        (8, (3, 3, 8, 2), 1),
        (4, (3, 3, 4, 4), 1),
        (4, (3, 3, 4, 6), 2),
        (3, (7, 7, 3, 5), 2),
        (5, (3, 3, 1, 5), 1),
        (5, (3, 3, 1, 5), 2),
        (5, (5, 5, 1, 5), 1),
        (5, (5, 5, 1, 5), 2),
        (3, (3, 3, 3, 8), 1),
        (2, (7, 7, 2, 1), 1),
    ],
)
@pytest.mark.parametrize("forms", [fast_forms, gpu_forms], ids=["cpu", "gpu"])
def test_convolutions(forms, channels, kernel, stride, grid):
    assert_same_function(
        lambda x, w: forms.convolution(x, w, stride),
        lambda x, w: fast_forms.xla_convolution(x, w, stride),
        normal(3, *grid, channels),
        normal(*kernel),
    )


@pytest.mark.parametrize("grid", [(8, 12), (7, 14), (13, 6)])
@pytest.mark.parametrize("inputs, outputs", [(128, 130), (8, 2), (5, 7)])
def test_convolutions_with_enough_pixels_for_winograds_form(inputs, outputs, grid):
    x, kernel = normal(8, *grid, inputs), normal(3, 3, inputs, outputs)
    assert winograd.saves_products(x, kernel)
    assert_same_function(
        lambda x, w: fast_forms.convolution(x, w, 1),
        lambda x, w: fast_forms.xla_convolution(x, w, 1),
        x,
        kernel,
    )


@pytest.mark.parametrize("window, stride", [(1, 1), (3, 2)])
def test_a_kernels_gradient_that_is_summed_photo_by_photo(window, stride):
    assert fast_forms.LONG_SUM < 101**2
    assert_same_function(
        lambda x, w: fast_forms.convolution(x, w, stride),
        lambda x, w: fast_forms.xla_convolution(x, w, stride),
        normal(2, 101 * stride, 101 * stride, 3),
        normal(window, window, 3, 4),
    )


@pytest.mark.parametrize(
    "kernel, stride",
    [((1, 1, 8, 4), 1), ((3, 3, 8, 2), 1), ((3, 3, 8, 9), 1), ((3, 3, 8, 9), 2), ((7, 7, 8, 5), 2)],
)
@pytest.mark.parametrize("batch", [3, 8])  # The larger takes Winograd's form for its gradients.
def test_convolutions_with_bfloat16_factors(kernel, stride, batch):
    assert_same_function(
        lambda x, w: fast_forms.convolution(x, w.astype(jnp.bfloat16), stride),
        lambda x, w: fast_forms.xla_convolution(x, w, stride),
        normal(batch, 7, 10, 8),
        normal(*kernel),
        tolerance=0.02,
    )


@pytest.mark.parametrize(
    "kernel, stride, padding",
    [
        ((4, 4, 3, 5), 4, "VALID"),
        ((3, 3, 3, 5), 1, "VALID"),
        ((3, 3, 3, 5), 2, "VALID"),
        ((1, 7, 3, 5), 1, None),
        ((3, 1, 3, 5), 1, None),
        ((3, 3, 3, 5), 2, "SAME"),
        ((1, 1, 3, 5), 2, "SAME"),
        ((5, 5, 1, 3), 2, "SAME"),
        ((3, 3, 1, 3), 1, "SAME"),
        ((7, 7, 1, 3), 1, None),
        ((7, 7, 1, 3), 2, None),
    ],
)
def test_other_paddings_and_wide_depthwise_windows(kernel, stride, padding):
    assert_same_function(
        lambda x, w: fast_forms.convolution(x, w, stride, padding=padding),
        lambda x, w: fast_forms.xla_convolution(x, w, stride, padding=padding),
        normal(2, 9, 10, 3),
        normal(*kernel),
    )


@pytest.mark.parametrize("grid", [(8, 6), (7, 10)])
def test_dilated_convolution(grid):
    assert_same_function(
        lambda x, w: fast_forms.convolution(x, w, 1, 2),
        lambda x, w: fast_forms.xla_convolution(x, w, 1, 2),
        normal(3, *grid, 4),
        normal(3, 3, 4, 5),
    )


def test_halving_and_doubling():
    x = normal(2, 7, 10, 3)
    assert_same_function(halve_by_max, lambda x: nn.max_pool(x, (2, 2), (2, 2)), x)
    assert_same_function(double, lambda x: jax.image.resize(x, (2, 14, 20, 3), "bilinear"), x)


@pytest.mark.parametrize("grid", [(8, 8), (7, 10), (1, 2)])
@pytest.mark.parametrize("ties", [False, True])
def test_max_pool(grid, ties):
    x = normal(2, *grid, 3)
    assert_same_function(
        fast_forms.max_pool, lambda x: max_pool(x, Numerics()), x.round() if ties else x
    )


def plain_norm(x, norm, groups):
    y = x.reshape(groups, -1, x.shape[-1])
    y = (y - y.mean(1, keepdims=True)) / jnp.sqrt(y.var(1, keepdims=True) + 1e-5)
    return y.reshape(x.shape) * norm["scale"] + norm["bias"]


@pytest.mark.parametrize("forms, groups", [("", 3), ("gpu", 1), ("gpu", 3)])
@pytest.mark.parametrize("activation", [identity, nn.relu, nn.relu6, nn.silu])
def test_batch_norm(activation, forms, groups):
    layer = BatchNorm(Numerics(forms=forms, norm_group=6 // groups), True, activation)
    x = normal(6, 5, 3, 8)[::-1] + 1
    variables = layer.init(jax.random.key(0), x)
    assert_same_function(
        lambda p, x: layer.apply(variables | {"params": p}, x, mutable=["batch_stats"])[0],
        lambda p, x: activation(plain_norm(x, p, groups)),
        {"scale": 4 * normal(8), "bias": normal(1, 8)[0]},
        x,
    )


@pytest.mark.parametrize(
    "batch, groups", [(8, 1), (32, 1), (48, 1), (64, 2), (80, 2), (100, 2), (97, 1), (256, 8)]
)
def test_groups_have_at_least_32_photos(batch, groups):
    assert Numerics(norm_group=32).norm_groups(batch) == groups
    assert Numerics().norm_groups(batch) == 1


@pytest.mark.parametrize("forms, groups", [("", 1), ("cpu", 2), ("gpu", 2)])
def test_dense_block_with_shared_statistics(forms, groups):
    numerics = Numerics(forms=forms, norm_group=4 // groups)

    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = DenseBlock(3, numerics, train=True, name="block")(x)
            return BatchNorm(numerics, True, nn.relu, name="norm")(x)

    block = Normalised()
    variables = block.init(jax.random.key(0), x := normal(4, 5, 6, 16) + 0.5)
    params = jax.tree.map(lambda leaf: leaf + 0.1 * normal(*leaf.shape), variables["params"])

    def fast(params, x):
        return block.apply(variables | {"params": params}, x, mutable=["batch_stats"])

    def plain(params, x):
        inputs = []

        def activated(x, norm):
            inputs.append(x.reshape(groups, -1, x.shape[-1]))
            return nn.relu(plain_norm(x, norm, groups))

        for layer in params["block"].values():
            y = x
            for number in "12":
                y = activated(y, layer[f"norm{number}"])
                y = fast_forms.xla_convolution(y, layer[f"conv{number}"]["kernel"], 1)
            x = jnp.concatenate([x, y], -1)
        return activated(x, params["norm"]), inputs

    assert_same_function(lambda *a: fast(*a)[0], lambda *a: plain(*a)[0], params, x)
    measured = [
        each
        for y in jax.jit(plain)(params, x)[1]
        for each in (y.mean((0, 1)), y.var(1, ddof=1).mean(0))
    ]
    before, after = map(jax.tree.leaves, (variables["batch_stats"], jax.jit(fast)(params, x)[1]))
    for old, new, wanted in zip(before, after, measured, strict=True):
        assert relative_error(new, 0.9 * old + 0.1 * wanted) < 5e-5
