"""The fused kernels: on a Hopper GPU if there is one, and otherwise in Pallas's interpreter."""

import contextlib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu

from cdnet.models.backbones.densenet import DenseBlock
from cdnet.models.cpu.fast_forms import xla_convolution
from cdnet.models.gpu.hopper import dense_block
from cdnet.models.numerics import Numerics, has_hopper

ON_HOPPER = has_hopper()
NEEDS_HOPPER = pytest.mark.skipif(not ON_HOPPER, reason="the interpreter would take too long")


def plain_block(params, x, groups):
    """The block as its paper gives it, and the statistics of each batch norm's input."""
    measured = {}
    for name in sorted(params, key=lambda name: int(name.removeprefix("denselayer"))):
        y, measured[name] = x, {}
        for half in "12":
            norm, grouped = params[name][f"norm{half}"], y.reshape(groups, -1, y.shape[-1])
            mean, variance = grouped.mean(1, keepdims=True), grouped.var(1, keepdims=True)
            statistics = {"mean": mean.mean((0, 1)), "var": grouped.var(1, ddof=1).mean(0)}
            measured[name][f"norm{half}"] = statistics
            y = ((grouped - mean) / jnp.sqrt(variance + 1e-5)).reshape(y.shape)
            y = nn.relu(y * norm["scale"] + norm["bias"])
            y = xla_convolution(y, params[name][f"conv{half}"]["kernel"], 1)
        x = jnp.concatenate([x, y], -1)
    return x, measured


@pytest.mark.parametrize(
    "shape, layers, groups",
    [
        ((16, 3, 9, 64), 2, 2),
        pytest.param((32, 56, 56, 64), 2, 1, marks=NEEDS_HOPPER),
        pytest.param((64, 14, 15, 256), 6, 2, marks=NEEDS_HOPPER),
        pytest.param((8, 2, 1, 512), 4, 1, marks=NEEDS_HOPPER),
    ],
)
@pytest.mark.slow
def test_the_fused_block_follows_the_equations(shape, layers, groups):
    rng = np.random.default_rng(0)
    block = DenseBlock(layers, Numerics(jnp.bfloat16, "gpu", False, shape[0] // groups, True), True)
    x = (rng.normal(size=shape) + 0.5).astype(jnp.bfloat16)
    # With a mean of zero, little of the gradient would pass through the statistics.
    by_y = rng.normal(1, 1, (*shape[:-1], shape[-1] + 32 * layers)).astype(jnp.bfloat16)
    shapes = jax.eval_shape(block.init, jax.random.key(0), x)
    params = jax.tree.map(
        lambda leaf: np.float32(
            rng.normal(size=leaf.shape) * 0.05 if leaf.ndim > 1 else rng.uniform(-1, 1, leaf.shape)
        ),
        shapes["params"],
    )
    running = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), shapes["batch_stats"])

    def fused(params, x):
        assert dense_block.fits(x, layers, groups)
        y, new = block.apply({"params": params, "batch_stats": running}, x, mutable="batch_stats")
        return y, jax.tree.map(lambda leaf: 10 * leaf, new["batch_stats"])

    def results(function, x):
        y, pull_back, statistics = jax.vjp(function, params, x, has_aux=True)
        return (y, statistics), pull_back(by_y.astype(y.dtype))

    with jax.default_device(jax.devices("cpu")[0]):
        plain = jax.jit(lambda x: results(lambda *each: plain_block(*each, groups), x))
        wanted = jax.device_get(plain(np.float32(x)))
    with contextlib.nullcontext() if ON_HOPPER else plgpu.force_gpu_interpret_mode():
        found = jax.jit(lambda x: results(fused, x))(x)
    errors = jax.tree.map(
        lambda a, b: np.linalg.norm(np.float32(a) - b) / np.linalg.norm(b), found, wanted
    )
    assert all(error < 0.01 for error in jax.tree.leaves(errors[0]))
    # Rounding flips a few ReLUs, which moves a gradient far more than it moves a value.
    assert all(error < 0.15 for error in jax.tree.leaves(errors[1]))
    # Batch norm hides a shift of its input, so no layer adds to a channel's mean gradient.
    added = (np.float32(found[1][1]) - by_y[..., : shape[-1]]).reshape(groups, -1, shape[-1])
    assert np.linalg.norm(added.sum(1)) < 0.2 * np.linalg.norm(added)


def test_the_kernels_lower_for_a_gpu():
    block = DenseBlock(2, Numerics(jnp.bfloat16, "gpu", hopper=True), True)
    x = jax.ShapeDtypeStruct((8, 7, 7, 64), jnp.bfloat16)
    variables = jax.eval_shape(block.init, jax.random.key(0), x)
    gradient = jax.grad(lambda *each: block.apply(*each, mutable="batch_stats")[0].sum(), (0, 1))
    program = jax.jit(gradient).trace(variables, x).lower(lowering_platforms=("cuda",)).as_text()
    assert program.count("custom_call @mosaic_gpu") == 4  # The two layers share them.


@pytest.mark.parametrize(
    "photos, groups, layers, wanted",
    [(32, 1, 6, True), (12, 1, 6, False), (72, 2, 6, False), (32, 1, 5, False)],
)
def test_only_whole_packs_and_tiles_fit(photos, groups, layers, wanted):
    assert dense_block.fits(jnp.zeros((photos, 1, 1, 64)), layers, groups) == wanted
